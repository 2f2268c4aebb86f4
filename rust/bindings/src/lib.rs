//! `replaygrad._core`: conversion between Python and the engine, and the fast path of a compiled
//! call. The public API is in the Python package; `_core.pyi` describes this module.

mod arrays;
mod convert;
mod described;
mod dispatcher;
mod dlpack;
mod effects;
mod entry;
mod errors;
mod exchange;
mod gpu;
mod guards;
mod hooks;
mod indexing;
mod leaves;
mod openmp;
mod ops;
mod ordering;
mod outline;
mod pending;
mod precision;
mod profile;
mod random;
mod settings;
mod statistics;
mod tensor;
mod tracing;
mod training;
mod transforms;
mod update;

use pyo3::prelude::*;
use replaygrad::ReservingAllocator;

#[global_allocator]
static ALLOCATOR: ReservingAllocator = ReservingAllocator;

#[pymodule(gil_used = true)]
mod _core {
    #[pymodule_export]
    use super::{
        arrays::note_array_read,
        convert::{from_numpy, register, to_tensor, weakened},
        described::{apply, composite, tied_axes},
        dispatcher::Dispatcher,
        dlpack::Library,
        entry::Entry,
        errors::{DeviceError, LinAlgError, TraceError},
        exchange::{Exchange, borrow},
        gpu::{gpu_counters, gpu_info, gpu_synchronize, gpu_tuned_sizes},
        guards::{note_change, same},
        hooks::HookHandle,
        indexing::{
            cat, checked_index, flip, gather, is_known_below, nonzero, require, resample, scatter,
            stack,
        },
        ops::{
            cast, conv_transpose2d, conv2d, convert, cross_entropy, elementwise, full, fuse,
            is_worth_fusing, linear, matmul, matmul_batch, max_pool2d, mean, power, ramps, reduce,
            softmax,
        },
        ordering::{argsort, cumprod, cumsum, searchsorted},
        outline::outline,
        pending::PendingBackward,
        precision::{
            describe_matrix_unit, exact_products, get_matmul_precision, is_autocast_enabled,
            matrix_unit, set_autocast, set_matmul_precision,
        },
        profile::{call_in_phase, start_profile, stop_profile, time_tasks},
        random::Generator,
        settings::{
            after_fork, before_fork, get_default_dtype, get_num_threads, instruction_set,
            measure_peak, pool_stats, set_default_dtype, set_num_threads,
        },
        statistics::{cdist, norm, variance},
        tensor::TensorBase,
        tracing::{
            Plan, add_float_argument, add_tensor_argument, argument_count, is_tracing,
            prepare_backward, refuse_backward, trace, untraced,
        },
        training::{
            adam_step, attach_rule, backward, check_finite, grad, is_grad_enabled, set_grad_enabled,
        },
        transforms::{Transform, is_transforming},
        update::call_as_update,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    #[pymodule_init]
    fn init(_module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        Ok(super::ReservingAllocator::start().map_err(super::errors::Failure::from)?)
    }
}
