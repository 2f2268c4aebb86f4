//! The sizes that decide the speed of the GPU's kernels, and none of their results but for rounding.
//!
//! They follow from the published shape of desktop GPUs, and no real one has confirmed them yet.
//! `REPLAYGRAD_GPU_TUNING=tile=4,busy=512` changes some, which is how `benches/gpu_check.py` sweeps them.

use std::sync::OnceLock;

use crate::base::{Error, Result};

macro_rules! table {
    ($($(#[$doc:meta])* $name:ident = $default:literal of $allowed:expr;)+) => {
        #[derive(Clone, Copy)]
        pub(super) struct Tuning {
            $($(#[$doc])* pub $name: usize,)+
        }

        impl Default for Tuning {
            fn default() -> Self {
                Self { $($name: $default,)+ }
            }
        }

        /// The name of each size, its default, and the values that it can take.
        pub const SIZES: &[(&str, usize, &[usize])] = &[$((stringify!($name), $default, &$allowed),)+];

        impl Tuning {
            fn size(&mut self, name: &str) -> Option<&mut usize> {
                match name {
                    $(stringify!($name) => Some(&mut self.$name),)+
                    _ => None,
                }
            }
        }
    };
}

table! {
    /// The most sums that a thread of a product keeps, down and across.
    tile = 8 of [2, 4, 8];
    /// The most terms of a product that a workgroup loads in one step.
    depth = 16 of [8, 16, 32];
    /// A product of fewer workgroups takes smaller tiles, and cuts its sums into parts.
    busy = 128 of [32, 128, 512];
    /// The fewest terms that are worth such a part, which takes one more dispatch.
    part = 256 of [64, 256, 1024];
    /// A thread of a reduction takes about this many terms before its row gets more threads.
    terms = 8 of [2, 8, 32];
    /// Passes of up to this many workgroups share dispatches.
    merged = 1024 of [0, 128, 1024, 8192];
    /// Whether reductions end in subgroups, where the adapter has them.
    subgroups = 1 of [0, 1];
}

impl Tuning {
    /// That of this process, which is read once.
    pub fn get() -> Result<Self> {
        static TUNING: OnceLock<Result<Tuning>> = OnceLock::new();
        let text = || std::env::var_os("REPLAYGRAD_GPU_TUNING").unwrap_or_default();
        TUNING.get_or_init(|| Self::parse(&text().to_string_lossy())).clone()
    }

    pub fn parse(text: &str) -> Result<Self> {
        let mut tuning = Self::default();
        for item in text.split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let set = item.split_once('=').and_then(|(name, value)| {
                let is_allowed =
                    |value: &usize| SIZES.iter().any(|it| it.0 == name && it.2.contains(value));
                *tuning.size(name)? = value.parse().ok().filter(is_allowed)?;
                Some(())
            });
            set.ok_or_else(|| {
                let known: Vec<_> =
                    SIZES.iter().map(|it| format!("{} of {:?}", it.0, it.2)).collect();
                Error::Value(format!(
                    "REPLAYGRAD_GPU_TUNING has {item:?}; write name=value, for {}",
                    known.join(", ")
                ))
            })?;
        }
        Ok(tuning)
    }
}
