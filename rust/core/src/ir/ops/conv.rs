//! Two-dimensional convolution. Input, weight and output form one trilinear form, so one primitive
//! computes any of the three from the other two, and is its own gradient.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Op, Part, Preference};
use crate::base::{Layout, MAX_ELEMENTS, Precision, Result, Tuple, Type, bail, ensure};
use crate::ir::{AxisRole, Description, Dimension, Epilogue, Site, Types, axes, expect_floats};

/// The settings of a convolution, height first.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ConvOptions {
    /// The distance between windows.
    pub stride: [usize; 2],
    /// The zeros before and after the input, on each axis.
    pub padding: [[usize; 2]; 2],
    /// The distance between the taps of a window.
    pub dilation: [usize; 2],
    /// The channels are split into this many groups, which do not mix.
    pub groups: usize,
}

impl Default for ConvOptions {
    fn default() -> Self {
        Self { stride: [1; 2], padding: [[0; 2]; 2], dilation: [1; 2], groups: 1 }
    }
}

/// The geometry along height or width.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ConvAxis {
    pub input: usize,
    pub output: usize,
    pub taps: usize,
    pub stride: usize,
    /// The zeros before the input. Those after it follow from `output`.
    pub padding: usize,
    pub dilation: usize,
}

impl ConvAxis {
    /// The input position that `tap` reads for an output position, unless it reads padding.
    pub fn source(&self, output: usize, tap: usize) -> Option<usize> {
        let position = (output * self.stride + tap * self.dilation).checked_sub(self.padding)?;
        (position < self.input).then_some(position)
    }

