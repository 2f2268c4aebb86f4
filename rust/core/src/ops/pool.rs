//! Max pooling. Average pooling is a depthwise convolution, and needs no primitive.

use std::sync::Arc;

use smallvec::smallvec;

use super::{ConvOptions, ConvShape, Gradients, Op, Primitive, Role, Saves, Types, expect_floats};
use crate::autodiff::Backward;
use crate::error::{Result, ensure};
use crate::tensor::{DType, Type, Value};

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

    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves { inputs: 0, outputs: 0b10 }
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let planes = |value: &Value| {
            let shape = value.shape();
            value.reshape(&[shape[0], shape[1], shape[2] * shape[3]])
        };
        let input = cx.input_type(0);
        cx.each(|_| {
            let zeros = planes(&Value::zeros(input)?)?;
            zeros
                .scatter(2, &planes(&cx.output(1)?)?, &planes(cx.grad())?, true)?
                .reshape(&input.shape)
        })
    }
}

impl Value {
    /// The largest of each window of `[N, C, H, W]`, and its position `y · W + x`. Padding is never
    /// chosen, and `options.groups` is not read.
    pub fn max_pool2d(&self, window: [usize; 2], options: &ConvOptions) -> Result<[Self; 2]> {
        let groups = self.shape().get(1).copied().unwrap_or(1);
        let (filters, options) =
            ([groups, 1, window[0], window[1]], ConvOptions { groups, ..*options });
        let shape = Arc::new(ConvShape::new("max_pool2d", self.shape(), &filters, &options)?);
        let outputs = Op::MaxPool(MaxPool { shape }).apply(&[self])?;
        Ok([outputs[0].clone(), outputs[1].clone()])
    }
}
