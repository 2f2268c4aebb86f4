//! A sparse matrix, or its transpose, times dense data seen as `[outer, axis, inner]`.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;

use super::reduce::Extents;
use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::base::{Layout, Result};
use crate::ir::Resample;

/// The lines that go side by side where `inner` is too short for a vector. They share the reading
/// of a tap, and hide the latency of its addition.
const LINES: usize = 8;
/// The most columns of a block, so that a row of the result stays in the L1 cache from tap to tap.
const WIDTH: usize = 2048;

struct Resampler<T, L> {
    level: L,
    op: Resample,
    new: usize,
    taps: usize,
    inner: usize,
    /// `None` if it goes line by line.
    columns: Option<Cuts>,
    /// Over the lines, or over the outer positions and pieces of columns.
    tasks: Cuts,
    _element: PhantomData<T>,
}

pub(super) fn select(op: Resample, request: &mut Request) -> Box<dyn Kernel> {
    request.require_dense(0);
    request.require_row_major(1);
    request.require_row_major(2);
    let Extents { outer, inner, .. } = Extents::around(request.input(0), op.axis);
    let order = request.input(0).order();
    request.outputs[0].layout = Layout::ordered(&request.output().shape, order.into_iter());
    let [new, taps] = [0, 1].map(|axis| request.input(1).shape[axis]);
    let wanted = request.target.task_count((outer * inner).saturating_mul(new * taps + op.old) / 2);
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let lanes = <T as Real>::Vector::<L>::LANES;
        let pieces = inner.div_ceil(WIDTH).max((wanted / outer).min(inner / (8 * lanes)));
        let columns = (inner >= lanes).then(|| Cuts::new(inner, lanes, pieces));
        let tasks = match columns {
            Some(columns) => Cuts::new(outer * columns.count, 1, wanted),
            None => Cuts::new(outer * inner, LINES, wanted),
        };
        let (level, _element) = (token!(L), PhantomData::<T>);
        Box::new(Resampler { level, op, new, taps, inner, columns, tasks, _element })
    }))
}

impl<T: Real, L: Level> Resampler<T, L> {
    /// The addresses of the side that has the old extent, and of that with the new.
    fn sides(&self, operands: &[Address]) -> [Address; 2] {
        let [data, result] = [operands[0], operands[3]];
        if self.op.transposed { [result, data] } else { [data, result] }
    }

    /// The distance of a tap's place from the start of its line, and its weight.
    ///
    /// # Safety
    /// As for [`Kernel::run`], with a tap that the tables have.
    #[inline(always)]
    unsafe fn tap(&self, operands: &[Address], tap: usize) -> Option<(usize, T)> {
        // SAFETY: the caller's contract. The place is read once, and then checked.
        let (place, weight) =
            unsafe { (operands[1].at::<u64>(tap).read_volatile(), *operands[2].at(tap)) };
        if place < self.op.old as u64 { Some((place as usize * self.inner, weight)) } else { None }
    }

    /// # Safety
    /// As for [`Kernel::run`], with `N` lines from `first` on that no other task has.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "constant bounds keep the sums in registers")]
    unsafe fn lines<const N: usize>(&self, operands: &[Address], first: usize) {
        let ([old, new], inner) = (self.sides(operands), self.inner);
        let [mut olds, mut news] = [[std::ptr::null_mut::<T>(); N]; 2];
        for line in 0..N {
            let (outer, column) = ((first + line) / inner, (first + line) % inner);
            olds[line] = old.at(outer * self.op.old * inner + column);
            news[line] = new.at(outer * self.new * inner + column);
        }
        // SAFETY: the caller's contract, and every place lies within its line.
        unsafe {
            if self.op.transposed {
                for start in olds {
                    match inner {
                        1 => start.write_bytes(0, self.op.old),
                        _ => (0..self.op.old).for_each(|i| *start.add(i * inner) = T::ZERO),
                    }
                }
                for i in 0..self.new {
                    let mut values = [T::ZERO; N];
                    for line in 0..N {
                        values[line] = *news[line].add(i * inner);
                    }
                    for tap in i * self.taps..(i + 1) * self.taps {
                        let Some((place, weight)) = self.tap(operands, tap) else { continue };
                        for line in 0..N {
                            let sum = olds[line].add(place);
                            *sum = *sum + values[line] * weight;
                        }
                    }
                }
                return;
            }
            for i in 0..self.new {
                let mut sums = [T::ZERO; N];
                for tap in i * self.taps..(i + 1) * self.taps {
                    let Some((place, weight)) = self.tap(operands, tap) else { continue };
                    for line in 0..N {
                        sums[line] = sums[line] + *olds[line].add(place) * weight;
                    }
                }
                for line in 0..N {
                    *news[line].add(i * inner) = sums[line];
                }
            }
        }
    }

