//! Cuts the work on tensors that one binding cannot show.

use crate::backend::gpu::Located;
use crate::backend::gpu::shader::ALIGNMENT;
use crate::base::{Span, View};

/// Operands of one shape, cut down to the same region of it.
pub(super) struct Piece {
    pub spans: Vec<Span>,
    pub operands: Vec<Located>,
}

/// Halves the shape until every operand lies within `limit` words. Pieces that differ along one
/// axis alone are in order along it.
pub(super) fn cut(operands: Vec<Located>, limit: usize) -> Vec<Piece> {
    let spans = operands[0].shape().iter().map(|&extent| Span::run(0, extent)).collect();
    let (mut pending, mut pieces) = (vec![Piece { spans, operands }], Vec::new());
    while let Some(piece) = pending.pop() {
        let is_large = |operand: &&Located| {
            let layout = &operand.layout;
            layout.end() > limit + layout.offset / ALIGNMENT * ALIGNMENT
        };
        let Some(Located { layout, .. }) = piece.operands.iter().find(is_large) else {
            pieces.push(piece);
            continue;
        };
        let reach = |&axis: &usize| (layout.shape[axis] - 1) * layout.strides[axis];
        let axis = (0..layout.rank()).max_by_key(reach).expect("one element is not large");
        let (len, half) = (layout.shape[axis], layout.shape[axis] / 2);
        for span in [Span::run(half, len - half), Span::run(0, half)] {
            let (view, mut spans) = (View::along(&layout.shape, axis, span), piece.spans.clone());
            spans[axis] = Span::run(spans[axis].start + span.start, span.len);
            let operands = piece.operands.iter().flat_map(|operand| operand.view(&view)).collect();
            pending.push(Piece { spans, operands });
        }
    }
    pieces
}
