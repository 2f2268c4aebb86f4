//! Finds the array arguments that a function would rather be given on the GPU.

use super::Interface;
use crate::base::{DType, Device};
use crate::ir::{Graph, Map, Op};
use crate::tensor::stand_in::{Argument, Owner, Source};

/// The arrays whose numbers reach the GPU in a trace that left them on the host, by position among
/// the arguments. One in `F64` counts only if all it does there is to become `F32`.
pub(super) fn wanted(
    graph: &Graph,
    interface: &Interface,
    arguments: &[Argument<'_>],
) -> Vec<usize> {
    let [mut reaches, mut needs_precision] = [(); 2].map(|()| vec![false; graph.value_count()]);
    graph.outputs.iter().for_each(|output| needs_precision[output.value.index()] = true);
    for node in graph.nodes.iter().rev() {
        let leads_there =
            node.device == Device::Gpu || node.outputs.iter().any(|it| reaches[it.index()]);
        let is_exact = match node.op {
            Op::View(_) => needs_precision[node.outputs[0].index()],
            _ => node.op != Op::Map(Map::Cast(DType::F32)),
        };
        for input in &node.inputs {
            reaches[input.index()] |= leads_there;
            needs_precision[input.index()] |= is_exact;
        }
    }
    let chosen =
        interface.guards.sources.iter().zip(&graph.inputs).filter_map(|(source, input)| {
            let &Source::Passed(Owner::Argument(index)) = source else { return None };
            let would_lose =
                graph.ty(input.value).dtype == DType::F64 && needs_precision[input.value.index()];
            (reaches[input.value.index()] && !would_lose).then_some(index)
        });
    chosen.filter(|&index| is_array(arguments, index)).collect()
}

/// All the arrays.
pub(super) fn all(arguments: &[Argument<'_>]) -> Vec<usize> {
    (0..arguments.len()).filter(|&index| is_array(arguments, index)).collect()
}

fn is_array(arguments: &[Argument<'_>], index: usize) -> bool {
    matches!(arguments.get(index), Some(Argument::Slice(_)))
}
