//! The GPU as a `Backend`, and its loss. The counters and the device belong to the whole process, so
//! this is one test, in a process of its own.
#![cfg(all(feature = "gpu", feature = "internals"))]

use ndarray::{Array2, arr0};
use replaygrad::cpu::CpuBackend;
use replaygrad::gpu::{self, Counters, GpuBackend, Kind};
use replaygrad::{
    Argument, Array, Backend, Device, Error, Result, Tensor, Value, Workspace, compile,
    default_backend,
};

/// Small whole numbers, whose sums are exact in any order.
fn matrix(rows: usize, columns: usize) -> Array2<f32> {
    Array2::from_shape_fn((rows, columns), |(i, j)| ((i * 7 + j * 3) % 11) as f32 - 5.0)
}

/// The submissions and the uploaded bytes of `body`.
fn traffic<R>(body: impl FnOnce() -> Result<R>) -> Result<(R, [u64; 2])> {
    let read = |counters: Counters| [counters.submissions, counters.uploaded_bytes];
    gpu::synchronize()?;
    let (before, result, after) = (read(gpu::counters()), body()?, read(gpu::counters()));
    Ok((result, [after[0] - before[0], after[1] - before[1]]))
}

fn a_batch_is_one_submission(gpu: GpuBackend) -> Result<()> {
    let matrices: Vec<_> = (0..100).map(|i| (matrix(i % 13, 20), matrix(1 + i % 3, 20))).collect();
    let pairs: Vec<_> = matrices.iter().map(|(a, b)| (a.view(), b.t())).collect();
    let (products, [submissions, _]) = traffic(|| gpu.matmul_batch(&pairs))?;
    assert_eq!((products, submissions), (CpuBackend::default().matmul_batch(&pairs)?, 1));
    Ok(())
}

fn a_weight_past_the_binding_limit_goes_up_once(gpu: GpuBackend) -> Result<()> {
    let rows = gpu::info()?.limits.binding_bytes.min(1 << 28) / 4 / 512 + 77;
    let (x, weight) = (matrix(2, 512), matrix(rows, 512));
    let resident = gpu.upload(weight.t())?;
    let (product, counts) = traffic(|| gpu.matmul_resident(x.view(), &resident))?;
    assert_eq!(counts, [1, 4 * x.len() as u64]);
    assert_eq!(product, CpuBackend::default().matmul_transb(x.view(), weight.view())?);
    Ok(())
}

fn too_much_memory_is_refused_and_harms_nothing() -> Result<()> {
    let one = Value::from(Array::from_slice(&[], &[1.0f32])?).to(Device::Gpu)?;
    let refusal = Tensor::new(&one.broadcast_to(&[1 << 20, 1 << 18])?).err();
    assert!(matches!(refusal, Some(Error::Device(cause)) if cause.contains("out of GPU memory")));
    assert_eq!(one.add(&one)?.array()?.to_vec::<f32>()?, [2.0]);
    Ok(())
}

fn a_lost_device_is_an_error_everywhere(gpu: GpuBackend) -> Result<()> {
    let state =
        Tensor::new(&Value::from(Array::from_slice(&[2], &[1.0f32, 2.0])?).to(Device::Gpu)?)?;
    let (arguments, workspace) = ([Argument::slice(&[2], &[1.0f32, 1.0])?], Workspace::default());
    let step = compile(&arguments, |given| {
        state.update(|old| old.add(&given[0].read()?)).map(|()| Vec::new())
    })?;
    step.call(&workspace, &arguments)?;
    assert_eq!(state.array()?.to_vec::<f32>()?, [2.0, 3.0]);
    let (queued, one) = (state.read()?.exp()?, arr0(1.0));
    let square = one.broadcast((3, 3)).unwrap();
    replaygrad::internals::lose_gpu()?;
    for error in [
        queued.array()?.to_vec::<f32>().err(),
        step.call(&workspace, &arguments).err(),
        state.read()?.neg().err(),
        gpu.matmul(square, square).err(),
    ] {
        assert!(
            matches!(&error, Some(Error::Device(cause)) if cause.contains("is lost")),
            "{error:?}"
        );
    }
    assert_eq!(default_backend().name(), "cpu");
    Ok(())
}

#[test]
fn the_gpu_multiplies_until_it_is_lost() -> Result<()> {
    let gpu = match GpuBackend::new() {
        Err(reason) if std::env::var_os("REPLAYGRAD_REQUIRE_GPU").is_none_or(|it| it != "1") => {
            eprintln!("skipped: {reason}");
            return Ok(());
        }
        started => started?,
    };
    let is_software = gpu::info()?.kind == Kind::Software;
    assert_eq!(default_backend().name(), if is_software { "cpu" } else { "gpu" });
    a_batch_is_one_submission(gpu)?;
    a_weight_past_the_binding_limit_goes_up_once(gpu)?;
    too_much_memory_is_refused_and_harms_nothing()?;
    a_lost_device_is_an_error_everywhere(gpu)
}
