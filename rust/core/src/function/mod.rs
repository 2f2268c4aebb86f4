//! A compiled function: tracing it, the effects that it has on tensors, and its call.
//!
//! What a trace read of its stand-ins becomes the plan's inputs and guards, and how they differ from
//! their originals at the end becomes its effects.

mod backward;
mod boundary;
mod effects;
mod executable;
mod interface;
mod outline;
mod overlap;
mod publish;
mod uploads;
mod usage;

use rustc_hash::FxHashSet;

pub use executable::{Executable, Results, Workspace};
pub(crate) use interface::{Effect, Interface, NewGrad, Sharing};
pub use outline::{Given, Outline, OutlineNode, outline};
pub use usage::{Outside, Usage};

use crate::base::Error;
use crate::compiler::CompileOptions;
use crate::ir::Graph;
use crate::tensor::Tensor;
use crate::tensor::stand_in::{Argument, Trace, add_argument};
use crate::value::recorder;

/// Traces `function` on stand-ins for `arguments`, and compiles it. Only what it reads is computed,
/// and no tensor changes. A float argument is given as a 0-d `F64` tensor.
///
/// Arguments are passed by value. If one turns out to share its storage with something that the
/// function changes, `function` is traced again with that very tensor, which the plan then requires.
/// If an [`Argument::Slice`] turns out to feed the GPU, it is traced again with that there from the
/// start, so that all which it does with the argument is done there.
///
/// The results are differentiable if `function` ends with [`prepare_backward`](crate::prepare_backward).
pub fn compile<E: From<Error>>(
    arguments: &[Argument<'_>],
    function: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E>,
) -> Result<Executable, E> {
    compile_with(CompileOptions::default(), arguments, function)
}

pub(crate) fn compile_with<E: From<Error>>(
    options: CompileOptions,
    arguments: &[Argument<'_>],
    mut function: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E>,
) -> Result<Executable, E> {
    let mut traced = trace(arguments, &mut function, &[]);
    let uploads = match &traced {
        Ok((graph, interface)) if interface.guards.uses_gpu => {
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
    Ok(Executable::new(graph, interface, options)?)
}

/// The graph as it was traced, which is the same on every device.
pub(crate) fn trace<E: From<Error>>(
    arguments: &[Argument<'_>],
    function: &mut impl FnMut(&[Tensor]) -> Result<Vec<Tensor>, E>,
    uploads: &[usize],
) -> Result<(Graph, Interface), E> {
    let mut pinned = FxHashSet::default();
    loop {
        let trace = Trace::begin(pinned.clone(), uploads.to_vec())?;
        let stand_ins = arguments.iter().map(add_argument);
        let results = function(&stand_ins.collect::<Result<Vec<_>, _>>()?)?;
        let arguments = &trace.all_arguments(arguments)?;
        let (mut graph, mut interface) = effects::collect(trace, &results)?;
        interface.check_writes(arguments)?;
        let known = pinned.len();
        pinned.extend(interface.shared_storages(arguments));
        if pinned.len() == known {
            interface.accesses.check_fixed()?;
            interface.accesses.check_passed(arguments)?;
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
