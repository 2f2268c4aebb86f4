//! The products of a block, on the register tile or on a matrix unit. A factor is made ready once, and may then
//! serve many products. For the register tile that costs nothing.

use super::{Inputs, KEYS, Space, block_for};
use crate::backend::cpu::Address;
use crate::backend::cpu::kernels::bfloat16::{
    Estimate, Packed, Product, Rows, Side, Unit, exact_cycles,
};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::simd::{Level, Real};
use crate::base::Type;
use crate::ir::{Attention, AttentionOperands};

/// The cycles of each score beside its products. A gain that is small next to them is lost in the backward pass,
/// which converts more.
const SOFTMAX: f64 = 1.25;

/// The cost of the forward pass.
pub(crate) fn estimate(op: Attention, inputs: &[Type], unit: Unit) -> Estimate {
    let AttentionOperands { query, value, .. } = op.operands(inputs);
    let [(stack, &[queries, width]), (_, &[keys, value_width])] =
        [query, value].map(|it| it.shape.split_last_chunk().expect("the type rule has passed"));
    let (heads, block) = (stack.iter().product::<usize>() as f64, block_for(keys));
    let blocks = (queries.div_ceil(block) * keys.div_ceil(KEYS)) as f64
        * if op.is_causal && keys > KEYS { 0.5 } else { 1.0 };
    let (columns, rows) =
        (queries.div_ceil(queries.div_ceil(block)), keys.div_ceil(keys.div_ceil(KEYS)));
    let shapes = [[rows, width, columns], [value_width, rows, columns]];
    let each = shapes.iter().map(|&shape| unit.cycles(shape)).sum::<f64>()
        + unit.packing_cycles([columns, rows]);
    let conversions = [[queries, width], [keys, width], [value_width, keys]]
        .map(|shape| unit.packing_cycles(shape));
    let softmax = SOFTMAX * (rows * columns) as f64;
    Estimate {
        exact: heads * blocks * (softmax + shapes.map(exact_cycles).iter().sum::<f64>()),
        rounded: heads * (blocks * (softmax + each) + conversions.iter().sum::<f64>()),
    }
}

#[derive(Clone, Copy)]
pub(super) enum Factor<T> {
    Exact(MatRef<T>),
    Rounded(Packed),
}

impl<T> Factor<T> {
    /// The part of a left factor from a row and a column on, each of which starts a block of keys or is 0.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        match self {
            Self::Exact(matrix) => Self::Exact(matrix.from(row, column)),
            Self::Rounded(packed) => Self::Rounded(packed.from(row, column)),
        }
    }
}

impl<T: Real, L: Level> Inputs<T, L> {
    /// The elements that left and right factors of these shapes take.
    pub(super) fn room(&self, left: &[[usize; 2]], right: &[[usize; 2]]) -> usize {
        let Some(unit) = self.unit else { return 0 };
        let left = left.iter().map(|&shape| unit.form(Side::Left).bytes(shape));
        let right =
            right.iter().map(|&[depth, columns]| unit.form(Side::Right).bytes([columns, depth]));
        left.chain(right).sum::<usize>() / size_of::<T>()
    }

    /// # Safety
    /// The matrix must be valid for its shape, and `room` have [room](Inputs::room) for that or a larger one.
    #[inline(always)]
    pub(super) unsafe fn factor(
        &self,
        side: Side,
        matrix: MatRef<T>,
        shape: [usize; 2],
        room: &mut Space<T>,
    ) -> Factor<T> {
        let Some(unit) = self.unit else { return Factor::Exact(matrix) };
        // Only f32 is ever rounded.
        let (from, form) =
            (MatRef::new(matrix.start.cast::<f32>(), matrix.strides), unit.form(side));
        let (from, shape) = if side == Side::Left {
            (from, shape)
        } else {
            (from.transposed(), [shape[1], shape[0]])
        };
        let to = form.at(
            Address(room.take(1, form.bytes(shape) / size_of::<T>()).start.cast()),
            0,
            shape,
        );
        // SAFETY: the caller's contract.
        unsafe { unit.pack(from, to, shape) };
        Factor::Rounded(to)
    }

    /// `C = A · B + addend`, where the addend is null or C.
    ///
    /// # Safety
    /// It must run inside [`Inputs::enter`]. All must be valid for `[rows, depth, columns]`, B must have just that
    /// depth, and the rows of B and C must lie along memory.
    #[inline(always)]
    pub(super) unsafe fn multiply(
        &self,
        factors: [Factor<T>; 2],
        c: MatRef<T>,
        shape: [usize; 3],
        addend: *const T,
    ) {
        // SAFETY: the caller's contract.
        unsafe {
            match (factors, self.unit) {
                ([Factor::Exact(a), Factor::Exact(b)], _) => {
                    self.tiles.multiply([a, b, c], shape, addend)
                }
                ([Factor::Rounded(a), Factor::Rounded(b)], Some(unit)) => unit.multiply(&Product {
                    a,
                    b,
                    c: c.start.cast(),
                    rows: Rows::Strided { count: shape[0], stride: c.strides[0] },
                    depth: shape[1],
                    columns: shape[2],
                    finish: Finish { addend: addend.cast(), ..Finish::NONE },
                }),
                _ => unreachable!("one kernel made both factors"),
            }
        }
    }

    /// Runs a task, with the instruction set and the unit. It must be `inline(always)`.
    #[inline(always)]
    pub(super) fn enter(&self, task: impl FnOnce()) {
        Unit::enter_any(self.unit, || self.level.enter(task));
    }

    pub(super) fn method(&self, tasks: usize) -> String {
        format!(
            "{}in blocks, {tasks} tasks",
            self.unit.map(|unit| unit.method() + ", ").unwrap_or_default()
        )
    }
}
