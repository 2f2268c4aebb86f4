//! Ends a trace, by turning every way in which the stand-ins have changed into an effect.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};

use super::boundary;
use super::interface::{CapturedStorage, Effect, Interface, NewGrad, Passed, Sharing};
use super::overlap::Memory;
use crate::base::{Error, Layout, Result, ensure};
use crate::ir::{Graph, Output};
use crate::tensor::stand_in::{External, Owner, Session, Trace, address_of};
use crate::tensor::{GradSlot, History, Tensor, Tracking};
use crate::value::recorder::{self, untraced};
use crate::value::{Counter, Storage, Value};

#[derive(Default)]
pub(super) struct Outputs(Vec<Output>);

impl Outputs {
    pub fn add(
        &mut self,
        value: &Value,
        layout: Option<Layout>,
        replaces: Option<usize>,
    ) -> Result<usize> {
        self.0.push(Output {
            value: recorder::id_of(value)?,
            layout,
            replaces,
            may_be_rows: false,
            device: value.device,
        });
        Ok(self.0.len() - 1)
    }

    /// The graph of the trace, with these outputs.
    pub fn end(self, trace: Trace) -> Graph {
        let mut graph = trace.end();
        graph.outputs = self.0;
        graph
    }
}

pub(super) fn collect(trace: Trace, results: &[Tensor]) -> Result<(Graph, Interface)> {
    let mut values = results.iter().map(Tensor::read).collect::<Result<Vec<_>>>()?;
    let mut session = trace.session();
    let mut trial = session.trial.take();
    if let Some(trial) = &mut trial {
        let tried = trial.results.iter().map(|(tensor, _)| tensor.id());
        if tried.eq(results.iter().map(Tensor::id).take(trial.results.len())) {
            values.splice(..trial.results.len(), trial.results.iter().map(|it| it.1.clone()));
        } else {
            let message = "the function returned other tensors than it gave to prepare_backward";
            trial.refuse(Error::Trace(message.into()));
        }
    }
    let guards = std::mem::take(&mut session.guards);
    let mut interface = Interface { guards, ..Interface::default() };
    let (mut outputs, mut changed) = (Outputs::default(), FxHashSet::default());
    // What follows reads the stand-ins too, so their uses are noted first.
    note_accesses(&session, &mut interface);
    let mut grads = NewGrads::new(&session);
    // A gradient comes after its tensor, and is found through it, so it must be changed first.
    for external in session.externals.iter().rev() {
        let (owner, storage) = (&external.owner, external.stand_in.state().storage.clone());
        let is_passed = !matches!(owner, Owner::Captured(_));
        let mut effects = Vec::new();
        refuse_new_observers(external)?;
        let is_written = is_passed && storage.writes() > 0;
        if is_written {
            let output = outputs.add(&storage.load(), Some(storage.layout.clone()), None)?;
            effects
                .push(Effect::Write { output, is_counted: Counter::default().get(&storage) > 0 });
        }
        effects.extend(new_tracking(external).map(Effect::Track));
        effects.extend(grads.of(external, &mut outputs)?.map(Effect::SetGrad));
        let matters = !effects.is_empty() || external.stand_in.tracking() == Tracking::Leaf;
        if matches!(owner, Owner::Argument(index) if interface.guards.floats.contains(index)) {
            // A float has no storage to share.
        } else if is_passed {
            let must_be_contiguous = is_written && storage.uses.strides_matter.load(Relaxed);
            interface.passed.push(Passed {
                owner: owner.clone(),
                is_changed: matters,
                must_be_contiguous,
            });
        } else if !effects.is_empty() {
            changed.insert(address_of(&storage));
        }
        interface.effects.extend(effects.into_iter().map(|effect| (owner.clone(), effect)));
    }
    interface.effects.sort_by_key(|(_, effect)| match effect {
        Effect::Write { .. } => 0,
        Effect::Track(_) => 1,
        Effect::SetGrad(_) => 2,
    });

    let mut storages: Vec<_> = session.storages.values().collect();
    storages.sort_by_key(|storage| storage.input);
    for storage in storages {
        // Foreign memory may overlap an argument, so it is replaced only once it is known not to.
        let replaces = storage.real.foreign.is_none().then_some(storage.input);
        let add =
            || outputs.add(&storage.proxy.load(), Some(storage.real.layout.clone()), replaces);
        let output = (storage.proxy.writes() > 0).then(add).transpose()?;
        let is_changed = output.is_some() || changed.contains(&address_of(&storage.proxy));
        let used = storage.counters.iter().filter(|[_, proxy]| proxy.get(&storage.proxy) > 0);
        interface.captured.push(CapturedStorage {
            counters: used.map(|[real, _]| real.clone()).collect(),
            storage: storage.real.clone(),
            input: storage.input,
            output,
            is_changed,
        });
    }
    interface.captured.sort_by_key(|state| address_of(&state.storage));
    for result in &values {
        interface.results.push((outputs.add(result, None, None)?, result.requires_grad()));
    }
    let graph = match trial {
        Some(trial) => boundary::end(trace, trial, &session, outputs, &mut interface)?,
        None => outputs.end(trace),
    };
    interface.guards.uses_gpu = graph.uses_gpu();
    Ok((graph, interface))
}

