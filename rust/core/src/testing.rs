//! Seeded random cases and comparisons, for the tests.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use crate::backend::cpu::{Isa, MatrixUnit, Path, Target, UnitChoice};
use crate::base::{DType, Dims, Layout};
use crate::ir::{ConvOptions, ConvShape, Map};
use crate::memory::Array;
use crate::value::Value;

#[derive(Clone)]
pub struct Rng(fastrand::Rng);

/// Runs a property on `count` seeds, and names the one on which it fails. Under an emulator,
/// `REPLAYGRAD_TEST_SEEDS` gives the most seeds to take.
pub fn for_seeds(count: u64, property: impl Fn(&mut Rng)) {
    let most = std::env::var("REPLAYGRAD_TEST_SEEDS").map_or(count, |most| most.parse().unwrap());
    for seed in 0..count.min(most) {
        let mut rng = Rng::with_seed(seed);
        if let Err(panic) = catch_unwind(AssertUnwindSafe(|| property(&mut rng))) {
            eprintln!("the property failed on seed {seed}");
            resume_unwind(panic);
        }
    }
}

impl Rng {
    pub fn with_seed(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.0.usize(..end)
    }

    pub fn between(&mut self, low: usize, high: usize) -> usize {
        self.0.usize(low..=high)
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    pub fn float_dtype(&mut self) -> DType {
        self.pick(&[DType::F32, DType::F64])
    }

    /// An extent up to `limit`, and more often a small one.
    pub fn extent(&mut self, limit: usize) -> usize {
        let limit = self.pick(&[limit.min(4), limit.min(20), limit, limit]);
        self.between(1, limit)
    }

    pub fn permutation(&mut self, rank: usize) -> Dims {
        let mut axes: Dims = (0..rank).collect();
        self.0.shuffle(&mut axes);
        axes
    }

    /// A layout in any order of axes, at times with gaps and an offset.
    pub fn layout(&mut self, shape: &[usize]) -> Layout {
        let mut layout = Layout { offset: self.pick(&[0, 0, 3]), ..Layout::row_major(shape) };
        let mut stride = self.pick(&[1, 1, 1, 2]);
        for axis in self.permutation(shape.len()) {
            layout.strides[axis] = stride;
            stride *= shape[axis].max(1) + self.pick(&[0, 0, 0, 1]);
        }
        layout
    }

    /// A convolution with any settings, on images up to `side` and with up to so many channels a group.
    pub fn geometry(&mut self, batch: usize, side: usize, channels: usize) -> Arc<ConvShape> {
        loop {
            let options = ConvOptions {
                stride: [(); 2].map(|()| self.pick(&[1, 1, 2, 3])),
                padding: [(); 2].map(|()| [(); 2].map(|()| self.pick(&[0, 1, 1, 2, 4]))),
                dilation: [(); 2].map(|()| self.pick(&[1, 1, 1, 2, 3])),
                groups: self.pick(&[1, 1, 1, 2, 3]),
            };
            let (options, [inputs, outputs]) = match self.one_in(6) {
                true => (ConvOptions { groups: self.between(2, channels), ..options }, [1, 1]),
                false => (options, [(); 2].map(|()| self.extent(channels))),
            };
            let input =
                [batch, options.groups * inputs, self.between(1, side), self.between(1, side)];
            let weight = [options.groups * outputs, inputs, self.between(1, 5), self.between(1, 5)];
            if let Ok(shape) = ConvShape::new("conv2d", &input, &weight, &options) {
                return Arc::new(shape);
            }
        }
    }

    /// Numbers in (-1, 1) that f32 holds exactly, in any layout.
    pub fn value(&mut self, dtype: DType, shape: &[usize]) -> Value {
        let layout = self.layout(shape);
        let numbers: Vec<f32> = (0..layout.end()).map(|_| self.0.f32() * 2.0 - 1.0).collect();
        let flat = Value::from(Array::from_slice(&[numbers.len()], &numbers).unwrap());
        flat.cast(dtype).unwrap().array().unwrap().with_layout(layout).into()
    }

    /// `other` where a number from (-1, 1) is `below` a bound, and else the value.
    pub fn sprinkled(&mut self, value: Value, below: f64, other: f64) -> Value {
        let is_chosen =
            Map::Lt.of(&[&self.value(DType::F32, value.shape()), &Value::float(below).unwrap()]);
        is_chosen.unwrap().select(&value.constant(other).unwrap(), &value).unwrap()
    }
}

/// The elements in row-major order, read one by one and not by any kernel.
pub fn numbers(value: &Value) -> Vec<f64> {
    let array = value.array().unwrap();
    let element = |index| {
        let single = Layout { offset: array.layout().position(index), ..Layout::row_major(&[]) };
        array.with_layout(single).item().unwrap().to_f64()
    };
    (0..value.numel()).map(element).collect()
}

/// The error that a sum of `terms` products of numbers up to 1 may have.
pub fn rounding(dtype: DType, terms: usize) -> f64 {
    let epsilon = if dtype == DType::F32 { f64::from(f32::EPSILON) } else { f64::EPSILON };
    epsilon * (terms + 8) as f64
}

#[track_caller]
pub fn assert_close(found: &Value, expected: &[f64], tolerance: f64) {
    let found = numbers(found);
    assert_eq!(found.len(), expected.len());
    for (index, (a, b)) in found.iter().zip(expected).enumerate() {
        let agrees = a == b || (a - b).abs() <= tolerance || a.is_nan() && b.is_nan();
        assert!(agrees, "element {index} is {a}, not {b}");
    }
}

pub fn target(path: Path) -> Target {
    Target::new(Isa::Portable, path).unwrap()
}

/// The tuned path at every instruction set that this machine has, and the `matrixmultiply` path.
pub fn fast_targets() -> Vec<Target> {
    let tuned = Isa::available().into_iter().map(|isa| Target::new(isa, Path::Tuned).unwrap());
    tuned.chain([target(Path::Gemm)]).collect()
}

/// Each matrix unit in emulation, and for real if this machine has it. Every product that may round does so.
/// Under a simulator of the CPU, `REPLAYGRAD_TEST_REAL_UNITS` leaves the emulations out.
pub fn rounding_targets() -> Vec<Target> {
    let units = [MatrixUnit::Amx, MatrixUnit::Avx512Bf16].into_iter();
    let emulated = units.clone().filter(|_| std::env::var("REPLAYGRAD_TEST_REAL_UNITS").is_err());
    let choices = emulated
        .map(UnitChoice::Emulated)
        .chain(units.filter(|unit| unit.is_present()).map(UnitChoice::Real));
    let best = Target::new(Isa::available()[0], Path::Tuned).unwrap();
    choices
        .map(|unit| best.with_unit(unit, true))
        .filter(|it| it.matrix_unit().unwrap().is_some())
        .collect()
}
