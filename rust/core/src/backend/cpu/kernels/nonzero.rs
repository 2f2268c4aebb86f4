//! Listing the true elements of a mask. The size of the result depends on the data, so it is no op.
#![allow(unsafe_code)]

use crate::backend::cpu::Address;
use crate::backend::cpu::tasks::{Cuts, task_count};
use crate::base::{DType, Layout, Result, Type};
use crate::memory::Array;

/// The elements whose positions are collected before they are written out.
const RUN: usize = 256;

/// The indices `[count, rank]` of the true elements of bools on the host, in row-major order.
pub(crate) fn nonzero(mask: &Array) -> Result<Array> {
    let (shape, rank) = (mask.shape(), mask.shape().len());
    // A copy of our own cannot change between the two passes.
    let mask = mask.owned_as(&Layout::row_major(shape))?;
    let truths = mask.as_bytes().expect("it is row-major, and on the host");
    let pieces = Cuts::new(truths.len(), RUN, task_count(2 * truths.len()));
    let mut starts = vec![0];
    for piece in pieces.pieces() {
        let count = |run: &[u8]| run.iter().map(|&truth| u16::from(truth.min(1))).sum::<u16>();
        let found: usize = truths[piece].chunks(RUN).map(|run| usize::from(count(run))).sum();
        starts.push(starts[starts.len() - 1] + found);
    }
    let ty = Type::new(DType::I64, &[starts[pieces.count], rank])?;
    let result = Array::unfilled(DType::I64, Layout::row_major(&ty.shape))?;
    if ty.numel() == 0 {
        return Ok(result);
    }
    let address = Address(result.start());
    Cuts::new(pieces.count, 1, pieces.count).run(|task| {
        let (piece, [first, end]) =
            (pieces.piece(task.start), [starts[task.start], starts[task.end]]);
        // SAFETY: the new result has a row for each true element, and no other task has these.
        let rows = unsafe { address.slice_mut::<i64>(first * rank, (end - first) * rank) };
        list(&truths[piece.clone()], piece.start, shape, rows);
    });
    Ok(result)
}

/// Writes a row of indices for each true element of a piece that starts at position `first`.
fn list(truths: &[u8], first: usize, shape: &[usize], rows: &mut [i64]) {
    let last = shape.len() - 1;
    let mut rows = rows.chunks_exact_mut(shape.len());
    // The indices of the line in hand, and the positions that it has.
    let (mut indices, mut line) = (vec![0; last], 0..0);
    for (run, start) in truths.chunks(RUN).zip((first..).step_by(RUN)) {
        // Every position is noted and only a true one is kept, as a branch would be mispredicted.
        let (mut found, mut count) = ([0u8; RUN], 0);
        for (i, &truth) in run.iter().enumerate() {
            found[count % RUN] = i as u8;
            count += usize::from(truth != 0);
        }
        for (&i, row) in found[..count].iter().zip(&mut rows) {
            let position = start + usize::from(i);
            if position >= line.end {
                let mut rest = position / shape[last];
                line = rest * shape[last]..(rest + 1) * shape[last];
                for (index, &extent) in indices.iter_mut().zip(shape).rev() {
                    (*index, rest) = ((rest % extent) as i64, rest / extent);
                }
            }
            match &indices[..] {
                [] => {}
                &[index] => row[0] = index,
                indices => row[..last].copy_from_slice(indices),
            }
            row[last] = (position - line.start) as i64;
        }
    }
}
