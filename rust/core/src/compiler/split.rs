//! Cuts the graph of a function and of its backward pass in two, so that each half runs by itself.
//!
//! The forward half has all that the function's own outputs need. The backward half has the rest, and
//! the values that it reads of the first are saved: they become further outputs of that. A view is taken
//! again instead, so for `y = relu(x @ w.T)` the backward half is given `x`, `w` and `y`.

use super::{CompileOptions, recompute, schedule, simplify};
use crate::base::{DType, Device, Layout, Result, Scalar, View, ensure};
use crate::ir::{Graph, Input, Map, Node, Op, Origin, Output, Rewrite, ValueId, ValueIds, flagged};
use crate::memory::Array;

/// Where the forward half has a value that the backward half reads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Saved {
    Input(usize),
    Output(usize),
}

pub(crate) struct Halves {
    pub forward: Graph,
    /// Its inputs are the seeds and then the saved values, and its outputs the gradients.
    pub backward: Graph,
    pub saved: Vec<Saved>,
}

/// The last `seeds` inputs and the last `gradients` outputs of `joint` belong to the backward pass. An
/// input that the function `overwrites` is saved as a copy.
pub(crate) fn split(
    joint: &Graph,
    [seeds, gradients]: [usize; 2],
    overwrites: impl Fn(usize) -> bool,
    options: CompileOptions,
) -> Result<Halves> {
    // The gradient of a decomposed composite repeats its forward pass, until this merges the two.
    let mut joint = schedule::run(&simplify::run(joint)?)?;
    if !joint.uses_gpu() {
        joint = recompute::run(joint, options.forces_recomputing)?;
    }
    let (inputs, seeds) = joint.inputs.split_at(joint.inputs.len() - seeds);
    let (outputs, gradients) = joint.outputs.split_at(joint.outputs.len() - gradients);
    let flows = flows(&joint, seeds.iter().map(|seed| (seed.value, Flow::Seeded)));
    let is_check_of = |node: &Node, flow| can_fail(node) && flow_of(node, &flows) == flow;
    let in_forward =
        joint.needed_nodes(values_of(outputs), |_, it| is_check_of(it, Flow::Neither), |_| false);
    let is_saved = |value: ValueId| match *joint.origin(value) {
        Origin::Input(input) => input < inputs.len(),
        Origin::Node(node) => in_forward[node] && !is_free(&joint, &joint.nodes[node]),
        Origin::Constant(_) => false,
    };
    let in_backward =
        joint.needed_nodes(values_of(gradients), |_, it| is_check_of(it, Flow::Seeded), is_saved);

    ensure!(
        values_of(outputs).all(|value| flows[value.index()] == Flow::Neither),
        Trace,
        "the function returns a tensor that its backward pass made; compile backward() too"
    );

    let (mut outputs, mut backward_inputs) = (outputs.to_vec(), seeds.to_vec());
    let is_read = reads(&joint, &in_backward, gradients);
    let mut saved = Vec::new();
    for value in joint.value_ids().filter(|&value| is_read[value.index()] && is_saved(value)) {
        let device = match *joint.origin(value) {
            Origin::Input(input) if !overwrites(input) => {
                saved.push(Saved::Input(input));
                backward_inputs.push(Input { is_steady: false, ..inputs[input].clone() });
                continue;
            }
            Origin::Input(input) => inputs[input].device,
            _ if joint.ty(value).dtype == DType::F64 => Device::Cpu,
            _ => joint.producer(value).expect("a constant is not saved").device,
        };
        // A result lends its buffer. The function's results are the outputs that may have any layout.
        let is_same = |it: &Output| {
            it.value == value && it.layout.is_none() && it.device.unwrap_or_default() == device
        };
        let output = outputs.iter().position(is_same).unwrap_or_else(|| {
            let device = (device == Device::Gpu).then_some(device);
            outputs.push(Output {
                value,
                layout: None,
                replaces: None,
                may_be_rows: false,
                device,
            });
            outputs.len() - 1
        });
        saved.push(Saved::Output(output));
        let layout = Layout::row_major(joint.ty(value).shape());
        backward_inputs.push(Input { value, layout, device, is_steady: false });
    }
    Ok(Halves {
        forward: part(&joint, inputs, &in_forward, &outputs)?,
        backward: part(&joint, &backward_inputs, &in_backward, gradients)?,
        saved,
    })
}

/// The graph of the `needed` nodes alone.
pub(crate) fn part(
    whole: &Graph,
    inputs: &[Input],
    needed: &[bool],
    outputs: &[Output],
) -> Result<Graph> {
    let mut rewrite = Rewrite::with_inputs(whole, inputs);
    rewrite.emit_needed(needed)?;
    rewrite.add_outputs(outputs);
    Ok(rewrite.new)
}

