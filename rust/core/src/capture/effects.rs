//! Ends a trace, by turning every way in which the stand-ins have changed into an effect.

use rustc_hash::FxHashSet;

use super::argument::Owner;
use super::interface::{CapturedStorage, Effect, Interface, NewGrad, address_of};
use super::session::{Outsider, Session, Trace};
use crate::error::Result;
use crate::graph::{Graph, Output, recorder};
use crate::tensor::{GradSlot, History, Layout, Tensor, Tracking, Value};

#[derive(Default)]
struct Outputs(Vec<Output>);

impl Outputs {
    fn add(
        &mut self,
        value: &Value,
        layout: Option<Layout>,
        replaces: Option<usize>,
    ) -> Result<usize> {
        self.0.push(Output {
            value: recorder::id_of(value)?,
            layout,
            replaces,
            device: value.device,
        });
        Ok(self.0.len() - 1)
    }
}

pub(super) fn collect(trace: Trace, results: &[Tensor]) -> Result<(Graph, Interface)> {
    let results = results.iter().map(Tensor::read).collect::<Result<Vec<_>>>()?;
    let mut session = trace.session();
    let mut interface = std::mem::take(&mut session.interface);
    let (mut outputs, mut changed) = (Outputs::default(), FxHashSet::default());
    // A gradient comes after its tensor, and is found through it, so it must be changed first.
    for outsider in session.outsiders.iter().rev() {
        let (owner, storage) = (&outsider.owner, outsider.stand_in.state().storage.clone());
        let is_passed = !matches!(owner, Owner::Captured(_));
        let mut effects = Vec::new();
        if is_passed && storage.version() > 0 {
            let layout = Some(storage.layout.clone());
            effects.push(Effect::Write(outputs.add(&storage.load(), layout, None)?));
        }
        effects.extend(new_tracking(outsider).map(Effect::Track));
        effects.extend(new_grad(&session, outsider, &mut outputs)?.map(Effect::SetGrad));
        let matters = !effects.is_empty() || outsider.stand_in.tracking() == Tracking::Leaf;
        if matches!(owner, Owner::Argument(index) if interface.floats.contains(index)) {
            // A float has no storage to share.
        } else if is_passed {
            interface.passed.push((owner.clone(), matters));
        } else if !effects.is_empty() {
            changed.insert(address_of(&storage));
        }
        interface.effects.extend(effects.into_iter().map(|effect| (owner.clone(), effect)));
    }
    interface.effects.sort_by_key(|(_, effect)| !matches!(effect, Effect::Write(_)));

    let mut storages: Vec<_> = session.storages.into_values().collect();
    storages.sort_by_key(|storage| storage.input);
    for storage in storages {
        // Foreign memory may overlap an argument, so it is written only by the commit.
        let replaces = (!storage.real.is_foreign()).then_some(storage.input);
        let add = || outputs.add(&storage.twin.load(), Some(storage.real.layout.clone()), replaces);
        let output = (storage.twin.version() > 0).then(add).transpose()?;
        let is_changed = output.is_some() || changed.contains(&address_of(&storage.twin));
        interface.captured.push(CapturedStorage {
            storage: storage.real,
            input: storage.input,
            output,
            is_changed,
        });
    }
    interface.captured.sort_by_key(|state| address_of(&state.storage));
    for result in &results {
        interface.results.push((outputs.add(result, None, None)?, result.requires_grad()));
    }
    let mut graph = trace.end();
    graph.outputs = outputs.0;
    interface.uses_gpu = graph.uses_gpu();
    Ok((graph, interface))
}

fn new_tracking(outsider: &Outsider) -> Option<Tracking> {
    let now = outsider.stand_in.state().history.clone();
    let is_same = match (&outsider.history, &now) {
        (History::Computed(old), History::Computed(new)) => old.is(new),
        (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
    };
    (!is_same).then(|| outsider.stand_in.tracking())
}

fn new_grad(
    session: &Session,
    outsider: &Outsider,
    outputs: &mut Outputs,
) -> Result<Option<NewGrad>> {
    let slot = outsider.stand_in.state().grad.clone();
    let grad = match (slot, &outsider.grad) {
        (GradSlot::Outside, _) | (GradSlot::Empty, Some(None)) => return Ok(None),
        (GradSlot::Filled(new), Some(Some(old))) if new.id() == old.id() => return Ok(None),
        (GradSlot::Empty, _) => return Ok(Some(NewGrad::Nothing)),
        (GradSlot::Filled(grad), _) => grad,
    };
    if let Some(&place) = session.places.get(&grad.id())
        && let Owner::Captured(real) = &session.outsiders[place].owner
    {
        return Ok(Some(NewGrad::Captured(real.clone())));
    }
    let value = grad.read()?;
    let output = outputs.add(&value, Some(outsider.stand_in.memory_layout()), None)?;
    Ok(Some(NewGrad::Computed { output, tracked: value.requires_grad() }))
}
