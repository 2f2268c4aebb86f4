//! A composite's kernel equals its decomposition, a graph is the same on every device, and the
//! interpreter replays it faithfully.

use super::every_op::Sample;
use crate::base::{DType, Device};
use crate::ir::{Composite, Graph, Op};
use crate::testing::{assert_close, for_seeds, numbers};
use crate::value::interpreter::{decompose, interpret};
use crate::{Argument, Options, Root, Tensor, Value, Workspace, compile, gpu, gradients};

#[track_caller]
pub(super) fn assert_all_close(found: &[Value], expected: &[Value], tolerance: f64) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let [found, expected] = [found, expected].map(|it| it.to(Device::Cpu).unwrap());
        let scale = numbers(&expected).into_iter().fold(1.0, |largest, x| x.abs().max(largest));
        assert_eq!(found.ty(), expected.ty());
        assert_close(&found, &numbers(&expected), tolerance * scale);
    }
}

#[test]
fn kernels_equal_their_decompositions() {
    for_seeds(30, |rng| {
        let sample = Sample::new(rng, DType::F64, Device::Cpu);
        // Only the GPU can run the decomposition of a draw.
        let graph =
            decompose(sample.graph.clone(), |it, _| matches!(it, Composite::Random(_))).unwrap();
        assert!(graph.composites().all(|it| matches!(it.0, Composite::Random(_))));
        assert_all_close(&sample.outputs(&graph), &sample.outputs(&sample.graph), 1e-12);
    });
}

#[test]
fn a_function_has_one_graph_on_both_devices_and_gives_the_same_there() {
    for_seeds(if gpu::is_available() { 3 } else { 0 }, |rng| {
        let [cpu, gpu] =
            [Device::Cpu, Device::Gpu].map(|it| Sample::new(&mut rng.clone(), DType::F32, it));
        // A constant goes up to the GPU by a node. Its views are then nodes too, and not new constants.
        let ops = |graph: &Graph| {
            let ops = graph.nodes.iter().map(|node| node.op.clone());
            ops.filter(|op| !matches!(op, Op::Transfer(_) | Op::View(_))).collect::<Vec<_>>()
        };
        assert_eq!(ops(&gpu.graph), ops(&cpu.graph));
        assert_all_close(&gpu.outputs(&gpu.graph), &cpu.outputs(&cpu.graph), 1e-4);
    });
}

#[test]
fn an_interpreted_graph_can_be_compiled() {
    for_seeds(10, |rng| {
        let sample = Sample::new(rng, DType::F64, Device::Cpu);
        let argument = |value| Argument::Tensor(Tensor::new(value).unwrap());
        let arguments: Vec<Argument<'_>> = sample.inputs.iter().map(argument).collect();
        let executable = compile(&arguments, |given| {
            let inputs = given.iter().map(Tensor::read).collect::<crate::Result<Vec<_>>>()?;
            interpret(&sample.graph, &inputs)?.iter().map(Tensor::new).collect()
        });
        let results = executable.unwrap().call(&Workspace::default(), &arguments).unwrap().unwrap();
        let found: Vec<Value> = results.iter().map(|it| it.read().unwrap()).collect();
        assert_all_close(&found, &sample.outputs(&sample.graph), 1e-12);
    });
}

#[test]
fn an_interpreted_graph_can_be_differentiated() {
    for_seeds(5, |rng| {
        let mut sample = Sample::new(rng, DType::F64, Device::Cpu);
        // The gradients themselves, which come before Adam's four results.
        let end = sample.graph.outputs.len() - 4;
        sample.graph.outputs = sample.graph.outputs[end - 3..end].to_vec();
        let (start, direction) =
            (sample.inputs[2].clone(), rng.value(DType::F64, sample.inputs[2].shape()));
        let mut total = |weight: Value| {
            sample.inputs[2] = weight;
            sample.outputs(&sample.graph)[2].sum().unwrap()
        };
        let leaf = Tensor::new(&start).unwrap();
        leaf.set_requires_grad(true).unwrap();
        let root = Root::new(&total(leaf.read().unwrap()), None).unwrap();
        let grad =
            gradients(&[root], &[leaf.read().unwrap()], Options::default()).unwrap().remove(0);
        let slope = numbers(&grad.unwrap().mul(&direction).unwrap().sum().unwrap())[0];
        let [above, below] = [1e-6, -1e-6]
            .map(|step| numbers(&total(start.add(&direction.scale(step).unwrap()).unwrap()))[0]);
        assert!((slope - (above - below) / 2e-6).abs() <= 1e-5 * slope.abs().max(1.0), "{slope}");
    });
}
