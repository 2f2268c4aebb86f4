//! Max pooling. Average pooling is a depthwise convolution, and needs no primitive.

use std::sync::Arc;

use smallvec::smallvec;

use crate::base::{DType, Result, Type, ensure};
use crate::ir::{ConvShape, Primitive, Role, Types, expect_floats};

/// The largest of each window, and its position in its plane. NaN wins, and else the first.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct MaxPool {
    /// That of a depthwise convolution with the same windows.
    pub shape: Arc<ConvShape>,
}

impl Primitive for MaxPool {
    fn name(&self) -> &'static str {
        "max_pool2d"
    }

    fn flops(&self, _inputs: &[Type], _outputs: &[Type]) -> usize {
        self.shape.work()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("max_pool2d", inputs)?;
        let (input, dims) = (&inputs[0], self.shape.dims(Role::Output));
        ensure!(
            input.shape[..] == self.shape.dims(Role::Input),
            Value,
            "max_pool2d: {input} does not fit"
        );
        let [down, along] = &self.shape.axes;
        let lines = down.input.min(down.taps.saturating_mul(down.dilation));
        ensure!(
            u32::try_from(lines.saturating_mul(along.input)).is_ok(),
            Value,
            "max_pool2d: a window's lines of {input} have 2^32 pixels or more; pool in two steps"
        );
        Ok(smallvec![Type::new(input.dtype, &dims)?, Type::new(DType::I64, &dims)?])
    }
}
