//! The kernels, and the choice of one for an op. Eager mode and plans both choose here.

mod adam;
mod argmax;
mod attention;
mod bfloat16;
mod channel_norm;
mod check;
mod conv;
mod copy;
mod distances;
mod elementwise;
mod finish;
mod flip;
mod flushed_product;
mod index;
mod linalg;
mod loss;
mod matmul;
mod matrix;
mod max_pool;
mod nonzero;
mod packing;
mod powers;
mod ramp;
mod random;
mod recurrent;
mod reduce;
mod resample;
mod row_norm;
mod runs;
mod scan;
mod search;
mod short_rows;
mod softmax;
mod sort;
mod standardize;
mod statistics;
mod tile;
mod triangle;
mod windows;

pub(super) use bfloat16::agrees_with_emulation;
pub(crate) use bfloat16::{Conversion, Converter, settled};
pub(crate) use check::are_all_below;
pub(crate) use copy::copy_bytes;
pub(crate) use index::scatter_into;
pub(crate) use nonzero::nonzero;
pub(crate) use packing::{Format, Packing, Reuse};
pub use ramp::{Ramp, ramps};
pub(super) use reduce::Extents;
pub(crate) use triangle::zero_triangle;

use super::kernel::Nothing;
use super::subnormals::Flushing;
use super::{Address, Kernel, Operand, Request, Target};
use crate::backend::no_kernel;
use crate::base::{Device, Layout, Precision, Result};
use crate::ir::{Composite, Fused, Gradient, Op, Recurrent};

type Selector<'a> = Box<dyn FnOnce(&mut Request) -> Box<dyn Kernel> + 'a>;

/// What chooses the kernel of a composite, if it has one.
fn selector(composite: &Composite) -> Option<Selector<'_>> {
    Some(match composite {
        Composite::Adam(op) => Box::new(|request| adam::select(*op, request)),
        Composite::AdamByRows(op) => Box::new(|request| adam::select_by_rows(op.0, request)),
        Composite::Flip(op) => Box::new(|request| flip::select(*op, request)),
        Composite::Random(op) => Box::new(|request| random::select(op, request)),
        Composite::Resample(op) => Box::new(|request| resample::select(*op, request)),
        Composite::Windows(op) => Box::new(|request| windows::select(*op, request)),
        &Composite::Attention(op) if attention::supports(op) => {
            Box::new(move |request| attention::select(op, request))
        }
        &Composite::Recurrent(op) if !op.has_projection => {
            Box::new(move |request| recurrent::select(op, request))
        }
        &Composite::Standardize(op) => Box::new(move |request| standardize::select(op, request)),
        Composite::Gradient(gradient) => return backward_selector(gradient),
        Composite::LayerNorm(_) | Composite::RmsNorm(_) => {
            let settings = row_norm::settings(composite)?;
            Box::new(move |request| row_norm::select(settings, None, request))
        }
        _ => {
            let settings = channel_norm::settings(composite)?;
            Box::new(move |request| channel_norm::select(settings, None, request))
        }
    })
}

/// A backward kernel reads the residuals of the forward kernel, and gives only the usual gradients.
fn backward_selector(gradient: &Gradient) -> Option<Selector<'_>> {
    let needs_only = |count: usize| !gradient.needed[count..].contains(&true);
    let needs_just = |op: Recurrent| {
        gradient
            .needed
            .iter()
            .enumerate()
            .all(|(input, &needed)| needed == op.has_backward_for(input))
    };
    Some(match *gradient.of {
        _ if !has_kernel(&gradient.of) => return None,
        Composite::Attention(op) if needs_only(3) => {
            Box::new(move |request| attention::select_backward(op, gradient, request))
        }
        Composite::Recurrent(op) if needs_just(op) => {
            Box::new(move |request| recurrent::select_backward(op, gradient, request))
        }
        Composite::Standardize(op) if needs_only(1) => {
            Box::new(move |request| standardize::select_backward(op, gradient, request))
        }
        Composite::LayerNorm(_) | Composite::RmsNorm(_) if !gradient.needed[1] => {
            let settings = row_norm::settings(&gradient.of)?;
            Box::new(move |request| row_norm::select(settings, Some(gradient), request))
        }
        ref norm if gradient.seeded[..] == [true, false, false] && !gradient.needed[1] => {
            let settings = channel_norm::settings(norm)?;
            Box::new(move |request| channel_norm::select(settings, Some(gradient), request))
        }
        _ => return None,
    })
}

