//! Packs a weight as right factors: one for each group and each class of taps, whose depth is those taps in turn.
#![allow(unsafe_code)]

use super::windows::{Phase, Windows, tap_classes};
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
        [self.columns, Windows::room(self.depth(taps))]
    }

    fn factor(&self, memory: Address, group: usize, class: &Class) -> Packed {
        self.form.at(memory, group * self.group_bytes + class.offset, self.room(class.taps.len()))
    }

    /// The factor of a phase. One that has no taps reads nothing.
    pub(super) fn of(&self, memory: Address, group: usize, phase: Phase<'_>) -> Packed {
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
        let pack = Pack {
            unit,
            tasks: target.cuts(groups * filters.columns.div_ceil(BLOCK), 1, bytes / 6),
            filters,
            taps: op.shape.tap_starts(weight),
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
    /// Over the blocks of columns of all groups.
    tasks: Cuts,
}

impl Kernel for Pack {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let it @ &Filters { columns, channels, .. } = &self.filters;
        self.tasks.run(|blocks| {
            for (block, class) in
                blocks.flat_map(|block| it.classes.iter().map(move |class| (block, class)))
            {
                let (group, line) =
                    (block / columns.div_ceil(BLOCK), block % columns.div_ceil(BLOCK) * BLOCK);
                let (to, lines) =
                    (it.factor(operands[1], group, class).from(line, 0), BLOCK.min(columns - line));
                // SAFETY: the caller's contract, and no other task has these lines. The zeros that fill up a tap's
                // last tile are overwritten by the next tap, or lie within the room.
                unsafe {
                    for (index, &tap) in class.taps.iter().enumerate() {
                        let from = MatRef::new(
                            operands[0].at(group * self.group_stride + self.taps[tap]),
                            self.strides,
                        );
                        self.unit.pack(
                            from.from(line, 0),
                            to.from(0, it.depth(index)),
                            [lines, channels],
                        );
                    }
                    let mut zero = 0.0;
                    let end = to.from(0, it.depth(class.taps.len()));
                    self.unit.pack(MatRef::new(&raw mut zero, [0, 0]), end, [lines, 1]);
                }
            }
        });
        Ok(())
    }

    fn tasks(&self) -> Option<usize> {
        Some(self.tasks.count)
    }
}
