//! The GPU against the CPU.