    /// `to += from · weight`, or `=` if it is the `FIRST` term.
    ///
    /// # Safety
    /// Both must be valid for `len` elements, and must not overlap.
    #[inline(always)]
    unsafe fn add_scaled<const FIRST: bool>(
        &self,
        from: *const T,
        weight: T,
        to: *mut T,
        len: usize,
    ) {
        let (level, lanes) = (self.level, T::Vector::<L>::LANES);
        let [zero, factor] =
            [T::Vector::<L>::splat(level, T::ZERO), T::Vector::<L>::splat(level, weight)];
        macro_rules! step {
            ($at:expr, $mask:expr) => {
                // SAFETY: the caller's contract, and the lanes lie within `len`.
                unsafe {
                    let sum =
                        if FIRST { zero } else { T::Vector::<L>::load(level, to.add($at), $mask) };
                    let term = T::Vector::<L>::load(level, from.add($at), $mask) * factor;
                    (sum + term).store(to.add($at), $mask);
                }
            };
        }
        for vector in 0..len / lanes {
            step!(vector * lanes, None);
        }
        if let rest @ 1.. = len % lanes {
            step!(len - rest, Some(T::Vector::<L>::mask(level, rest)));
        }
    }

    /// # Safety
    /// As for [`Kernel::run`], with a block that no other task has.
    #[inline(always)]
    unsafe fn block(&self, operands: &[Address], outer: usize, columns: Range<usize>) {
        let ([old, new], inner, len) = (self.sides(operands), self.inner, columns.len());
        let old = old.at::<T>(outer * self.op.old * inner + columns.start);
        let new = new.at::<T>(outer * self.new * inner + columns.start);
        // SAFETY: the caller's contract, and every place lies within the block.
        unsafe {
            // Rows of the result are cleared just before their first term, to stay in the cache.
            let mut cleared = 0;
            for i in 0..self.new {
                let (row, mut is_first) = (new.add(i * inner), !self.op.transposed);
                for tap in i * self.taps..(i + 1) * self.taps {
                    let Some((place, weight)) = self.tap(operands, tap) else { continue };
                    if self.op.transposed {
                        while cleared < place {
                            old.add(cleared).write_bytes(0, len);
                            cleared += inner;
                        }
                        if cleared == place {
                            self.add_scaled::<true>(row, weight, old.add(place), len);
                            cleared += inner;
                        } else {
                            self.add_scaled::<false>(row, weight, old.add(place), len);
                        }
                    } else if std::mem::take(&mut is_first) {
                        self.add_scaled::<true>(old.add(place), weight, row, len);
                    } else {
                        self.add_scaled::<false>(old.add(place), weight, row, len);
                    }
                }
                if is_first {
                    row.write_bytes(0, len);
                }
            }
            while self.op.transposed && cleared < self.op.old * inner {
                old.add(cleared).write_bytes(0, len);
                cleared += inner;
            }
        }
    }
}

impl<T: Real, L: Level> Kernel for Resampler<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.tasks.run(|mut units| {
            self.level.enter(
                #[inline(always)]
                // SAFETY: the caller's contract, and no other task has these units.
                || unsafe {
                    if let Some(columns) = self.columns {
                        for unit in units {
                            let (columns, outer) = columns.split(unit);
                            self.block(operands, outer, columns);
                        }
                        return;
                    }
                    while units.len() >= LINES {
                        self.lines::<LINES>(operands, units.start);
                        units.start += LINES;
                    }
                    for line in units {
                        self.lines::<1>(operands, line);
                    }
                },
            );
        });
        Ok(())
    }

    fn method(&self) -> String {
        format!("{} tasks", self.tasks.count)
    }
}
