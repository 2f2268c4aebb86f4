//! Tracing a function that uses tensors from outside.
//!
//! Each outside tensor gets a stand-in, which takes the trace's reads and writes, so tracing changes
//! nothing. At the end, what was read of the stand-ins becomes the plan's inputs and guards, and how
//! they differ from their originals becomes its effects.

mod argument;
mod effects;
mod interface;
mod outline;
mod overlap;
mod session;
mod twins;
mod uploads;

use rustc_hash::FxHashSet;

pub use argument::{Argument, Slice};
pub(crate) use interface::{Effect, Interface, NewGrad, Sharing, Source};
pub use outline::{Given, Outline, OutlineNode, outline};
pub use session::{add_float_argument, note_array_read};
pub(crate) use session::{grad_of, twin_of};

use crate::error::Error;
use crate::graph::{Graph, recorder};
use crate::replay::Executable;
use crate::tensor::Tensor;

/// Traces `function` on stand-ins for `arguments`, and compiles it. Nothing is computed, and no
/// tensor changes. A float argument is given as a 0-d `F64` tensor.
///
/// Arguments are passed by value. If one turns out to share its storage with something that the
/// function changes, `function` is traced again with that very tensor, which the plan then requires.
/// If an [`Argument::Slice`] turns out to feed the GPU, it is traced again with that there from the
/// start, so that all which it does with the argument is done there.
pub fn compile<E: From<Error>>(
    arguments: &[Argument<'_>],
    mut function: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E>,
) -> Result<Executable, E> {
    let mut traced = trace(arguments, &mut function, &[]);
    let uploads = match &traced {
        Ok((graph, interface)) if interface.uses_gpu => {
            uploads::wanted(graph, interface, arguments)
        }
        Err(_) if recorder::was_misplaced() => uploads::all(arguments),
        _ => Vec::new(),
    };
    if !uploads.is_empty() {
        let uploaded = trace(arguments, &mut function, &uploads);
        // An array that also meets tensors on the CPU cannot move, and then the first trace stands.
        if uploaded.is_ok() || traced.is_err() || !recorder::was_misplaced() {
            traced = uploaded;
        }
    }
    let (graph, interface) = traced?;
    Ok(Executable::new(graph, interface)?)
}

fn trace<E: From<Error>>(
    arguments: &[Argument<'_>],
    function: &mut impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E>,
    uploads: &[usize],
) -> Result<(Graph, Interface), E> {
    let mut pinned = FxHashSet::default();
    loop {
        let trace = session::Trace::begin(pinned.clone(), uploads.to_vec())?;
        let stand_ins = arguments.iter().map(session::add_argument);
        let results = function(&stand_ins.collect::<Result<Vec<_>, _>>()?)?;
        let (mut graph, mut interface) = effects::collect(trace, &results)?;
        interface.check_writes(arguments)?;
        let known = pinned.len();
        pinned.extend(interface.shared_storages(arguments));
        if pinned.len() == known {
            interface.accesses.check(arguments)?;
            for state in &interface.captured {
                if let (Some(output), Some(range)) = (state.output, &state.storage.foreign)
                    && interface.accesses.reserve(range, arguments)
                {
                    graph.outputs[output].replaces = Some(state.input);
                }
            }
            return Ok((graph, interface));
        }
    }
}
