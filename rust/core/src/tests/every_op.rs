//! A function that uses every op, for the tests of what each op declares.

use crate::base::{DType, Device, Result, Scalar, Span, Type, View};
use crate::ir::{
    Adam, AdamByRows, Affine, Attention, BatchNorm, Cell, ConvOptions, Dropout, Fold, Graph,
    GroupNorm, LayerNorm, Linalg, Map, Op, Recurrent, RmsNorm, Standardize,
};
use crate::ops::{
    AdamState, AdamTuning, Generator, Reduction, as_update, check_finite, cross_entropy,
};
use crate::testing::Rng;
use crate::value::interpreter::interpret;
use crate::{Argument, Array, Options, Root, Tensor, Value, gradients, with_grad};

/// The traced function, and inputs for its graph.
pub struct Sample {
    pub graph: Graph,
    pub inputs: Vec<Value>,
}

impl Sample {
    /// Each extent is drawn, so that some are equal by chance, and none is 1.
    pub fn new(rng: &mut Rng, dtype: DType, device: Device) -> Self {
        let [n, c, h, w] = [(); 4].map(|()| rng.between(2, 4));
        let shapes: [&[usize]; 3] = [&[n, 2 * c, h, w], &[12, 2 * c, 2, 2], &[4 * w, w]];
        let mut inputs = shapes.map(|shape| rng.value(dtype, shape).to(device).unwrap()).to_vec();
        let state = Array::from_slice(&[2], &[rng.below(100) as i64, 7]).unwrap();
        inputs.extend([state.into(), Value::float(3.0).unwrap().cast(DType::F64).unwrap()]);
        let argument = |value| Argument::Tensor(Tensor::new(value).unwrap());
        let arguments: Vec<Argument<'_>> = inputs.iter().map(argument).collect();
        let mut function =
            |given: &[Tensor]| results(rng, given)?.iter().map(Tensor::new).collect();
        let (graph, _) =
            crate::function::trace::<crate::Error>(&arguments, &mut function, &[]).unwrap();
        // The generator that the function makes is captured, and then overwritten.
        inputs.extend(
            graph.inputs[inputs.len()..]
                .iter()
                .map(|it| Value::zeros(graph.ty(it.value)).unwrap())
                .collect::<Vec<_>>(),
        );
        Self { graph, inputs }
    }

    pub fn outputs(&self, graph: &Graph) -> Vec<Value> {
        interpret(graph, &self.inputs).unwrap()
    }
}

fn results(rng: &mut Rng, given: &[Tensor]) -> Result<Vec<Value>> {
    let leaves = given[..3].iter().map(|tensor| {
        let leaf = Tensor::new(&tensor.read()?)?;
        leaf.set_requires_grad(true).and_then(|()| leaf.read())
    });
    let leaves = leaves.collect::<Result<Vec<_>>>()?;
    let generator = Generator::new(0)?;
    generator.state().write(&given[3].read()?)?;
    let mut results = primitives(rng, &leaves[0], &leaves[1])?;
    results.extend(factorizations(rng, &leaves[0])?);
    results.extend(composites(rng, &leaves[0], &leaves[2], &generator)?);
    let tracked = results.iter().filter(|result| result.requires_grad());
    let roots = tracked.map(|result| Root::new(&Map::Sin.of(&[result])?.sum()?, None));
    let grads = gradients(&roots.collect::<Result<Vec<_>>>()?, &leaves, Options::default())?;
    results.extend(grads.into_iter().flatten());
    results.extend(updated(rng, &leaves[2], &given[4])?);
    Ok(results)
}

