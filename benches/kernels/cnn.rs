//! The `cnn` workload: its layers, laid out as `replaygrad.nn` lays them out, and its whole step.

use harness::{Work, is_wanted, measure};
use replaygrad::ops::{
    Adam, AdamState, AdamTuning, ConvOptions, Generator, Reduction, check_finite, cross_entropy,
};
use replaygrad::{Argument, Options, Result, Tensor, Value, Workspace, compile};

use crate::plan::{random, zeros_like};
use crate::table::Table;

pub const BATCH: usize = 32;
pub const CLASSES: usize = 4;
pub const CHANNELS_LAST: [usize; 4] = [0, 2, 3, 1];
/// The batches that the replay takes in turn.
const BATCHES: usize = 16;

pub const CONVOLUTIONS: [Convolution; 3] = [
    Convolution { name: "conv1", inputs: 1, outputs: 16, side: 28, stride: 1 },
    Convolution { name: "conv2", inputs: 16, outputs: 32, side: 28, stride: 2 },
    Convolution { name: "conv3", inputs: 32, outputs: 64, side: 14, stride: 2 },
];
pub const DENSE: [Dense; 2] = [
    Dense { name: "dense1", inputs: 64 * 7 * 7, outputs: 128 },
    Dense { name: "dense2", inputs: 128, outputs: CLASSES },
];

/// A 3×3 convolution of square images, with a padding of 1.
pub struct Convolution {
    pub name: &'static str,
    inputs: usize,
    outputs: usize,
    side: usize,
    stride: usize,
}

impl Convolution {
    pub fn input(&self) -> [usize; 4] {
        [BATCH, self.inputs, self.side, self.side]
    }

    pub fn weight(&self) -> [usize; 4] {
        [self.outputs, self.inputs, 3, 3]
    }

    pub fn output(&self) -> [usize; 4] {
        let side = self.side.div_ceil(self.stride);
        [BATCH, self.outputs, side, side]
    }

    pub fn options(&self) -> ConvOptions {
        ConvOptions { stride: [self.stride; 2], padding: [[1; 2]; 2], ..ConvOptions::default() }
    }

    pub fn random_weight(&self, generator: &Generator) -> Result<Tensor> {
        scaled_by_fan_in(random(generator, &self.weight(), &[2, 3, 1, 0])?)
    }
}

pub struct Dense {
    pub name: &'static str,
    pub inputs: usize,
    pub outputs: usize,
}

impl Dense {
    pub fn random_weight(&self, generator: &Generator) -> Result<Tensor> {
        scaled_by_fan_in(random(generator, &[self.outputs, self.inputs], &[1, 0])?)
    }
}

fn scaled_by_fan_in(weight: Tensor) -> Result<Tensor> {
    let fan_in: usize = weight.shape()[1..].iter().product();
    weight.update(|old| old.div(&Value::float((fan_in as f64).sqrt())?))?;
    Ok(weight)
}

/// A tensor that trains, and Adam's state for it.
pub struct Parameter {
    tensor: Tensor,
    moments: [Tensor; 2],
    steps: Tensor,
}

impl Parameter {
    /// An update reads the gradient, and reads and writes the parameter and both moments.
    pub const UPDATE_PASSES: usize = 7;

    pub fn new(tensor: Tensor) -> Result<Self> {
        tensor.set_requires_grad(true)?;
        let moments = [zeros_like(&tensor)?, zeros_like(&tensor)?];
        Ok(Self { tensor, moments, steps: Tensor::new(&Value::float(0.0)?)? })
    }

    pub fn update(&self, grad: &Value) -> Result<()> {
        let Self { tensor: parameter, moments: [mean, square], steps } = self;
        let tuning = AdamTuning {
            lr: Value::float(1e-3)?,
            betas: [Value::float(0.9)?, Value::float(0.999)?],
            eps: Value::float(1e-8)?,
            weight_decay: Value::float(1e-4)?,
        };
        Adam::default().step(&AdamState { parameter, mean, square, steps }, grad, &tuning)
    }
}

