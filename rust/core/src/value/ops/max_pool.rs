//! The methods and gradient rules of max pooling.

use std::sync::Arc;

use crate::base::Result;
use crate::ir::{ConvOptions, ConvShape, MaxPool, Op};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Differentiable for MaxPool {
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
