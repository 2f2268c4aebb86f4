//! The gradient of the first matrix: for each of its rows, a sum over the rows of the second.

use std::ops::{Range, RangeInclusive};

use super::{
    Extents, MOST_WIDTH, Strip, VECTORS, add_to, load, pack, require_by_columns, strip_width,
};
use crate::backend::cpu::kernels::matrix::{CopyMatrix, MatRef, copier};
use crate::backend::cpu::kernels::powers::for_each_kind;
use crate::backend::cpu::kernels::runs;
use crate::backend::cpu::math::Math;
use crate::backend::cpu::simd::{Level, Real, Vector, token, with_level, with_real};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::{Layout, Result};
use crate::ir::{DistancesBackward, Order};

/// The rows of a register tile. With a third, AVX2 would have no register left for a difference.
const MR: usize = 2;
/// The most rows of each matrix in a block of pairs, whose numbers then fit the L1 cache.
const MC: usize = 24;
const NC: usize = 128;
/// A gradient that is divided by such a distance stays in range.
const MODERATE: RangeInclusive<f64> = 1e-15..=1e15;

/// A number for each pair of a block.
type Pairs<T> = [[T; NC]; MC];

struct Backward<T, L> {
    level: L,
    order: Order,
    extents: Extents,
    /// The second matrix lies by columns and vectors run over its rows, as those are short.
    is_shallow: bool,
    /// Those of the gradient and of the distances, which are read as they lie.
    layouts: [Layout; 2],
    rows: Cuts,
    /// Over the stack, and the blocks of rows of each matrix.
    tasks: Cuts,
    copy: CopyMatrix<T>,
}

pub(crate) fn select(op: DistancesBackward, request: &mut Request) -> Box<dyn Kernel> {
    let (order, extents) = (op.order, Extents::of(request.input(0), request.input(1)));
    let is_shallow = order != Order::Two && extents.depth < extents.n.min(MOST_WIDTH);
    request.require_row_major(0);
    match is_shallow {
        true => require_by_columns(request, 1),
        false => request.require_row_major(1),
    }
    let layouts = [2, 3].map(|input| request.input(input).clone());
    let rows = Cuts::at_most(extents.m, MR, MC);
    let tasks =
        Cuts::new(extents.stack * rows.count, 1, request.target.task_count(extents.cycles(order)));
    with_real!(request.inputs[0].dtype, T => with_level!(request.target, L => {
        let (level, copy) = (token!(L), copier::<T>(request.target));
        Box::new(Backward { level, order, extents, is_shallow, layouts, rows, tasks, copy })
    }))
}

/// For some rows, the weighted sums of their differences from the rows of a panel.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the sums in registers")]
fn tile<T: Real, L: Level>(
    level: L,
    own: [Strip<T, L>; MR],
    weights: &[[T; NC]; MR],
    panel: &[T],
) -> [Strip<T, L>; MR] {
    let mut sums = [[T::Vector::<L>::splat(level, T::ZERO); VECTORS]; MR];
    for (pair, strip) in (0..NC).zip(panel.chunks_exact(strip_width::<T, L>())) {
        let other = load(level, strip);
        for i in 0..MR {
            let weight = T::Vector::<L>::splat(level, weights[i][pair]);
            for j in 0..VECTORS {
                sums[i][j] = (own[i][j] - other[j]).mul_add(weight, sums[i][j]);
            }
        }
    }
    sums
}

/// What one difference adds to the gradient.
#[inline(always)]
fn term<T: Real, L: Level>(order: Order, difference: T, grad: T, distance: T) -> T {
    let (is_negative, zero) = (difference < T::ZERO, T::ZERO);
    let (size, signed) = if is_negative { (-difference, -grad) } else { (difference, grad) };
    let term = match order {
        Order::Zero => zero,
        Order::One => signed,
        Order::Two => difference / distance * grad,
        Order::Largest | Order::Smallest if size == distance => signed,
        Order::Largest | Order::Smallest => zero,
        Order::Other(_) => {
            let log_ratio = size.to_f64().vlog::<L>() - distance.to_f64().vlog::<L>();
            T::from_f64(((order.p() - 1.0) * log_ratio).vexp::<L>() * signed.to_f64())
        }
    };
    if (size == zero) | (distance == zero) { zero } else { term }
}

/// Some rows of the first matrix, against some of the second.
struct Block<'a, T> {
    /// Only the block's own rows, and the sums for them.
    a: &'a [T],
    sums: &'a mut [T],
    /// The whole second matrix.
    b: &'a [T],
    others: Range<usize>,
    grads: &'a mut Pairs<T>,
    distances: &'a Pairs<T>,
}

