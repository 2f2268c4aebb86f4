//! From a graph to the instructions of a device. Views become layouts and vanish, and a copy appears
//! wherever a reshape, a kernel or an output needs a layout that a value does not have.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use super::layout;
use crate::backend::Located;
use crate::base::{DType, Layout, Phase, Result, View};
use crate::ir::{Graph, Input, Node, Op, Output, ValueId};
use crate::memory::{Array, headroom};

/// What a device adds to lowering: its buffers and its instructions.
pub(super) trait BackEnd: Sized {
    /// Adds the next input.
    fn input(&mut self, dtype: DType, input: &Input) -> Located;

    fn constant(&mut self, array: &Array) -> Result<Located>;

    /// Adds a copy into a new temporary, in a dense layout.
    fn copy(&mut self, from: &Located, layout: &Layout, phase: Phase) -> Result<Located>;

    /// Adds a node that is no view. `preferred` is the layout that the users of its outputs would like.
    fn node(
        lowering: &mut Lowering<'_, Self>,
        node: &Node,
        inputs: Vec<Located>,
        preferred: Option<&Layout>,
    ) -> Result<Vec<Located>>;

    /// Whether a value is all of a temporary.
    fn fills_temporary(&self, value: &Located) -> bool;

    /// Makes a value that fills a temporary the next output.
    fn deliver(&mut self, value: Located);
}

pub(super) struct Lowering<'a, B> {
    pub graph: &'a Graph,
    pub back_end: B,
    values: Vec<Option<Located>>,
    /// The copies made so far, by buffer, old layout and new layout.
    copies: FxHashMap<(usize, Layout, Layout), Located>,
    /// That of the node in hand.
    phase: Phase,
}

/// Returns `back_end` with the instructions of the graph.
pub(super) fn run<B: BackEnd>(graph: &Graph, back_end: B) -> Result<B> {
    let (values, (copies, phase)) = (vec![None; graph.value_count()], Default::default());
    let mut this = Lowering { graph, back_end, values, copies, phase };
    for input in &graph.inputs {
        this.values[input.value.index()] =
            Some(this.back_end.input(graph.ty(input.value).dtype, input));
    }
    let preferences = layout::preferences(graph);
    for node in &graph.nodes {
        headroom::check()?;
        this.phase = node.phase;
        let inputs =
            node.inputs.iter().map(|&input| this.locate(input)).collect::<Result<Vec<_>>>()?;
        let outputs = if let Op::View(view) = &node.op {
            let input = match view.apply(&inputs[0].layout) {
                Some(_) => inputs[0].clone(),
                None => {
                    let wanted = preferences[node.outputs[0].index()].as_ref();
                    this.arranged(&inputs[0], &reshapable(&inputs[0].layout, view, wanted))?
                }
            };
            vec![input.with(view.apply(&input.layout).expect("the copy was laid out for it"))]
        } else {
            let preferred = node.outputs.iter().find_map(|it| preferences[it.index()].as_ref());
            B::node(&mut this, node, inputs, preferred)?
        };
        for (value, output) in node.outputs.iter().zip(outputs) {
            this.values[value.index()] = Some(output);
        }
    }
    graph.outputs.iter().try_for_each(|output| this.deliver(output))?;
    Ok(this.back_end)
}

/// The dense layout for the copy that a reshape needs: that which gives its result the `wanted` one, or else
/// the order that the data have. A repeated axis then lies inside the one before it, so that a channels-last
/// image stays so when its pixels are repeated.
fn reshapable(from: &Layout, view: &View, wanted: Option<&Layout>) -> Layout {
    let moves = |&axis: &usize| from.shape[axis] > 1 && from.strides[axis] > 0;
    let mut order: Vec<usize> = (0..from.rank()).collect();
    order.sort_by_key(|&axis| {
        Reverse((0..=axis).rfind(moves).map_or(usize::MAX, |it| from.strides[it]))
    });
    let candidates = [
        wanted.and_then(|it| it.reshape(&from.shape)),
        Some(Layout::ordered(&from.shape, order.into_iter())),
    ];
    let found = candidates.into_iter().flatten().find(|layout| view.apply(layout).is_some());
    found.unwrap_or_else(|| Layout::row_major(&from.shape))
}

impl<B: BackEnd> Lowering<'_, B> {
    fn locate(&mut self, value: ValueId) -> Result<Located> {
        if let Some(located) = &self.values[value.index()] {
            return Ok(located.clone());
        }
        let array = self.graph.constant(value).expect("only constants are located on first use");
        Ok(self.values[value.index()].insert(self.back_end.constant(array)?).clone())
    }

    /// A copy of a value in a dense layout, which all its users share.
    pub fn arranged(&mut self, from: &Located, layout: &Layout) -> Result<Located> {
        let key = (from.buffer, from.layout.clone(), layout.clone());
        if let Some(known) = self.copies.get(&key) {
            return Ok(known.clone());
        }
        let copy = self.back_end.copy(from, layout, self.phase)?;
        Ok(self.copies.entry(key).or_insert(copy).clone())
    }

    /// Gives an output a buffer of its own: its producer writes it there directly, or a copy does.
    fn deliver(&mut self, output: &Output) -> Result<()> {
        let mut value = self.locate(output.value)?;
        let layout = output.layout.clone().unwrap_or_else(|| value.layout.compact());
        let is_laid_out = value.layout.offset == 0 && value.layout.same_strides(&layout);
        if !(is_laid_out && self.back_end.fills_temporary(&value)) {
            // A kernel may have needed the same copy, as an update does of a gradient.
            let key = (value.buffer, value.layout.clone(), layout.clone());
            value = match self.copies.get(&key).filter(|it| self.back_end.fills_temporary(it)) {
                Some(known) => known.clone(),
                None => self.back_end.copy(&value, &layout, self.phase)?,
            };
        }
        self.back_end.deliver(value.with(layout));
        Ok(())
    }
}
