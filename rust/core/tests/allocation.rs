//! A replayed training step makes no heap allocation, on any thread.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use replaygrad::ops::{
    Adam, AdamState, AdamTuning, ConvOptions, Generator, Reduction, check_finite, cross_entropy,
};
use replaygrad::{Argument, DType, Options, Result, Tensor, Type, Value, Workspace, compile};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: it passes every call on to the system allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, Relaxed);
        // SAFETY: the caller's contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A parameter, its two moments and its step count.
fn parameter(generator: &Generator, shape: &[usize]) -> Result<[Tensor; 4]> {
    let ty = Type::new(DType::F32, shape)?;
    let weight = Tensor::new(&generator.normal(&ty)?.mul(&Value::float(0.05)?)?)?;
    weight.set_requires_grad(true)?;
    let zeros = || Tensor::new(&Value::zeros(&ty)?);
    Ok([weight, zeros()?, zeros()?, Tensor::new(&Value::float(0.0)?)?])
}

fn train_step(parameters: &[[Tensor; 4]], given: &[Tensor], log: &Tensor) -> Result<()> {
    let weights = parameters.iter().map(|state| state[0].read()).collect::<Result<Vec<_>>>()?;
    let options = ConvOptions { stride: [2; 2], padding: [[1; 2]; 2], ..ConvOptions::default() };
    let hidden = given[0].read()?.conv2d(&weights[0], Some(&weights[1]), &options)?.relu()?;
    let hidden = hidden.conv2d(&weights[2], None, &options)?.relu()?.reshape(&[32, 24 * 49])?;
    let logits = hidden.linear(&weights[3], None)?;
    let loss = cross_entropy(&logits, &given[1].read()?, -100, Reduction::Mean)?;
    parameters.iter().try_for_each(|state| state[0].set_grad(None))?;
    Tensor::new(&loss)?.backward(None, Options::default())?;
    check_finite(&[("the loss".into(), loss.clone())], false)?;
    let betas = [Value::float(0.9)?, Value::float(0.999)?];
    let (lr, eps, weight_decay) = (given[2].read()?, Value::float(1e-8)?, Value::float(0.0)?);
    let tuning = AdamTuning { lr, betas, eps, weight_decay };
    for [parameter, mean, square, steps] in parameters {
        let grad = parameter.grad()?.expect("backward reached it").read()?;
        Adam::default().step(&AdamState { parameter, mean, square, steps }, &grad, &tuning)?;
    }
    log.write(&loss.detach())
}

#[test]
fn a_replayed_step_allocates_nothing() -> Result<()> {
    replaygrad::cpu::set_thread_count(2)?;
    let generator = Generator::new(0)?;
    let shapes: [&[usize]; 4] = [&[16, 3, 3, 3], &[16], &[24, 16, 3, 3], &[10, 24 * 49]];
    let parameters =
        shapes.iter().map(|shape| parameter(&generator, shape)).collect::<Result<Vec<_>>>()?;
    let shape = [32, 3, 28, 28];
    let images = generator.normal(&Type::new(DType::F32, &shape)?)?.array()?.to_vec::<f32>()?;
    let labels: Vec<i64> = (0..32).map(|row| row % 10).collect();
    let arguments = [
        Argument::slice(&shape, &images)?,
        Argument::slice(&[32], &labels)?,
        Argument::Float(1e-3),
    ];
    // A returned loss would be a new tensor, so the step writes it into this one.
    let log = Tensor::new(&Value::float(0.0)?)?;
    let step =
        compile(&arguments, |given| train_step(&parameters, given, &log).map(|()| Vec::new()))?;

    let workspace = Workspace::default();
    let run = |steps| (0..steps).try_for_each(|_| step.call(&workspace, &arguments).map(drop));
    run(3)?;
    // Workers allocate as they start, and one that is slow to start would spoil the count.
    replaygrad::cpu::measure_peak(DType::F32)?;
    let (early_loss, before) = (log.array()?.item()?.to_f64(), ALLOCATIONS.load(Relaxed));
    run(40)?;
    assert_eq!(ALLOCATIONS.load(Relaxed) - before, 0);
    assert!(log.array()?.item()?.to_f64() < early_loss / 2.0);
    Ok(())
}
