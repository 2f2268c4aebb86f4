//! Finds runs of small calls that touch none of one another's memory, such as the updates of a model's
//! parameters. The threads can then share those out in one fork-join.

use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashSet;

use super::memory::Arena;
use super::pipeline::cycles;
use super::program::{Call, Home, Program};
use crate::plan::{Action, Member, Pipeline, Wave};

/// The most calls of a wave, which keeps the search quick.
const MAX_MEMBERS: usize = 256;

/// Some buffers, by the memory that they lie in.
#[derive(Default)]
struct Touched {
    inputs: FxHashSet<usize>,
    outputs: FxHashSet<usize>,
    arena: Vec<Range<usize>>,
}

impl Touched {
    fn add(&mut self, program: &Program, arena: &Arena, buffer: usize) {
        match program.buffers[buffer].home {
            Home::Input(input) => _ = self.inputs.insert(input),
            Home::Output(output) => _ = self.outputs.insert(output),
            Home::Arena => self.arena.push(span(program, arena, buffer)),
            Home::Constant(_) => {}
        }
    }

    fn overlaps(&self, program: &Program, arena: &Arena, buffer: usize) -> bool {
        match program.buffers[buffer].home {
            Home::Input(input) => self.inputs.contains(&input),
            Home::Output(output) => self.outputs.contains(&output),
            Home::Arena => {
                let own = span(program, arena, buffer);
                self.arena.iter().any(|other| own.start < other.end && other.start < own.end)
            }
            Home::Constant(_) => false,
        }
    }
}

fn span(program: &Program, arena: &Arena, buffer: usize) -> Range<usize> {
    arena.offsets[buffer]..arena.offsets[buffer] + program.buffers[buffer].bytes
}

fn member(index: usize, call: &Call) -> Option<Member> {
    let Action::Kernel(kernel) = &call.action else { return None };
    let suits = !call.can_fail
        && call.scratch.is_none()
        && call.inputs.len() + call.outputs.len() < Pipeline::MAX_OPERANDS;
    Some(Member { index, tasks: kernel.tasks().filter(|_| suits)?, cycles: cycles(call) })
}

pub(super) fn find(program: &Program, arena: &Arena) -> Vec<Wave> {
    let (mut waves, mut first) = (Vec::new(), 0);
    while first < program.calls.len() {
        let (mut members, [mut read, mut written]) = (Vec::new(), <[Touched; 2]>::default());
        for (index, call) in program.calls.iter().enumerate().skip(first).take(MAX_MEMBERS) {
            let Some(new) = member(index, call) else { break };
            let mut operands = call.inputs.iter().chain(&call.outputs);
            if operands.any(|it| written.overlaps(program, arena, it.buffer))
                || call.outputs.iter().any(|it| read.overlaps(program, arena, it.buffer))
            {
                break;
            }
            call.inputs.iter().for_each(|it| read.add(program, arena, it.buffer));
            call.outputs.iter().for_each(|it| written.add(program, arena, it.buffer));
            members.push(new);
        }
        let next = first + members.len().max(1);
        members.sort_by_key(|member| Reverse(member.cycles));
        waves.extend(Wave::new(first, members));
        first = next;
    }
    waves
}
