//! Packs a weight as right factors: one for each group and each class of taps, whose depth is those taps in turn.
#![allow(unsafe_code)]

use super::windows::{Patches, StridePhase, tap_classes};
use crate::backend::cpu::kernels::bfloat16::{BLOCK, Form, Packed, Side, Unit};
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::kernels::packing::{Format, Packing};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Target};
use crate::base::{Layout, Result};
use crate::ir::{Conv, Role};

struct Class {
    /// Numbered within the whole filter.
    taps: Vec<usize>,
    /// Where its factor starts within those of a group, in bytes.
    offset: usize,
}

/// Where the factors lie.
pub(crate) struct Filters {
    form: Form,
    /// The result's channels and the source's, of one group.
    pub(super) columns: usize,
    pub(super) channels: usize,
    /// In row-major order, with so many along the width.
    classes: Vec<Class>,
    across: usize,
    pub(super) group_bytes: usize,
}

impl Filters {
    pub(super) fn new(op: &Conv, unit: Unit) -> Self {
        let shape = &*op.shape;
        let [channels, columns] =
            [op.result.factors()[0], op.result].map(|role| shape.image_matrix(role)[1]);
        let [down, along] = shape.axes.each_ref().map(|axis| tap_classes(axis, op.result));
        let (form, across) = (unit.form(Side::Right), along.len());
        let mut this =
            Self { form, columns, channels, classes: Vec::new(), across, group_bytes: 0 };
        for (ys, xs) in
            down.iter().flat_map(|down| along.iter().map(move |along| (&down.1, &along.1)))
        {
            let taps: Vec<usize> = ys
                .iter()
                .flat_map(|y| xs.iter().map(move |x| y * shape.axes[1].taps + x))
                .collect();
            let offset = this.group_bytes;
            this.group_bytes += form.bytes(this.room(taps.len()));
            this.classes.push(Class { taps, offset });
        }
        this
    }

    /// The depth of so many taps. Each starts a new pair.
    pub(super) fn depth(&self, taps: usize) -> usize {
        taps * self.channels.next_multiple_of(2)
    }

    fn room(&self, taps: usize) -> [usize; 2] {
        [self.columns, Patches::room(self.depth(taps))]
    }

    fn factor(&self, memory: Address, group: usize, class: &Class) -> Packed {
        self.form.at(memory, group * self.group_bytes + class.offset, self.room(class.taps.len()))
    }

    /// The factor of a phase. One that has no taps reads nothing.
    pub(super) fn of(&self, memory: Address, group: usize, phase: StridePhase<'_>) -> Packed {
        let class = phase.down.class.unwrap_or(0) * self.across + phase.along.class.unwrap_or(0);
        self.factor(memory, group, &self.classes[class])
    }

    pub(in crate::backend::cpu::kernels::conv) fn packing(
        op: &Conv,
        weight: &Layout,
        unit: Unit,
        target: Target,
    ) -> Packing {
        let (filters, groups, result) = (Self::new(op, unit), op.shape.groups, op.result);
        let axes = op
            .shape
            .axes
            .map(|axis| if result == Role::Output { [1; 2] } else { [axis.stride, axis.dilation] });
        let (format, bytes) = (
            Format::RoundedFilters { result, groups, form: filters.form, axes },
            groups * filters.group_bytes,
        );
        let [outputs, inputs] = [weight.strides[0], weight.strides[1]];
        let (taps, wanted) = (op.shape.tap_starts(weight), target.task_count(bytes / 6));
        // Tasks keep to their own stretch of the weight if they can. A tap's zeros may reach into the next one.
        let is_by_taps =
            filters.channels.is_multiple_of(BLOCK) && weight.strides[3] > outputs.max(inputs);
        let bands = Cuts::new(taps.len(), 1, if is_by_taps { taps.len() } else { 1 });
        let lines = Cuts::new(filters.columns, BLOCK, wanted.div_ceil(groups * bands.count));
        let pack = Pack {
            unit,
            tasks: Cuts::new(groups * bands.count * lines.count, 1, wanted),
            bands,
            lines,
            filters,
            taps,
            group_stride: op.shape.outputs * outputs,
            strides: if result == Role::Output { [outputs, inputs] } else { [inputs, outputs] },
        };
        Packing::new(format, bytes, pack)
    }
}

struct Pack {
    unit: Unit,
    filters: Filters,
    /// Where each tap and each group starts in the weight, and its strides along the lines and the depth.
    taps: Vec<usize>,
    group_stride: usize,
    strides: [usize; 2],
    /// Over the taps, and over the columns.
    bands: Cuts,
    lines: Cuts,
    /// Over the pieces of both, for all groups.
    tasks: Cuts,
}

impl Kernel for Pack {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let it @ &Filters { channels, .. } = &self.filters;
        self.tasks.run(|pieces| {
            for (piece, class) in
                pieces.flat_map(|piece| it.classes.iter().map(move |class| (piece, class)))
            {
                let (lines, rest) = self.lines.split(piece);
                let (band, group) = self.bands.split(rest);
                let to = it.factor(operands[1], group, class).from(lines.start, 0);
                for (index, &tap) in class.taps.iter().enumerate().filter(|it| band.contains(it.1))
                {
                    let start = operands[0].at(group * self.group_stride + self.taps[tap]);
                    let from = MatRef::new(start, self.strides).from(lines.start, 0);
                    // SAFETY: the caller's contract, and no other task has these lines of this tap. The zeros that
                    // fill up its last tile are overwritten by this task's next tap, or lie within the room.
                    unsafe {
                        self.unit.pack(from, to.from(0, it.depth(index)), [lines.len(), channels]);
                        if index + 1 == class.taps.len() {
                            let (mut zero, end) = (0.0, to.from(0, it.depth(index + 1)));
                            self.unit.pack(
                                MatRef::new(&raw mut zero, [0, 0]),
                                end,
                                [lines.len(), 1],
                            );
                        }
                    }
                }
            }
        });
        Ok(())
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.tasks.count)
    }
}
