//! Kernels, by the device that runs them. They know ops and layouts, and nothing of graphs.

pub mod cpu;
