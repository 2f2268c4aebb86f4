//! Sliding windows along an axis.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Preference, expect_count};
use crate::base::{Layout, Result, Type, bail, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types};

/// Turns an axis of `extent` into two: one that counts the windows, and one that runs through each.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Windows {
    pub axis: usize,
    pub extent: usize,
    pub size: usize,
    pub step: usize,
    /// It takes the windows, and adds each back where it was taken.
    pub transposed: bool,
}

impl Windows {
    pub fn along(shape: &[usize], axis: usize, size: usize, step: usize) -> Self {
        let extent = shape.get(axis).copied().unwrap_or(0);
        Self { axis, extent, size, step: step.min(extent + 1), transposed: false }
    }

    /// Where the windows lie in the memory of their input.
    pub fn apply(self, input: &Layout) -> Layout {
        let mut windows = input.clone();
        windows.strides.insert(self.axis, input.strides[self.axis] * self.step);
        windows.shape[self.axis] = self.size;
        windows.shape.insert(self.axis, self.count());
        windows
    }

    pub fn count(self) -> usize {
        (self.extent - self.size) / self.step + 1
    }
}

impl Description for Windows {
    fn name(&self) -> &'static str {
        if self.transposed { "unfold_backward" } else { "unfold" }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_count("unfold", inputs, 1)?;
        let (input, Self { axis, extent, size, step, .. }) = (&inputs[0], *self);
        ensure!(
            axis < input.shape.len() && size <= extent && step > 0,
            Value,
            "unfold: dimension {axis} of {input} has no windows of {size}, {step} apart"
        );
        let (line, windows) = ([extent], [self.count(), size]);
        let [from, to]: [&[usize]; 2] =
            if self.transposed { [&windows, &line] } else { [&line, &windows] };
        let after = input.shape[axis..].strip_prefix(from);
        let Some(after) = after.filter(|_| !self.transposed || input.dtype.is_float()) else {
            bail!(Value, "unfold: {input} does not fit {self:?}");
        };
        Ok(smallvec![Type::new(input.dtype, &[&input.shape[..axis], to, after].concat())?])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let line = if self.transposed { &outputs[0] } else { &inputs[0] };
        let other = |(axis, &extent): (usize, &usize)| {
            let in_windows = axis + usize::from(axis > self.axis);
            let [from, to] = if self.transposed { [in_windows, axis] } else { [axis, in_windows] };
            Dimension::new(AxisRole::Independent, extent, [Some(from)], [Some(to)])
        };
        line.shape.iter().enumerate().filter(|pair| pair.0 != self.axis).map(other).collect()
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
