//! Runs a plan's tasks on the threads of another library's OpenMP runtime.
#![allow(unsafe_code)]

use std::ffi::{c_uint, c_void};

/// `GOMP_parallel`, which LLVM's runtime and Intel's have as GNU's does.
type Parallel =
    unsafe extern "C" fn(unsafe extern "C" fn(*mut c_void), *mut c_void, c_uint, c_uint);

#[derive(Clone, Copy)]
pub struct OpenMp(Parallel);

impl OpenMp {
    /// # Safety
    /// `address` must be that of `GOMP_parallel`, in a library that stays loaded.
    pub unsafe fn at(address: usize) -> Self {
        // SAFETY: the caller's contract.
        Self(unsafe {
            std::mem::transmute::<*const (), Parallel>(std::ptr::with_exposed_provenance(address))
        })
    }

    /// As [`replaygrad::cpu::with_team`].
    pub fn run<R: Send>(self, body: impl FnOnce() -> R + Send) -> (R, bool) {
        unsafe extern "C" fn enter(member: *mut c_void) {
            // SAFETY: it is the reference below, which outlives the parallel region.
            unsafe { (*member.cast::<&(dyn Fn() + Sync)>())() }
        }
        // No number of threads is asked for, so the region has as many as the library's own have.
        // SAFETY: the function is `GOMP_parallel`, and a member of a team does not unwind.
        let team = |mut member: &(dyn Fn() + Sync)| unsafe {
            (self.0)(enter, (&raw mut member).cast(), 0, 0)
        };
        replaygrad::cpu::with_team(&team, body)
    }
}
