//! Taking subnormal numbers for zero, as products and optimizer updates do, and nothing else. Attention and
//! the recurrences count as products.
//!
//! The weights and moments of dead units decay into subnormals, which cost many CPUs over a hundred
//! cycles an operation. Only the hardware's flush mode avoids that for free: FTZ and DAZ on x86-64,
//! and FZ on 64-bit Arm. Other architectures keep subnormals everywhere.
//!
//! # Soundness
//!
//! Rust assumes the default floating-point mode, and calls any other undefined behaviour: the
//! compiler may move arithmetic across a switch of mode, or evaluate it ahead of time.
//!
//! - [`Mode::run`] switches, calls and switches back in one `asm!` block, as Rust's documentation
//!   asks. No code of the caller can move into the mode, and no panic can skip the switch back.
//! - What it calls is still compiled Rust, so the rest is an argument and not Rust's promise. That
//!   code is one kernel: arithmetic on numbers that it loads from its operands, whose results it
//!   only stores. No address, length or loop bound depends on a float. If the compiler's idea of a
//!   result differed from the hardware's, a stored number would be subnormal and not zero.
//! - Python, libm, the choice of kernels and the thread pool all run outside the mode.
#![allow(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::{Address, Kernel};
use crate::base::Result;

/// A call that cannot unwind.
type Callback<'a> = &'a mut dyn FnMut();

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    use super::Callback;

    pub type Word = u32;
    /// Flush to zero, for results, and denormals are zero, for operands.
    pub const FLUSH: Word = 1 << 15 | 1 << 6;

    #[inline]
    pub fn get() -> Word {
        let mut word = 0;
        // SAFETY: it stores the control word into a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn call_with(words: [Word; 2], mut callback: Callback<'_>) {
        extern "sysv64" fn enter(callback: &mut Callback<'_>) {
            callback();
        }
        // SAFETY: the block follows the calling convention, under which `r12` survives the call, and
        // ends with the word that it found. The module's header covers the call itself.
        unsafe {
            asm!(
                "ldmxcsr [r12]", "call {enter}", "ldmxcsr [r12 + 4]",
                enter = in(reg) enter as extern "sysv64" fn(_),
                in("rdi") &raw mut callback, in("r12") words.as_ptr(), clobber_abi("sysv64"),
            );
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    use super::Callback;

    pub type Word = u64;
    /// Flush to zero, for operands and results.
    pub const FLUSH: Word = 1 << 24;

    #[inline]
    pub fn get() -> Word {
        let word;
        // SAFETY: it reads the control register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack, preserves_flags)) };
        word
    }

    #[inline]
    pub fn call_with([during, after]: [Word; 2], mut callback: Callback<'_>) {
        extern "C" fn enter(callback: &mut Callback<'_>) {
            callback();
        }
        // SAFETY: the block follows the calling convention, under which `x20` survives the call, and
        // ends with the word that it found. The module's header covers the call itself.
        unsafe {
            asm!(
                "msr fpcr, {during}", "blr {enter}", "msr fpcr, x20",
                during = in(reg) during, enter = in(reg) enter as extern "C" fn(_),
                in("x0") &raw mut callback, in("x20") after, clobber_abi("C"),
            );
        }
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub type Word = u32;
    pub const FLUSH: Word = 0;

    pub fn get() -> Word {
        0
    }

    pub fn call_with(_words: [Word; 2], callback: super::Callback<'_>) {
        callback();
    }
}

/// What a thread's arithmetic does with subnormals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Mode(control::Word);

impl Mode {
    /// IEEE 754's gradual underflow, which is the default.
    pub const KEEP: Self = Self(0);
    /// Subnormal operands and results are zeros of the same sign.
    pub const FLUSH: Self = Self(control::FLUSH);

    #[inline]
    pub fn current() -> Self {
        Self(control::get() & control::FLUSH)
    }

    /// Runs `body` in this mode. For any but [`Mode::KEEP`] it must be a kernel, or a task of one,
    /// of the kind that the module's header describes.
    #[inline]
    pub fn run<R>(self, body: impl FnOnce() -> R) -> R {
        let (mut body, mut outcome, found) = (Some(body), None, control::get());
        let mut call = || outcome = body.take().map(|body| catch_unwind(AssertUnwindSafe(body)));
        control::call_with([found & !control::FLUSH | self.0, found], &mut call);
        outcome.expect("it was called").unwrap_or_else(|panic| resume_unwind(panic))
    }
}

/// A kernel that takes subnormals for zero, on every thread that works for it.
pub(super) struct Flushing(pub Box<dyn Kernel>);

impl Kernel for Flushing {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        // SAFETY: the caller's contract.
        Mode::FLUSH.run(|| unsafe { self.0.run(operands) })
    }

    fn scratch_bytes(&self) -> usize {
        self.0.scratch_bytes()
    }

    fn may_overwrite(&self, input: usize, output: usize) -> bool {
        self.0.may_overwrite(input, output)
    }

    fn table_bytes(&self) -> usize {
        self.0.table_bytes()
    }

    fn overhead_bytes(&self) -> usize {
        self.0.overhead_bytes()
    }

    fn tasks(&self) -> Option<usize> {
        self.0.tasks()
    }

    fn method(&self) -> String {
        self.0.method()
    }
}

#[test]
fn a_panic_leaves_the_mode_as_it_was() {
    assert!(catch_unwind(|| Mode::FLUSH.run(|| panic!("in a kernel"))).is_err());
    assert!(Mode::current() == Mode::KEEP);
}
