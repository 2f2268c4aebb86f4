//! Factorizations of a batch of matrices. A task copies each of its matrices into scratch, as columns of
//! `f64`, has `faer` work on them, and copies the results out. So any layout will do, and `faer` is
//! compiled for one dtype. It runs on one thread, and its bits follow from the matrix alone.
#![allow(unsafe_code)]

mod elimination;
mod exponential;
mod orthogonal;
mod reflections;

use std::mem::{MaybeUninit, swap};
use std::ops::Range;

use faer::dyn_stack::{MemStack, StackReq};
use faer::reborrow::ReborrowMut;
use faer::{MatMut, Par};
use smallvec::SmallVec;

use super::reduce::convert;
use super::{Address, Kernel, Operand, Request};
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::base::{DType, Element, Layout, Result, Type, with_element};
use crate::ir::Linalg;

/// Its columns are dense.
type Matrix<'a> = MatMut<'a, f64>;

const SERIAL: Par = Par::Seq;

/// The most right-hand sides of one triangular solve. Each piece copies the triangle again.
const SIDES: usize = 256;
/// The columns that are copied side by side, so that rows are read a cache line at a time.
const STRIP: usize = 16;
/// The numbers in a cache line.
const LINE: usize = 8;

/// Where the matrices of an operand lie. A vector is one column, and a number one element.
struct Matrices {
    dtype: DType,
    batch: Layout,
    shape: [usize; 2],
    strides: [usize; 2],
}

impl Matrices {
    fn new(operand: &Operand, batch_rank: usize) -> Self {
        let (mut batch, mut own) = (operand.layout.clone(), operand.layout.axes().skip(batch_rank));
        let [(rows, down), (columns, across)] = [(); 2].map(|()| own.next().unwrap_or((1, 0)));
        batch.shape.truncate(batch_rank);
        batch.strides.truncate(batch_rank);
        let batch = batch.reshape(&[batch.numel()]).unwrap_or(batch);
        Self { dtype: operand.dtype, batch, shape: [rows, columns], strides: [down, across] }
    }

    /// Calls `copy` with each element of `matrix`, and with its place in the operand, where it stands
    /// for matrix `index` from column `first` on.
    #[inline(always)]
    fn pair<T: Element>(
        &self,
        data: Address,
        [index, first]: [usize; 2],
        matrix: Matrix<'_>,
        copy: impl Fn(*mut f64, *mut T),
    ) {
        let ([down, across], (rows, columns)) = (self.strides, matrix.shape());
        // Divisions would take as long as a tiny matrix does.
        let start = first * across
            + match self.batch.strides[..] {
                [stride] => index * stride,
                _ => self.batch.position(index),
            };
        let (own, stride) = (matrix.as_ptr_mut(), matrix.col_stride().cast_unsigned());
        for strip in (0..columns).step_by(STRIP) {
            for row in 0..rows {
                for column in strip..columns.min(strip + STRIP) {
                    let place = data.at(start + row * down + column * across);
                    copy(own.wrapping_add(row + column * stride), place);
                }
            }
        }
    }
}

/// The distance between columns in scratch. Long ones start on an odd count of cache lines, so that the
/// elements of a row do not compete for one set of the cache.
fn column_stride(rows: usize) -> usize {
    if rows < 4 * LINE { rows } else { (rows.div_ceil(LINE) | 1) * LINE }
}

/// The numbers that a matrix takes in scratch.
fn footprint([rows, columns]: [usize; 2]) -> usize {
    (column_stride(rows) * columns).next_multiple_of(LINE)
}

struct Batch {
    op: Linalg,
    inputs: Vec<Matrices>,
    outputs: Vec<Matrices>,
    /// The matrices in a slot of scratch: the inputs, the outputs, and those to work in.
    shapes: Vec<[usize; 2]>,
    /// The numbers that they take, and what follows them.
    numbers: usize,
    stack: StackReq,
    /// The pieces of the right-hand sides, if they are solved apart.
    sides: Option<Cuts>,
    /// Over the matrices, and those pieces.
    slots: Slots,
}

