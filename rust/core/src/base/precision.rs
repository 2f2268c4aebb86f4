//! How far products may round their operands, and the settings from which a new product takes that.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// How far a matrix product, a convolution, attention or a recurrence may round its `F32` operands.
///
/// It allows rounding and never demands it: a product stays exact on a CPU with no
/// [matrix unit](crate::cpu::MatrixUnit), on the GPU, and where that is faster. Sums and results are always
/// `F32`. An op takes [`Precision::current`] when it is applied, and its gradients keep that.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub enum Precision {
    /// Not at all.
    #[default]
    Highest,
    /// To about 16 bits, as the sum of two bfloat16 numbers.
    High,
    /// To the 8 bits of bfloat16.
    Medium,
}

static OF_PROCESS: AtomicU8 = AtomicU8::new(0);

thread_local! {
    static AUTOCAST: Cell<bool> = const { Cell::new(false) };
    static FIXED: Cell<Option<Precision>> = const { Cell::new(None) };
}

impl Precision {
    /// In the order of their discriminants.
    pub const ALL: [Self; 3] = [Self::Highest, Self::High, Self::Medium];

    /// PyTorch's name for it.
    pub fn name(self) -> &'static str {
        ["highest", "high", "medium"][self as usize]
    }

    /// That of the process.
    pub fn of_process() -> Self {
        Self::ALL[usize::from(OF_PROCESS.load(Relaxed))]
    }

    /// Makes this the precision of the process. A plan keeps the one that it was traced with.
    pub fn make_default(self) {
        OF_PROCESS.store(self as u8, Relaxed);
    }

    /// That which a product would get on this thread.
    pub fn current() -> Self {
        let PrecisionSettings { of_process, autocast, fixed } = PrecisionSettings::current();
        fixed.unwrap_or(if autocast { Self::Medium } else { of_process })
    }

    /// Makes this the precision of the products that `body` applies, whatever else is set.
    pub fn scope<R>(self, body: impl FnOnce() -> R) -> R {
        struct Restore(Option<Precision>);
        impl Drop for Restore {
            fn drop(&mut self) {
                FIXED.set(self.0);
            }
        }
        let _restore = Restore(FIXED.replace(Some(self)));
        body()
    }
}

/// All that [`Precision::current`] follows from. A traced function may change one setting for a while,
/// and so uncover another.
#[doc(hidden)]
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PrecisionSettings {
    pub of_process: Precision,
    /// It asks for [`Precision::Medium`] on this thread.
    pub autocast: bool,
    /// That of the innermost [`Precision::scope`].
    pub fixed: Option<Precision>,
}

impl PrecisionSettings {
    pub fn current() -> Self {
        Self { of_process: Precision::of_process(), autocast: AUTOCAST.get(), fixed: FIXED.get() }
    }

    /// Returns the earlier setting.
    pub fn set_autocast(enabled: bool) -> bool {
        AUTOCAST.replace(enabled)
    }

    /// Returns the earlier setting.
    pub fn set_fixed(precision: Option<Precision>) -> Option<Precision> {
        FIXED.replace(precision)
    }
}
