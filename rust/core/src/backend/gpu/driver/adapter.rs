//! The choice of an adapter.

use pollster::block_on;

use crate::backend::gpu::info::STORAGE_BUFFERS;
use crate::backend::gpu::{Info, Kind, Limits, settings};
use crate::base::{Error, Result, bail};

/// No tensor is larger, so that a shader can count its words, and a little past them, in 32 bits.
const MAX_BYTES: u64 = 1 << 33;

fn kind(adapter: &wgpu::Adapter) -> Kind {
    match adapter.get_info().device_type {
        wgpu::DeviceType::DiscreteGpu => Kind::Discrete,
        wgpu::DeviceType::IntegratedGpu => Kind::Integrated,
        wgpu::DeviceType::VirtualGpu => Kind::Virtual,
        wgpu::DeviceType::Other => Kind::Other,
        wgpu::DeviceType::Cpu => Kind::Software,
    }
}

/// Opens the best adapter.
pub(super) fn open() -> Result<(wgpu::Device, wgpu::Queue, Info)> {
    let descriptor = wgpu::InstanceDescriptor {
        flags: wgpu::InstanceFlags::empty(),
        ..wgpu::InstanceDescriptor::new_without_display_handle()
    };
    let instance = wgpu::Instance::new(descriptor.with_env());
    let adapters = block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
    let Some(adapter) = adapters.into_iter().min_by_key(kind) else {
        bail!(
            Device,
            "no GPU adapter was found; install a Vulkan, Metal or DirectX 12 driver, or use the CPU"
        );
    };
    let (found, offered) = (adapter.get_info(), adapter.limits());
    if kind(&adapter) == Kind::Software && !settings::allows_software() {
        bail!(
            Device,
            "no GPU adapter was found but {}, which imitates one on the CPU; use the CPU, or set \
             REPLAYGRAD_GPU_SOFTWARE=1 to test on it",
            found.name
        );
    }
    let buffers = offered.max_storage_buffers_per_shader_stage.clamp(8, STORAGE_BUFFERS as u32 + 1);
    let required_limits = wgpu::Limits {
        max_buffer_size: offered.max_buffer_size,
        max_storage_buffer_binding_size: offered.max_storage_buffer_binding_size,
        max_storage_buffers_per_shader_stage: buffers,
        ..wgpu::Limits::downlevel_defaults()
    };
    let bytes = |limit: u64| usize::try_from(limit.min(MAX_BYTES)).unwrap_or(usize::MAX) & !3;
    let limits = Limits {
        buffer_bytes: bytes(offered.max_buffer_size),
        binding_bytes: bytes(offered.max_storage_buffer_binding_size.min(offered.max_buffer_size)),
        storage_buffers: buffers as usize - 1,
        workgroups_per_dimension: required_limits.max_compute_workgroups_per_dimension as usize,
    };
    let descriptor = wgpu::DeviceDescriptor { required_limits, ..Default::default() };
    let (device, queue) = block_on(adapter.request_device(&descriptor)).map_err(|error| {
        Error::Device(format!("cannot open the GPU {}: {error}; update its driver", found.name))
    })?;
    let driver = format!("{} {}", found.driver, found.driver_info).trim().to_owned();
    let (kind, api) = (kind(&adapter), found.backend.to_str());
    Ok((device, queue, Info { name: found.name, kind, api, driver, limits }))
}
