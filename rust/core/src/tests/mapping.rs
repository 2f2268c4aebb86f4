//! Every op gives under `vmap` what it gives for each example alone.

use super::composites::assert_all_close;
use super::every_op::Sample;
use crate::base::{DType, Device, Result};
use crate::testing::for_seeds;
use crate::value::interpreter::interpret;
use crate::{Randomness, Transform, Value, gpu};

fn check(seeds: u64, dtype: DType, device: Device, tolerance: f64) {
    for_seeds(seeds, |rng| {
        let (sample, size, which) =
            (Sample::new(rng, dtype, device), rng.between(1, 3), rng.between(1, 7));
        // Any of the three float inputs may differ between the examples.
        let is_mapped = |place: usize| place < 3 && which >> place & 1 == 1;
        let mut example = || {
            let own = |(place, input): (usize, &Value)| match is_mapped(place) {
                true => rng.value(dtype, input.shape()).to(device).unwrap(),
                false => input.clone(),
            };
            sample.inputs.iter().enumerate().map(own).collect::<Vec<_>>()
        };
        let examples: Vec<Vec<Value>> = (0..size).map(|_| example()).collect();
        let stacked = |rows: &[Vec<Value>], place: usize| {
            Value::stack(&rows.iter().map(|row| row[place].clone()).collect::<Vec<_>>(), 0)
        };
        let found = Transform::run(Some((size, Randomness::Error)), |transform| {
            let given = |(place, input): (usize, &Value)| match is_mapped(place) {
                true => transform.enter(&stacked(&examples, place)?),
                false => Ok(input.clone()),
            };
            let inputs = sample.inputs.iter().enumerate().map(given).collect::<Result<Vec<_>>>()?;
            interpret(&sample.graph, &inputs)?.iter().map(|it| transform.leave(it)).collect()
        });
        let found: Vec<Value> = Result::unwrap(found);
        let looped: Vec<_> =
            examples.iter().map(|it| interpret(&sample.graph, it).unwrap()).collect();
        let expected = (0..found.len()).map(|place| stacked(&looped, place).unwrap());
        assert_all_close(&found, &expected.collect::<Vec<_>>(), tolerance);
    });
}

#[test]
fn a_mapped_graph_equals_a_loop() {
    check(40, DType::F64, Device::Cpu, 1e-10);
}

#[test]
fn a_mapped_graph_equals_a_loop_on_the_gpu() {
    check(if gpu::is_available() { 2 } else { 0 }, DType::F32, Device::Gpu, 1e-4);
}
