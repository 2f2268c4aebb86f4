//! The tape: one entry for each op whose result needs a gradient, linked from results to inputs.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, Weak};

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use super::hooks::Observers;
use super::{CompiledCall, Custom, Differentiable};
use crate::base::{Device, Error, Result, Type, View};
use crate::ir::Op;
use crate::value::mapped::Crossing;
use crate::value::{Stamp, Value};

/// What gathers a gradient. It is a tensor, of which the tape knows no more than this.
pub(crate) trait Holder: Any + Send + Sync {
    /// Whether `edge` is the latest that it has had.
    fn is_at(self: Arc<Self>, edge: &Edge) -> bool;
}

/// What an entry differentiates.
pub(super) enum Operation {
    Op(Op),
    Custom(Custom),
    Compiled(Box<dyn CompiledCall>),
    Crossing(Crossing),
}

impl Operation {
    pub fn rule(&self) -> &dyn Differentiable {
        match self {
            Self::Op(op) => op.rule(),
            Self::Custom(custom) => custom,
            Self::Compiled(call) => &**call,
            Self::Crossing(crossing) => crossing,
        }
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Op(op) => op.description().name(),
            Self::Custom(_) => "a custom function",
            Self::Compiled(_) => "a compiled function",
            Self::Crossing(_) => "vmap",
        }
    }
}

/// Why a backward pass cannot go on past a value.
pub(crate) enum Barrier {
    /// It comes from a compiled function that has no backward plan for it. If tracing one failed,
    /// this is why.
    Compiled(Option<Arc<Error>>),
    /// It entered the trace from an eager computation.
    Outside,
}

impl Barrier {
    pub fn error(&self) -> Error {
        Error::Trace(String::from(match self {
            Self::Compiled(Some(cause)) => return Error::clone(cause),
            Self::Compiled(None) => {
                "backward reached the result of a compiled function that ran backward() itself or \
                 was called under no_grad(), or a tensor that one changed in place; compile the \
                 loss and backward() too, or detach() the result"
            }
            Self::Outside => {
                "backward reached a tensor that was computed outside the compiled function; \
                 compute it inside, or detach() it"
            }
        }))
    }
}

/// The inputs and outputs that an op's gradient rule reads, by position.
#[derive(Default)]
pub(super) struct Saved {
    pub inputs: SmallVec<[Option<Value>; 2]>,
    pub outputs: SmallVec<[Option<Value>; 1]>,
}

#[allow(clippy::large_enum_variant, reason = "nearly every entry is an op")]
pub(super) enum Kind {
    /// `saved` is emptied by a backward pass that does not retain the graph.
    Op {
        op: Operation,
        input_types: SmallVec<[Type; 2]>,
        /// Where each input was. A view may leave it out, because its gradient is there already.
        devices: SmallVec<[Option<Device>; 8]>,
        saved: Mutex<Option<Arc<Saved>>>,
    },
    /// Its gradient goes to its first input as it is. A second input is a value that the first has
    /// overwritten, and gets zeros.
    Copy,
    /// As `Copy`, for a view that was taken outside the trace.
    OutsideView,
    Leaf(Option<Weak<dyn Holder>>),
    Barrier(Barrier),
}

pub(super) struct Entry {
    /// Rises with time, so an entry always comes after those that it points to.
    pub sequence: u64,
    pub kind: Kind,
    pub inputs: SmallVec<[Option<Edge>; 2]>,
    pub observers: OnceLock<Arc<Observers>>,
}

/// A number above that of every entry so far.
pub(crate) fn next_entry_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

impl Entry {
    fn new(kind: Kind, inputs: SmallVec<[Option<Edge>; 2]>) -> Arc<Self> {
        Arc::new(Self { sequence: next_entry_id(), kind, inputs, observers: OnceLock::new() })
    }
}

impl Drop for Entry {
    /// Unlinks in a loop, because a long chain would overflow the stack.
    fn drop(&mut self) {
        let mut pending = std::mem::take(&mut self.inputs);
        while let Some(edge) = pending.pop() {
            if let Some(mut entry) = edge.and_then(|edge| Arc::into_inner(edge.entry)) {
                pending.append(&mut entry.inputs);
            }
        }
    }
}

/// One output of a tape entry.
#[derive(Clone)]
pub(crate) struct Edge {
    pub(super) entry: Arc<Entry>,
    pub(super) output: usize,
}

