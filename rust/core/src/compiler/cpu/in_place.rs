//! Lets an update of state write over the old state, where that cannot be seen: after the last
//! instruction that can fail, and after the last read of the old value. Any other update goes to a
//! spare buffer, which the commit swaps in.

use rustc_hash::FxHashMap;

use super::program::{Home, Program};
use crate::ir::{Op, Output};

/// Writes into parts of an input, one after another, each the last use of the one before. If the
/// result of a further one replaces the input, all can run in its memory.
struct Chain {
    input: usize,
    temporaries: Vec<usize>,
}

pub(super) fn run(program: &mut Program, outputs: &[Output]) {
    let last_uses = program.last_uses();
    let first_safe =
        program.calls.iter().rposition(|call| call.can_fail).map_or(0, |last| last + 1);
    // By their last temporaries.
    let mut chains: FxHashMap<usize, Chain> = FxHashMap::default();
    for (index, call) in program.calls.iter().enumerate().skip(first_safe) {
        let frees = |buffer: usize, position| {
            last_uses[buffer] <= index && call.may_reuse(buffer, position)
        };
        let is_partial = matches!(call.op, Some(Op::Scatter(_) | Op::Update(_)));
        let old = call.inputs.first().map(|it| it.buffer).filter(|&it| is_partial && frees(it, 0));
        let chain = old.and_then(|old| match program.buffers[old].home {
            Home::Input(input) if input == old => Some(Chain { input, temporaries: Vec::new() }),
            _ => chains.remove(&old),
        });
        for (position, result) in call.outputs.iter().enumerate() {
            if let Home::Output(output) = program.buffers[result.buffer].home
                && let Some(input) = outputs[output].replaces
            {
                let earlier = chain.as_ref().filter(|chain| chain.input == input);
                if earlier.is_some() || frees(input, position) {
                    let temporaries = earlier.iter().flat_map(|chain| &chain.temporaries);
                    for &buffer in temporaries.chain([&result.buffer]) {
                        program.buffers[buffer].home = Home::Input(input);
                    }
                }
            }
        }
        if let Some(mut chain) = chain
            && let result = call.outputs[0].buffer
            && matches!(program.buffers[result].home, Home::Arena)
            && program.buffers[result].bytes == program.buffers[chain.input].bytes
        {
            chain.temporaries.push(result);
            chains.insert(result, chain);
        }
    }
}
