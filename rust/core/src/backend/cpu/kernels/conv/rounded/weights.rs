//! The gradient of the weight: the transposed windows, times the output's gradient, with the pixels for depth.
//!
//! A unit of work is a band of taps of one group, for one part of the pixels. The parts are summed in order.
#![allow(unsafe_code)]

use super::cycles;
use super::windows::{Gather, Patches, StridePhases, gatherer};
use crate::backend::cpu::kernels::bfloat16::{BLOCK, Conversion, Product, Rows, Side, Unit};
use crate::backend::cpu::kernels::finish::{Finish, sum_parts};
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::Result;
use crate::ir::{ConvShape, Role};

/// The pixels of one product, which repay the load and store of its sums. A part has at least as many.
const PIXELS: usize = 256;
/// The rows of the gradient in a band, unless one tap has more. Its 32 windows then stay in the L1 cache.
const BAND_ROWS: usize = 320;

pub(crate) struct Weights {
    unit: Unit,
    gather: Gather,
    phases: StridePhases,
    factors: [Conversion; 2],
    groups: usize,
    /// The input channels of a group, as an even number, and its output channels.
    channels: usize,
    columns: usize,
    /// Where the row of each tap and input channel starts in the gradient.
    rows: Vec<usize>,
    weight_len: usize,
    /// Over the taps, and over the pixels.
    bands: Cuts,
    parts: Cuts,
    /// What a slot has room for: a few windows, and then the transposed windows of a product.
    rooms: [[usize; 2]; 2],
    slots: Slots,
}

impl Weights {
    pub(in crate::backend::cpu::kernels::conv) fn new(
        shape: &ConvShape,
        unit: Unit,
        request: &mut Request,
    ) -> Self {
        let factors = [(Role::Input, Side::Left), (Role::Output, Side::Right)]
            .map(|(role, side)| shape.conversion(role, unit, side));
        request.conversions = factors.clone().map(Some);
        let (weight, channels) = (shape.layout(Role::Weight), shape.inputs.next_multiple_of(2));
        let (inputs, stride) = (shape.inputs, weight.strides[1]);
        let of_tap = |start: usize| {
            (0..channels)
                .map(move |it| if it < inputs { start + it * stride } else { Rows::SKIPPED })
        };
        let (pixels, taps) =
            (shape.image_matrix(Role::Output)[0], (BAND_ROWS / channels).clamp(1, shape.taps()));
        let bands = Cuts::at_most(shape.taps(), 1, taps);
        let wanted = request.target.task_count(cycles(shape, Role::Weight, unit) as usize).min(32);
        let parts = wanted.div_ceil(shape.groups * bands.count).min(pixels / PIXELS).max(1);
        let parts = Cuts::new(pixels, BLOCK, parts.next_power_of_two());
        let rooms = [
            [BLOCK, Patches::room(taps * channels)],
            [(taps * channels).next_multiple_of(BLOCK), PIXELS],
        ];
        let bytes = rooms.iter().map(|&room| unit.form(Side::Left).bytes(room)).sum();
        Self {
            unit,
            gather: gatherer(request.target),
            phases: StridePhases::new(shape, Role::Output),
            factors,
            groups: shape.groups,
            channels,
            columns: shape.outputs,
            rows: shape.tap_starts(&weight).into_iter().flat_map(of_tap).collect(),
            weight_len: weight.numel(),
            bands,
            parts,
            rooms,
            slots: Slots::new(
                Cuts::new(parts.count * shape.groups * bands.count, 1, wanted),
                bytes,
            ),
        }
    }

    /// # Safety
    /// As for [`Kernel::run`], inside [`Unit::enter`]. No other task may have this unit of work, or the slot.
    unsafe fn run_unit(&self, operands: &[Address], index: usize, slot: Address) {
        let (taps, layer) = self.bands.split(index);
        let (group, part, form) =
            (layer % self.groups, layer / self.groups, self.unit.form(Side::Left));
        let (few, a) = (
            form.at(slot, 0, self.rooms[0]),
            form.at(slot, form.bytes(self.rooms[0]), self.rooms[1]),
        );
        let [source, grad] = [0, 1].map(|input| self.factors[input].matrix(operands[input], group));
        let c = match part.checked_sub(1) {
            Some(earlier) => operands[3]
                .at::<u8>(self.slots.bytes())
                .cast::<f32>()
                .wrapping_add(earlier * self.weight_len),
            None => operands[2].at(0),
        };
        let (c, own) = (c.wrapping_add(group * self.columns), self.parts.piece(part));
        let phase = self.phases.all().next().expect("the forward pass has one");
        let rows = &self.rows[taps.start * self.channels..taps.end * self.channels];
        for first in own.clone().step_by(PIXELS) {
            let depth = PIXELS.min(own.end - first);
            // SAFETY: the caller's contract. Only the last product of all ends inside a tile, where both have zeros.
            unsafe {
                for done in (0..depth).step_by(BLOCK) {
                    let pixels = first + done..first + depth.min(done + BLOCK);
                    let shape = [pixels.len(), rows.len()];
                    (self.gather)(
                        &Patches {
                            phase,
                            source,
                            channels: self.channels,
                            pixels,
                            taps: taps.clone(),
                        },
                        few,
                    );
                    self.unit.transpose(few, a.from(0, done), shape);
                }
                let (b, finish) =
                    (grad.from(0, first), Finish::NONE.pass(first == own.start, false, c));
                self.unit.multiply(&Product {
                    a,
                    b,
                    c,
                    rows: Rows::Listed(rows),
                    depth,
                    columns: self.columns,
                    finish,
                });
            }
        }
    }
}

impl Kernel for Weights {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        // The scratch holds the slots, and then the parts after the first.
        self.slots.run(operands[3], |units, slot| {
            // SAFETY: the caller's contract, and each task has its own units and slot.
            self.unit
                .enter(|| units.for_each(|unit| unsafe { self.run_unit(operands, unit, slot) }));
        });
        let others = Address(operands[3].at(self.slots.bytes()));
        // SAFETY: every task has finished, and each part is a whole weight.
        unsafe { sum_parts::<f32>(operands[2], others, self.parts.count - 1, self.weight_len) };
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.slots.bytes() + (self.parts.count - 1) * self.weight_len * size_of::<f32>()
    }

    fn table_bytes(&self) -> usize {
        size_of_val(&self.rows[..])
    }

    fn method(&self) -> String {
        format!(
            "{}, {} parts, {} tasks",
            self.unit.method(),
            self.parts.count,
            self.slots.tasks.count
        )
    }
}
