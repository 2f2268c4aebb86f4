//! Convolution in its three directions. Activations are channels-last, and the gradient of a weight
//! is laid out `[kH, kW, in, out]`.

mod blocks;
mod direct;
mod im2col;
mod scalar;
mod strips;
mod weights;
mod winograd;

use super::finish;
use super::packing::{Format, Packing, Reuse};
use super::tile::Tiles;
use crate::backend::cpu::simd::{Real, with_real};
use crate::backend::cpu::{Kernel, Path, Request, Target};
use crate::base::{Layout, Result};
use crate::ir::{Conv, ConvShape, Role};

/// An input of this size comes from the last cache or from memory.
const FAR_BYTES: usize = 2 << 20;

impl ConvShape {
    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.inputs == 1 && self.outputs == 1
    }

    fn taps(&self) -> usize {
        self.axes[0].taps * self.axes[1].taps
    }

    /// Where each tap starts in a weight of this layout.
    fn tap_starts(&self, weight: &Layout) -> Vec<usize> {
        let across = self.axes[1].taps;
        let start = |tap| tap / across * weight.strides[2] + tap % across * weight.strides[3];
        (0..self.taps()).map(start).collect()
    }

    /// Whether it is depthwise, and best reads its input in long runs.
    fn is_streamed<T>(&self) -> bool {
        self.is_depthwise() && self.layout(Role::Input).numel() * size_of::<T>() >= FAR_BYTES
    }

    fn tiles<T: Real>(&self, target: Target, is_streamed: bool) -> Tiles<T> {
        if self.is_depthwise() { Tiles::lanewise(target, is_streamed) } else { Tiles::new(target) }
    }

    /// The estimated cost of any one direction.
    fn cycles(&self, lanes: usize) -> usize {
        self.work() / (2 * lanes) + self.layout(Role::Output).numel() / lanes * 2
    }
}

/// The tuned kernels of the forward pass and of the input's gradient always read a packed weight.
pub(super) fn packing(op: &Conv, request: &Request, reuse: Reuse) -> Option<Packing> {
    let (result, target, weight) = (op.result, request.target, request.input(1));
    if result == Role::Weight {
        return None;
    }
    with_real!(request.outputs[0].dtype, T => Some(match winograd::choose::<T>(op, target, reuse == Reuse::Calls) {
        Some(tile) => {
            let filters = winograd::Filters::<T>::new(op, weight, tile, target);
            Packing::new(Format::Winograd { result, tile }, filters.len * size_of::<T>(), filters)
        }
        None => {
            let (groups, is_streamed) = (op.shape.groups, op.shape.is_streamed::<T>());
            let pack = strips::Pack::new(op, weight, &op.shape.tiles::<T>(target, is_streamed), target);
            Packing::new(Format::Strips { result, groups, is_streamed }, pack.strips.len * size_of::<T>(), pack)
        }
    }))
}

pub(super) fn select(op: &Conv, request: &mut Request) -> Result<Box<dyn Kernel>> {
    for (index, role) in op.result.factors().into_iter().enumerate() {
        // A weight is packed from any layout.
        if role != Role::Weight || request.target.path() != Path::Tuned {
            request.require(index, &op.shape.layout(role));
        }
    }
    request.outputs[0].layout = op.shape.layout(op.result);
    finish::arrange(op.epilogue, request);
    let target = request.target;
    with_real!(request.outputs[0].dtype, T => Ok(match (target.path(), request.packed) {
        (Path::Scalar, _) => Box::new(scalar::Scalar::<T>::new(op)),
        (Path::Gemm, _) => Box::new(im2col::Im2col::<T>::new(op)?),
        (_, Some(Format::Winograd { tile, .. })) => Box::new(winograd::Data::<T>::new(op, tile, target)),
        (_, Some(Format::Strips { is_streamed, .. })) => {
            Box::new(direct::Direct::new(op, op.shape.tiles::<T>(target, is_streamed), target)?)
        }
        _ => match packing(op, request, Reuse::None) {
            Some(packing) => packing.before(request, |request| select(op, request))?,
            None => match winograd::choose::<T>(op, target, false) {
                Some(tile) => Box::new(winograd::Weights::<T>::new(&op.shape, tile, target)),
                None => Box::new(weights::Weights::<T>::new(&op.shape, target)?),
            },
        },
    }))
}
