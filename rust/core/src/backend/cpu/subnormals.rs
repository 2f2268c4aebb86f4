//! Flushing subnormal results to zero. The moments of dead units decay into subnormals, which cost
//! many CPUs over a hundred cycles an operation.
#![allow(unsafe_code)]

use std::marker::PhantomData;

#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    pub const FLUSH: u64 = 1 << 15;

    pub fn get() -> u64 {
        let mut word = 0u32;
        // SAFETY: it stores the control word into a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut word, options(nostack)) };
        word.into()
    }

    pub fn set(word: u64) {
        let word = word as u32;
        // SAFETY: the word differs from the present one only in the flush bit.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const word, options(nostack)) };
    }
}

#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    pub const FLUSH: u64 = 1 << 24;

    pub fn get() -> u64 {
        let word;
        // SAFETY: it reads the control register.
        unsafe { asm!("mrs {}, fpcr", out(reg) word, options(nostack)) };
        word
    }

    pub fn set(word: u64) {
        // SAFETY: the word differs from the present one only in the flush bit.
        unsafe { asm!("msr fpcr, {}", in(reg) word, options(nostack)) };
    }
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
mod control {
    pub const FLUSH: u64 = 0;

    pub fn get() -> u64 {
        0
    }

    pub fn set(_word: u64) {}
}

pub(super) fn is_flushing() -> bool {
    control::get() & control::FLUSH != 0
}

/// Sets this thread's flag, and returns what it was.
pub(super) fn set_flushing(flush: bool) -> bool {
    let word = control::get();
    let was = word & control::FLUSH != 0;
    if was != flush {
        control::set(word ^ control::FLUSH);
    }
    was
}

/// Flushes subnormals on this thread, and on workers while they work for it, until it is dropped.
pub(crate) struct FlushSubnormals {
    was: bool,
    _stays_on_its_thread: PhantomData<*const ()>,
}

impl FlushSubnormals {
    pub fn begin() -> Self {
        Self { was: set_flushing(true), _stays_on_its_thread: PhantomData }
    }
}

impl Drop for FlushSubnormals {
    fn drop(&mut self) {
        set_flushing(self.was);
    }
}
