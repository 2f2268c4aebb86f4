//! Property tests that cross modules and need the crate's internals.

mod graphs;
mod kernels;
mod passes;
mod products;
mod spread;