impl<T: Real, L: Level> Backward<T, L> {
    /// Copies a block of one matrix of a stack.
    ///
    /// # Safety
    /// The address must be valid for the layout, and the block must lie inside it.
    #[inline(always)]
    unsafe fn read(
        &self,
        (from, layout): (Address, &Layout),
        (index, rows, columns): (usize, &Range<usize>, &Range<usize>),
        to: &mut Pairs<T>,
    ) {
        let &[down, across] = layout.strides.last_chunk().expect("it is a stack of matrices");
        let corner = layout.position(index * self.extents.m * self.extents.n)
            + rows.start * down
            + columns.start * across;
        // SAFETY: the caller's contract.
        unsafe {
            let from = MatRef::new(from.at(corner), [down, across]);
            (self.copy)(
                from,
                MatRef::new(to.as_mut_ptr().cast(), [NC, 1]),
                [rows.len(), columns.len()],
            );
        }
    }

    /// Order 2, in register tiles.
    #[inline(always)]
    fn euclidean(&self, block: Block<'_, T>, panel: &mut [T]) {
        let (level, depth, width) = (self.level, self.extents.depth, strip_width::<T, L>());
        let (height, count) = (block.a.len() / depth, block.others.len());
        for (grads, distances) in block.grads.iter_mut().zip(block.distances).take(height) {
            for (grad, &distance) in grads[..count].iter_mut().zip(distances) {
                let weight = *grad / distance;
                *grad = if distance == T::ZERO { T::ZERO } else { weight };
            }
        }
        let panel = &mut panel[..count * width];
        for start in (0..depth).step_by(width) {
            let used = width.min(depth - start);
            pack(level, &block.b[block.others.start * depth + start..], [depth, used], panel);
            for (top, weights) in (0..height).step_by(MR).zip(block.grads.as_chunks().0) {
                let mut own = [load::<T, L>(level, &[]); MR];
                for (row, own) in (top..height).zip(&mut own) {
                    *own = load(level, &block.a[row * depth + start..][..used]);
                }
                for (row, sums) in (top..height).zip(tile(level, own, weights, panel)) {
                    add_to::<T, L>(level, sums, &mut block.sums[row * depth + start..][..used]);
                }
            }
        }
    }

    /// Any order, and any magnitude.
    #[inline(always)]
    fn general(&self, block: Block<'_, T>) {
        let (order, Extents { n, depth, .. }) = (self.order, self.extents);
        let rows = block.a.chunks_exact(depth).zip(block.sums.chunks_exact_mut(depth));
        let terms = &mut [T::ZERO; NC][..block.others.len()];
        for ((own, sums), (grads, distances)) in rows.zip(block.grads.iter().zip(block.distances)) {
            for_each_kind!(order => if self.is_shallow {
                for (k, (&own, sum)) in own.iter().zip(sums).enumerate() {
                    let others = &block.b[k * n + block.others.start..][..terms.len()];
                    for (j, result) in terms.iter_mut().enumerate() {
                        *result = term::<T, L>(order, own - others[j], grads[j], distances[j]);
                    }
                    *sum = *sum + T::from_f64(runs::sum(self.level, terms));
                }
            } else {
                for (j, other) in block.others.clone().enumerate() {
                    let (other, grad, distance) = (&block.b[other * depth..], grads[j], distances[j]);
                    for ((sum, &own), &other) in sums.iter_mut().zip(own).zip(other) {
                        *sum = *sum + term::<T, L>(order, own - other, grad, distance);
                    }
                }
            });
        }
    }
}

#[inline(always)]
fn are_moderate<T: Real>(distances: &[[T; NC]], count: usize) -> bool {
    let [low, high] = [*MODERATE.start(), *MODERATE.end()].map(T::from_f64);
    let mut is_extreme = false;
    for row in distances {
        for &distance in &row[..count] {
            is_extreme |= (distance > T::ZERO) & (distance < low) | (distance > high);
        }
    }
    !is_extreme
}

impl<T: Real, L: Level> Kernel for Backward<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let Extents { m, n, depth, .. } = self.extents;
        self.tasks.run(|units| {
            self.level.enter(
                #[inline(always)]
                || {
                    let [grads, distances] = &mut [[[T::ZERO; NC]; MC]; 2];
                    let mut panel = [T::ZERO; NC * MOST_WIDTH];
                    for unit in units {
                        let (rows, index) = self.rows.split(unit);
                        let (start, len) = ((index * m + rows.start) * depth, rows.len() * depth);
                        // SAFETY: all three are dense, and no other task has these rows.
                        let (a, b, sums) = unsafe {
                            let b = operands[1].slice(index * n * depth, n * depth);
                            (operands[0].slice(start, len), b, operands[4].slice_mut(start, len))
                        };
                        sums.fill(T::ZERO);
                        for others in (0..n).step_by(NC).map(|first| first..n.min(first + NC)) {
                            let place = (index, &rows, &others);
                            // SAFETY: these are the inputs' layouts, and the pairs lie inside them.
                            unsafe {
                                self.read((operands[2], &self.layouts[0]), place, grads);
                                self.read((operands[3], &self.layouts[1]), place, distances);
                            }
                            let is_tiled = self.order == Order::Two
                                && are_moderate(&distances[..rows.len()], others.len());
                            let block = Block { a, sums, b, others, grads, distances };
                            match is_tiled {
                                true => self.euclidean(block, &mut panel),
                                false => self.general(block),
                            }
                        }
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