    /// The output position for which `tap` reads an input position, if there is one.
    pub fn reader(&self, input: usize, tap: usize) -> Option<usize> {
        let start = (input + self.padding).checked_sub(tap * self.dilation)?;
        let output = start / self.stride;
        (start.is_multiple_of(self.stride) && output < self.output).then_some(output)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct ConvShape {
    pub batch: usize,
    pub groups: usize,
    /// Input channels of one group.
    pub inputs: usize,
    /// Output channels of one group.
    pub outputs: usize,
    pub axes: [ConvAxis; 2],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Role {
    Input,
    Weight,
    Output,
}

impl Role {
    /// The two that this one is computed from, in the order of the op's inputs.
    pub fn factors(self) -> [Self; 2] {
        match self {
            Self::Output => [Self::Input, Self::Weight],
            Self::Input => [Self::Output, Self::Weight],
            Self::Weight => [Self::Input, Self::Output],
        }
    }
}

impl ConvShape {
    pub fn new(op: &str, input: &[usize], weight: &[usize], options: &ConvOptions) -> Result<Self> {
        let (given, filters, groups) = (Tuple(input), Tuple(weight), options.groups);
        let (&[batch, channels, height, width], &[outputs, inputs, rows, columns]) =
            (input, weight)
        else {
            bail!(
                Value,
                "{op}: expected an input (N, C, H, W) or (C, H, W) and a weight \
                 (out, in / groups, kH, kW), got {given} and {filters}"
            );
        };
        let settings = options.stride.iter().chain(&options.dilation).chain([&groups]);
        ensure!(
            settings.clone().all(|&n| n > 0)
                && settings.chain(options.padding.as_flattened()).all(|&n| n < 1 << 20),
            Value,
            "{op}: stride, dilation and groups must be at least 1, and they and the padding \
             under 2^20; got {options:?}"
        );
        ensure!(
            !weight.contains(&0) && outputs.is_multiple_of(groups),
            Value,
            "{op}: the weight {filters} must have no empty dimension, and output channels that \
             divide into {groups} groups"
        );
        ensure!(
            channels == inputs * groups,
            Value,
            "{op}: the input {given} has {channels} channels, but the weight {filters} with \
             groups={groups} needs {}; inputs are (N, C, H, W)",
            inputs * groups
        );
        ensure!(height > 0 && width > 0, Value, "{op}: the images of the input {given} are empty");
        let axis = |index: usize, input: usize, taps: usize| {
            let (stride, dilation) = (options.stride[index], options.dilation[index]);
            let [padding, after] = options.padding[index];
            let (padded, window) =
                (input + padding + after, (taps - 1).saturating_mul(dilation).saturating_add(1));
            ensure!(
                window <= padded && (padded as u64) < MAX_ELEMENTS,
                Value,
                "{op}: a window of {window} does not fit the padded size {padded} of the input \
                 {given}; pad more, or use a smaller kernel"
            );
            let output = (padded - window) / stride + 1;
            Ok(ConvAxis { input, output, taps, stride, padding, dilation })
        };
        let axes = [axis(0, height, rows)?, axis(1, width, columns)?];
        Ok(Self { batch, groups, inputs, outputs: outputs / groups, axes })
    }

    /// The shape that users see.
    pub fn dims(&self, role: Role) -> [usize; 4] {
        let [y, x] = &self.axes;
        match role {
            Role::Input => [self.batch, self.groups * self.inputs, y.input, x.input],
            Role::Weight => [self.groups * self.outputs, self.inputs, y.taps, x.taps],
            Role::Output => [self.batch, self.groups * self.outputs, y.output, x.output],
        }
    }

    /// The layout in which every device's kernels like a tensor: channels last.
    pub fn layout(&self, role: Role) -> Layout {
        let order = if role == Role::Weight { [2, 3, 1, 0] } else { [0, 2, 3, 1] };
        Layout::ordered(&self.dims(role), order.into_iter())
    }

    /// The geometry for a part of a dimension, if that is the batch: the first axis of the first input,
    /// which is never the weight.
    pub fn for_part(&self, dimension: &Dimension, batch: usize) -> Option<Arc<Self>> {
        (dimension.input(0) == Some(0)).then(|| Arc::new(Self { batch, ..self.clone() }))
    }

    /// Refuses a geometry that [`ConvShape::new`] would not have given.
    pub fn check(&self, op: &str) -> Result<()> {
        let sizes =
            self.axes.iter().flat_map(|it| [it.input, it.output, it.taps, it.stride, it.dilation]);
        let mut sizes = sizes.chain([self.groups, self.inputs, self.outputs]);
        ensure!(sizes.all(|size| size > 0), Value, "{op}: only the batch of {self:?} may be 0");
        Ok(())
    }

    /// The multiply-adds of any one direction, padding included.
    pub fn work(&self) -> usize {
        let [y, x] = &self.axes;
        let outputs: usize = self.dims(Role::Output).iter().product();
        outputs.saturating_mul(self.inputs * y.taps * x.taps)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Conv {
    /// What it computes: `Output` is the forward pass, and the others are its two gradients.
    pub result: Role,
    pub shape: Arc<ConvShape>,
    /// Its channel axis is 1.
    pub epilogue: Epilogue,
    #[serde(skip)]
    pub precision: Precision,
}

impl Conv {
    pub fn op(result: Role, shape: &Arc<ConvShape>) -> Op {
        let (epilogue, precision) = Default::default();
        Op::Conv(Self { result, shape: shape.clone(), epilogue, precision })
    }
}

impl Description for Conv {
    fn name(&self) -> &'static str {
        match self.result {
            Role::Output => "conv2d",
            Role::Input => "conv2d_backward_data",
            Role::Weight => "conv2d_backward_weights",
        }
    }

    fn flops(&self, _inputs: &[Type], _outputs: &[Type]) -> usize {
        self.shape.work().saturating_mul(2)
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("conv2d", inputs)?;
        self.shape.check("conv2d")?;
        for (input, role) in inputs.iter().zip(self.result.factors()) {
            let expected = self.shape.dims(role);
            ensure!(input.shape[..] == expected, Value, "conv2d: {input} is not {expected:?}");
        }
        let result = Type::new(inputs[0].dtype, &self.shape.dims(self.result))?;
        self.epilogue.check(&inputs[2..], &result, 1)?;
        Ok(smallvec![result])
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        // The axis of the batch, and of each kind of channel, in the input, the weight and the output.
        let table = [[Some(0), None, Some(0)], [Some(1), Some(1), None], [None, Some(0), Some(1)]];
        let (of_result, factors) = (axes::elementwise(inputs, outputs), self.result.factors());
        let dimension = |axes: &[Option<usize>; 3]| {
            let own = factors.map(|factor| axes[factor as usize]);
            let Some(axis) = axes[self.result as usize] else {
                let role =
                    if self.epilogue.is_linear() { AxisRole::Summed } else { AxisRole::Reduced };
                return Dimension::new(role, inputs[0].shape[own[0].unwrap_or(0)], own, []);
            };
            let mut dimension = of_result[axis].clone();
            dimension.inputs[..2]
                .copy_from_slice(&own.map(|axis| axis.map(|axis| Site { axis, stride: 1 })));
            dimension
        };
        // With groups, the weight's channels are not those of the images.
        table[..if self.shape.groups == 1 { 3 } else { 1 }].iter().map(dimension).collect()
    }

    fn input_layout(&self, input: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        let role = self.result.factors().get(input).copied().unwrap_or(self.result);
        (role != Role::Weight).then(|| self.shape.layout(role)).into()
    }

    fn output_layout(&self, _: &[usize]) -> Option<Layout> {
        Some(self.shape.layout(self.result))
    }

    fn for_part(&self, dimension: &Dimension, extent: usize) -> Part {
        match self.shape.for_part(dimension, extent) {
            Some(shape) => Part::Changed(Op::Conv(Self { shape, ..self.clone() })),
            None => Part::Unsupported,
        }
    }
}
