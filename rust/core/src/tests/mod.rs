//! Property tests that cross modules and need the crate's internals.

mod axis_kernels;
mod graphs;
mod kernels;
mod products;
mod statistics;