pub(super) fn select(op: Linalg, request: &mut Request) -> Box<dyn Kernel> {
    let batch_rank = request.input(0).rank() - 2;
    let [inputs, outputs]: [Vec<Matrices>; 2] = [&request.inputs[..], &request.outputs[..]]
        .map(|operands| operands.iter().map(|it| Matrices::new(it, batch_rank)).collect());
    let types: Vec<Type> = request.inputs.iter().map(Operand::ty).collect();
    let sizes @ [m, n, r] = op.sizes(&types);
    let mut shapes: Vec<[usize; 2]> = inputs.iter().chain(&outputs).map(|it| it.shape).collect();
    let sides = matches!(op, Linalg::SolveTriangular { .. }).then(|| Cuts::at_most(r, LINE, SIDES));
    if sides.is_some() {
        shapes[1..].fill([n, r.min(SIDES)]);
    }
    let (work, stack) = match op {
        Linalg::Cholesky | Linalg::SolveTriangular { .. } => (vec![], elimination::stack(n)),
        Linalg::Solve | Linalg::Determinant { .. } => (vec![[n, n]], elimination::stack(n)),
        Linalg::Exp => (vec![[n, n]; exponential::WORK], StackReq::EMPTY),
        _ => orthogonal::scratch(op, m, n),
    };
    shapes.extend(work);
    if m.min(n) == 0 && matches!(op, Linalg::Solve | Linalg::Pinv { .. }) {
        // Only the codes have elements, and the other side of an empty matrix may be of any length.
        shapes.iter_mut().flatten().for_each(|extent| *extent = (*extent).min(1));
    }
    let numbers: usize = shapes.iter().copied().map(footprint).sum();
    let count = inputs[0].batch.numel();
    // Small matrices take far longer than their arithmetic.
    let cycles = (op.flops_each(sizes) / 2).saturating_add(4 * numbers + 100).saturating_mul(count);
    let tasks = request.target.cuts(count * sides.map_or(1, |it| it.count), 1, cycles);
    let slots = Slots::new(tasks, size_of::<f64>() * numbers + stack.unaligned_bytes_required());
    Box::new(Batch { op, inputs, outputs, shapes, numbers, stack, sides, slots })
}

impl Batch {
    /// The matrices in a slot, for a piece of this many right-hand sides.
    ///
    /// # Safety
    /// Nothing else may reach them while they live, and each must be written before it is read.
    unsafe fn lay_out<'a>(&self, slot: Address, sides: usize) -> SmallVec<[Matrix<'a>; 8]> {
        let mut used = 0;
        let place = |(i, &[rows, columns]): (usize, &[usize; 2])| {
            let (start, stride) = (slot.at(used), column_stride(rows).cast_signed());
            used += footprint([rows, columns]);
            let columns = if self.sides.is_some() && i > 0 { sides } else { columns };
            // SAFETY: the caller's contract, and the slot has room for each.
            unsafe { Matrix::from_raw_parts_mut(start, rows, columns, 1, stride) }
        };
        self.shapes.iter().enumerate().map(place).collect()
    }

    /// # Safety
    /// As for [`Kernel::run`]. No other task may have these units, or this slot.
    unsafe fn run_units(&self, operands: &[Address], units: Range<usize>, slot: Address) {
        let (start, bytes) =
            (size_of::<f64>() * self.numbers, self.stack.unaligned_bytes_required());
        // SAFETY: the stack follows the matrices.
        let stack = MemStack::new(unsafe { slot.slice_mut::<MaybeUninit<u8>>(start, bytes) });
        let mut own = SmallVec::new();
        for unit in units {
            let (sides, index) = self.sides.map_or((0..0, unit), |it| it.split(unit));
            if own.is_empty() || self.sides.is_some_and(|it| it.count > 1) {
                // SAFETY: the caller's contract, and the earlier matrices are given up.
                own = unsafe { self.lay_out(slot, sides.len()) };
            }
            let at = |operand: usize| [index, if operand == 0 { 0 } else { sides.start }];
            for (i, input) in self.inputs.iter().enumerate() {
                with_element!(input.dtype, T => {
                    // SAFETY: both places lie within their matrices.
                    let load = |own: *mut f64, place: *mut T| unsafe { *own = convert(*place) };
                    input.pair(operands[i], at(i), own[i].rb_mut(), load);
                });
            }
            compute(self.op, &mut own, stack);
            for (i, output) in (self.inputs.len()..).zip(&self.outputs) {
                with_element!(output.dtype, T => {
                    // SAFETY: as above, and no other task has this part of the output.
                    let store = |own: *mut f64, place: *mut T| unsafe { *place = convert(*own) };
                    output.pair(operands[i], at(i), own[i].rb_mut(), store);
                });
            }
        }
    }
}

