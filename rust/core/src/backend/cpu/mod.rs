//! The CPU backend: kernels for each instruction set, and the threads that run them.

mod adam;
mod batch;
mod check;
mod conv;
mod copy;
pub(crate) mod eager;
mod elementwise;
mod finish;
mod index;
mod kernel;
mod loss;
mod math;
mod matmul;
mod matrix;
mod peak;
mod pool;
mod random;
mod reduce;
mod runs;
mod scan;
mod simd;
mod softmax;
mod subnormals;
mod target;
mod tasks;
pub(crate) mod threads;
mod tile;
mod views;

pub(crate) use batch::run_products;
pub(crate) use kernel::{Address, Kernel, Operand, Request, copy_kernel, select};
pub use peak::measure_peak;
pub(crate) use subnormals::FlushSubnormals;
pub use target::{Isa, Path, Target};
pub(crate) use tasks::{for_one_thread, task_count};
pub use threads::{MAX_THREADS, set_thread_count, thread_count};
pub use views::CpuBackend;
