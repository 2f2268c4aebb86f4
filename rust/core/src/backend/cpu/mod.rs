//! The CPU backend: kernels for each instruction set, and the threads that run them.

mod adam;
mod argmax;
mod batch;
mod check;
mod conv;
mod copy;
mod distances;
pub(crate) mod eager;
mod elementwise;
mod finish;
mod flip;
mod flushed_product;
mod index;
mod kernel;
mod loss;
mod math;
mod matmul;
mod matrix;
mod nonzero;
mod peak;
mod pool;
mod powers;
mod ramp;
mod random;
mod reduce;
mod resample;
mod runs;
mod scan;
mod search;
mod simd;
mod softmax;
mod sort;
mod spread;
mod subnormals;
mod target;
mod tasks;
pub(crate) mod threads;
mod tile;
mod triangle;
mod views;
mod windows;

use super::Operand;
pub(crate) use batch::run_products;
pub(crate) use check::are_all_below;
pub(crate) use copy::copy_bytes;
pub(crate) use index::scatter_into;
pub(crate) use kernel::{Address, Kernel, Request, copy_kernel, select};
pub(crate) use nonzero::nonzero;
pub use peak::measure_peak;
#[doc(hidden)]
pub use ramp::{Ramp, ramps};
pub use target::{Isa, Path, Target};
pub(crate) use tasks::{for_one_thread, task_count};
pub use threads::{MAX_THREADS, set_thread_count, thread_count};
pub(crate) use triangle::zero_triangle;
pub use views::CpuBackend;

/// Copies between slices of one length, on several threads if they are long.
#[doc(hidden)]
#[allow(unsafe_code)]
pub fn copy_from(to: &mut [std::mem::MaybeUninit<u8>], from: &[u8]) {
    assert_eq!(to.len(), from.len());
    // SAFETY: `to` is ours, and has that length.
    unsafe { copy_bytes(from, Address(to.as_mut_ptr().cast())) }
}
