//! Matrix products: the choice among the ways to compute one.

mod dot;
mod panels;
mod parts;
mod product;
mod reference;
mod rounded;
mod tiled;

pub(super) use reference::gemm;
pub(super) use rounded::estimate;

use self::product::{Block, Product};
use super::bfloat16::Unit;
use super::finish;
use super::packing::{Format, Packing, Reuse};
use super::tile::Tiles;
use crate::backend::cpu::simd::{Real, with_real};
use crate::backend::cpu::{Kernel, Path, Request};
use crate::base::{Layout, Precision};
use crate::ir::Matmul;

fn output_layout(op: Matmul, request: &Request) -> Layout {
    let rank = request.output().rank();
    // A matrix unit adds a bias only along memory.
    let axes = if op.epilogue.bias && op.precision != Precision::Highest { 1 } else { 2 };
    let suits = |layout: &Layout| layout.strides[rank - axes..].contains(&1);
    // An addend or a ReLU's output must be laid out as the result is, and copying it would cost a pass.
    let companion = request.inputs[2 + usize::from(op.epilogue.bias)..].last();
    let companion = companion.map(|input| input.layout.compact());
    let chosen = companion.into_iter().chain(request.preferred.clone()).find(suits);
    chosen.unwrap_or_else(|| request.output().clone())
}

/// A weight is packed whole if that serves several products, and the tile would not read it well as it lies.
pub(super) fn packing(op: Matmul, request: &Request, reuse: Reuse) -> Option<Packing> {
    // A weight may be written between any two calls, and with fewer rows its copy would then be a loss.
    let fewest_rows = match reuse {
        _ if op.precision != Precision::Highest => return None,
        Reuse::None => return None,
        Reuse::Slabs => 6,
        Reuse::Calls => 24,
    };
    let weight = request.input(1);
    let product = Product::new(op, request.input(0), weight, &output_layout(op, request));
    with_real!(request.outputs[0].dtype, T => {
        let tiles = Tiles::<T>::new(request.target);
        let suits = weight.rank() == 2
            && product.rows >= fewest_rows
            && product.columns >= tiles.width()
            && product.c.strides[1] == 1
            && !tiled::lies_well(&product, &tiles);
        let panels = suits.then(|| panels::Panels::<T>::new(weight, tiles.width(), request.target))?;
        Some(Packing::new(Format::Panels, panels.bytes(), panels))
    })
}

pub(super) fn select(op: Matmul, request: &mut Request) -> Box<dyn Kernel> {
    request.outputs[0].layout = output_layout(op, request);
    finish::arrange(op.epilogue, request);
    let product = Product::new(op, request.input(0), request.input(1), request.output());
    if let Some(unit) = Unit::of(request.target, op.precision) {
        return Box::new(rounded::Rounded::new(product, unit, request));
    }
    with_real!(request.outputs[0].dtype, T => choose::<T>(product, request))
}

fn choose<T: Real>(product: Product, request: &Request) -> Box<dyn Kernel> {
    let target = request.target;
    if target.path() != Path::Tuned {
        return Box::new(reference::Reference::<T>::new(product, target));
    }
    let tiles = Tiles::<T>::new(target);
    if request.packed.is_some() {
        return Box::new(tiled::Tiled::new(product, tiles, target, true));
    }
    let transposed = product.transposed();
    let narrow = if product.rows <= product.columns { product.clone() } else { transposed.clone() };
    let costs = [&product, &transposed].map(|product| tiled::cycles(product, &tiles));
    match dot::cycles(&narrow, tiles.lanes) {
        Some(cost) if cost < costs[0].min(costs[1]) => {
            Box::new(dot::Dot::<T>::new(narrow, cost, target))
        }
        _ if costs[1] < costs[0] => Box::new(tiled::Tiled::new(transposed, tiles, target, false)),
        _ => Box::new(tiled::Tiled::new(product, tiles, target, false)),
    }
}