impl Edge {
    fn new(kind: Kind, inputs: impl IntoIterator<Item = Option<Self>>) -> Self {
        Self { entry: Entry::new(kind, inputs.into_iter().collect()), output: 0 }
    }

    pub fn leaf(holder: Option<Weak<dyn Holder>>) -> Self {
        Self::new(Kind::Leaf(holder), [])
    }

    pub fn barrier(why: Barrier) -> Self {
        Self::new(Kind::Barrier(why), [])
    }

    /// The first output of a compiled call, given the edge, the type and the device of each input.
    pub fn compiled(
        call: Box<dyn CompiledCall>,
        inputs: impl IntoIterator<Item = Option<Self>>,
        input_types: SmallVec<[Type; 2]>,
        devices: SmallVec<[Option<Device>; 8]>,
    ) -> Self {
        // The call keeps its own saved values, which it frees output by output.
        static NOTHING: LazyLock<Arc<Saved>> = LazyLock::new(Arc::default);
        let (op, saved) = (Operation::Compiled(call), Mutex::new(Some(NOTHING.clone())));
        Self::new(Kind::Op { op, input_types, devices, saved }, inputs)
    }

    /// Another output of the same entry.
    pub fn sibling(&self, output: usize) -> Self {
        Self { entry: self.entry.clone(), output }
    }

    /// A new edge that passes its gradient on to this one. A copy needs it, or the gradient with
    /// respect to the copy would include every other use of the original.
    pub fn copy(self) -> Self {
        if self.is_barrier() { self } else { self.fork() }
    }

    /// As [`Edge::copy`], of a barrier too.
    pub fn fork(self) -> Self {
        Self::new(Kind::Copy, [Some(self)])
    }

    /// The edge of a tensor in which the value of `new` has taken the place of that of `old`.
    pub fn overwrite(new: Option<Self>, old: Option<Self>) -> Option<Self> {
        match old {
            Some(_) if !new.as_ref().is_some_and(Self::is_barrier) => {
                Some(Self::new(Kind::Copy, [new, old]))
            }
            _ => new.map(Self::copy),
        }
    }

    /// The edge that stands, in a trace, for a view of this one that was taken outside.
    pub fn outside_view(self) -> Self {
        Self::new(Kind::OutsideView, [Some(self)])
    }

    /// If this is the edge of a view: that of its input, the input's type, and the view.
    pub fn as_view(&self) -> Option<(&Self, &Type, &View)> {
        let Kind::Op { op: Operation::Op(Op::View(view)), input_types, .. } = &self.entry.kind
        else {
            return None;
        };
        Some((self.entry.inputs[0].as_ref()?, &input_types[0], view))
    }

    /// What tells it from every other edge.
    pub fn id(&self) -> (u64, usize) {
        (self.entry.sequence, self.output)
    }

    /// A number that no other entry has.
    pub fn entry_id(&self) -> u64 {
        self.entry.sequence
    }

    /// Whether a leaf lies behind it on a path through no compiled function.
    pub fn has_eager_leaf(&self) -> bool {
        self.finds(|entry| match &entry.kind {
            Kind::Leaf(_) | Kind::Barrier(Barrier::Outside) => Some(true),
            Kind::Op { op: Operation::Compiled(_), .. } => Some(false),
            _ => None,
        })
    }

    /// Whether a gradient from here could reach one of `others`.
    pub fn may_lead_to(&self, others: &[Self]) -> bool {
        let Some(oldest) = others.iter().map(Self::entry_id).min() else { return false };
        self.finds(|entry| match entry.kind {
            _ if entry.sequence < oldest => Some(false),
            Kind::Barrier(_) => Some(true),
            _ => others.iter().any(|it| it.entry_id() == entry.sequence).then_some(true),
        })
    }

    /// Whether a gradient from here could reach a tensor's `grad`, or an entry before that one.
    pub fn leads_before(&self, entry_id: u64) -> bool {
        self.finds(|entry| {
            let is_end = matches!(entry.kind, Kind::Leaf(Some(_)) | Kind::Barrier(_));
            (is_end || entry.sequence < entry_id).then_some(true)
        })
    }