fn note_accesses(session: &Session, interface: &mut Interface) {
    for (addresses, time) in interface.guards.arrays.drain(..) {
        interface.accesses.add_array(addresses, time);
    }
    for external in session.externals.iter().filter(|it| !matches!(it.owner, Owner::Captured(_))) {
        let storage = external.stand_in.state().storage.clone();
        interface.accesses.add(Memory::Passed(external.owner.clone()), &storage);
    }
    for storage in session.storages.values() {
        if let Some(range) = storage.real.foreign.clone() {
            interface.accesses.add(Memory::Fixed(range, "a captured tensor"), &storage.proxy);
        }
    }
}

fn refuse_new_observers(external: &External) -> Result<()> {
    let (hooks, retains) = external.observers;
    let is_same =
        external.stand_in.hooks().len() <= hooks && external.stand_in.retains_grad()? <= retains;
    ensure!(
        is_same || external.real.is_none(),
        Trace,
        "the function leaves a hook or retain_grad() on {}, which a replay would not do; call that \
         outside the function, or remove the hook before it returns",
        external.owner
    );
    Ok(())
}

fn new_tracking(external: &External) -> Option<Tracking> {
    let now = external.stand_in.state().history.clone();
    let is_same = match (&external.history, &now) {
        (History::Computed(old), History::Computed(new)) => old.is(new),
        (old, new) => std::mem::discriminant(old) == std::mem::discriminant(new),
    };
    (!is_same).then(|| external.stand_in.tracking())
}

/// What a stand-in's `grad` has become, if that is not what it was.
fn changed_grad(external: &External) -> Option<Option<Tensor>> {
    match (external.stand_in.state().grad.clone(), &external.grad) {
        (GradSlot::Outside, _) | (GradSlot::Empty, Some(None)) => None,
        (GradSlot::Filled(new), Some(Some(old))) if new.id() == old.id() => None,
        (GradSlot::Rows(_), _) => unreachable!("no plan runs inside a trace"),
        (GradSlot::Empty, _) => Some(None),
        (GradSlot::Filled(grad), _) => Some(Some(grad)),
    }
}

/// Whose memory a storage of the trace is, if a gradient does not have it to itself.
enum Holder {
    /// It stands for a captured storage.
    Captured(Arc<Storage>),
    Passed(Owner),
    /// One new gradient lies in it.
    Grad,
    /// Several do. This is its output, once it has one.
    Grads(Option<usize>),
}

/// Makes the effects that set gradients, which keep the memory that they share in the trace.
struct NewGrads<'a> {
    session: &'a Session,
    holders: FxHashMap<usize, Holder>,
}

impl<'a> NewGrads<'a> {
    fn new(session: &'a Session) -> Self {
        let mut holders = FxHashMap::default();
        for grad in session.externals.iter().filter_map(changed_grad).flatten() {
            holders
                .entry(grad.storage_id())
                .and_modify(|it| *it = Holder::Grads(None))
                .or_insert(Holder::Grad);
        }
        for external in &session.externals {
            holders.insert(external.stand_in.storage_id(), Holder::Passed(external.owner.clone()));
        }
        for storage in session.storages.values() {
            holders.insert(address_of(&storage.proxy), Holder::Captured(storage.real.clone()));
        }
        Self { session, holders }
    }

    fn of(&mut self, external: &External, outputs: &mut Outputs) -> Result<Option<NewGrad>> {
        let Some(grad) = changed_grad(external) else { return Ok(None) };
        let Some(grad) = grad else { return Ok(Some(NewGrad::Nothing)) };
        if let Some(&place) = self.session.places.get(&grad.id())
            && let Owner::Captured(real) = &self.session.externals[place].owner
        {
            return Ok(Some(NewGrad::Captured(real.clone())));
        }
        let (storage, views, logical) = {
            let state = grad.state();
            (state.storage.clone(), state.views.clone(), state.logical.clone())
        };
        let tracked = grad.requires_grad()?;
        let mut add_whole = || outputs.add(&storage.load(), Some(storage.layout.clone()), None);
        let (owner, output) = match self.holders.get_mut(&grad.storage_id()) {
            Some(Holder::Captured(real)) => {
                (Some(Owner::Captured(untraced(|| Tensor::on_all_of(real.clone())))), None)
            }
            // An array may take the place of the tensor.
            Some(Holder::Passed(owner)) => (Some(owner.clone()), Some(add_whole()?)),
            Some(Holder::Grads(Some(output))) => (None, Some(*output)),
            Some(Holder::Grads(output)) => (None, Some(*output.insert(add_whole()?))),
            Some(Holder::Grad) | None => {
                let layout = Some(external.stand_in.memory_layout());
                let output = outputs.add(&grad.read()?, layout, None)?;
                outputs.0[output].may_be_rows = !tracked;
                return Ok(Some(NewGrad::Computed { output, tracked }));
            }
        };
        Ok(Some(NewGrad::Shared(Box::new(Sharing { owner, output, views, logical, tracked }))))
    }
}
