//! Compiled shaders, and a dispatch of one that is ready to be given buffers.
#![allow(unsafe_code)]

use std::num::NonZeroU64;
use std::sync::Mutex;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wgpu::{BufferBindingType, BufferUsages};

use super::{Allocation, Gpu, is_forked};
use crate::backend::gpu::counters::count;
use crate::backend::gpu::link::Linked;
use crate::base::{Error, Result, lock};

/// The most pipelines that are kept for dispatches yet to be prepared. Shapes are not part of a
/// shader, so a model needs some tens.
const PIPELINES: usize = 4096;
/// The bind groups that a dispatch keeps. A plan's state alternates between two buffers, and a
/// result, which the caller holds for a while, among a few. An eager op serves every layer of its
/// shape, and meets its buffers in several orders.
const BIND_GROUPS: usize = 256;

#[derive(Clone)]
struct CompiledShader {
    pipeline: wgpu::ComputePipeline,
    layout: wgpu::BindGroupLayout,
}

/// By source.
#[derive(Default)]
pub(super) struct Cache(FxHashMap<String, CompiledShader>);

type Ids = SmallVec<[u64; 8]>;

struct Parts {
    pipeline: CompiledShader,
    parameters: Allocation,
    groups: Mutex<FxHashMap<Ids, wgpu::BindGroup>>,
}

/// A shader, with all that it needs but its buffers.
pub(crate) struct Dispatch {
    parts: Option<Parts>,
    /// The offset and size of each binding, in bytes.
    windows: Vec<(u64, Option<NonZeroU64>)>,
    pub(super) workgroups: [u32; 2],
}

impl Drop for Dispatch {
    fn drop(&mut self) {
        if is_forked() {
            std::mem::forget(self.parts.take());
        }
    }
}

impl Gpu {
    pub fn prepare(&'static self, linked: &Linked) -> Result<Dispatch> {
        let pipeline = self.pipeline(linked)?;
        let (usage, words) = (BufferUsages::UNIFORM | BufferUsages::COPY_DST, &linked.parameters);
        let parameters = self.take(usage, words.len(), self.epoch())?;
        self.batch().fill(&parameters, words)?;
        let windows = linked.bindings.iter().map(|binding| {
            (
                4 * binding.window.start as u64,
                NonZeroU64::new(4 * binding.window.len().max(1) as u64),
            )
        });
        let parts = Some(Parts { pipeline, parameters, groups: Mutex::default() });
        Ok(Dispatch { parts, windows: windows.collect(), workgroups: linked.workgroups })
    }

    fn pipeline(&self, linked: &Linked) -> Result<CompiledShader> {
        let cache = &mut lock(&self.pipelines).0;
        if let Some(known) = cache.get(&linked.source) {
            return Ok(known.clone());
        }
        let compile = || self.attempt(wgpu::ErrorFilter::Internal, || self.compile(linked));
        let pipeline = self.attempt(wgpu::ErrorFilter::Validation, compile)?;
        let pipeline = pipeline.unwrap_or_else(|error| Ok(Err(error)))?.map_err(|error| {
            Error::Device(format!("the GPU's driver refused a shader; update it. It said: {error}"))
        })?;
        count(|counters| counters.pipelines += 1);
        if cache.len() >= PIPELINES {
            cache.clear();
        }
        cache.insert(linked.source.clone(), pipeline.clone());
        Ok(pipeline)
    }

    fn compile(&self, linked: &Linked) -> CompiledShader {
        let storage =
            linked.bindings.iter().map(|it| BufferBindingType::Storage { read_only: !it.writes });
        let entry = |(ty, binding)| wgpu::BindGroupLayoutEntry {
            binding,
            visibility: wgpu::ShaderStages::COMPUTE,
            ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
            count: None,
        };
        let entries: Vec<_> =
            [BufferBindingType::Uniform, BufferBindingType::Storage { read_only: false }]
                .into_iter()
                .chain(storage)
                .zip(0..)
                .map(entry)
                .collect();
        let device = &self.device;
        let layout = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor {
            label: None,
            entries: &entries,
        });
        let source = wgpu::ShaderSource::Wgsl(linked.source.as_str().into());
        // A counter on each loop keeps a driver from unrolling it, which leaves its arrays in memory.
        let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..Default::default() };
        // SAFETY: Every loop of these shaders ends. Each counts up to a constant, or to a parameter of at
        // most 2^31, as `Shader::finish` has checked, or halves a number; data can only end one sooner.
        // The checks of bounds and of divisors stay on.
        let module = unsafe {
            device.create_shader_module_trusted(
                wgpu::ShaderModuleDescriptor { label: None, source },
                checks,
            )
        };
        let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: Some(&device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
                bind_group_layouts: &[Some(&layout)],
                ..Default::default()
            })),
            module: &module,
            entry_point: Some("main"),
            // Each shader writes its workgroup memory before it reads it.
            compilation_options: wgpu::PipelineCompilationOptions {
                zero_initialize_workgroup_memory: false,
                ..Default::default()
            },
            cache: None,
        });
        CompiledShader { pipeline, layout }
    }
}

impl Dispatch {
    /// The pipeline and the bind group with which the next submission runs it on these buffers.
    pub(super) fn enlist(
        &self,
        gpu: &Gpu,
        buffers: &[&Allocation],
    ) -> Result<(wgpu::ComputePipeline, wgpu::BindGroup)> {
        let Parts { pipeline, parameters, groups } =
            self.parts.as_ref().expect("it is not dropped");
        buffers.iter().chain([&parameters]).for_each(|buffer| _ = buffer.enlist());
        let (ids, groups): (Ids, _) =
            (buffers.iter().map(|it| it.id()).collect(), &mut *lock(groups));
        if let Some(group) = groups.get(&ids) {
            return Ok((pipeline.pipeline.clone(), group.clone()));
        }
        let whole = [parameters.buffer(), &gpu.receipts.ledger].map(|buffer| (buffer, (0, None)));
        let operands = buffers.iter().map(|it| it.buffer()).zip(self.windows.iter().copied());
        let entries = whole.into_iter().chain(operands).zip(0..).map(
            |((buffer, (offset, size)), binding)| {
                let window = wgpu::BufferBinding { buffer, offset, size };
                wgpu::BindGroupEntry { binding, resource: wgpu::BindingResource::Buffer(window) }
            },
        );
        let (entries, layout) = (&entries.collect::<Vec<_>>(), &pipeline.layout);
        let descriptor = wgpu::BindGroupDescriptor { label: None, layout, entries };
        let group = gpu.call(|| gpu.device.create_bind_group(&descriptor))?;
        count(|counters| counters.bind_groups += 1);
        if groups.len() >= BIND_GROUPS {
            groups.clear();
        }
        groups.insert(ids, group.clone());
        Ok((pipeline.pipeline.clone(), group))
    }
}
