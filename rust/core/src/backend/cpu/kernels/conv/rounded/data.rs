//! The forward pass and the gradient of the input: the windows of a band of pixels, times the packed filters.
#![allow(unsafe_code)]

use std::ops::Range;

use super::windows::{Gather, Patches, StridePhase, StridePhases, gatherer};
use super::{Filters, cycles};
use crate::backend::cpu::kernels::bfloat16::{
    BLOCK, Conversion, LANES, Packed, Product, Rows, Side, Unit,
};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::tasks::{Cuts, Slots};
use crate::backend::cpu::{Address, Kernel, Request};
use crate::base::Result;
use crate::ir::Conv;

/// The pixels of a band, if the filters stay in the L2 cache. Its windows then stay in the L1 cache if they can.
const LOW_BAND: usize = BLOCK;
/// The same for larger filters, which each band has to fetch.
const TALL_BAND: usize = 4 * BLOCK;
const CACHED_BYTES: usize = 512 << 10;

pub(crate) struct Data {
    unit: Unit,
    op: Conv,
    gather: Gather,
    phases: StridePhases,
    source: Conversion,
    filters: Filters,
    /// Those of the result's images, lines and pixels.
    strides: [usize; 3],
    /// The lines and the depth that a slot has room for.
    room: [usize; 2],
    /// Pieces of the columns, for when there are too few bands.
    shares: Cuts,
    /// Its tasks are over the shares of all bands.
    slots: Slots,
}

impl Data {
    /// Its second input is the weight as [`Filters::packing`] leaves it.
    pub(in crate::backend::cpu::kernels::conv) fn new(
        op: &Conv,
        unit: Unit,
        request: &mut Request,
    ) -> Self {
        let (shape, filters) = (&*op.shape, Filters::new(op, unit));
        let source = shape.conversion(op.result.factors()[0], unit, Side::Left);
        request.conversions[0] = Some(source.clone());
        let (phases, result) = (StridePhases::new(shape, op.result), shape.layout(op.result));
        let most = |count: fn(StridePhase<'_>) -> usize| phases.all().map(count).max().unwrap_or(0);
        let (pixels, taps) =
            (shape.batch * most(|phase| phase.pixels()), most(|phase| phase.taps()));
        let band =
            if shape.groups * filters.group_bytes > CACHED_BYTES { TALL_BAND } else { LOW_BAND };
        let (bands, room) = (pixels.div_ceil(band), [band, Patches::room(filters.depth(taps))]);
        let wanted = request.target.task_count(cycles(shape, op.result, unit) as usize);
        let shares = Cuts::new(filters.columns, 2 * BLOCK, wanted.min(8) / bands);
        Self {
            unit,
            op: op.clone(),
            gather: gatherer(request.target),
            strides: [0, 2, 3].map(|axis| result.strides[axis]),
            slots: Slots::new(
                Cuts::new(bands * shares.count, 1, wanted),
                unit.form(Side::Left).bytes(room),
            ),
            phases,
            source,
            filters,
            room,
            shares,
        }
    }

    /// # Safety
    /// As for [`Kernel::run`], inside [`Unit::enter`]. No other task may have these pixels and columns, or `a`.
    unsafe fn run_band(
        &self,
        operands: &[Address],
        phase: StridePhase<'_>,
        [pixels, columns]: [Range<usize>; 2],
        a: Packed,
    ) {
        let (finish, result, _) = Finish::<f32>::bind(self.op.epilogue, operands);
        let mut starts = [0; TALL_BAND];
        starts
            .iter_mut()
            .zip(phase.starts(pixels.clone(), self.strides))
            .for_each(|(to, start)| *to = start);
        // SAFETY: the caller's contract. The rest of the last tile is defined, though its sums are not stored.
        unsafe {
            for line in pixels.len()..pixels.len().next_multiple_of(LANES) {
                a.parts().for_each(|part| a.from(line, 0).start.add(part).write_bytes(0, a.pitch));
            }
            for group in 0..self.op.shape.groups {
                let windows = Patches {
                    phase,
                    source: self.source.matrix(operands[0], group),
                    channels: self.filters.depth(1),
                    pixels: pixels.clone(),
                    taps: 0..phase.taps(),
                };
                (self.gather)(&windows, a);
                let channel = group * self.filters.columns + columns.start;
                self.unit.multiply(&Product {
                    a,
                    b: self.filters.of(operands[1], group, phase).from(columns.start, 0),
                    c: result.at(channel),
                    rows: Rows::Listed(&starts[..pixels.len()]),
                    depth: self.filters.depth(phase.taps()),
                    columns: columns.len(),
                    finish: finish.from(channel, channel),
                });
            }
        }
    }
}

impl Kernel for Data {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        self.slots.run(operands[operands.len() - 1], |units, slot| {
            let (a, height) = (self.unit.form(Side::Left).at(slot, 0, self.room), self.room[0]);
            self.unit.enter(|| {
                for (columns, band) in units.map(|unit| self.shares.split(unit)) {
                    for phase in self.phases.all() {
                        let pixels = band * height
                            ..(self.op.shape.batch * phase.pixels()).min((band + 1) * height);
                        if !pixels.is_empty() {
                            // SAFETY: the caller's contract, and each task has its own units and slot.
                            unsafe { self.run_band(operands, phase, [pixels, columns.clone()], a) };
                        }
                    }
                }
            });
        });
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.slots.bytes()
    }

    fn method(&self) -> String {
        format!(
            "{}, {} phases, {} tasks",
            self.unit.method(),
            self.phases.all().count(),
            self.slots.tasks.count
        )
    }
}
