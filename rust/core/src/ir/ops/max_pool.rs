//! Max pooling. Average pooling is a depthwise convolution, and needs no primitive.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{DType, Layout, Result, Type, ensure};
use crate::ir::{ConvShape, Description, Dimension, Role, Types, axes, expect_floats};

/// The largest of each window, and its position in its plane. NaN wins, and else the first.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct MaxPool {
    /// That of a depthwise convolution with the same windows.
    pub shape: Arc<ConvShape>,
}

impl Description for MaxPool {
    fn name(&self) -> &'static str {
        "max_pool2d"
    }

    fn flops(&self, _inputs: &[Type], _outputs: &[Type]) -> usize {
        self.shape.work()
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("max_pool2d", inputs)?;
        self.shape.check("max_pool2d")?;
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

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        axes::elementwise(inputs, outputs).into_iter().take(2).collect()
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Exactly(self.shape.layout(Role::Input))
    }

    fn output_layout(&self, _: &[usize]) -> Option<Layout> {
        Some(self.shape.layout(Role::Output))
    }

    fn for_part(&self, dimension: &Dimension, extent: usize) -> Part {
        let shape = self.shape.for_part(dimension, extent);
        shape.map_or(Part::Unsupported, |shape| Part::Changed(Op::MaxPool(Self { shape })))
    }
}
