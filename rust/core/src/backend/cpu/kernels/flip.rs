//! Copies with some axes reversed.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, token, with_level};
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::base::{Element, Result, with_element};
use crate::ir::Flip;

/// Neighbouring axes of dense data that are all reversed, or all not.
#[derive(Clone, Copy)]
struct Stretch {
    extent: usize,
    is_reversed: bool,
}

impl Stretch {
    fn source(self, position: usize) -> usize {
        if self.is_reversed { self.extent - 1 - position } else { position }
    }
}

struct Flipper<T, L> {
    level: L,
    /// From the rows outward.
    outer: Vec<Stretch>,
    rows: Stretch,
    row: Stretch,
    /// The pieces of a row, for when there are few rows.
    columns: Cuts,
    /// Over the rows of all matrices, and their pieces.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: Flip, request: &mut Request) -> Box<dyn Kernel> {
    request.require_dense(0);
    let layout = request.input(0).compact();
    let mut outer = Vec::<Stretch>::new();
    for axis in layout.order().into_iter().filter(|&axis| layout.shape[axis] > 1) {
        let (extent, is_reversed) = (layout.shape[axis], op.covers(axis));
        match outer.last_mut() {
            Some(last) if last.is_reversed == is_reversed => last.extent *= extent,
            _ => outer.push(Stretch { extent, is_reversed }),
        }
    }
    let [row, rows] =
        [(); 2].map(|()| outer.pop().unwrap_or(Stretch { extent: 1, is_reversed: false }));
    outer.reverse();
    let (dtype, count) = (request.inputs[0].dtype, layout.numel() / row.extent);
    let wanted = request.target.task_count(passing_over(layout.numel() * dtype.size()));
    let columns = Cuts::new(row.extent, 64, wanted / count);
    let tasks = Cuts::new(count * columns.count, 1, wanted);
    request.outputs[0].layout = layout;
    with_element!(dtype, T => with_level!(request.target, L => {
        let (level, _element) = (token!(L), PhantomData::<T>);
        Box::new(Flipper { level, outer, rows, row, columns, tasks, _element })
    }))
}

impl<T: Element, L: Level> Flipper<T, L> {
    /// The matrix of the input that becomes this one of the output.
    fn source(&self, mut matrix: usize) -> usize {
        let (mut source, mut stride) = (0, 1);
        for stretch in &self.outer {
            source += stretch.source(matrix % stretch.extent) * stride;
            (matrix, stride) = (matrix / stretch.extent, stride * stretch.extent);
        }
        source
    }
}

impl<T: Element, L: Level> Kernel for Flipper<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (height, width) = (self.rows.extent, self.row.extent);
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                || {
                    // The rows of the present matrix end here, and its source starts there.
                    let (mut end, mut top) = (0, 0);
                    for unit in units {
                        let (columns, row) = self.columns.split(unit);
                        if row >= end {
                            let matrix = row / height;
                            (end, top) = ((matrix + 1) * height, self.source(matrix) * height);
                        }
                        let source = (top + self.rows.source(row + height - end)) * width;
                        let first = self.row.source(columns.start);
                        let first = first.min(self.row.source(columns.end - 1));
                        // SAFETY: both are dense, and no other task has this piece.
                        let (from, to) = unsafe {
                            (
                                operands[0].slice::<T>(source + first, columns.len()),
                                operands[1].slice_mut(row * width + columns.start, columns.len()),
                            )
                        };
                        if self.row.is_reversed {
                            reverse(from, to);
                        } else {
                            to.copy_from_slice(from);
                        }
                    }
                },
            );
        });
        Ok(())
    }
}

#[inline(always)]
fn reverse<T: Copy>(from: &[T], to: &mut [T]) {
    let ((rest, chunks), (results, last)) = (from.as_rchunks::<8>(), to.as_chunks_mut::<8>());
    for (result, &[a, b, c, d, e, f, g, h]) in results.iter_mut().zip(chunks.iter().rev()) {
        *result = [h, g, f, e, d, c, b, a];
    }
    for (result, &x) in last.iter_mut().zip(rest.iter().rev()) {
        *result = x;
    }
}
