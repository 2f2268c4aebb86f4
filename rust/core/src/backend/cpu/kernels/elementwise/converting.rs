//! A chain that also writes some of its outputs in bfloat16, band by band, while each band is in the L1 cache.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Chain;
use crate::backend::cpu::Address;
use crate::backend::cpu::kernels::Converter;
use crate::backend::cpu::tasks::{Cuts, MAX_TASKS};

pub(super) struct Converting {
    /// Each with the output that it reads. Their forms follow the chain's outputs in this order.
    converters: Vec<(usize, Converter)>,
    /// Over the rows of their matrices, which have so many columns.
    bands: Cuts,
    columns: usize,
}

impl Converting {
    /// As [`Kernel::adopt`](crate::backend::cpu::Kernel::adopt).
    pub fn adopt(chain: &mut Chain, output: usize, converter: &Converter) -> bool {
        let found =
            converter.bands(chain.position(chain.tasks.extent())).filter(|_| chain.sink.is_none());
        let Some((bands, columns)) = found else { return false };
        let this = chain
            .converting
            .get_or_insert_with(|| Box::new(Self { converters: Vec::new(), bands, columns }));
        if this.columns == columns {
            this.converters.push((output, converter.clone()));
        }
        this.columns == columns
    }

    /// Where a band lies in the output.
    fn span(&self, band: usize) -> Range<usize> {
        let rows = self.bands.piece(band);
        rows.start * self.columns..rows.end * self.columns
    }

    /// A band that the blocks of two tasks share is converted after both have finished.
    ///
    /// # Safety
    /// As for [`Kernel::run`](crate::backend::cpu::Kernel::run).
    pub unsafe fn run(&self, chain: &Chain, operands: &[Address]) {
        let (outputs, forms) = operands[chain.sources.len()..].split_at(chain.outputs.len());
        let convert = |band: usize| {
            let mut forms = forms;
            for (output, converter) in &self.converters {
                // SAFETY: the caller's contract. Each band is converted once, when all of it has been written.
                unsafe { converter.convert_band(outputs[*output], forms, band) };
                forms = &forms[converter.forms()..];
            }
        };
        let (shared, count) = ([const { AtomicUsize::new(0) }; MAX_TASKS], AtomicUsize::new(0));
        chain.tasks.run(|blocks| {
            let (start, end) = (chain.position(blocks.start), chain.position(blocks.end));
            let (mut band, mut next) =
                (first(0..self.bands.count, |it| self.span(it).start >= start), blocks.start);
            while band < self.bands.count && self.span(band).end <= end {
                let enough =
                    first(next..blocks.end, |it| chain.position(it) >= self.span(band).end);
                // SAFETY: the caller's contract, and no other task has these blocks.
                unsafe { chain.run_task(operands, next..enough) };
                convert(band);
                (band, next) = (band + 1, enough);
            }
            // SAFETY: as above.
            unsafe { chain.run_task(operands, next..blocks.end) };
            if band < self.bands.count && self.span(band).start < end {
                shared[count.fetch_add(1, Relaxed)].store(band, Relaxed);
            }
        });
        let count = count.into_inner();
        Cuts::new(count, 1, count)
            .run(|some| shared[some].iter().for_each(|band| convert(band.load(Relaxed))));
    }
}

/// The first number for which `holds` does, as it must for all later ones, or else the end.
fn first(mut range: Range<usize>, holds: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start.midpoint(range.end);
        range = if holds(middle) { range.start..middle } else { middle + 1..range.end };
    }
    range.start
}
