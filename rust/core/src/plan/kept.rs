//! Packed weights that outlast a call, as those of a model in inference do.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex, Weak};
use std::time::Instant;

use crate::backend::Located;
use crate::backend::cpu::{Address, Format, Packing, Target};
use crate::backend::profile::{self, Work};
use crate::base::{Layout, Phase, Result, lock};
use crate::memory::Buffer;

/// What a plan needs packed before it runs.
pub(crate) struct Kept {
    /// Its buffer is the number of an input.
    pub weight: Located,
    pub packing: Packing,
    pub work: Arc<Work>,
    pub phase: Phase,
}

/// One packed copy of a weight, which all plans that want it share.
pub(crate) struct PackedCopy {
    key: (Layout, Format, Target),
    /// With the count of the weight's writes when it was made.
    contents: Mutex<Option<(Arc<Buffer>, u64)>>,
}

/// The packed copies of one storage. Each lives as long as a plan holds it.
#[derive(Default)]
pub(crate) struct PackedCopies(Mutex<Vec<Weak<PackedCopy>>>);

impl PackedCopies {
    pub fn copy_for(&self, kept: &Kept, target: Target) -> Arc<PackedCopy> {
        let key = (kept.weight.layout.clone(), kept.packing.format, target);
        let mut copies = lock(&self.0);
        copies.retain(|copy| copy.strong_count() > 0);
        let known = copies.iter().filter_map(Weak::upgrade).find(|copy| copy.key == key);
        known.unwrap_or_else(|| {
            let new = Arc::new(PackedCopy { key, contents: Mutex::default() });
            copies.push(Arc::downgrade(&new));
            new
        })
    }
}

impl Kept {
    /// The address of the copy, which is first packed anew if the weight has been written.
    ///
    /// # Safety
    /// `input` must be the start of the input, which has had so many `writes`, and `copy` one of its own
    /// for this packing. The input must not be written while the address is in use.
    pub unsafe fn bind(&self, copy: &PackedCopy, input: Address, writes: u64) -> Result<Address> {
        let mut contents = lock(&copy.contents);
        let buffer = match contents.take() {
            Some((buffer, seen)) if seen == writes => buffer,
            old => {
                let buffer =
                    old.map_or_else(|| Buffer::unfilled(self.packing.bytes), |it| Ok(it.0))?;
                let offset = self.weight.layout.offset * self.weight.dtype.size();
                let operands = [input.0.wrapping_add(offset), buffer.start(), std::ptr::null_mut()];
                let start = Instant::now();
                // SAFETY: the caller's contract, by which all who read the old copy have finished.
                unsafe { self.packing.kernel.run(&operands.map(Address))? };
                if profile::is_on() {
                    profile::note(&self.work, self.phase, [start, Instant::now()]);
                }
                buffer
            }
        };
        Ok(Address(contents.insert((buffer, writes)).0.start()))
    }
}
