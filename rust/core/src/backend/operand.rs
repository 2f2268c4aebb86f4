//! What a kernel knows of a value, on any device.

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
