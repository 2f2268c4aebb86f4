//! Lets an update of state write over the old state, where that cannot be seen: after the last
//! instruction that can fail, and after the last read of the old value. Any other update goes to a
//! spare buffer, which the commit swaps in.

use super::program::{Home, Program};
use crate::graph::Output;

pub(super) fn run(program: &mut Program, outputs: &[Output]) {
    let last_uses = program.last_uses();
    let first_safe =
        program.calls.iter().rposition(|call| call.can_fail).map_or(0, |last| last + 1);
    for (index, call) in program.calls.iter().enumerate().skip(first_safe) {
        for (position, result) in call.outputs.iter().enumerate() {
            if let Home::Output(output) = program.buffers[result.buffer].home
                && let Some(input) = outputs[output].replaces
                && last_uses[input] <= index
                && call.may_reuse(input, position)
            {
                program.buffers[result.buffer].home = Home::Input(input);
            }
        }
    }
}
