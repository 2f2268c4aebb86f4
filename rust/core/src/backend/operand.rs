//! What a kernel and a program know of a value, on any device.

use crate::base::{DType, Layout, Type};

/// An input or output of a kernel. The offset of its layout is 0.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Operand {
    pub dtype: DType,
    pub layout: Layout,
}

impl Operand {
    pub fn ty(&self) -> Type {
        Type { dtype: self.dtype, shape: self.layout.shape.clone() }
    }

    /// The bytes of its distinct elements.
    pub fn bytes(&self) -> usize {
        let extents = self.layout.axes().map(|(n, stride)| if stride == 0 { n.min(1) } else { n });
        extents.product::<usize>() * self.dtype.size()
    }
}

/// A value as a layout within one of the numbered buffers of a program.
#[derive(Clone)]
pub(crate) struct Located {
    pub buffer: usize,
    pub dtype: DType,
    pub layout: Layout,
}

impl Located {
    /// All of a buffer.
    pub fn whole(buffer: usize, dtype: DType, bytes: usize) -> Self {
        Self { buffer, dtype, layout: Layout::row_major(&[bytes / dtype.size()]) }
    }

    pub fn operand(&self) -> Operand {
        Operand { dtype: self.dtype, layout: self.layout.rebased() }
    }

    /// The same buffer in another layout.
    pub fn with(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn ty(&self) -> Type {
        Type { dtype: self.dtype, shape: self.layout.shape.clone() }
    }
}

/// Liveness: for each of `count` buffers, the last of the steps that touches it.
pub(crate) fn last_uses(
    count: usize,
    steps: impl Iterator<Item = impl Iterator<Item = usize>>,
) -> Vec<usize> {
    let mut last = vec![0; count];
    for (index, buffers) in steps.enumerate() {
        buffers.for_each(|buffer| last[buffer] = index);
    }
    last
}
