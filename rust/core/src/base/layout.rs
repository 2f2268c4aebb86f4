//! Where each element lies in a buffer: shape, strides and offset, all counted in elements.

use super::shape::copied;
use super::{Dims, Shape};

#[derive(Debug, PartialEq, Eq, Hash)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub strides: Dims,
    pub offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Self { shape: copied(&self.shape), strides: copied(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// A dense layout whose axes run in `order`, outermost first.
    pub fn ordered(shape: &[usize], order: impl DoubleEndedIterator<Item = usize>) -> Self {
        let mut strides = Dims::from_elem(0, shape.len());
        let mut stride = 1;
        for axis in order.rev() {
            strides[axis] = stride;
            stride *= shape[axis].max(1);
        }
        Self { shape: Shape::from_slice(shape), strides, offset: 0 }
    }

    pub fn row_major(shape: &[usize]) -> Self {
        Self::ordered(shape, 0..shape.len())
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// One past the last element's position.
    pub fn end(&self) -> usize {
        if self.numel() == 0 {
            return 0;
        }
        self.offset + 1 + self.axes().map(|(extent, stride)| (extent - 1) * stride).sum::<usize>()
    }

    /// The extent and stride of each axis.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, usize)> + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// The axes from outermost to innermost in memory. An axis along which nothing moves keeps its
    /// logical place.
    pub fn order(&self) -> Dims {
        let moves = |&axis: &usize| self.shape[axis] > 1 && self.strides[axis] > 0;
        let mut sorted: Dims = (0..self.rank()).filter(moves).collect();
        sorted.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis]));
        let mut sorted = sorted.into_iter();
        (0..self.rank())
            .map(|axis| if moves(&axis) { sorted.next().unwrap_or(axis) } else { axis })
            .collect()
    }

    /// The dense layout with the same order of axes.
    pub fn compact(&self) -> Self {
        Self::ordered(&self.shape, self.order().into_iter())
    }

    /// Whether both step through memory alike. Offsets are not compared.
    pub fn same_strides(&self, other: &Self) -> bool {
        self.shape == other.shape
            && (self.axes().zip(&other.strides).all(|((n, a), &b)| n == 1 || a == b)
                || self.numel() == 0)
    }

    pub fn is_row_major(&self) -> bool {
        let mut expected = 1;
        self.axes().rev().all(|(extent, stride)| {
            let fits = extent == 1 || stride == expected;
            expected *= extent;
            fits
        }) || self.numel() == 0
    }

    /// Whether the elements fill one run of memory, each once, in any order of axes.
    pub fn is_dense(&self) -> bool {
        self.is_row_major() || self.same_strides(&self.compact())
    }

    /// Whether several elements share a position.
    pub fn is_broadcast(&self) -> bool {
        self.axes().any(|(extent, stride)| extent > 1 && stride == 0)
    }

    /// Whether neighbours along `axis` are neighbours in memory.
    pub fn is_unit(&self, axis: usize) -> bool {
        self.shape[axis] <= 1 || self.strides[axis] == 1
    }

    pub fn permute(&self, axes: &[usize]) -> Self {
        Self {
            shape: axes.iter().map(|&axis| self.shape[axis]).collect(),
            strides: axes.iter().map(|&axis| self.strides[axis]).collect(),
            offset: self.offset,
        }
    }

    /// Broadcasts to `shape`, which must be a shape that this one broadcasts to.
    pub fn expand(&self, shape: &[usize]) -> Self {
        let mut strides = Dims::from_elem(0, shape.len() - self.rank());
        strides.extend(self.axes().map(|(extent, stride)| if extent == 1 { 0 } else { stride }));
        Self { shape: Shape::from_slice(shape), strides, offset: self.offset }
    }

    /// The same elements, in the same logical order, as `shape`; `None` if that takes a copy.
    pub fn reshape(&self, shape: &[usize]) -> Option<Self> {
        let mut reshaped = Self { offset: self.offset, ..Self::row_major(shape) };
        if self.numel() <= 1 {
            return Some(reshaped);
        }
        // From the innermost axis out, `run` is an evenly strided stretch that is not yet given out.
        let mut old = self.axes().rev().filter(|&(extent, _)| extent > 1);
        let (mut run, mut stride) = (1, 1);
        for (axis, &extent) in shape.iter().enumerate().rev() {
            while run % extent != 0 {
                let (next_extent, next_stride) = old.next()?;
                if run == 1 {
                    stride = next_stride;
                } else if next_stride != stride * run {
                    return None;
                }
                run *= next_extent;
            }
            reshaped.strides[axis] = stride;
            run /= extent;
            stride *= extent;
        }
        Some(reshaped)
    }

    /// The position of the element that is `index`-th in row-major order.
    pub fn position(&self, mut index: usize) -> usize {
        let mut position = self.offset;
        for (extent, stride) in self.axes().rev() {
            position += index % extent * stride;
            index /= extent;
        }
        position
    }

    /// The same strides from position 0.
    pub fn rebased(&self) -> Self {
        Self { offset: 0, ..self.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{Rng, for_seeds};

    fn factor(rng: &mut Rng, mut numel: usize) -> Shape {
        let mut shape = Shape::new();
        while numel > 1 {
            let divisors: Vec<usize> = (1..=numel).filter(|&d| numel.is_multiple_of(d)).collect();
            shape.push(rng.pick(&divisors));
            numel /= shape[shape.len() - 1];
        }
        shape
    }

    #[test]
    fn reshape_keeps_every_position_and_refuses_only_when_no_strides_would() {
        for_seeds(2000, |rng| {
            let old_shape = factor(rng, 24);
            let layout = rng.layout(&old_shape);
            let shape = factor(rng, 24);
            let mut only_candidate = Layout { offset: layout.offset, ..Layout::row_major(&shape) };
            for (stride, &extent) in only_candidate.strides.iter_mut().zip(&shape) {
                let next = if extent > 1 { layout.position(*stride) } else { layout.offset };
                *stride = next - layout.offset;
            }
            let agrees = |new: &Layout| (0..24).all(|i| new.position(i) == layout.position(i));
            match layout.reshape(&shape) {
                Some(reshaped) => assert!(agrees(&reshaped)),
                None => assert!(!agrees(&only_candidate)),
            }
        });
    }
}