fn primitives(rng: &mut Rng, x: &Value, filters: &Value) -> Result<Vec<Value>> {
    let (axis, shape) = (rng.below(4), x.shape());
    let (order, rows) =
        (x.argsort(axis, false)?, x.reshape(&[shape[0] * shape[1], shape[2] * shape[3]])?);
    let (first, labels) =
        (View::along(shape, axis, Span::run(0, 1)), rows.reduce(Fold::ArgMax, &[1], false)?);
    let View::Slice(spans) = &first else { unreachable!() };
    let options = ConvOptions { padding: [[1, 0]; 2], ..ConvOptions::default() };
    check_finite(&[("x".into(), x.clone())], false)?;
    Map::Le.of(&[x, x])?.require("never")?;
    Ok(vec![
        x.view(&first)?.broadcast_to(shape)?.permute(&rng.permutation(4))?,
        x.with_region(spans, &x.view(&first)?.exp()?)?,
        Value::concat(&[x.clone(), x.relu()?], axis)?,
        x.gather(axis, &order.checked_index("test", shape[axis], true)?)?,
        x.scatter(axis, &order, &x.square()?, rng.one_in(2))?,
        x.cumsum(axis)?,
        x.detach().exp()?.cumsum(3)?.searchsorted(x, false)?,
        x.reduce(rng.pick(&[Fold::Max, Fold::NanSum]), &[axis], true)?,
        x.norm(2.0, &[axis])?,
        x.variance(&[axis], 1.0, false)?[0].clone(),
        x.softmax(axis, false)?,
        x.matmul(&x.transposed()?)?,
        x.conv2d(filters, None, &options)?,
        x.max_pool2d([2, 2], &options)?[0].clone(),
        x.cdist(&x.exp()?, 2.0)?,
        cross_entropy(&rows, &labels, -1, Reduction::Mean)?,
    ])
}

/// On the CPU, of matrices near `diag(1, 2, ..)`, whose factors are well conditioned.
fn factorizations(rng: &mut Rng, x: &Value) -> Result<Vec<Value>> {
    let n = x.shape()[2];
    let entry = |i: usize| if i / n == i % n { (1 + i / n) as f32 } else { 0.0 };
    let diagonal = Array::from_slice(&[n, n], &(0..n * n).map(entry).collect::<Vec<_>>())?;
    let noise = Map::Sin.of(&[&x.matmul(&x.transposed()?)?])?.scale(0.1)?.to(Device::Cpu)?;
    let a = noise.add(&Value::from(diagonal).cast(x.dtype())?)?;
    let tolerance = a.constant(1e-3)?.broadcast_to(&x.shape()[..2])?;
    let [first, second] = [(); 2].map(|()| rng.one_in(2));
    let calls: [(Linalg, &[&Value]); 9] = [
        (Linalg::Cholesky, &[&a]),
        (Linalg::Solve, &[&a, &noise]),
        (Linalg::SolveTriangular { upper: first, unit: second }, &[&a, &noise]),
        (Linalg::Determinant { log: first }, &[&a]),
        (Linalg::Qr { full: first }, &[&a]),
        (Linalg::Eigh { vectors: first }, &[&a]),
        (Linalg::Svd { vectors: first, full: second }, &[&a]),
        (Linalg::Pinv { symmetric: first }, &[&a, &tolerance, &tolerance]),
        (Linalg::Exp, &[&noise]),
    ];
    let mut results = Vec::new();
    for (op, inputs) in calls {
        for output in Op::Linalg(op).apply(inputs)?.iter().filter(|it| it.dtype().is_float()) {
            // The signs of vectors are arbitrary.
            results.push(output.scale(0.1)?.square()?.placed(x.device())?);
        }
    }
    Ok(results)
}

