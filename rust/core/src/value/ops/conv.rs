//! The methods and gradient rules of convolution.

use std::sync::Arc;

use crate::base::{Result, Tuple, Type, ensure};
use crate::ir::{Conv, ConvOptions, ConvShape, Role, expect_floats};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Differentiable for Conv {
    fn saves(&self, needed: &[bool]) -> Saves {
        Saves::other_factor(needed)
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|input| {
            let (role, other) = (self.result.factors()[input], cx.input(1 - input)?);
            let factors = role.factors().map(|f| if f == self.result { cx.grad() } else { &other });
            Self::op(role, &self.shape).value(&factors)
        })
    }
}

impl Value {
    /// Convolves `[N, C, H, W]` or `[C, H, W]` with a weight `[out, in / groups, kH, kW]`.
    pub fn conv2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
    ) -> Result<Self> {
        if self.rank() == 3 {
            let batch = self.unsqueeze(0)?.conv2d(weight, bias, options)?;
            return batch.reshape(&batch.shape()[1..]);
        }
        let shape = Arc::new(ConvShape::new("conv2d", self.shape(), weight.shape(), options)?);
        Conv::op(Role::Output, &shape).value(&[self, weight])?.with_channel_bias("conv2d", bias)
    }

    /// The transpose of [`Value::conv2d`], on `[N, C, H, W]`, with a weight `[C, out / groups, kH,
    /// kW]`. `size` is the height and width of the result.
    pub fn conv_transpose2d(
        &self,
        weight: &Self,
        bias: Option<&Self>,
        options: &ConvOptions,
        size: [usize; 2],
    ) -> Result<Self> {
        let (given, filters) = (self.shape(), weight.shape());
        ensure!(
            given.len() == 4
                && filters.len() == 4
                && given[1] == filters[0]
                && !given[2..].contains(&0),
            Value,
            "conv_transpose2d: expected an input (N, C, H, W) and a weight (C, out / groups, kH, kW), \
             got {} and {}",
            Tuple(given),
            Tuple(filters)
        );
        let result = [given[0], filters[1].saturating_mul(options.groups), size[0], size[1]];
        Type::new(self.dtype(), &result)?;
        let mut shape = ConvShape::new("conv_transpose2d", &result, filters, options)?;
        // A larger result may have room for more windows than there are input pixels.
        (shape.axes[0].output, shape.axes[1].output) = (given[2], given[3]);
        let result = Conv::op(Role::Input, &Arc::new(shape)).value(&[self, weight])?;
        result.with_channel_bias("conv_transpose2d", bias)
    }

    fn with_channel_bias(self, op: &str, bias: Option<&Self>) -> Result<Self> {
        let (Some(bias), channels) = (bias, self.shape()[1]) else { return Ok(self) };
        ensure!(
            bias.shape() == [channels],
            Value,
            "{op}: the bias has shape {}, but the weight has {channels} output channels",
            Tuple(bias.shape())
        );
        expect_floats(op, &[self.ty(), bias.ty()])?;
        self.add(&bias.reshape(&[channels, 1, 1])?)
    }
}
