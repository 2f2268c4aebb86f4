//! Reading numbers during a trace. They are computed at once, from constants and captured tensors.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use rustc_hash::{FxHashMap, FxHashSet};

use super::guards::Contents;
use super::session::{Session, with_session};
use crate::base::Result;
use crate::ir::{Graph, Node, Origin, ValueId};
use crate::memory::Array;
use crate::value::autodiff::with_grad;
use crate::value::recorder::{self, untraced};
use crate::value::{Data, Value, interpreter};

/// A value of up to so many elements is kept for later reads, so that a loop which tests each of its
/// steps does not compute them all again.
const MOST_KEPT_ELEMENTS: usize = 1 << 12;

/// All that a value is computed from.
#[derive(Default)]
struct Recipe {
    /// By their places in the graph.
    nodes: BTreeMap<usize, Node>,
    inputs: Vec<(usize, ValueId)>,
    values: FxHashMap<ValueId, Value>,
}

impl Recipe {
    /// `None` if the value depends on an input that is not `readable`.
    fn of(
        value: ValueId,
        graph: &Graph,
        known: &FxHashMap<ValueId, Value>,
        readable: &FxHashSet<usize>,
    ) -> Option<Self> {
        let (mut recipe, mut seen, mut pending) =
            (Self::default(), FxHashSet::default(), vec![value]);
        while let Some(value) = pending.pop() {
            match (known.get(&value), graph.origin(value)) {
                _ if !seen.insert(value) => {}
                (Some(known), _) => drop(recipe.values.insert(value, known.clone())),
                (_, Origin::Constant(array)) => {
                    drop(recipe.values.insert(value, array.clone().into()))
                }
                (_, Origin::Input(input)) => recipe.inputs.push((*readable.get(input)?, value)),
                (_, &Origin::Node(place)) => {
                    pending.extend(&graph.nodes[place].inputs);
                    recipe.nodes.insert(place, graph.nodes[place].clone());
                }
            }
        }
        Some(recipe)
    }
}

/// The numbers of a value, which may belong to the trace in progress.
pub(crate) fn evaluate(value: &Value) -> Result<Array> {
    let id = match value.data.shared()? {
        Data::Traced(traced) if recorder::current() == Some(traced.trace) => traced.value,
        _ => return value.array().cloned(),
    };
    let Ok(Some(recipe)) = with_session(|session| session.recipe(id)) else {
        return value.array().cloned();
    };
    let Recipe { nodes, mut values, .. } = recipe;
    let mut uses = FxHashMap::<ValueId, usize>::default();
    nodes.values().flat_map(|node| &node.inputs).for_each(|&it| *uses.entry(it).or_default() += 1);
    let is_small = |value: &Value| value.numel() <= MOST_KEPT_ELEMENTS;
    for node in nodes.values() {
        let inputs: Vec<Value> = node.inputs.iter().map(|input| values[input].clone()).collect();
        let outputs = untraced(|| with_grad(false, || interpreter::run(node, &inputs)))?;
        values.extend(node.outputs.iter().copied().zip(outputs));
        for (input, value) in node.inputs.iter().zip(&inputs) {
            let left = uses.get_mut(input).expect("it was counted");
            *left -= 1;
            if *left == 0 && !is_small(value) {
                values.remove(input);
            }
        }
    }
    let array = values[&id].array()?.clone();
    with_session(|session| {
        session.known.extend(values.into_iter().filter(|(_, value)| is_small(value)));
        Ok(array)
    })
}

impl Session {
    /// The recipe of a value, with the numbers of its inputs, on which the plan then guards.
    fn recipe(&mut self, value: ValueId) -> Result<Option<Recipe>> {
        let unwritten = || self.storages.values().filter(|it| it.proxy.writes() == 0);
        let readable = unwritten().map(|it| it.input).collect();
        let recipe = recorder::inspect(|graph| Recipe::of(value, graph, &self.known, &readable))?;
        let Some(mut recipe) = recipe else { return Ok(None) };
        for &(input, value) in &recipe.inputs {
            let storage = unwritten().find(|it| it.input == input).expect("it is readable");
            let (writes, loaded) = (storage.real.writes(), storage.real.load());
            // Memory that NumPy shares is copied.
            let array = loaded.array()?.owned_as(&storage.real.layout)?;
            if !storage.proxy.uses.contents_matter.swap(true, Relaxed) {
                let contents = match storage.real.foreign {
                    Some(_) => Contents::Bytes(array.buffer().clone()),
                    None => Contents::Writes(writes),
                };
                self.guards.contents.push((storage.real.clone(), contents));
            }
            recipe.values.insert(value, array.into());
        }
        Ok(Some(recipe))
    }
}
