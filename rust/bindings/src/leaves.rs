//! The leaves of a call's arguments, by what a plan makes of each.

use pyo3::prelude::*;
use pyo3::types::PyFloat;
use replaygrad::Argument;
use smallvec::SmallVec;

use crate::arrays::Ready;
use crate::convert::Object;
use crate::tensor::TensorBase;

pub type Arguments<'a> = SmallVec<[Argument<'a>; 8]>;

/// The place of a leaf that is a converted array, and where the original's memory starts and ends.
pub type Converted = (usize, usize, usize);

/// One leaf of a call's arguments.
pub enum Leaf<'a> {
    Tensor(&'a TensorBase),
    Array(Ready<'a>),
    /// A number, and whether its type is a subclass of `float`, as NumPy's `float64` is.
    Float(f64, bool),
    /// The same tensor or array as the leaf at this place.
    Repeat(usize),
    /// Anything else selects a plan.
    Static(&'a Object<'a>),
}

impl<'a> Leaf<'a> {
    pub fn classify(leaves: &'a [Object<'a>]) -> SmallVec<[Self; 4]> {
        let classify = |(index, leaf): (usize, &'a Object<'a>)| {
            let data = match (Ready::new(leaf), leaf.cast::<TensorBase>()) {
                (Some(ready), _) => Self::Array(ready),
                (_, Ok(base)) => Self::Tensor(base.get()),
                _ => {
                    return leaf.cast::<PyFloat>().map_or(Self::Static(leaf), |x| {
                        Self::Float(x.value(), !x.is_exact_instance_of::<PyFloat>())
                    });
                }
            };
            leaves[..index].iter().position(|earlier| earlier.is(leaf)).map_or(data, Self::Repeat)
        };
        leaves.iter().enumerate().map(classify).collect()
    }

    /// As [`Leaf::classify`], for leaves that Python has converted.
    pub fn converted(leaves: &'a [Object<'a>], origins: &[Converted]) -> SmallVec<[Self; 4]> {
        let mut kinds = Self::classify(leaves);
        for &(place, start, end) in origins {
            if let Some(Self::Array(ready)) = kinds.get_mut(place) {
                ready.origin = Some(start..end);
            }
        }
        kinds
    }

    pub fn argument(&self) -> Option<Argument<'_>> {
        match self {
            Self::Tensor(base) => Some(Argument::Tensor(base.tensor.clone())),
            Self::Array(ready) => Some(Argument::Slice(ready.slice())),
            Self::Float(number, _) => Some(Argument::Float(*number)),
            Self::Repeat(_) | Self::Static(_) => None,
        }
    }

    /// Tells an array from a tensor, and NumPy's float from Python's.
    pub fn is_numpy(&self) -> bool {
        matches!(self, Self::Array(_) | Self::Float(_, true))
    }
}