fn composites(
    rng: &mut Rng,
    x: &Value,
    weight: &Value,
    generator: &Generator,
) -> Result<Vec<Value>> {
    let (axis, eps, affine) =
        (rng.below(4), x.constant(0.01)?, Affine { weight: true, bias: rng.one_in(2) });
    let normalized = |op: Op, parameter: &Value| {
        op.apply(&[x, &eps, parameter, &parameter.exp()?][..3 + usize::from(affine.bias)])
    };
    let (row, channels) = (weight.mean(&[0], false)?, x.mean(&[0, 2, 3], true)?);
    let channels = channels.reshape(&channels.shape()[1..])?;
    let mut results = Vec::new();
    results.extend(normalized(LayerNorm { axes: 1, affine }.into(), &row)?);
    results.extend(normalized(RmsNorm { axes: 1, affine }.into(), &row)?);
    results.push(normalized(GroupNorm { groups: 2, affine }.into(), &channels)?.remove(0));
    results.extend(normalized(BatchNorm { per_row: rng.one_in(2), affine }.into(), &channels)?);

    results.push(
        Op::from(Standardize { axes: rng.between(1, 2), centres: rng.one_in(2) })
            .value(&[x, &eps])?,
    );

    let (first, scores) = (x.mean(&[0], false)?, x.matmul(&x.transposed()?)?);
    let keys = first.broadcast_to(x.shape())?;
    let dropout =
        rng.one_in(2).then_some(Dropout { p: 0.3.into(), dtype: DType::F32, in_quarters: false });
    let attention = Attention {
        precision: Default::default(),
        has_mask: true,
        is_causal: rng.one_in(2),
        dropout,
        gives_weights: rng.one_in(2),
    };
    let state = generator.reserve(&Type::new(DType::F32, scores.shape())?)?;
    let operands = [x, &keys, &keys.exp()?, &eps, &scores.mean(&[1], true)?, &state];
    let outputs = Op::from(attention).apply(&operands[..5 + usize::from(dropout.is_some())])?;
    results.extend(outputs.into_iter().take(1 + usize::from(attention.gives_weights)));

    let cell = rng.pick(&[Cell::RnnTanh, Cell::RnnRelu, Cell::Gru, Cell::Lstm]);
    let weight =
        weight.view(&View::along(weight.shape(), 0, Span::run(0, cell.gates() * x.shape()[3])))?;
    let gates = x.linear(&weight.square()?, None)?;
    let bias = gates.exp()?;
    let operands = [&[&gates, &first, &first][..1 + cell.states()], &[&weight, &bias]].concat();
    let recurrent = Recurrent {
        precision: Default::default(),
        cell,
        has_projection: false,
        reverse: rng.one_in(2),
        has_lengths: false,
    };
    let outputs = Op::from(recurrent).apply(&operands[..recurrent.input_count()])?;
    results.extend(outputs.into_iter().take(1 + cell.states()));

    let (table, number) = (weight.detach(), Value::number(Scalar::Float(0.5))?);
    let rows = table.view(&View::along(table.shape(), 0, Span::run(0, 2)))?.exp()?;
    let slots: Vec<i64> = (0..table.shape()[0]).map(|_| rng.below(2) as i64).collect();
    let slots = Value::from(Array::from_slice(&[slots.len(), 1], &slots)?);
    let square = table.square()?;
    let operands =
        [&[&table, &table, &square, &number, &rows][..], &[&number; 5], &[&slots]].concat();
    results.extend(Op::from(AdamByRows(Adam::default())).apply(&operands)?.into_iter().take(3));

    let places = Array::from_slice(&[3, 2], &[0i64, 1, -1, 1, 9, 0])?.into();
    let weights = Value::from(Array::from_slice(&[3, 2], &[0.5f32, 1.0, 2.0, 3.0, 4.0, 5.0])?);
    results.extend([
        x.flip(&[axis])?,
        x.resample(axis, &places, &weights)?,
        x.windows(axis, 2, 1)?,
    ]);
    results.push(generator.uniform_on(&Type::new(DType::F32, &[5, 3])?, x.device())?);
    results.push(generator.integers_on(&[7], 10, x.device())?);
    Ok(results)
}

/// A parameter after one step of Adam, and its state.
fn updated(rng: &mut Rng, parameter: &Value, steps: &Tensor) -> Result<Vec<Value>> {
    let start = [
        parameter.detach(),
        parameter.detach().exp()?,
        parameter.detach().square()?,
        steps.read()?,
    ];
    let tensors = start.iter().map(Tensor::new).collect::<Result<Vec<_>>>()?;
    let [parameter, mean, square, steps] = [0, 1, 2, 3].map(|index| &tensors[index]);
    let [lr, beta1, beta2, eps, weight_decay] =
        [0.1, 0.9, 0.99, 1e-6, 0.1].map(|x| Value::number(Scalar::Float(x)));
    let tuning =
        AdamTuning { lr: lr?, betas: [beta1?, beta2?], eps: eps?, weight_decay: weight_decay? };
    let adam = Adam { decoupled: rng.one_in(2), maximize: rng.one_in(2) };
    let grad = as_update(|| with_grad(false, || start[1].sub(&start[0])))?;
    adam.step(&AdamState { parameter, mean, square, steps }, &grad, &tuning)?;
    tensors.iter().map(Tensor::read).collect()
}
