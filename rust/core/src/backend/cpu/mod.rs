//! The CPU backend: kernels for each instruction set, and the threads that run them.

pub(crate) mod batch;
mod cores;
pub(crate) mod eager;
mod kernel;
mod kernels;
mod math;
mod matrix_unit;
mod peak;
mod simd;
mod subnormals;
mod target;
mod tasks;
pub(crate) mod threads;

pub(crate) use batch::run_products;
pub(crate) use kernel::{Address, Kernel, Request};
pub(crate) use kernels::{
    Conversion, Converter, Format, Packing, Reuse, are_all_below, copy_bytes, copy_kernel,
    has_kernel, is_best_decomposed, nonzero, scatter_into, select, settled, zero_triangle,
};
pub use kernels::{Ramp, ramps};
pub use matrix_unit::MatrixUnit;
#[cfg(test)]
pub(crate) use matrix_unit::UnitChoice;
pub use peak::measure_peak;
pub use target::{Isa, Path, Target};
pub(crate) use tasks::task_count;
pub use threads::{MAX_THREADS, set_thread_count, thread_count, time_tasks, with_team};

use super::Operand;

/// Copies between slices of one length, on several threads if they are long.
#[allow(unsafe_code)]
pub fn copy_from(to: &mut [std::mem::MaybeUninit<u8>], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    // SAFETY: `to` is ours, and has that length.
    unsafe { copy_bytes(from, Address(to.as_mut_ptr().cast())) }
}
