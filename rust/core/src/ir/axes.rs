//! The role of each axis of an op: what tells whether it can be computed in parts, and which axes of
//! its operands are one and the same.
//!
//! An op is seen as a loop nest, as in einsum. Each loop is a [`Dimension`], and runs along at most
//! one axis of each operand. `[m, k] · [k, n]` has three: `m` and `n` are independent, and `k` is
//! summed. An axis that no dimension names is windowed, and tied to no other.

use smallvec::SmallVec;

use crate::base::Type;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum AxisRole {
    /// A position of the outputs depends only on the same position of the inputs.
    Independent,
    /// Reduced by a sum, so the results for parts of it add up. An input that lacks the dimension is
    /// an addend of that sum.
    Summed,
    /// Reduced in any other way.
    Reduced,
    /// A position of the outputs depends on other positions, as in a convolution or a softmax.
    Windowed,
}

/// Where a dimension lies in an operand. A reshape puts several on one axis, and there position `i`
/// of the axis is position `i / stride % extent` of the dimension.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Site {
    pub axis: usize,
    pub stride: usize,
}

/// By operand. `None` for one that lacks the dimension, as do all those past the end.
pub(crate) type Sites = SmallVec<[Option<Site>; 4]>;

#[derive(Debug, Clone)]
pub(crate) struct Dimension {
    pub role: AxisRole,
    pub extent: usize,
    pub inputs: Sites,
    pub outputs: Sites,
}

impl Dimension {
    /// One that fills these axes of the first inputs and outputs.
    pub fn new(
        role: AxisRole,
        extent: usize,
        inputs: impl IntoIterator<Item = Option<usize>>,
        outputs: impl IntoIterator<Item = Option<usize>>,
    ) -> Self {
        let whole = |axis: Option<usize>| axis.map(|axis| Site { axis, stride: 1 });
        let (inputs, outputs) = (inputs.into_iter().map(whole), outputs.into_iter().map(whole));
        Self { role, extent, inputs: inputs.collect(), outputs: outputs.collect() }
    }

    /// Its axis in an input.
    pub fn input(&self, index: usize) -> Option<usize> {
        Some(self.inputs.get(index).copied()??.axis)
    }

    /// Its axis in an output.
    pub fn output(&self, index: usize) -> Option<usize> {
        Some(self.outputs.get(index).copied()??.axis)
    }
}

/// One dimension for each axis of `shape`. Operands line up with it from their last axes, as they do
/// in broadcasting, and each has the dimensions in which it has the full extent.
pub(crate) fn aligned(
    shape: &[usize],
    inputs: &[Type],
    outputs: &[Type],
    role: impl Fn(usize) -> AxisRole,
) -> Vec<Dimension> {
    let dimension = |(axis, &extent): (usize, &usize)| {
        let own = |operand: &Type| {
            let own = (axis + operand.shape.len()).checked_sub(shape.len())?;
            (operand.shape[own] == extent).then_some(own)
        };
        Dimension::new(role(axis), extent, inputs.iter().map(own), outputs.iter().map(own))
    };
    shape.iter().enumerate().map(dimension).collect()
}

/// The dimensions of an op that works on each element of its first output alone.
pub(crate) fn elementwise(inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
    aligned(&outputs[0].shape, inputs, outputs, |_| AxisRole::Independent)
}

/// As [`elementwise`], but for the axes along which the op mixes positions.
pub(crate) fn windowed_along(
    inputs: &[Type],
    outputs: &[Type],
    mixes: impl Fn(usize) -> bool,
) -> Vec<Dimension> {
    let role = |axis| if mixes(axis) { AxisRole::Windowed } else { AxisRole::Independent };
    aligned(&outputs[0].shape, inputs, outputs, role)
}

/// As [`elementwise`], but for one axis whose extent the op changes.
pub(crate) fn resized_along(inputs: &[Type], outputs: &[Type], axis: usize) -> Vec<Dimension> {
    let mut dimensions = elementwise(inputs, outputs);
    dimensions.remove(axis);
    dimensions
}

/// The factors that two shapes of the same elements have in common, from the outside in and then from
/// the inside out. `[8, 5, 6]` and `[40, 2, 3]` have 8, 5, 2 and 3; `[8, 6, 4]` and `[8, 4, 6]` only 8.
pub(crate) fn reshaped(from: &[usize], to: &[usize]) -> Vec<Dimension> {
    let mut dimensions = Vec::new();
    if from.contains(&0) {
        return dimensions;
    }
    // What is left of each axis, and what has been taken from its inner end.
    let mut left = [from, to].map(<[usize]>::to_vec);
    let mut taken = [from, to].map(|shape| vec![1; shape.len()]);
    for is_outer in [true, false] {
        let next = |left: &[usize]| match is_outer {
            true => left.iter().position(|&extent| extent > 1),
            false => left.iter().rposition(|&extent| extent > 1),
        };
        while let (Some(a), Some(b)) = (next(&left[0]), next(&left[1])) {
            let extent = left[0][a].min(left[1][b]);
            if !left[0][a].max(left[1][b]).is_multiple_of(extent) {
                break;
            }
            let [inputs, outputs] = [(0, a), (1, b)].map(|(side, axis)| {
                left[side][axis] /= extent;
                let stride = if is_outer { left[side][axis] } else { taken[side][axis] };
                taken[side][axis] *= if is_outer { 1 } else { extent };
                Sites::from_elem(Some(Site { axis, stride }), 1)
            });
            dimensions.push(Dimension { role: AxisRole::Independent, extent, inputs, outputs });
        }
    }
    dimensions
}
