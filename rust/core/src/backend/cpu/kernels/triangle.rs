//! Zeroing one side of a diagonal in place, which touches no other element.
#![allow(unsafe_code)]

use crate::backend::cpu::Address;
use crate::backend::cpu::tasks::Cuts;
use crate::base::Layout;
use crate::memory::Buffer;

/// Zeroes the matrices of a region where `column - row` is above `diagonal`, or else below it. The
/// elements have `size` bytes, and nobody else may be using the buffer.
pub(crate) fn zero_triangle(
    buffer: &Buffer,
    region: &Layout,
    size: usize,
    diagonal: i64,
    above: bool,
) {
    let (rank, mut region) = (region.rank(), region.clone());
    assert!(rank >= 2 && region.end() * size <= buffer.len() && !region.is_broadcast());
    let (mut diagonal, mut above) = (i128::from(diagonal), above);
    if region.strides[rank - 2] < region.strides[rank - 1] {
        region.shape.swap(rank - 2, rank - 1);
        region.strides.swap(rank - 2, rank - 1);
        (diagonal, above) = (-diagonal, !above);
    }
    let work = region.numel() / 8;
    let (rows, columns) = (region.shape[rank - 2], region.shape.remove(rank - 1));
    let (stride, start) = (region.strides.remove(rank - 1), Address(buffer.start()));
    let run = if stride == 1 { columns.max(1) } else { 1 };
    Cuts::for_work(region.numel(), 1, work).run(|lines| {
        for line in lines {
            let met = (line % rows) as i128 + diagonal + i128::from(above);
            let edge = met.clamp(0, columns as i128) as usize;
            let (zeroed, first) =
                (if above { edge..columns } else { 0..edge }, region.position(line));
            for column in zeroed.clone().step_by(run) {
                let bytes = run.min(zeroed.len()) * size;
                // SAFETY: the region lies in the buffer, and no other task has this row.
                unsafe { start.at::<u8>((first + column * stride) * size).write_bytes(0, bytes) };
            }
        }
    });
}
