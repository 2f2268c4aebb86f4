//! Cuts a graph that uses the GPU into stages, which take turns on the two devices.
//!
//! Each node goes to the first stage on its device at which its inputs are ready. The usual step has
//! two: the CPU works out the hyperparameters in double precision, and the GPU does the rest. Only
//! a function that takes a result back to the CPU, and then uses it on the GPU, has a second one there.

use rustc_hash::FxHashMap;

use super::{CompileOptions, cpu, gpu};
use crate::base::{Device, Layout, Result};
use crate::ir::{Graph, Op, Output, ValueId, ValueIds};
use crate::plan::{Body, Stage, Stages};

fn device_of(stage: usize) -> Device {
    if stage.is_multiple_of(2) { Device::Cpu } else { Device::Gpu }
}

/// The first stage on a device, from `earliest` on.
fn first_on(device: Device, earliest: usize) -> usize {
    earliest + usize::from(device_of(earliest) != device)
}

/// An array that stages can read: an input of the graph, or an output of a stage.
struct Register {
    layout: Layout,
    device: Device,
}

/// The graph of one stage, while it is built.
struct StageGraph<'a> {
    whole: &'a Graph,
    registers: &'a [Register],
    /// The register of each value that has one.
    homes: &'a FxHashMap<ValueId, usize>,
    graph: Graph,
    mapping: FxHashMap<ValueId, ValueId>,
    sources: Vec<usize>,
}

impl StageGraph<'_> {
    fn get(&mut self, old: ValueId) -> ValueId {
        *self.mapping.entry(old).or_insert_with(|| {
            if let Some(constant) = self.whole.constant(old) {
                return self.graph.add_constant(constant);
            }
            let Register { layout, device } = &self.registers[self.homes[&old]];
            self.sources.push(self.homes[&old]);
            self.graph.add_input(self.whole.ty(old).dtype, layout.clone(), *device)
        })
    }
}

pub(super) fn run(graph: &Graph, options: CompileOptions) -> Result<Stages> {
    // For each value, the stage from which it is ready, and the last that reads it.
    let (mut ready, mut needed) = (vec![0; graph.value_count()], vec![0; graph.value_count()]);
    let (mut registers, mut homes) = (Vec::new(), FxHashMap::default());
    for input in &graph.inputs {
        homes.insert(input.value, registers.len());
        registers.push(Register { layout: input.layout.clone(), device: input.device });
    }
    let mut place = |inputs: &[ValueId], outputs: &[ValueId], device: Device| {
        let stage = first_on(device, inputs.iter().map(|it| ready[it.index()]).max().unwrap_or(0));
        inputs.iter().for_each(|it| needed[it.index()] = stage.max(needed[it.index()]));
        outputs.iter().for_each(|it| ready[it.index()] = stage);
        stage
    };
    let of_nodes: Vec<usize> =
        graph.nodes.iter().map(|it| place(&it.inputs, &it.outputs, it.device)).collect();
    let of_outputs: Vec<usize> = graph
        .outputs
        .iter()
        .map(|it| place(&[it.value], &[], it.device.unwrap_or_default()))
        .collect();

    let (mut stages, mut outputs) = (Vec::new(), vec![0; graph.outputs.len()]);
    for stage in 0..=of_nodes.iter().chain(&of_outputs).copied().max().unwrap_or(0) {
        let (built, mapping, sources) = Default::default();
        let mut part = StageGraph {
            whole: graph,
            registers: &registers,
            homes: &homes,
            graph: built,
            mapping,
            sources,
        };
        let mut handed_on = Vec::new();
        for (node, _) in graph.nodes.iter().zip(&of_nodes).filter(|pair| *pair.1 == stage) {
            let inputs: ValueIds = node.inputs.iter().map(|&input| part.get(input)).collect();
            // Whatever a stage reads is brought to its device, so a transfer has nothing left to do.
            let results = match node.op {
                Op::Transfer(_) => inputs,
                _ => part.graph.add_node(node.op.clone(), inputs, node.phase, node.device)?,
            };
            part.mapping.extend(node.outputs.iter().copied().zip(results));
            handed_on.extend(node.outputs.iter().filter(|it| needed[it.index()] > stage));
        }
        let (device, first, mut read_next) = (Some(device_of(stage)), registers.len(), Vec::new());
        for &value in &handed_on {
            let value = part.get(value);
            part.graph.outputs.push(Output {
                value,
                layout: None,
                replaces: None,
                may_be_rows: false,
                device,
            });
        }
        for (index, output) in
            graph.outputs.iter().enumerate().filter(|it| of_outputs[it.0] == stage)
        {
            let (value, position) = (part.get(output.value), part.graph.outputs.len());
            // The function's results are the outputs that may have any layout.
            if output.layout.is_none() && graph.ty(output.value).numel() == 1 {
                read_next.push(position);
            }
            outputs[index] = first + position;
            part.graph.outputs.push(Output {
                value,
                replaces: None,
                may_be_rows: false,
                ..output.clone()
            });
        }
        let StageGraph { graph: part, sources, .. } = part;
        if part.nodes.is_empty() && part.outputs.is_empty() {
            continue;
        }
        let (graph, body) = compile(part, device_of(stage), read_next, options)?;
        homes.extend(handed_on.into_iter().zip(first..));
        let deliveries = body.deliveries().into_iter();
        registers
            .extend(deliveries.map(|it| Register { layout: it.layout, device: device_of(stage) }));
        stages.push(Stage { graph, body, sources });
    }
    Ok(Stages::new(graph.inputs.len(), stages, outputs))
}

fn compile(
    part: Graph,
    device: Device,
    read_next: Vec<usize>,
    options: CompileOptions,
) -> Result<(Graph, Body)> {
    if device == Device::Cpu {
        return cpu::compile(part, options).map(|(graph, plan)| (graph, Body::Cpu(plan)));
    }
    let graph = super::fuse_all(part, options)?;
    let (routine, constants) = gpu::compile(&graph)?;
    Ok((graph, Body::Gpu { routine: Box::new(routine), constants, read_next }))
}
