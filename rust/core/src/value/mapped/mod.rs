//! Values under `vmap`. A mapped value has the type of one example, and holds those of all examples
//! along a hidden first axis. An op that meets one becomes an op on the whole batch (`rules.rs`), which
//! runs or joins the graph as any other does.
//!
//! There is one tape. Usually it notes the op on the whole batch, between entries that leave and enter
//! the level, so a weight that the examples share gets its summed gradient from one product. A gradient
//! *for each example* needs the op of one example on the tape instead. A value asks for that by being
//! *uniform*: mapped, though it holds the one set of numbers that all examples share.

mod rules;
mod transform;

use std::sync::Arc;

use smallvec::SmallVec;

pub(super) use self::rules::{apply, view};
pub use self::transform::{Randomness, Transform, is_transforming};
pub(crate) use self::transform::{check_not_mapping, draw_apart, may_map, opening, resumed};
use super::autodiff::{Backward, record_crossing};
use super::{Data, Differentiable, Gradients, Value};
use crate::base::{Dims, Error, Result, Type, ensure};

/// One call of `vmap`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct VmapLevel {
    /// A later call has a higher one.
    id: u64,
    /// The number of examples.
    size: usize,
    randomness: Randomness,
}

pub(crate) type Levels = SmallVec<[VmapLevel; 2]>;

pub(crate) struct Mapped {
    level: VmapLevel,
    /// It is mapped at earlier levels only. Unless it is uniform, its first axis counts the examples.
    inner: Data,
    is_uniform: bool,
    /// That of one example.
    pub ty: Type,
}

/// A step of the tape between a batch and its examples.
#[derive(Clone, Copy)]
pub(crate) enum Crossing {
    Enter(VmapLevel),
    Leave(VmapLevel),
}

impl Differentiable for Crossing {
    /// The walk sums the gradient of a value that entered as uniform.
    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|_| match *self {
            Self::Enter(level) => cx.grad().leave(level),
            Self::Leave(level) => cx.grad().enter(level, false),
        })
    }
}

impl Data {
    fn mapped(level: VmapLevel, inner: Self, is_uniform: bool) -> Self {
        let mut ty = inner.ty();
        if !is_uniform {
            ty.shape.remove(0);
        }
        Self::Mapped(Arc::new(Mapped { level, inner, is_uniform, ty }))
    }

    fn layers(&self) -> impl Iterator<Item = &Mapped> {
        std::iter::successors(self.outermost(), |mapped| mapped.inner.outermost())
    }

    fn outermost(&self) -> Option<&Mapped> {
        if let Self::Mapped(mapped) = self { Some(mapped) } else { None }
    }

    /// The levels at which it is mapped, the latest first.
    pub fn levels(&self) -> impl Iterator<Item = VmapLevel> {
        self.layers().map(|mapped| mapped.level)
    }

    /// The numbers of all its examples.
    pub fn whole(&self) -> &Self {
        self.layers().last().map_or(self, |mapped| &mapped.inner)
    }

    /// The same mapping of other numbers, which are like its [`Data::whole`].
    pub fn with_whole(&self, whole: Self) -> Self {
        match self.outermost() {
            Some(it) => Self::mapped(it.level, it.inner.with_whole(whole), it.is_uniform),
            None => whole,
        }
    }

    /// The numbers that all examples share, if they do.
    pub fn shared(&self) -> Result<&Self> {
        self.layers().all(|mapped| mapped.is_uniform).then(|| self.whole()).ok_or_else(unreadable)
    }
}

/// The error for taking the examples of a mapped value for one.
pub(crate) fn unreadable() -> Error {
    Error::Trace(
        "this tensor has another value for each example of vmap(), so item(), numpy(), `if tensor:` \
         and masks cannot read it, and it has no value outside the mapped function; use where(), or \
         return it from that function"
            .into(),
    )
}

