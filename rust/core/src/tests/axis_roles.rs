//! What each op declares of its axes is true of its numbers, and ties follow ops and not sizes.

use std::collections::BTreeSet;

use super::every_op::Sample;
use crate::base::{DType, Device, Span, View};
use crate::ir::{AxisRole, Dimension, Graph, Node, Op, Output, Site, axes, with_ops};
use crate::testing::{assert_close, for_seeds, numbers};
use crate::{Argument, Tensor, Value};

macro_rules! names {
    (
        primitives { $($(#[$attribute:meta])* $primitive:ident,)+ }
        composites { $($composite:ident,)+ }
    ) => {
        [$(stringify!($primitive),)+ $(stringify!($composite),)+]
    };
}

/// The name of an op in the table of ops.
fn name_of(op: &Op) -> String {
    format!("{op:?}").trim_start_matches("Composite(").split('(').next().unwrap().into()
}

fn part(value: &Value, site: Option<&Option<Site>>, span: Span) -> Value {
    let Some(Some(site)) = site else { return value.clone() };
    value.view(&View::along(value.shape(), site.axis, span)).unwrap()
}

/// Runs a node on two parts of a dimension, if it can, and compares that with its `outputs`.
fn check_parts(node: &Node, dimension: &Dimension, inputs: &[Value], outputs: &[Value]) {
    let spans = [Span::run(0, 1), Span::run(1, dimension.extent - 1)];
    let run = |span: Span| {
        let parts =
            inputs.iter().enumerate().map(|(i, it)| part(it, dimension.inputs.get(i), span));
        let op = node.op.for_part(dimension, span.len)?;
        let results = match (&op, parts.collect::<Vec<_>>()) {
            (Op::View(view), parts) => vec![parts[0].view(view).unwrap()],
            (_, parts) => op.apply(&parts.iter().collect::<Vec<_>>()).unwrap().into_vec(),
        };
        Some(results)
    };
    let [Some(first), Some(second)] = spans.map(run) else { return };
    for (index, output) in outputs.iter().enumerate() {
        if dimension.role == AxisRole::Summed {
            assert_close(&first[index].add(&second[index]).unwrap(), &numbers(output), 1e-9);
            continue;
        }
        for (found, span) in [&first, &second].into_iter().zip(spans) {
            let expected = part(output, dimension.outputs.get(index), span);
            assert_eq!(found[index].ty(), expected.ty(), "{:?}, {dimension:?}", node.op);
            assert_close(&found[index], &numbers(&expected), 1e-9);
        }
    }
}

#[test]
fn an_op_can_be_computed_in_parts_along_its_independent_and_summed_dimensions() {
    let seen = std::cell::RefCell::new(BTreeSet::new());
    for_seeds(30, |rng| {
        let sample = Sample::new(rng, DType::F64, Device::Cpu);
        let mut graph = sample.graph.clone();
        let output = |value| Output {
            value,
            layout: None,
            replaces: None,
            may_be_rows: false,
            device: None,
        };
        graph.outputs = graph.value_ids().map(output).collect();
        let values = sample.outputs(&graph);
        for node in &graph.nodes {
            seen.borrow_mut().insert(name_of(&node.op));
            let [inputs, outputs]: [Vec<Value>; 2] = [&node.inputs, &node.outputs]
                .map(|ids| ids.iter().map(|it| values[it.index()].clone()).collect());
            let types = [&node.inputs, &node.outputs].map(|ids| graph.types(ids));
            for dimension in node.op.description().axis_roles(&types[0], &types[1]) {
                let sites = inputs
                    .iter()
                    .zip(&dimension.inputs)
                    .chain(outputs.iter().zip(&dimension.outputs));
                for (operand, site) in sites.filter_map(|(operand, site)| Some((operand, (*site)?)))
                {
                    let extent = operand.shape()[site.axis];
                    assert!(extent.is_multiple_of(site.stride * dimension.extent), "{:?}", node.op);
                }
                if dimension.extent > 1
                    && matches!(dimension.role, AxisRole::Independent | AxisRole::Summed)
                {
                    check_parts(node, &dimension, &inputs, &outputs);
                }
            }
        }
    });
    let untested: Vec<_> =
        with_ops!(names).into_iter().filter(|&it| !seen.borrow().contains(it)).collect();
    // No function makes these on the CPU. The first two have the roles of `Map` and of `Reduce`.
    assert_eq!(
        untested,
        ["Transfer", "Fused", "SumOfProducts", "Draw"],
        "add the op to `every_op.rs`"
    );
}

#[test]
fn a_factor_of_a_reshape_has_the_same_position_in_both_shapes() {
    for_seeds(500, |rng| {
        let factors: Vec<usize> = (0..rng.between(1, 5)).map(|_| rng.between(1, 4)).collect();
        let [from, to] = [(); 2].map(|()| {
            let mut factors = factors.clone();
            let swapped = [(); 2].map(|()| rng.below(factors.len()));
            factors.swap(swapped[0], swapped[1]);
            factors
                .chunk_by(|_, &b| b % 2 == swapped[0] % 2)
                .map(|run| run.iter().product())
                .collect::<Vec<usize>>()
        });
        for Dimension { extent, inputs, outputs, .. } in axes::reshaped(&from, &to) {
            let position = |flat: usize, shape: &[usize], Site { axis, stride }| {
                flat / shape[axis + 1..].iter().product::<usize>() % shape[axis] / stride % extent
            };
            for flat in 0..factors.iter().product() {
                assert_eq!(
                    position(flat, &from, inputs[0].unwrap()),
                    position(flat, &to, outputs[0].unwrap())
                );
            }
        }
    });
}

#[test]
fn axes_are_tied_by_ops_and_not_by_equal_extents() {
    for_seeds(1, |rng| {
        let shapes: [&[usize]; 4] = [&[4, 4, 4], &[4, 4], &[16], &[4]];
        let arguments = shapes
            .map(|shape| Argument::Tensor(Tensor::new(&rng.value(DType::F32, shape)).unwrap()));
        let mut function = |given: &[Tensor]| {
            let [x, weight, target, scale] = [0, 1, 2, 3].map(|index| given[index].read().unwrap());
            let scores = x.permute(&[1, 0, 2])?.reshape(&[16, 4])?.matmul(&weight)?.mul(&scale)?;
            let errors = scores.reduce(crate::ops::Fold::Max, &[1], false)?.sub(&target)?;
            Ok(vec![Tensor::new(&errors.reshape(&[2, 8])?)?, Tensor::new(&errors.sum()?)?])
        };
        let (graph, _) =
            crate::function::trace::<crate::Error>(&arguments, &mut function, &[]).unwrap();
        let sites = |graph: &Graph, axis| {
            let found = graph.tied_axes(graph.inputs[0].value, axis);
            let values = graph
                .inputs
                .iter()
                .map(|it| it.value)
                .chain(graph.outputs.iter().map(|it| it.value));
            values
                .map(|it| found[it.index()].first().map(|site| [site.axis, site.stride]))
                .collect::<Vec<_>>()
        };
        assert_eq!(sites(&graph, 0), [Some([0, 1]), None, Some([0, 1]), None, Some([1, 1]), None]);
        // The last reshape cuts this one in two.
        assert_eq!(sites(&graph, 1), [Some([1, 1]), None, Some([0, 4]), None, None, None]);
        assert_eq!(sites(&graph, 2), [Some([2, 1]), Some([0, 1]), None, None, None, None]);
    });
}
