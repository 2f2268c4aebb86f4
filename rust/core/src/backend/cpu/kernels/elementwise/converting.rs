//! A chain that also writes some of its outputs in bfloat16, band by band, while each band is in the cache.
//!
//! If nothing reads the floats of such an output, all bands of a thread take the same place in it, and never
//! leave the cache.

use smallvec::SmallVec;

use super::Chain;
use crate::backend::cpu::Address;
use crate::backend::cpu::kernels::Converter;
use crate::backend::cpu::tasks::{Cuts, FEW, Slots};

struct Converted {
    output: usize,
    converter: Converter,
    /// Its floats are not kept.
    is_dropped: bool,
}

pub(super) struct Converting {
    /// Their forms follow the chain's outputs in this order.
    converted: Vec<Converted>,
    /// The rows of a band, and the columns of the matrices.
    band: [usize; 2],
    /// Its tasks are over the rows, and a slot is the place of a band in a dropped output.
    slots: Slots,
}

impl Converting {
    /// As [`Kernel::adopt`](crate::backend::cpu::Kernel::adopt).
    pub fn adopt(chain: &mut Chain, output: usize, converter: &Converter, is_read: bool) -> bool {
        let Some(band @ [height, columns]) = converter.band(chain.len) else { return false };
        let tasks = Cuts::new(chain.len / columns, Converter::ROWS, chain.tasks.count);
        if chain.sink.is_some() || tasks.count < chain.tasks.count.min(FEW) {
            return false;
        }
        let slots = Slots::new(tasks, height * columns * size_of::<f32>());
        let this = chain
            .converting
            .get_or_insert_with(|| Box::new(Self { converted: Vec::new(), band, slots }));
        if this.band == band {
            let is_dropped = !is_read && slots.bytes() < chain.len * size_of::<f32>();
            this.converted.push(Converted { output, converter: converter.clone(), is_dropped });
        }
        this.band == band
    }

    pub fn drops(&self, output: usize) -> bool {
        self.converted.iter().any(|it| it.output == output && it.is_dropped)
    }

    pub fn tasks(&self) -> usize {
        self.slots.tasks.count
    }

    pub fn method(&self) -> String {
        let drops = self.converted.iter().any(|it| it.is_dropped);
        format!(
            "converts its result{}, {} tasks",
            if drops { " and drops the floats" } else { "" },
            self.tasks()
        )
    }

    /// # Safety
    /// As for [`Kernel::run`](crate::backend::cpu::Kernel::run).
    pub unsafe fn run(&self, chain: &Chain, operands: &[Address]) {
        let ([height, columns], first_output) = (self.band, chain.sources.len());
        self.slots.run(Address::NULL, |rows, slot| {
            let mut moved = SmallVec::<[Address; 32]>::from_slice(operands);
            for top in rows.clone().step_by(height) {
                let band = top..rows.end.min(top + height);
                for it in self.converted.iter().filter(|it| it.is_dropped) {
                    let start = operands[first_output + it.output].at::<u8>(slot.0.addr());
                    moved[first_output + it.output] =
                        Address(start.wrapping_sub(top * columns * size_of::<f32>()));
                }
                let (outputs, mut forms) = moved[first_output..].split_at(chain.outputs.len());
                // SAFETY: the caller's contract. No other task has these rows, or this slot, which lies within
                // each dropped output.
                unsafe {
                    chain.run_task(&moved, band.start * columns..band.end * columns);
                    for Converted { output, converter, .. } in &self.converted {
                        converter.convert_rows(outputs[*output], forms, band.clone());
                        forms = &forms[converter.forms()..];
                    }
                }
            }
        });
    }
}
