//! The driver of a build without the feature `gpu`. None of its types has a value.

use std::ops::Range;
use std::time::Duration;

use super::Info;
use super::link::Linked;
use crate::base::{Result, bail};

pub(crate) enum Gpu {}
pub(crate) enum Allocation {}
pub(crate) enum Dispatch {}
pub(crate) enum Readback {}
pub(crate) enum Batch {}
#[derive(Clone, Copy)]
pub(crate) enum Provenance {}

/// Methods that cannot be called.
macro_rules! uncallable {
    ($($owner:ty { $(fn $name:ident($($argument:ty),*) $(-> $result:ty)?;)+ })+) => {
        $(impl $owner {
            $(pub fn $name(&self $(, _: $argument)*) $(-> $result)? { match *self {} })+
        })+
    };
}

impl Gpu {
    pub fn get() -> Result<&'static Self> {
        bail!(
            Device,
            "this build of replaygrad has no GPU backend; install it with `pip install .`, or \
             build it with the cargo feature `gpu`"
        )
    }

    pub fn is_started() -> bool {
        false
    }
}

impl Batch {
    pub fn submit(&mut self) -> Result<()> {
        match *self {}
    }
}

uncallable! {
    Gpu {
        fn info() -> &Info;
        fn synchronize() -> Result<()>;
        fn allocate(usize) -> Result<Allocation>;
        fn allocate_idle(usize) -> Result<Allocation>;
        fn prepare(&Linked) -> Result<Dispatch>;
        fn readback(usize) -> Result<Readback>;
        fn time(&Dispatch, &[&Allocation]) -> Result<Duration>;
        fn batch() -> Batch;
        fn epoch() -> u64;
        fn is_lost(Provenance) -> bool;
        fn refuse_lost(Provenance) -> Result<()>;
        fn confirm(Provenance) -> Result<()>;
    }
    Allocation {
        fn words() -> usize;
        fn is_queued() -> bool;
    }
    Readback {
        fn words() -> Result<&[u32]>;
    }
    Batch {
        fn dispatches() -> usize;
        fn is_heavy() -> bool;
        fn write(&Allocation, &[u32]) -> Result<Provenance>;
        fn work_since(u64) -> Provenance;
        fn clear(&Allocation);
        fn copy(&Allocation, &Allocation, usize);
        fn dispatch(&Dispatch, &[&Allocation]) -> Result<()>;
        fn fetch(&Allocation, Range<usize>, &Readback, usize);
    }
}
