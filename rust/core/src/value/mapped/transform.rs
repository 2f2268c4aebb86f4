//! The function transforms that are running on this thread: calls of `vmap`, and derivatives.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Levels, VmapLevel, levels_of};
use crate::base::{Result, Tuple, bail, ensure};
use crate::memory::Array;
use crate::value::Value;
use crate::value::autodiff::{Edge, next_entry_id};

/// What a random draw does in a mapped function.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Randomness {
    /// It is refused.
    Error,
    /// All examples get the same numbers.
    Same,
    /// Each example gets its own.
    Different,
}

thread_local! {
    /// When each open transform began, and its level if it has one. The innermost is last.
    static OPEN: RefCell<Vec<(u64, Option<VmapLevel>)>> = const { RefCell::new(Vec::new()) };
    static INNERMOST: Cell<u64> = const { Cell::new(0) };
}

fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    CLOCK.fetch_add(1, Relaxed)
}

/// Runs `body` with more transforms open.
fn within<R>(levels: impl IntoIterator<Item = Option<VmapLevel>>, body: impl FnOnce() -> R) -> R {
    struct Close(usize, u64);
    impl Drop for Close {
        fn drop(&mut self) {
            OPEN.with_borrow_mut(|open| open.truncate(self.0));
            INNERMOST.set(self.1);
        }
    }
    let began = now();
    let _close = Close(OPEN.with_borrow(Vec::len), INNERMOST.replace(began));
    OPEN.with_borrow_mut(|open| open.extend(levels.into_iter().map(|level| (began, level))));
    body()
}

fn open_levels() -> Levels {
    OPEN.with_borrow(|open| open.iter().filter_map(|(_, level)| *level).collect())
}

/// Whether a function is being transformed on this thread. A compiled function that it calls must then
/// run its Python, since a plan can be neither mapped nor differentiated twice.
#[inline]
pub fn is_transforming() -> bool {
    opening() != 0
}

/// When the innermost open transform began, or 0.
#[inline]
pub(crate) fn opening() -> u64 {
    INNERMOST.get()
}

/// Whether a storage that was made at that [`opening`] belongs to the function which `level` maps.
pub(crate) fn may_map(made: u64, level: VmapLevel) -> bool {
    OPEN.with_borrow(|open| open.iter().any(|&(began, own)| own == Some(level) && began <= made))
}

/// Runs the user's code on gradients as a part of the mapped functions that those belong to, which
/// may have returned by now.
pub(crate) fn resumed<'a, R>(
    grads: impl IntoIterator<Item = &'a Value>,
    body: impl FnOnce() -> R,
) -> R {
    let levels = levels_of(grads);
    if levels.is_empty() {
        return body();
    }
    let open = open_levels();
    within(levels.into_iter().filter(|level| !open.contains(level)).map(Some), body)
}

pub(crate) fn check_not_mapping() -> Result<()> {
    ensure!(
        !is_transforming() || open_levels().is_empty(),
        Autograd,
        "backward() cannot run inside vmap(), since a grad has no place for each example; use \
         func.grad inside, or call backward() on the result"
    );
    Ok(())
}

/// The state `[seed, counter]` from which each example makes a draw of so many `counters`, and the
/// counters that they use together. Those that differ draw one after the other.
pub(crate) fn draw_apart(state: &Value, mut counters: usize) -> Result<(Value, usize)> {
    ensure!(
        !state.is_mapped(),
        Value,
        "a generator cannot have a state for each example of vmap()"
    );
    let (mut state, mut levels) = (state.clone(), open_levels());
    levels.sort_by_key(|level| std::cmp::Reverse(level.id));
    for level in levels {
        match level.randomness {
            Randomness::Error => bail!(
                Value,
                "a function under vmap() draws random numbers, as dropout does; pass \
                 randomness='different' or 'same' to vmap, or put the model in eval() mode"
            ),
            Randomness::Same => {}
            Randomness::Different => {
                let step = Value::from(Array::from_slice(&[2], &[0, counters as i64])?);
                let starts = Value::arange(level.size)?.unsqueeze(1)?.mul(&step)?;
                state = state.add(&starts.enter(level, false)?)?;
                counters = counters.saturating_mul(level.size);
            }
        }
    }
    Ok((state, counters))
}

/// One call of a transformed function.
#[derive(Clone, Copy)]
pub struct Transform {
    level: Option<VmapLevel>,
    /// The first entry of the tape that is its own.
    first_entry: u64,
}

impl Transform {
    /// Runs `body`, as a `vmap` over so many examples if they are given.
    pub fn run<R>(examples: Option<(usize, Randomness)>, body: impl FnOnce(Self) -> R) -> R {
        let level = examples.map(|(size, randomness)| VmapLevel { id: now(), size, randomness });
        within([level], || body(Self { level, first_entry: next_entry_id() }))
    }

    fn level(&self) -> Result<VmapLevel> {
        let Some(level) = self.level else { bail!(Value, "this transform has no examples") };
        Ok(level)
    }

    /// One value for the examples along the first axis of `batch`.
    pub fn enter(&self, batch: &Value) -> Result<Value> {
        let (level, shape) = (self.level()?, Tuple(batch.shape()));
        ensure!(shape.0.first() == Some(&level.size), Value, "{shape} is no batch of this vmap");
        batch.enter(level, false)
    }

    /// The examples of `value`, along a new first axis.
    pub fn leave(&self, value: &Value) -> Result<Value> {
        value.leave(self.level()?)
    }

    /// Whether `value` may differ between its examples.
    pub fn maps(&self, value: &Value) -> bool {
        value.data.layers().any(|it| Some(it.level) == self.level && !it.is_uniform)
    }

    /// `value` with a place of its own on the tape, whose gradient is one for each example of every
    /// open `vmap`.
    pub fn track(value: &Value) -> Result<Value> {
        ensure!(value.dtype().is_float(), Type, "a {} tensor has no gradient", value.ty());
        let edge = value.edge.clone().unwrap_or_else(|| Edge::leaf(None)).fork();
        Value { edge: Some(edge), stamp: None, ..value.clone() }.lifted(&open_levels())
    }

    /// Zeros like `value` to [track](Self::track), which are not uniform. The tape then notes whole
    /// batches, as it does for an argument that is mapped.
    pub fn zeros_like(value: &Value) -> Result<Value> {
        let zeros = Value::zeros(&value.ty())?.placed(value.device)?;
        let mut levels = open_levels().into_iter();
        levels.try_fold(zeros, |zeros, level| zeros.repeated(level.size)?.enter(level, false))
    }

    /// Whether a gradient from `value` could reach more than what this call has tracked.
    pub fn leads_outside(&self, value: &Value) -> bool {
        value.edge.as_ref().is_some_and(|edge| edge.leads_before(self.first_entry))
    }
}
