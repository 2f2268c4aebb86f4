//! Shapes, their limits, and broadcasting.

use std::fmt;

use smallvec::SmallVec;

use super::{DType, Result, ensure};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 16;
/// The most elements that a tensor may have, so that no offset overflows.
pub const MAX_ELEMENTS: u64 = 1 << 40;

/// One number for each axis.
pub type Dims = SmallVec<[usize; 4]>;
/// The extent of each axis.
pub type Shape = Dims;

/// A clone. That of `SmallVec` goes element by element, which shows in the time of an eager op.
#[inline]
pub(super) fn copied(dims: &[usize]) -> Dims {
    match dims.len() {
        len @ ..=4 => {
            Dims::from_buf_and_len(std::array::from_fn(|i| dims.get(i).copied().unwrap_or(0)), len)
        }
        _ => Dims::from_slice(dims),
    }
}

/// All that a graph knows of a value: its dtype and shape.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Type {
    pub(crate) dtype: DType,
    pub(crate) shape: Shape,
}

impl Clone for Type {
    #[inline]
    fn clone(&self) -> Self {
        Self { dtype: self.dtype, shape: copied(&self.shape) }
    }
}

impl Type {
    /// Checks the shape against [`MAX_RANK`] and [`MAX_ELEMENTS`].
    pub fn new(dtype: DType, shape: &[usize]) -> Result<Self> {
        ensure!(
            shape.len() <= MAX_RANK,
            Value,
            "a tensor can have at most {MAX_RANK} dimensions, not {}; merge some with reshape",
            shape.len()
        );
        // Empty axes count as 1: strides are products of the others.
        let span = shape.iter().try_fold(1u64, |n, &extent| n.checked_mul(extent.max(1) as u64));
        ensure!(
            span.is_some_and(|n| n <= MAX_ELEMENTS),
            Value,
            "the shape {} is too large: a tensor can have at most 2^40 elements",
            Tuple(shape)
        );
        Ok(Self { dtype, shape: Shape::from_slice(shape) })
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    /// The extent of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of elements.
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// The bytes of a dense array of this type.
    pub fn bytes(&self) -> usize {
        self.numel() * self.dtype.size()
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

/// Prints numbers as a Python tuple, which is how users write shapes.
pub(crate) struct Tuple<'a, T>(pub &'a [T]);

impl<T: fmt::Display> fmt::Display for Tuple<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<String> = self.0.iter().map(T::to_string).collect();
        write!(f, "({}{})", items.join(", "), if items.len() == 1 { "," } else { "" })
    }
}

/// The shape that both broadcast to, if there is one.
pub(crate) fn broadcast_shapes(a: &[usize], b: &[usize]) -> Option<Shape> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = Shape::from_slice(long);
    for (extent, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *extent == 1 {
            *extent = other;
        } else if other != 1 && other != *extent {
            return None;
        }
    }
    Some(shape)
}

/// Turns an axis that may count from the end into one that counts from the start. As in PyTorch,
/// a 0-d tensor takes 0 and -1.
pub fn resolve_axis(op: &str, axis: isize, rank: usize) -> Result<usize> {
    let count = rank.max(1) as isize;
    ensure!(
        (-count..count).contains(&axis),
        Index,
        "{op}: dimension {axis} is out of range; expected one from {} to {}",
        -count,
        count - 1
    );
    Ok(axis.rem_euclid(count) as usize)
}
