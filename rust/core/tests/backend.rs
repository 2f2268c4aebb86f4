//! The public `Backend`, against plain loops.

use ndarray::{Array2, ArrayView2, Axis, Slice, arr0};
use replaygrad::cpu::{CpuBackend, Isa, Path, Target, set_thread_count};
use replaygrad::gpu::GpuBackend;
use replaygrad::ops::matmul_batch;
use replaygrad::{Array, Backend, Error, Result, Value};

fn random(rng: &mut fastrand::Rng, shape: (usize, usize)) -> Array2<f32> {
    Array2::from_shape_simple_fn(shape, || rng.f32() * 2.0 - 1.0)
}

/// A matrix that may be transposed in memory, have gaps, and run backwards.
fn strided(rng: &mut fastrand::Rng, rows: usize, columns: usize) -> Array2<f32> {
    let steps: [isize; 2] = [0, 1].map(|_| [1, 1, 1, 1, 2, -1, -3][rng.usize(..7)]);
    let (tall, wide) = (rows * steps[0].unsigned_abs(), columns * steps[1].unsigned_abs());
    let mut matrix = match rng.bool() {
        true => random(rng, (tall, wide)),
        false => random(rng, (wide, tall)).reversed_axes(),
    };
    for (axis, step) in steps.into_iter().enumerate() {
        matrix.slice_axis_inplace(Axis(axis), Slice::new(0, None, step));
    }
    matrix
}

fn assert_is_product(result: &Array2<f32>, a: ArrayView2<'_, f32>, b: ArrayView2<'_, f32>) {
    assert_eq!(result.dim(), (a.nrows(), b.ncols()));
    assert!(result.is_standard_layout());
    let tolerance = f64::from(f32::EPSILON) * (a.ncols() + 8) as f64;
    for ((i, j), &got) in result.indexed_iter() {
        let sum: f64 = (0..a.ncols()).map(|k| f64::from(a[[i, k]]) * f64::from(b[[k, j]])).sum();
        let allowed = tolerance * sum.abs().max(1.0);
        assert!((f64::from(got) - sum).abs() <= allowed, "{got} is not {sum} at {i}, {j}");
    }
}

/// The GPU is among them where there is one. `gpu.rs` fails if there should be.
fn backends() -> Vec<Box<dyn Backend>> {
    let gpu = GpuBackend::new().ok().map(|gpu| Box::new(gpu) as Box<dyn Backend>);
    gpu.into_iter().chain([Box::<CpuBackend>::default() as Box<dyn Backend>]).collect()
}

fn targets() -> impl Iterator<Item = Target> {
    let tuned = Isa::available().into_iter().map(|isa| (isa, Path::Tuned));
    let references = [Path::Gemm, Path::Scalar].map(|path| (Isa::Portable, path));
    tuned.chain(references).map(|(isa, path)| Target::new(isa, path).unwrap())
}

#[test]
fn products_of_any_strides_match_plain_loops() -> Result<()> {
    let (backend, mut rng) = (CpuBackend::default(), fastrand::Rng::with_seed(0));
    for round in 0..300 {
        let [m, k, n] = [60, 400, 90].map(|limit| {
            let limit = if rng.bool() { limit } else { 4 };
            rng.usize(..limit)
        });
        let (a, b) = (strided(&mut rng, m, k), strided(&mut rng, k, n));
        for target in targets() {
            let product = target.scope(|| backend.matmul(a.view(), b.view()))?;
            assert_is_product(&product, a.view(), b.view());
            assert_eq!(target.scope(|| backend.matmul_transb(a.view(), b.t()))?, product);
        }
        if let (Ok(gpu), 0..40) = (GpuBackend::new(), round) {
            let product = gpu.matmul(a.view(), b.view())?;
            assert_is_product(&product, a.view(), b.view());
            assert_eq!(gpu.matmul_batch(&[(a.view(), b.view())])?, [product]);
        }
    }
    Ok(())
}

#[test]
fn a_factor_may_repeat_a_row_or_a_column() -> Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let (row, column) = (random(&mut rng, (1, 40)), random(&mut rng, (40, 1)));
    let repeated = [row.broadcast((40, 40)).unwrap(), column.broadcast((40, 40)).unwrap()];
    for (a, b) in repeated.into_iter().flat_map(|a| repeated.map(|b| (a, b))) {
        for backend in backends() {
            assert_is_product(&backend.matmul(a, b)?, a, b);
        }
    }
    Ok(())
}

#[test]
fn a_batch_has_the_bits_of_separate_calls() -> Result<()> {
    set_thread_count(3)?;
    let (backend, mut rng) = (CpuBackend::default(), fastrand::Rng::with_seed(2));
    let sizes = [[6, 256, 6], [0, 3, 2], [2, 0, 3], [30, 200, 70], [9, 3000, 20]];
    let mut shapes: Vec<[usize; 3]> = sizes.into_iter().cycle().take(40).collect();
    shapes.insert(7, [260, 250, 270]);
    let mut factors = |[m, k, n]: [usize; 3]| (strided(&mut rng, m, k), strided(&mut rng, k, n));
    let matrices: Vec<_> = shapes.into_iter().map(&mut factors).collect();
    let pairs: Vec<_> = matrices.iter().map(|(a, b)| (a.view(), b.view())).collect();
    let value =
        |matrix: ArrayView2<'_, f32>| Array::from_ndarray(matrix.into_dyn()).map(Value::from);
    let values = pairs.iter().map(|&(a, b)| Ok((value(a)?, value(b)?)));
    let values = values.collect::<Result<Vec<_>>>()?;
    for (target, count) in targets().flat_map(|target| [0, 1, 3, 8, 41].map(|n| (target, n))) {
        target.scope(|| {
            let separate = pairs[..count].iter().map(|&(a, b)| backend.matmul(a, b));
            assert_eq!(backend.matmul_batch(&pairs[..count]), separate.collect());
            let numbers = |value: &Value| value.array()?.to_ndarray::<f32>();
            let batch = matmul_batch(&values[..count])?;
            assert_eq!(batch.len(), count);
            for (product, (a, b)) in batch.iter().zip(&values) {
                assert_eq!(numbers(product)?, numbers(&a.matmul(b)?)?);
            }
            Result::Ok(())
        })?;
    }
    Ok(())
}

#[test]
fn errors_name_the_call_and_the_shapes() {
    let (a, b) = (Array2::zeros((2, 3)), Array2::zeros((4, 5)));
    let errors = |backend: Box<dyn Backend>| {
        [
            ("matmul:", backend.matmul(a.view(), b.view()).err()),
            ("matmul_transb:", backend.matmul_transb(a.view(), b.view()).err()),
            ("pair 1:", backend.matmul_batch(&[(a.view(), a.t()), (a.view(), b.view())]).err()),
        ]
    };
    for (call, error) in backends().into_iter().flat_map(errors) {
        let Some(Error::Value(message)) = error else { panic!("{call} gave {error:?}") };
        assert!(message.contains(call) && message.contains("(2, 3) and (4, 5)"), "{message}");
    }
}

#[test]
fn a_result_that_no_memory_holds_is_refused() {
    let one = arr0(1.0);
    let column = one.broadcast((1 << 30, 1)).unwrap();
    let error = CpuBackend::default().matmul_transb(column, column).unwrap_err();
    assert!(error.to_string().contains("too large"), "{error}");
}