/// The weight and then the bias of each layer.
fn parameters(generator: &Generator) -> Result<Vec<Parameter>> {
    let filters = CONVOLUTIONS.iter().map(|layer| layer.random_weight(generator));
    let mut parameters = Vec::new();
    for weight in filters.chain(DENSE.iter().map(|layer| layer.random_weight(generator))) {
        let weight = weight?;
        let bias = zeros_like(&random(generator, &weight.shape()[..1], &[0])?)?;
        parameters.extend([Parameter::new(weight)?, Parameter::new(bias)?]);
    }
    Ok(parameters)
}

fn forward(parameters: &[Parameter], mut x: Value) -> Result<Value> {
    let layers = parameters.len() / 2;
    for (index, pair) in parameters.chunks(2).enumerate() {
        let (weight, bias) = (pair[0].tensor.read()?, pair[1].tensor.read()?);
        x = match CONVOLUTIONS.get(index) {
            Some(layer) => x.conv2d(&weight, Some(&bias), &layer.options())?,
            None => x.reshape(&[BATCH, weight.shape()[1]])?.linear(&weight, Some(&bias))?,
        };
        if index + 1 < layers {
            x = x.relu()?;
        }
    }
    Ok(x)
}

/// What `TrainStep` does, its check for NaN included.
fn step(parameters: &[Parameter], batch: &[Tensor]) -> Result<Vec<Tensor>> {
    parameters.iter().try_for_each(|parameter| parameter.tensor.set_grad(None))?;
    let logits = forward(parameters, batch[0].read()?)?;
    let loss = Tensor::new(&cross_entropy(&logits, &batch[1].read()?, -100, Reduction::Mean)?)?;
    loss.backward(None, Options::default())?;
    let mut checked = vec![("the loss".to_string(), loss.read_detached()?)];
    for parameter in parameters {
        let grad = parameter.tensor.grad()?.expect("backward reaches every parameter");
        checked.push(("a gradient".into(), grad.read()?));
    }
    check_finite(&checked, false)?;
    for (parameter, (_, grad)) in parameters.iter().zip(&checked[1..]) {
        parameter.update(grad)?;
    }
    Ok(vec![loss.detach()?])
}

/// Forward, loss, backward and update, on rotating random batches.
pub fn replay(table: &mut Table) -> Result<()> {
    let name = "cnn replay";
    if !is_wanted(name) {
        return Ok(());
    }
    let (shape, mut rng) = (CONVOLUTIONS[0].input(), fastrand::Rng::with_seed(0));
    let pixels: usize = shape.iter().product();
    let images: Vec<f32> = (0..BATCHES * pixels).map(|_| rng.f32()).collect();
    let labels: Vec<i64> = (0..BATCHES * BATCH).map(|_| rng.i64(0..CLASSES as i64)).collect();
    let mut batches = Vec::new();
    for (images, labels) in images.chunks(pixels).zip(labels.chunks(BATCH)) {
        batches.push([Argument::slice(&shape, images)?, Argument::slice(&[BATCH], labels)?]);
    }
    let parameters = parameters(&Generator::new(0)?)?;
    let plan = compile(&batches[0], |batch| step(&parameters, batch))?;
    let (workspace, mut calls) = (Workspace::default(), 0);
    let seconds = measure(|| {
        calls += 1;
        Ok(plan.call(&workspace, &batches[calls % BATCHES])?.expect("the batches have one shape"))
    })?;

    // Beside the update, a weight is read in both passes, and its gradient is written and checked.
    let weights: usize = parameters.iter().map(|parameter| parameter.tensor.ty().numel()).sum();
    let floats = pixels + (Parameter::UPDATE_PASSES + 4) * weights;
    let (stats, mut work) = (plan.stats(), Work::on_floats(plan.flops() as usize, floats));
    // Each temporary is written, and read at least once.
    work.bytes += 2 * stats.unpooled_bytes;
    let instructions: usize = stats.instructions.values().sum();
    table.row(name, work, seconds, &format!("{instructions} instructions; FLOPs of products only"))
}
