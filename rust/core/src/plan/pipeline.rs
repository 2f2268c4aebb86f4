//! Several instructions that run one after another on each slab of a batch, in one fork-join.
//! What only they read never leaves the cache of the thread that made it.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::{Action, Instruction, Place};
use crate::backend::cpu::{Address, Converter, threads};
use crate::backend::profile;
use crate::base::lock;

/// How far an operand moves, in bytes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Advance {
    /// From one slab to the next. An operand that every slab reads whole has 0.
    PerSlab(usize),
    /// From one task to the next: each task adds up the partial sums of its slabs in a place of its
    /// own.
    PerTask(usize),
}

pub(crate) struct Pipeline {
    /// The instructions of a slab, and then those of the last slab if it is shorter. Their inputs
    /// are the pipeline's operands, and their arena is the thread's part of [`Locals`].
    pub bodies: Vec<Vec<Instruction>>,
    pub advances: Vec<Advance>,
    /// For each output, the inputs whose memory it may take.
    pub reusable_inputs: Vec<Vec<usize>>,
    pub slabs: usize,
    /// With fewer tasks than slabs, the bodies add to sums that start at zero.
    pub tasks: usize,
    pub local_bytes: usize,
    /// Their forms are the operands after those that have `advances`.
    pub conversions: Vec<SlabConversion>,
}

/// The rounding of each slab of an output to bfloat16, for products after the pipeline.
pub(crate) struct SlabConversion {
    pub operand: usize,
    /// Those of a slab.
    rows: usize,
    converter: Converter,
}

/// The memory in which threads keep the temporaries of their slabs. All pipelines share it.
#[derive(Clone, Copy)]
pub(crate) struct Locals {
    pub start: Address,
    /// The threads that have a part, and the bytes of each.
    pub threads: usize,
    pub bytes: usize,
}

impl Pipeline {
    /// The most operands of an instruction in a pipeline, with its scratch.
    pub const MAX_OPERANDS: usize = 48;

    /// As [`Kernel::adopt`](crate::backend::cpu::Kernel::adopt), for an operand of so many bytes. Each slab must
    /// have whole tiles of it.
    pub fn adopt(&mut self, operand: usize, bytes: usize, converter: &Converter) -> bool {
        let band = converter.band(bytes / size_of::<f32>());
        let (Some([_, columns]), Advance::PerSlab(step)) = (band, self.advances[operand]) else {
            return false;
        };
        let row_bytes = columns * size_of::<f32>();
        let suits = step.is_multiple_of(Converter::ROWS * row_bytes);
        if suits {
            let (rows, converter) = (step / row_bytes, converter.clone());
            self.reusable_inputs.extend((0..converter.forms()).map(|_| Vec::new()));
            self.conversions.push(SlabConversion { operand, rows, converter });
        }
        suits
    }

    /// # Safety
    /// As for [`crate::backend::cpu::Kernel::run`], and `locals` must be ours, with at least
    /// `local_bytes` for each thread.
    pub unsafe fn run(&self, operands: &[Address], locals: Locals) {
        // SAFETY: the caller's contract.
        let run = |task| unsafe { self.run_task(operands, locals, task, |_| {}) };
        threads::run_on(locals.threads, self.tasks, &run);
    }

    /// As [`Pipeline::run`]. The profile gets the time of the whole, divided among the instructions
    /// as the time of the threads was.
    pub unsafe fn run_profiled(&self, operands: &[Address], locals: Locals) {
        let body = &self.bodies[0];
        let spent = Mutex::new(vec![Duration::ZERO; body.len()]);
        let mut start = Instant::now();
        threads::run_on(locals.threads, self.tasks, &|task| {
            let (mut own, mut last) = (vec![Duration::ZERO; body.len()], Instant::now());
            let note = |index: usize| {
                let now = Instant::now();
                own[index] += now - std::mem::replace(&mut last, now);
            };
            // SAFETY: the caller's contract.
            unsafe { self.run_task(operands, locals, task, note) };
            lock(&spent).iter_mut().zip(own).for_each(|(total, own)| *total += own);
        });
        let (elapsed, spent) = (start.elapsed(), lock(&spent));
        let total = spent.iter().sum::<Duration>().max(Duration::from_nanos(1));
        for (instruction, part) in body.iter().zip(spent.iter()) {
            let end = start + elapsed.mul_f64(part.div_duration_f64(total));
            profile::note(&instruction.work, instruction.phase, [start, end]);
            start = end;
        }
    }

    /// # Safety
    /// As for [`Pipeline::run`].
    unsafe fn run_task(
        &self,
        operands: &[Address],
        locals: Locals,
        task: usize,
        mut after: impl FnMut(usize),
    ) {
        let shifted = |base: Address, bytes: usize| Address(base.0.wrapping_add(bytes));
        assert!(threads::lane() < locals.threads);
        let local = shifted(locals.start, threads::lane() * locals.bytes);
        for (&operand, &advance) in operands.iter().zip(&self.advances) {
            if let (Advance::PerTask(bytes), true) = (advance, self.tasks < self.slabs) {
                // SAFETY: the operand has this many bytes for each task.
                unsafe { shifted(operand, task * bytes).0.write_bytes(0, bytes) };
            }
        }
        let mut addresses = [Address::NULL; Self::MAX_OPERANDS];
        for slab in task * self.slabs / self.tasks..(task + 1) * self.slabs / self.tasks {
            let body = if slab + 1 == self.slabs { self.bodies.len() - 1 } else { 0 };
            for (index, Instruction { action, places, .. }) in self.bodies[body].iter().enumerate()
            {
                for (address, place) in addresses.iter_mut().zip(places) {
                    *address = match *place {
                        Place::Arena(offset) => shifted(local, offset),
                        Place::Input { index, offset } => match self.advances[index] {
                            Advance::PerSlab(bytes) => {
                                shifted(operands[index], slab * bytes + offset)
                            }
                            Advance::PerTask(bytes) => {
                                shifted(operands[index], task * bytes + offset)
                            }
                        },
                        Place::Constant(address) => address,
                        Place::Output { .. } => unreachable!("a body writes only operands"),
                    };
                }
                let Action::Kernel(kernel) = action else { unreachable!("pipelines do not nest") };
                // SAFETY: each operand was checked against its buffer for the last slab that it
                // serves. What a slab writes is its own, its task's or its thread's.
                let done = unsafe { kernel.run(&addresses[..places.len()]) };
                done.expect("no instruction of a pipeline can fail");
                after(index);
            }
            let mut forms = &operands[self.advances.len()..];
            for SlabConversion { operand, rows, converter } in &self.conversions {
                // SAFETY: the slab has written these rows, which are whole tiles or the last ones.
                unsafe {
                    converter.convert_rows(
                        operands[*operand],
                        forms,
                        slab * rows..(slab + 1) * rows,
                    )
                };
                forms = &forms[converter.forms()..];
                after(self.bodies[0].len() - 1);
            }
        }
    }
}
