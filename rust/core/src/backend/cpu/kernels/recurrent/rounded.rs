//! The product of a step on a matrix unit. The weight is converted once, and each step converts its own rows.

use super::FEWEST_ROWS;
use crate::backend::cpu::kernels::bfloat16::{
    BLOCK, Conversion, Converter, Estimate, Product, Rows, Side, Unit, exact_cycles,
};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::tasks::MAX_TASKS;
use crate::backend::cpu::{Address, Target};
use crate::base::{Layout, Type};
use crate::ir::Recurrent;

/// The cost of the products of the forward pass. It counts on the most tasks, which fill the unit's
/// rows least well, since the threads must not decide.
pub(crate) fn estimate(op: Recurrent, inputs: &[Type], unit: Unit) -> Estimate {
    let (from_input, weight) = (&inputs[0], &inputs[op.weight_at()].shape);
    let (length, [columns, depth]) = (from_input.shape[0], [weight[0], weight[1]]);
    let batch = from_input.numel() / length / columns;
    let rows = batch.div_ceil(MAX_TASKS).max(FEWEST_ROWS.min(batch));
    let (products, shape) = ((length * batch.div_ceil(rows)) as f64, [rows, depth, columns]);
    let each = unit.cycles(shape) + unit.packing_cycles([rows, depth]);
    Estimate {
        exact: products * exact_cycles(shape),
        rounded: products * each + unit.packing_cycles([columns, depth]),
    }
}

pub(super) struct Rounded {
    pub unit: Unit,
    /// The weight's, which goes to the start of the scratch.
    pub conversion: Conversion,
    pub converter: Converter,
    depth: usize,
    columns: usize,
}

impl Rounded {
    /// `weight` is `[columns, depth]`.
    pub fn new(weight: Layout, unit: Unit, target: Target) -> Self {
        let ([columns, depth], conversion) =
            ([weight.shape[0], weight.shape[1]], Conversion::new(weight, unit.form(Side::Right)));
        Self {
            unit,
            converter: Converter::new(vec![conversion.clone()], target),
            conversion,
            depth,
            columns,
        }
    }

    /// The scratch of one task.
    pub fn slot_bytes(&self) -> usize {
        self.unit.form(Side::Left).bytes([BLOCK, self.depth])
    }

    /// `C = A · weight + addend` for so many dense rows.
    ///
    /// # Safety
    /// As for [`Unit::multiply`]. The weight must have been converted, and no other task may have the slot.
    pub unsafe fn multiply(
        &self,
        [scratch, slot]: [Address; 2],
        a: *const f32,
        c: *mut f32,
        addend: *const f32,
        count: usize,
    ) {
        let Self { unit, depth, columns, .. } = *self;
        let (packed, b) =
            (unit.form(Side::Left).at(slot, 0, [BLOCK, depth]), self.conversion.matrix(scratch, 0));
        for first in (0..count).step_by(BLOCK) {
            let (count, finish) = (
                BLOCK.min(count - first),
                Finish { addend, ..Finish::NONE }.from(first * columns, 0),
            );
            let (c, rows) =
                (c.wrapping_add(first * columns), Rows::Strided { count, stride: columns });
            // SAFETY: the caller's contract.
            unsafe {
                unit.pack(
                    MatRef::new(a.cast_mut(), [depth, 1]).from(first, 0),
                    packed,
                    [count, depth],
                );
                unit.multiply(&Product { a: packed, b, c, rows, depth, columns, finish });
            }
        }
    }
}
