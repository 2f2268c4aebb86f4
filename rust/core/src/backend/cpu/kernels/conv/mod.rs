//! Convolution in its three directions. Activations are channels-last, and the gradient of a weight
//! is laid out `[kH, kW, in, out]`.

mod blocks;
mod direct;
mod im2col;
mod scalar;
mod weights;
mod winograd;

use super::finish;
use super::tile::Tiles;
use crate::backend::cpu::simd::{Real, with_real};
use crate::backend::cpu::{Kernel, Path, Request, Target};
use crate::base::Result;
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

    fn tiles<T: Real>(&self, target: Target) -> Tiles<T> {
        let is_far = self.layout(Role::Input).numel() * size_of::<T>() >= FAR_BYTES;
        if self.is_depthwise() { Tiles::lanewise(target, is_far) } else { Tiles::new(target) }
    }

    /// The estimated cost of any one direction.
    fn cycles(&self, lanes: usize) -> usize {
        self.work() / (2 * lanes) + self.layout(Role::Output).numel() / lanes * 2
    }
}

pub(super) fn select(op: &Conv, request: &mut Request) -> Result<Box<dyn Kernel>> {
    for (index, role) in op.result.factors().into_iter().enumerate() {
        // The direct kernels pack the weight themselves, from any layout.
        if role != Role::Weight || request.target.path() != Path::Tuned {
            request.require(index, &op.shape.layout(role));
        }
    }
    request.outputs[0].layout = op.shape.layout(op.result);
    finish::arrange(op.epilogue, request);
    let target = request.target;
    with_real!(request.outputs[0].dtype, T => Ok(match (target.path(), op.result) {
        (Path::Scalar, _) => Box::new(scalar::Scalar::<T>::new(op)),
        (Path::Gemm, _) => Box::new(im2col::Im2col::<T>::new(op)?),
        (Path::Tuned, result) => match winograd::select::<T>(op, request) {
            Some(kernel) => kernel,
            None if result == Role::Weight => Box::new(weights::Weights::<T>::new(&op.shape, target)?),
            None => Box::new(direct::Direct::<T>::new(op, request.input(1), target)?),
        },
    }))
}