impl Kernel for Batch {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.slots.run(operands[operands.len() - 1], |units, slot| {
            // SAFETY: the caller's contract, and each task has its own units and slot.
            unsafe { self.run_units(operands, units, slot) }
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.slots.bytes()
    }
}

/// Fills the outputs, which follow the inputs among `matrices`. It may spoil all the others, and swap two
/// of one shape, which saves a copy.
fn compute(op: Linalg, matrices: &mut [Matrix<'_>], stack: &mut MemStack) {
    match (op, matrices) {
        (Linalg::Cholesky, [a, lower, code]) => {
            swap(a, lower);
            code[(0, 0)] = elimination::cholesky(lower, stack) as f64;
        }
        (Linalg::Solve, [a, b, x, code, lu]) => {
            code[(0, 0)] = elimination::solve(a, b, x, lu, stack) as f64;
        }
        (Linalg::SolveTriangular { upper, unit }, [a, b, x]) => {
            swap(b, x);
            elimination::substitute(a, upper, unit, x);
        }
        (Linalg::Determinant { log: false }, [a, determinant, lu]) => {
            determinant[(0, 0)] = elimination::determinant(a, lu, stack);
        }
        (Linalg::Determinant { log: true }, [a, logarithm, sign, lu]) => {
            [logarithm[(0, 0)], sign[(0, 0)]] = elimination::log_determinant(a, lu, stack);
        }
        (Linalg::Qr { .. }, [a, q, r, factors, scales]) => {
            orthogonal::qr(a, q, r, [factors, scales], stack);
        }
        (Linalg::Eigh { .. }, [a, values, vectors @ ..]) => {
            orthogonal::eigh(a, values, vectors.first_mut(), stack);
        }
        (Linalg::Svd { .. }, [a, values]) => _ = orthogonal::svd(a, values, None, stack),
        (Linalg::Svd { .. }, [a, values, u, vt, v]) => {
            orthogonal::svd(a, values, Some([u, v]), stack);
            vt.copy_from(v.as_ref().transpose());
        }
        (Linalg::Pinv { symmetric }, [a, absolute, relative, inverse, rank, values, u, v]) => {
            if symmetric {
                orthogonal::mirror(a);
            }
            let tolerances = [absolute[(0, 0)], relative[(0, 0)]];
            let found = orthogonal::pinv(a, tolerances, inverse, [values, u, v], stack);
            rank[(0, 0)] = found.map_or(-1.0, |rank| rank as f64);
        }
        (Linalg::Exp, [a, result, work @ ..]) => exponential::exp(a, result, work),
        _ => unreachable!("`select` lays out the matrices of each op"),
    }
}

fn column<'a>(matrix: &'a mut Matrix<'_>, index: usize) -> &'a mut [f64] {
    let column = matrix.rb_mut().col_mut(index).try_as_col_major_mut();
    column.expect("columns are dense").as_slice_mut()
}

/// Calls `change` with the row, the column and the value of each element.
#[inline(always)]
fn each(matrix: &mut Matrix<'_>, mut change: impl FnMut(usize, usize, &mut f64)) {
    for j in 0..matrix.ncols() {
        column(matrix, j).iter_mut().enumerate().for_each(|(i, x)| change(i, j, x));
    }
}

fn set_identity(matrix: &mut Matrix<'_>) {
    each(matrix, |i, j, x| *x = f64::from(i == j));
}

/// The largest magnitude of an element, unless one is NaN or infinite.
fn largest(matrix: &mut Matrix<'_>) -> Option<f64> {
    // The bits of a magnitude rise with it, and those of NaN are the highest.
    let mut bits = 0;
    each(matrix, |_, _, x| bits = x.abs().to_bits().max(bits));
    Some(f64::from_bits(bits)).filter(|it| it.is_finite())
}
