//! Convolutions and dense layers, in their three directions.

use std::hint::black_box;

use harness::{Work, is_wanted, largest_difference, measure};
use replaygrad::cpu::{Path, Target};
use replaygrad::internals::Columns;
use replaygrad::ops::Generator;
use replaygrad::{Result, Tensor, Value};

use crate::cnn::{BATCH, CHANNELS_LAST, Convolution, Dense};
use crate::plan::{Plan, gradient, random, zeros_like};
use crate::table::Table;

/// The most that a path may differ from the scalar one, which sums 25,000 terms in one `f32`.
const TOLERANCE: f64 = 1e-4;

/// Each direction, and which of the input, the weight and the output it computes.
const DIRECTIONS: [(&str, usize); 3] =
    [("forward", 2), ("backward-data", 0), ("backward-weights", 1)];

/// A layer without its bias, and the tensors that it meets.
struct Layer<F> {
    name: &'static str,
    forward: F,
    /// The input, the weight, and the gradient of the output.
    tensors: [Tensor; 3],
}

impl<F: Fn(&Value, &Value) -> Result<Value>> Layer<F> {
    /// The same for each direction. Products with padding count.
    fn work(&self) -> Work {
        let [input, weight, output] = self.tensors.each_ref().map(|tensor| tensor.ty().numel());
        let depth = weight / self.tensors[1].shape()[0];
        Work::on_floats(2 * output * depth, input + weight + output)
    }

    /// The plan for one direction on one path, and the tensor that it fills.
    fn plan(&self, computed: usize, path: Path) -> Result<(Plan, Tensor)> {
        let result = zeros_like(&self.tensors[computed])?;
        let value = || {
            let [input, weight, seed] = &self.tensors;
            let factors = [input.read()?, weight.read()?];
            let output = (self.forward)(&factors[0], &factors[1])?;
            match factors.into_iter().nth(computed) {
                Some(factor) => gradient(&output, Some(&seed.read()?), factor),
                None => Ok(output),
            }
        };
        let target = Target::new(Target::current()?.isa(), path)?;
        Ok((target.scope(|| Plan::storing(&result, value))?, result))
    }

    fn print(&self, table: &mut Table, paths: &[(&str, Path)]) -> Result<()> {
        self.tensors[..2].iter().try_for_each(|factor| factor.set_requires_grad(true))?;
        for (direction, computed) in DIRECTIONS {
            let name = |label: &str| format!("{} {direction} {label}", self.name);
            if !paths.iter().any(|(label, _)| is_wanted(&name(label))) {
                continue;
            }
            let (reference, expected) = self.plan(computed, Path::Scalar)?;
            reference.run()?;
            for &(label, path) in paths.iter().filter(|(label, _)| is_wanted(&name(label))) {
                let (plan, result) = self.plan(computed, path)?;
                let seconds = plan.seconds()?;
                let difference = relative_difference(&result, &expected)?;
                assert!(difference <= TOLERANCE, "{} is off by {difference}", name(label));
                let note = match path {
                    Path::Scalar => plan.note(),
                    _ => format!("difference {difference:.0e}  {}", plan.note()),
                };
                table.row(&name(label), self.work(), seconds, &note)?;
            }
        }
        Ok(())
    }
}

fn relative_difference(got: &Tensor, expected: &Tensor) -> Result<f64> {
    let (got, expected) = (got.array()?.to_vec::<f32>()?, expected.array()?.to_vec::<f32>()?);
    let scale = expected.iter().map(|x| f64::from(x.abs())).fold(0.0, f64::max);
    Ok(largest_difference(got.into_iter().zip(expected).map(|(a, b)| (a.into(), b.into()))) / scale)
}

pub fn convolution(table: &mut Table, layer: &Convolution) -> Result<()> {
    let generator = Generator::new(0)?;
    let tensors = [
        random(&generator, &layer.input(), &CHANNELS_LAST)?,
        layer.random_weight(&generator)?,
        random(&generator, &layer.output(), &CHANNELS_LAST)?,
    ];
    let forward = |input: &Value, weight: &Value| input.conv2d(weight, None, &layer.options());
    let paths = [("scalar", Path::Scalar), ("im2col+GEMM", Path::Gemm), ("direct", Path::Tuned)];
    Layer { name: layer.name, forward, tensors }.print(table, &paths)
}

pub fn dense(table: &mut Table, layer: &Dense) -> Result<()> {
    let generator = Generator::new(0)?;
    let tensors = [
        random(&generator, &[BATCH, layer.inputs], &[0, 1])?,
        layer.random_weight(&generator)?,
        random(&generator, &[BATCH, layer.outputs], &[0, 1])?,
    ];
    let forward = |input: &Value, weight: &Value| input.linear(weight, None);
    let paths = [("GEMM", Path::Gemm), ("tuned", Path::Tuned)];
    Layer { name: layer.name, forward, tensors }.print(table, &paths)
}

/// The copying that the im2col path does beside its products, for a whole batch.
pub fn columns(table: &mut Table, layer: &Convolution) -> Result<()> {
    let mut columns = Columns::new(&layer.input(), &layer.weight(), &layer.options())?;
    let mut images = vec![1.0; layer.input().iter().product()];
    let windows = BATCH * columns.windows().len();
    let [im2col, col2im] = ["im2col", "col2im"].map(|step| format!("{} {step}", layer.name));
    if is_wanted(&im2col) {
        let seconds = measure(|| {
            black_box(&mut columns).im2col(&images);
            Ok(())
        })?;
        table.row(&im2col, Work::on_floats(0, images.len() + windows), seconds, "")?;
    }
    if is_wanted(&col2im) {
        let seconds = measure(|| {
            columns.col2im(black_box(&mut images));
            Ok(())
        })?;
        table.row(&col2im, Work::on_floats(windows, images.len() + windows), seconds, "")?;
    }
    Ok(())
}