pub(crate) fn has_kernel(composite: &Composite) -> bool {
    selector(composite).is_some()
}

/// Whether a plan does better with a composite's decomposition, which fuses with the ops around it.
pub(crate) fn is_best_decomposed(composite: &Composite) -> bool {
    match composite {
        Composite::Gradient(gradient) => is_best_decomposed(&gradient.of),
        _ => channel_norm::settings(composite).is_some() || row_norm::settings(composite).is_some(),
    }
}

/// Chooses the kernel for an op whose shape rule has accepted the request's types, and whose precision has
/// been [`settled`].
pub(crate) fn select(op: &Op, request: &mut Request) -> Result<Box<dyn Kernel>> {
    let outputs = &request.outputs;
    if !outputs.is_empty() && outputs.iter().all(|output| output.layout.numel() == 0) {
        return Ok(Box::new(Nothing));
    }
    Ok(match op {
        Op::View(_) | Op::Transfer(_) | Op::Draw(_) => return Err(no_kernel(op, Device::Cpu)),
        Op::Composite(composite) => {
            selector(composite).ok_or_else(|| no_kernel(op, Device::Cpu))?(request)
        }
        Op::Concat(op) => copy::select_concat(*op, request),
        Op::Gather(op) => index::select_gather(*op, request),
        Op::Scatter(op) => index::select_scatter(*op, request),
        Op::Scan(op) => scan::select(*op, request),
        Op::Argsort(op) => sort::select(*op, request),
        Op::SearchSorted(op) => search::select(*op, request),
        Op::MaxPool(op) => max_pool::select(op, request),
        Op::CheckIndex(op) => check::select_index(op, request),
        Op::Require(op) => check::select_require(op, request),
        Op::Update(update) => copy::select_update(update, request),
        Op::Map(map) => elementwise::select(&Fused::single(*map, request.inputs.len()), request)?,
        Op::Flushed(op) => Box::new(Flushing(select(&Op::Map(op.0), request)?)),
        Op::Fused(fused) if fused.flushes => {
            Box::new(Flushing(elementwise::select(fused, request)?))
        }
        Op::Fused(fused) => elementwise::select(fused, request)?,
        Op::Reduce(op) => reduce::select(*op, request),
        Op::SumOfProducts(op) => reduce::select_products(op.sum(), request),
        Op::Norm(op) => statistics::select_norm(*op, request),
        Op::Variance(op) => statistics::select_variance(*op, request),
        Op::Distances(op) => distances::select(*op, request),
        Op::DistancesBackward(op) => distances::select_backward(*op, request),
        Op::Linalg(op) => linalg::select(*op, request),
        // A matrix unit takes subnormals for zero in any mode.
        Op::Matmul(op) if op.precision != Precision::Highest => matmul::select(*op, request),
        Op::Conv(op) if op.precision != Precision::Highest => conv::select(op, request)?,
        Op::Matmul(op) => {
            let channel = request.output().rank() - 1;
            flushed_product::wrap(matmul::select(*op, request), op.epilogue, channel, request)
        }
        Op::Conv(op) => flushed_product::wrap(conv::select(op, request)?, op.epilogue, 1, request),
        Op::Softmax(op) => softmax::select(*op, request),
        Op::CrossEntropy(op) => loss::select(*op, request),
        Op::CountLabels(op) => check::select_labels(*op, request),
        Op::CheckFinite(op) => check::select(op, request),
    })
}

/// Chooses the kernel for an elementwise op of one output that is to lie in `region`, which may have
/// gaps. The inputs that `is_region` names are that very memory. `None` for any other op.
pub(super) fn select_in_place(
    op: &Op,
    request: &mut Request,
    region: &Layout,
    is_region: &[bool],
) -> Result<Option<Box<dyn Kernel>>> {
    let chain = match (op, op.elementwise()) {
        (Op::Fused(fused), _) if fused.outputs.len() == 1 => fused.clone(),
        (_, Some((map, flushes))) => Fused { flushes, ..Fused::single(map, request.inputs.len()) },
        _ => return Ok(None),
    };
    let kernel = elementwise::select_for(&chain, request, region.clone(), is_region)?;
    Ok(Some(if chain.flushes { Box::new(Flushing(kernel)) } else { kernel }))
}

/// The kernel that copies its input to its output, whose layout may have gaps but no repeats.
pub(crate) fn copy_kernel(target: Target, from: &Operand, to: &Layout) -> Box<dyn Kernel> {
    copy::select(target, from, to)
}
