//! Memory of NumPy's or of PyTorch's that several tensors or arrays reach.
//!
//! A plan reads its inputs as they were before the call, and writes shared memory when it commits.
//! That is what eager mode does, unless the function writes through one tensor and then reads, or also
//! writes, the same memory through another. Such a call is refused. Memory that nothing else uses is
//! written in place, and a later call in which something does gets another plan.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use crate::base::{Result, View, ensure};
use crate::tensor::stand_in::{Argument, Owner};
use crate::value::{Storage, Uses};

/// How a call finds the addresses of something that it uses.
pub(super) enum Memory {
    Fixed(Range<usize>, &'static str),
    Passed(Owner),
}

impl Memory {
    /// `None` for the engine's own memory, which only tensors of one storage share.
    fn addresses(&self, arguments: &[Argument<'_>]) -> Option<Range<usize>> {
        let owner = match self {
            Self::Fixed(range, _) => return Some(range.clone()),
            Self::Passed(owner) => owner.find(arguments)?,
        };
        match &*owner {
            Argument::Float(_) => None,
            Argument::Slice(slice) => Some(slice.addresses()),
            Argument::Tensor(tensor) => {
                let state = tensor.state();
                if let Some(original) = state.storage.copied_from.get() {
                    return Some(original.clone());
                }
                let (all, size) = (state.storage.foreign.clone()?, state.storage.dtype.size());
                let part = View::trace_layout(&state.views, &state.storage.layout);
                Some(part.map_or(all.clone(), |it| {
                    all.start + it.offset * size..all.start + it.end() * size
                }))
            }
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Fixed(_, name) => (*name).into(),
            Self::Passed(owner) => owner.to_string(),
        }
    }
}

struct Access {
    memory: Memory,
    /// Times from [`Uses::now`], or 0 for never.
    last_read: u64,
    first_write: u64,
    /// The plan writes it in place, so nothing else may even read it beforehand.
    is_exclusive: bool,
}

fn overlap(a: &Range<usize>, b: &Range<usize>) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}

impl Access {
    fn fixed(&self) -> Option<&Range<usize>> {
        if let Memory::Fixed(range, _) = &self.memory {
            Some(range).filter(|it| !it.is_empty())
        } else {
            None
        }
    }

    fn check_apart_from(&self, other: &Self) -> Result<()> {
        self.check_unseen_by(other)?;
        other.check_unseen_by(self)
    }

    /// Fails if this is a write that `other`, in the same memory, would see or undo.
    fn check_unseen_by(&self, other: &Self) -> Result<()> {
        let is_earlier = other.first_write == 0 && other.last_read <= self.first_write;
        ensure!(
            self.first_write == 0 || (is_earlier && !self.is_exclusive),
            Trace,
            "the function writes into {}, and also uses {}, which lies in the same NumPy memory or \
             PyTorch storage, so a replay would not see the write; take the views of one tensor \
             inside the function, or copy one of them",
            self.memory.describe(),
            other.memory.describe()
        );
        Ok(())
    }
}

/// All that a function uses which may lie in shared memory.
#[derive(Default)]
pub(super) struct Accesses(Vec<Access>);

impl Accesses {
    /// Notes the memory for which `proxy` stood in the trace.
    pub fn add(&mut self, memory: Memory, proxy: &Storage) {
        let Uses { last_read, first_write, .. } = &proxy.uses;
        let (last_read, first_write) = (last_read.load(Relaxed), first_write.load(Relaxed));
        self.0.push(Access { memory, last_read, first_write, is_exclusive: false });
    }

    /// Notes an array that the function may have read by a time.
    pub fn add_array(&mut self, addresses: Range<usize>, last_read: u64) {
        let memory = Memory::Fixed(addresses, "a captured NumPy array");
        self.0.push(Access { memory, last_read, first_write: 0, is_exclusive: false });
    }

    /// Reserves the memory of a captured tensor, if nothing else that this call uses lies in it.
    pub fn reserve(&mut self, range: &Range<usize>, arguments: &[Argument<'_>]) -> bool {
        let overlaps = |it: Range<usize>| overlap(&it, range);
        let mut users =
            self.0.iter_mut().filter(|it| it.memory.addresses(arguments).is_some_and(overlaps));
        let (Some(only), None) = (users.next(), users.next()) else { return false };
        only.is_exclusive = true;
        true
    }

    /// Checks what lies at fixed addresses, which no call can change.
    pub fn check_fixed(&self) -> Result<()> {
        let mut located: Vec<_> = self.0.iter().filter_map(|it| Some((it.fixed()?, it))).collect();
        located.sort_by_key(|it| it.0.start);
        for (place, (range, first)) in located.iter().enumerate() {
            let mut later = located[place + 1..].iter().take_while(|it| it.0.start < range.end);
            later.try_for_each(|(_, second)| first.check_apart_from(second))?;
        }
        Ok(())
    }

    /// Checks what a call passes, against all the rest.
    pub fn check_passed(&self, arguments: &[Argument<'_>]) -> Result<()> {
        if self.0.iter().all(|it| it.first_write == 0) {
            return Ok(());
        }
        let passed = self.0.iter().filter(|it| matches!(it.memory, Memory::Passed(_)));
        let located = passed.filter_map(|it| Some((it.memory.addresses(arguments)?, it)));
        let located: SmallVec<[_; 8]> = located.collect();
        for (place, (range, first)) in located.iter().enumerate() {
            let fixed = self.0.iter().filter_map(|it| Some((it.fixed()?, it)));
            let later = located[place + 1..].iter().map(|it| (&it.0, it.1));
            let mut sharers = fixed.chain(later).filter(|it| overlap(range, it.0));
            sharers.try_for_each(|(_, second)| first.check_apart_from(second))?;
        }
        Ok(())
    }
}