/// Each level at which one of these values is mapped.
pub(crate) fn levels_of<'a>(values: impl IntoIterator<Item = &'a Value>) -> Levels {
    let mut levels = Levels::new();
    for level in values.into_iter().flat_map(|value| value.data.levels()) {
        if !levels.contains(&level) {
            levels.push(level);
        }
    }
    levels
}

/// Prepares the operands of a tape entry for one example. Each one that a gradient can reach is mapped
/// wherever any is, so that a gradient is summed only where it leaves a level.
pub(crate) fn align(inputs: &[&Value], outputs: &mut [Value]) -> Result<Vec<Value>> {
    let levels = levels_of(inputs.iter().copied().chain(outputs.iter()));
    for output in outputs {
        *output = output.lifted(&levels)?;
    }
    let lifted = |input: &&Value| input.lifted(if input.requires_grad() { &levels } else { &[] });
    inputs.iter().map(lifted).collect()
}

impl Value {
    /// Whether it stands for the examples of a `vmap`.
    #[doc(hidden)]
    #[inline]
    pub fn is_mapped(&self) -> bool {
        matches!(self.data, Data::Mapped(_))
    }

    /// The examples along its first axis, or itself as each example if it `is_uniform`.
    fn enter(&self, level: VmapLevel, is_uniform: bool) -> Result<Self> {
        // Memory that NumPy shares is written in place, which nothing would notice from here on.
        let data = self.unguarded().entered(level, is_uniform)?;
        let entered = Self { weak: self.weak, ..self.beside(data) };
        Ok(record_crossing(Crossing::Enter(level), self, entered))
    }

    /// All examples, along a new first axis.
    fn leave(&self, level: VmapLevel) -> Result<Self> {
        if !self.data.levels().any(|own| own == level) {
            return self.repeated(level.size);
        }
        Ok(record_crossing(Crossing::Leave(level), self, self.beside(self.left(level)?)))
    }

    /// Itself, uniform at those of `levels` at which it is not mapped.
    pub(crate) fn lifted(&self, levels: &[VmapLevel]) -> Result<Self> {
        let mut missing = levels.iter().filter(|&&level| !self.data.levels().any(|it| it == level));
        missing.try_fold(self.clone(), |value, &level| value.enter(level, true))
    }

    /// Other numbers on its device, off the tape.
    pub(crate) fn beside(&self, data: Data) -> Self {
        Self::on(data, self.device)
    }

    fn repeated(&self, count: usize) -> Result<Self> {
        self.broadcast_to(&[&[count], self.shape()].concat())
    }

    // A gradient can cross a level that has ended while it is mapped at a later one. The hidden axis of
    // the later level then steps aside.

    fn entered(&self, level: VmapLevel, is_uniform: bool) -> Result<Data> {
        let Some(later) = self.data.outermost().filter(|it| it.level.id >= level.id) else {
            return Ok(Data::mapped(level, self.data.clone(), is_uniform));
        };
        ensure!(later.level != level, Trace, "{}", unreadable());
        let inner = self.beside(later.inner.clone());
        let inner = if later.is_uniform || is_uniform { inner } else { inner.swapped()? };
        Ok(Data::mapped(later.level, inner.entered(level, is_uniform)?, later.is_uniform))
    }

    fn left(&self, level: VmapLevel) -> Result<Data> {
        let own = self.data.outermost().expect("it is mapped at that level");
        let inner = self.beside(own.inner.clone());
        if own.level == level {
            return Ok(if own.is_uniform { inner.repeated(level.size)? } else { inner }.data);
        }
        let inner = self.beside(inner.left(level)?);
        let inner = if own.is_uniform { inner } else { inner.swapped()? };
        Ok(Data::mapped(own.level, inner.data, own.is_uniform))
    }

    /// With its first two axes exchanged.
    fn swapped(&self) -> Result<Self> {
        self.permute(&[1, 0].into_iter().chain(2..self.rank()).collect::<Dims>())
    }
}
