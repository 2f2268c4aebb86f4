//! Convolution on a matrix unit, as products whose left factor is gathered from the converted image.
//!
//! Tiles need rows at even distances and a depth of 32, which the classes of the direct method do not have. So a
//! task copies the windows of a few pixels into its scratch (im2col, in bfloat16), with zeros for the padding.

mod data;
mod filters;
mod weights;
mod windows;

pub(super) use self::data::Data;
pub(super) use self::filters::Filters;
pub(super) use self::weights::Weights;
use self::windows::StridePhases;
use super::winograd;
use crate::backend::cpu::Target;
use crate::backend::cpu::kernels::bfloat16::{
    BLOCK, Conversion, Estimate, Side, Unit, exact_cycles,
};
use crate::backend::cpu::kernels::matmul;
use crate::base::Layout;
use crate::ir::{Conv, ConvShape, Role};

/// Beyond this stride, the gradient of the input would have too many phases, of too few pixels.
const MAX_STRIDE: usize = 8;
/// The cycles to gather 32 channels of one tap, and to transpose them.
const GATHER: f64 = 3.0;
const TRANSPOSE: f64 = 5.0;

impl ConvShape {
    /// The pixels of all images, and the channels of one group.
    fn image_matrix(&self, role: Role) -> [usize; 2] {
        let [batch, channels, height, width] = self.dims(role);
        [batch * height * width, channels / self.groups]
    }

    /// Images as a matrix for each group. The depth is the channels on the left side, and the pixels on the right.
    fn conversion(&self, role: Role, unit: Unit, side: Side) -> Conversion {
        let [pixels, channels] = self.image_matrix(role);
        let order = if side == Side::Left { [1, 0, 2] } else { [1, 2, 0] };
        let mut source = Layout::row_major(&[pixels, self.groups, channels]).permute(&order);
        if self.groups == 1 {
            // As a matrix product has it, so that the two can share it.
            source.shape.remove(0);
            source.strides.remove(0);
        }
        Conversion::new(source, unit.form(side))
    }
}

/// The cost of one direction, apart from the conversion of its images.
fn cycles(shape: &ConvShape, result: Role, unit: Unit) -> f64 {
    let direction = if result == Role::Weight { Role::Output } else { result };
    let ([_, channels], [_, columns]) =
        (shape.image_matrix(direction.factors()[0]), shape.image_matrix(direction));
    let of_phase = |phase: windows::StridePhase<'_>| {
        let (pixels, depth) =
            (shape.batch * phase.pixels(), phase.taps() * channels.next_multiple_of(2));
        let runs =
            pixels as f64 * (phase.taps() * channels.div_ceil(BLOCK)) as f64 * unit.parts() as f64;
        match result {
            Role::Weight => unit.cycles([depth, pixels, columns]) + runs * (GATHER + TRANSPOSE),
            _ => unit.cycles([pixels, depth, columns]) + runs * GATHER,
        }
    };
    StridePhases::new(shape, direction).all().map(of_phase).sum::<f64>() * shape.groups as f64
}

pub(crate) fn estimate(op: &Conv, unit: Unit, target: Target) -> Option<Estimate> {
    let shape = &*op.shape;
    if op.result == Role::Input && shape.axes.iter().any(|axis| axis.stride > MAX_STRIDE) {
        return None;
    }
    if shape.is_matmul() {
        let [pixels, _] = shape.image_matrix(Role::Input);
        let shapes = match op.result {
            Role::Output => [[pixels, shape.inputs], [shape.inputs, shape.outputs]],
            Role::Input => [[pixels, shape.outputs], [shape.outputs, shape.inputs]],
            Role::Weight => [[shape.inputs, pixels], [pixels, shape.outputs]],
        };
        return Some(matmul::estimate([&shapes[0], &shapes[1]], unit));
    }
    let conversion = |role: Role| match role {
        Role::Weight => unit.packing_cycles([shape.inputs * shape.taps(), shape.outputs]),
        _ => unit.packing_cycles(shape.image_matrix(role)),
    };
    let conversions = op.result.factors().map(conversion).iter().sum::<f64>() * shape.groups as f64;
    let inside = shape.axes.map(|axis| {
        (0..axis.taps).map(|tap| super::weights::reach(&axis, tap).len()).sum::<usize>()
    });
    let direct = exact_cycles([shape.batch * shape.groups, shape.inputs, shape.outputs])
        * inside[0] as f64
        * inside[1] as f64;
    // The direct method packs the weight too, and moves half as many bytes again.
    let packs = if op.result == Role::Weight { 0.0 } else { 1.5 * shape.groups as f64 };
    let direct = direct + packs * conversion(Role::Weight);
    let exact =
        winograd::multiply_adds(op, target).map_or(direct, |count| exact_cycles([count, 1, 1]));
    Some(Estimate { exact, rounded: cycles(shape, op.result, unit) + conversions })
}