    /// Searches the tape from here. `test` says whether an entry is the one, or `None` to go on.
    fn finds(&self, test: impl Fn(&Entry) -> Option<bool>) -> bool {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![&*self.entry]);
        while let Some(entry) = pending.pop() {
            match test(entry) {
                Some(true) => return true,
                None if seen.insert(entry.sequence) => {
                    pending.extend(entry.inputs.iter().flatten().map(|edge| &*edge.entry));
                }
                _ => {}
            }
        }
        false
    }

    pub fn is_any_barrier(&self) -> bool {
        matches!(self.entry.kind, Kind::Barrier(_))
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.entry, &other.entry) && self.output == other.output
    }

    /// Whether it leads back to a compiled function and to nothing else.
    pub fn is_barrier(&self) -> bool {
        matches!(self.entry.kind, Kind::Barrier(Barrier::Compiled(_)))
    }
}

/// Notes an op on the tape, if any input needs a gradient, and links its float outputs to the entry.
#[inline]
pub(crate) fn record(op: Op, inputs: &[&Value], outputs: &mut [Value]) {
    record_operation(Operation::Op(op), inputs, outputs);
}

/// Returns `output`, which is `input` on the other side of a level, with its place on the tape.
pub(crate) fn record_crossing(crossing: Crossing, input: &Value, mut output: Value) -> Value {
    record_operation(Operation::Crossing(crossing), &[input], std::slice::from_mut(&mut output));
    output
}

pub(super) fn record_operation(op: Operation, inputs: &[&Value], outputs: &mut [Value]) {
    let mut edges = inputs.iter().filter_map(|input| input.edge.as_ref());
    let Some(newest) = edges.clone().max_by_key(|edge| edge.entry.sequence) else { return };
    if !super::is_grad_enabled() || !outputs.iter().any(|output| output.dtype().is_float()) {
        return;
    }
    // Sums of compiled losses, kept for logging, must not grow a tape.
    let entry = if edges.all(Edge::is_barrier) {
        newest.entry.clone()
    } else {
        let edges: SmallVec<[_; 2]> = inputs.iter().map(|input| input.edge.clone()).collect();
        let needed: SmallVec<[bool; 8]> = edges.iter().map(Option::is_some).collect();
        let saves = op.rule().saves(&needed);
        // Saved values drop their edges, which the walk puts back: entries link only by `inputs`.
        let is_guarded = op.rule().guards_saves();
        let keep =
            |value: &Value| if is_guarded { value.saved() } else { value.unguarded().saved() };
        let mut saved = Saved::default();
        for (index, input) in inputs.iter().enumerate() {
            saved.inputs.push(saves.input(index).then(|| keep(input)));
        }
        for (index, output) in outputs.iter_mut().enumerate() {
            saved.outputs.push(saves.output(index).then(|| {
                output.stamp = Some(Stamp::unclaimed());
                keep(output)
            }));
        }
        let input_types = inputs.iter().map(|input| input.ty()).collect();
        let devices = inputs.iter().map(|input| input.device).collect();
        let saved = Mutex::new(Some(Arc::new(saved)));
        Entry::new(Kind::Op { op, input_types, devices, saved }, edges)
    };
    for (output, value) in outputs.iter_mut().enumerate() {
        value.edge = value.dtype().is_float().then(|| Edge { entry: entry.clone(), output });
    }
}

/// The edge of a value of type `ty`, seen through `views`. Views save nothing, so no data is needed.
pub(crate) fn record_views(mut edge: Edge, mut ty: Type, views: &[View]) -> Result<Edge> {
    if edge.is_barrier() {
        return Ok(edge);
    }
    let identity = views.is_empty().then(|| View::Reshape(ty.shape.clone()));
    for view in views.iter().chain(&identity) {
        // The gradient of a slice of everything needs no padding.
        let view = if view.is_identity(&ty.shape) {
            View::Reshape(ty.shape.clone())
        } else {
            view.clone()
        };
        let next = view.output_type(&ty)?;
        let input_types = SmallVec::from_elem(std::mem::replace(&mut ty, next), 1);
        let saved = Mutex::new(Some(Arc::default()));
        let kind = Kind::Op {
            op: Operation::Op(Op::View(view)),
            input_types,
            devices: SmallVec::new(),
            saved,
        };
        edge = Edge::new(kind, [Some(edge)]);
    }
    Ok(edge)
}
