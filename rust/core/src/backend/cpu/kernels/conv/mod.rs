//! Convolution in its three directions. Activations are channels-last, and the gradient of a weight
//! is laid out `[kH, kW, in, out]`.

mod blocks;
mod depthwise;
mod direct;
mod im2col;
mod rounded;
mod scalar;
mod strips;
mod weights;
mod winograd;

pub(super) use self::rounded::estimate;
use super::bfloat16::Unit;
use super::packing::{Format, Packing, Reuse};
use super::tile::Tiles;
use super::{finish, matmul};
use crate::backend::Operand;
use crate::backend::cpu::simd::{Real, with_real};
use crate::backend::cpu::{Kernel, Path, Request, Target};
use crate::base::{Layout, Result};
use crate::ir::{Conv, ConvAxis, ConvShape, Matmul, Role};

/// The elements of a pointwise weight from which the kernel of matrix products blocks its gradient better.
const MATMUL_FROM: usize = 1 << 17;

impl ConvShape {
    fn is_depthwise(&self) -> bool {
        self.groups > 1 && self.inputs == 1 && self.outputs == 1
    }

    /// Whether it has no groups, and a filter of one pixel that meets each pixel once.
    fn is_matmul(&self) -> bool {
        let is_pointwise =
            |it: &ConvAxis| (it.taps, it.stride, it.padding, it.output) == (1, 1, 0, it.input);
        self.groups == 1 && self.axes.iter().all(is_pointwise)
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

    /// Whether it is depthwise, with few taps and with lines long enough for each tap to take them alone.
    fn has_long_lines(&self) -> bool {
        self.is_depthwise() && self.taps() <= 9 && self.axes[1].output >= 16
    }

    fn tiles<T: Real>(&self, target: Target) -> Tiles<T> {
        if self.is_depthwise() {
            Tiles::lanewise(target, self.has_long_lines())
        } else {
            Tiles::new(target)
        }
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
    if let Some(unit) = Unit::of(target, op.precision) {
        return (!op.shape.is_matmul())
            .then(|| rounded::Filters::packing(op, weight, unit, target));
    }
    with_real!(request.outputs[0].dtype, T => Some(match winograd::choose::<T>(op, target, reuse == Reuse::Calls) {
        Some(tile) => {
            let filters = winograd::Filters::<T>::new(op, weight, tile, target);
            Packing::new(Format::Winograd { result, tile }, filters.len * size_of::<T>(), filters)
        }
        None => {
            let pack = strips::Pack::<T>::new(op, weight, target);
            Packing::new(Format::Strips { result, groups: op.shape.groups }, pack.strips.len * size_of::<T>(), pack)
        }
    }))
}

/// The kernel of matrix products, for a convolution that [is one](ConvShape::is_matmul).
fn as_matmul(op: &Conv, request: &mut Request) -> Box<dyn Kernel> {
    let &ConvShape { batch, inputs, outputs, axes, .. } = &*op.shape;
    let (pixels, dtype) = (batch * axes[0].input * axes[1].input, request.outputs[0].dtype);
    let [input, output] = [inputs, outputs].map(|channels| Layout::row_major(&[pixels, channels]));
    let mut weight = request.input(1).clone();
    weight.shape.truncate(2);
    weight.strides.truncate(2);
    let ([a, b], result) = match op.result {
        Role::Output => ([input, weight.permute(&[1, 0])], output),
        Role::Input => ([output, weight], input),
        Role::Weight => ([input.permute(&[1, 0]), output], Layout::row_major(&[inputs, outputs])),
    };
    // The parts of the epilogue are already laid out as the product needs them.
    let bias = op.epilogue.bias.then(|| Layout::row_major(&result.shape[1..]));
    let rest = std::iter::repeat_n(
        result.clone(),
        op.epilogue.input_count() - usize::from(op.epilogue.bias),
    );
    let operands =
        [a, b].into_iter().chain(bias).chain(rest).map(|layout| Operand { dtype, layout });
    let mut product =
        Request::new(request.target, operands.collect(), &[Operand { dtype, layout: result }.ty()]);
    let kernel =
        matmul::select(Matmul { epilogue: op.epilogue, precision: op.precision }, &mut product);
    request.conversions = product.conversions;
    kernel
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
    let (target, unit) = (request.target, Unit::of(request.target, op.precision));
    match (unit, request.packed) {
        (Some(_), _) if op.shape.is_matmul() => return Ok(as_matmul(op, request)),
        (Some(unit), _) if op.result == Role::Weight => {
            return Ok(Box::new(rounded::Weights::new(&op.shape, unit, request)));
        }
        (Some(unit), Some(_)) => return Ok(Box::new(rounded::Data::new(op, unit, request))),
        _ => {}
    }
    with_real!(request.outputs[0].dtype, T => Ok(match (target.path(), request.packed) {
        (Path::Scalar, _) => Box::new(scalar::ScalarConv::<T>::new(op)),
        (Path::Gemm, _) => Box::new(im2col::Im2col::<T>::new(op)?),
        (_, Some(Format::Winograd { tile, .. })) => Box::new(winograd::Data::<T>::new(op, tile, target)),
        (_, Some(Format::Strips { .. })) => {
            Box::new(direct::Direct::<T>::new(op, target)?)
        }
        _ if op.result == Role::Weight => weight_gradient::<T>(op, request)?,
        _ => {
            let packing = packing(op, request, Reuse::None).expect("these directions always pack");
            packing.before(request, |request| select(op, request))?
        }
    }))
}

fn weight_gradient<T: Real>(op: &Conv, request: &mut Request) -> Result<Box<dyn Kernel>> {
    let (shape, target) = (&*op.shape, request.target);
    Ok(match winograd::choose::<T>(op, target, false) {
        Some(tile) => Box::new(winograd::Weights::<T>::new(shape, tile, target)),
        None if shape.is_matmul() && shape.inputs * shape.outputs >= MATMUL_FROM => {
            as_matmul(op, request)
        }
        None => Box::new(weights::Weights::<T>::new(shape, target)?),
    })
}