/// What is left of a backward half for some of its seeds and gradients.
pub(crate) struct Pruned {
    pub graph: Graph,
    /// The places that its inputs and outputs have in the whole half.
    pub inputs: Vec<usize>,
    pub outputs: Vec<usize>,
}

/// Leaves out the gradients that are not `wanted`, and all that only absent seeds lead to. That counts
/// as zero without being computed, so an infinity on such a path gives no NaN.
pub(crate) fn prune(backward: &Graph, seeded: &[bool], wanted: &[bool]) -> Result<Pruned> {
    let flow = |&is_seeded: &bool| if is_seeded { Flow::Seeded } else { Flow::Zero };
    let flows =
        flows(backward, backward.inputs.iter().map(|it| it.value).zip(seeded.iter().map(flow)));
    let is_zero = |value: ValueId| flows[value.index()] == Flow::Zero;
    let outputs = flagged(0.., wanted).filter(|&it| !is_zero(backward.outputs[it].value));
    let outputs: Vec<usize> = outputs.collect();
    let gradients: Vec<Output> = outputs.iter().map(|&it| backward.outputs[it].clone()).collect();
    let is_check = |_, node: &Node| can_fail(node) && flow_of(node, &flows) == Flow::Seeded;
    let needed = backward.needed_nodes(values_of(&gradients), is_check, is_zero);
    let is_read = reads(backward, &needed, &gradients);
    let is_used = |input: &Input| is_read[input.value.index()] && !is_zero(input.value);
    let (inputs, used): (Vec<usize>, Vec<Input>) =
        backward.inputs.iter().cloned().enumerate().filter(|(_, it)| is_used(it)).unzip();

    let mut rewrite = Rewrite::with_inputs(backward, &used);
    for node in flagged(&backward.nodes, &needed) {
        // Only a negative zero is dropped from a sum.
        let zero = Scalar::Float(if node.op == Op::Map(Map::Add) { -0.0 } else { 0.0 });
        let mut operands = ValueIds::new();
        for &input in &node.inputs {
            operands.push(if is_zero(input) {
                let ty = backward.ty(input);
                let zeros = Array::scalar(zero, ty.dtype)?;
                rewrite.new.add_constant(&zeros.with_layout(Layout {
                    shape: ty.shape.clone(),
                    strides: ty.shape.iter().map(|_| 0).collect(),
                    offset: 0,
                }))
            } else {
                rewrite.get(input)
            });
        }
        rewrite.emit_on(node, operands)?;
    }
    rewrite.add_outputs(&gradients);
    Ok(Pruned { graph: rewrite.new, inputs, outputs })
}

/// Which seeds a value depends on. A node has the greatest of those of its inputs.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Flow {
    Neither,
    /// Only absent ones.
    Zero,
    Seeded,
}

fn flows(graph: &Graph, seeds: impl Iterator<Item = (ValueId, Flow)>) -> Vec<Flow> {
    let mut flows = vec![Flow::Neither; graph.value_count()];
    seeds.for_each(|(seed, flow)| flows[seed.index()] = flow);
    for node in &graph.nodes {
        let flow = flow_of(node, &flows);
        node.outputs.iter().for_each(|output| flows[output.index()] = flow);
    }
    flows
}

fn flow_of(node: &Node, flows: &[Flow]) -> Flow {
    node.inputs.iter().map(|input| flows[input.index()]).max().unwrap_or(Flow::Neither)
}

fn can_fail(node: &Node) -> bool {
    node.op.description().can_fail()
}

fn values_of(outputs: &[Output]) -> impl Iterator<Item = ValueId> {
    outputs.iter().map(|output| output.value)
}

/// For each value, whether a `needed` node reads it, or it is one of `outputs`.
fn reads(graph: &Graph, needed: &[bool], outputs: &[Output]) -> Vec<bool> {
    let mut is_read = vec![false; graph.value_count()];
    let operands = flagged(&graph.nodes, needed).flat_map(|node| node.inputs.iter().copied());
    operands.chain(values_of(outputs)).for_each(|value| is_read[value.index()] = true);
    is_read
}

/// Whether a node costs nothing to repeat. A reshape of a permuted temporary is usually a copy.
fn is_free(graph: &Graph, node: &Node) -> bool {
    let permutes_temporary = |it: &Node| {
        matches!(it.op, Op::View(View::Permute(_))) && graph.producer(it.inputs[0]).is_some()
    };
    match node.op {
        Op::View(View::Reshape(_)) => {
            !graph.producer(node.inputs[0]).is_some_and(permutes_temporary)
        }
        Op::View(_) => true,
        _ => false,
    }
}
