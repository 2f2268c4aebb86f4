//! Matrix products: the choice among the ways to compute one.

mod dot;
mod product;
mod reference;
mod tiled;

pub(super) use reference::gemm;

use self::product::{Block, Product};
use super::finish;
use super::tile::Tiles;
use crate::backend::cpu::simd::{Real, with_real};
use crate::backend::cpu::{Kernel, Path, Request};
use crate::base::Layout;
use crate::ir::Matmul;

pub(super) fn select(op: Matmul, request: &mut Request) -> Box<dyn Kernel> {
    let rank = request.output().rank();
    let suits = |layout: &Layout| layout.strides[rank - 2..].contains(&1);
    // An addend or a ReLU's output must be laid out as the result is, and copying it would cost a pass.
    let companion = request.inputs[2 + usize::from(op.epilogue.bias)..].last();
    let companion = companion.map(|input| input.layout.compact());
    if let Some(layout) = companion.into_iter().chain(request.preferred.clone()).find(suits) {
        request.outputs[0].layout = layout;
    }
    finish::arrange(op.epilogue, request);
    let product = Product::new(op, request.input(0), request.input(1), request.output());
    with_real!(request.outputs[0].dtype, T => choose::<T>(product, request))
}

fn choose<T: Real>(product: Product, request: &Request) -> Box<dyn Kernel> {
    let target = request.target;
    if target.path() != Path::Tuned {
        return Box::new(reference::Reference::<T>::new(product, target));
    }
    let tiles = Tiles::<T>::new(target);
    let transposed = product.transposed();
    let narrow = if product.rows <= product.columns { product.clone() } else { transposed.clone() };
    let costs = [&product, &transposed].map(|product| tiled::cycles(product, &tiles));
    match dot::cycles(&narrow, tiles.lanes) {
        Some(cost) if cost < costs[0].min(costs[1]) => {
            Box::new(dot::Dot::<T>::new(narrow, cost, target))
        }
        _ if costs[1] < costs[0] => Box::new(tiled::Tiled::new(transposed, tiles, target)),
        _ => Box::new(tiled::Tiled::new(product, tiles, target)),
    }
}
