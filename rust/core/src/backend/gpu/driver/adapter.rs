//! The choice of an adapter.

use pollster::block_on;

use crate::backend::gpu::{Info, Kind, Limits, settings};
use crate::base::{Error, Result, bail};

/// No tensor is larger, so that a shader can count its words, and a little past them, in 32 bits.
const MAX_BYTES: u64 = 1 << 33;

/// The most storage buffers of a dispatch, with the ledger. Adam takes 7 for each parameter.
const MOST_BUFFERS: u32 = 64;
/// The most workgroup memory of a kernel. With more, fewer workgroups could run at once.
const MOST_WORKGROUP_BYTES: u32 = 32 << 10;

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
        if let Some(only) = std::env::var_os("WGPU_BACKEND") {
            bail!(
                Device,
                "no GPU adapter was found with WGPU_BACKEND={}; unset that, or choose vulkan, metal or dx12",
                only.display()
            );
        }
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
    // On Metal the uniform counts among the buffers.
    let all_buffers = offered.max_buffers_and_acceleration_structures_per_shader_stage;
    let buffers =
        offered.max_storage_buffers_per_shader_stage.min(all_buffers - 1).clamp(8, MOST_BUFFERS);
    let workgroup_bytes = offered.max_compute_workgroup_storage_size.min(MOST_WORKGROUP_BYTES);
    let wanted = wgpu::Features::SUBGROUP | wgpu::Features::TIMESTAMP_QUERY;
    let required_features = adapter.features() & wanted;
    let has_subgroups = required_features.contains(wgpu::Features::SUBGROUP);
    let required_limits = wgpu::Limits {
        max_buffer_size: offered.max_buffer_size,
        max_storage_buffer_binding_size: offered.max_storage_buffer_binding_size,
        max_storage_buffers_per_shader_stage: buffers,
        max_buffers_and_acceleration_structures_per_shader_stage: all_buffers,
        max_compute_workgroup_storage_size: workgroup_bytes,
        ..wgpu::Limits::downlevel_defaults()
    };
    let bytes = |limit: u64| usize::try_from(limit.min(MAX_BYTES)).unwrap_or(usize::MAX) & !3;
    let limits = Limits {
        buffer_bytes: bytes(offered.max_buffer_size),
        binding_bytes: bytes(offered.max_storage_buffer_binding_size.min(offered.max_buffer_size)),
        storage_buffers: buffers as usize - 1,
        workgroups_per_dimension: required_limits.max_compute_workgroups_per_dimension as usize,
        workgroup_bytes: workgroup_bytes as usize,
        // A driver may give each shader any size from the least on.
        subgroup_size: if has_subgroups { found.subgroup_min_size as usize } else { 1 },
    };
    let descriptor =
        wgpu::DeviceDescriptor { required_features, required_limits, ..Default::default() };
    let (device, queue) = block_on(adapter.request_device(&descriptor)).map_err(|error| {
        Error::Device(format!("cannot open the GPU {}: {error}; update its driver", found.name))
    })?;
    let driver = format!("{} {}", found.driver, found.driver_info).trim().to_owned();
    let (kind, api) = (kind(&adapter), found.backend.to_str());
    let has_timestamps = required_features.contains(wgpu::Features::TIMESTAMP_QUERY);
    Ok((device, queue, Info { name: found.name, kind, api, driver, limits, has_timestamps }))
}
