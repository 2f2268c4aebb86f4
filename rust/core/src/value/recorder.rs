//! The graph that this thread is tracing, to which ops append themselves.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::apply::output_device;
use super::{Data, Value, Values};
use crate::backend::has_kernel;
use crate::base::{DType, Device, Error, Layout, Phase, Result, Type, ensure};
use crate::ir::{Composite, Graph, Op, ValueId, ValueIds};
use crate::memory::headroom;

/// The most nodes of one trace. It stops a loop that never ends before it fills the memory.
pub(crate) const MAX_NODES: usize = 2_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TraceId(u64);

/// A value of a graph under trace.
#[derive(Clone)]
pub(crate) struct Traced {
    pub trace: TraceId,
    pub value: ValueId,
    pub ty: Type,
}

/// Whether a graph keeps a composite on a device as one node. If not, it gets the decomposition.
pub(crate) type Keeps = fn(&Composite, Device) -> bool;

struct Open {
    trace: TraceId,
    graph: Graph,
    keeps: Keeps,
}

thread_local! {
    /// The trace that ops go to. It is `None` inside [`untraced`].
    static CURRENT: Cell<Option<TraceId>> = const { Cell::new(None) };
    static OPEN: RefCell<Option<Open>> = const { RefCell::new(None) };
    static FUSING: Cell<Option<TraceId>> = const { Cell::new(None) };
    static MISPLACED: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn current() -> Option<TraceId> {
    CURRENT.get()
}

/// Whether ops on this thread go to a graph.
pub fn is_tracing() -> bool {
    current().is_some()
}

/// Runs `body` eagerly, even under a trace. State that a step creates on first use is made so.
pub fn untraced<R>(body: impl FnOnce() -> R) -> R {
    struct Resume(Option<TraceId>);
    impl Drop for Resume {
        fn drop(&mut self) {
            CURRENT.set(self.0);
        }
    }
    let _resume = Resume(CURRENT.take());
    body()
}

/// As [`Keeps`], for the open graph.
pub(super) fn keeps(composite: &Composite, device: Device) -> bool {
    OPEN.with_borrow(|open| open.as_ref().is_none_or(|open| (open.keeps)(composite, device)))
}

pub(crate) fn begin(keeps: Keeps) -> Result<()> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    ensure!(OPEN.with_borrow(Option::is_none), Trace, "this thread is already tracing a function");
    headroom::check_afresh()?;
    let id = TraceId(NEXT.fetch_add(1, Relaxed));
    OPEN.set(Some(Open { trace: id, graph: Graph::default(), keeps }));
    CURRENT.set(Some(id));
    MISPLACED.set(false);
    Ok(())
}

pub(crate) fn end() -> Option<Graph> {
    CURRENT.set(None);
    OPEN.take().map(|open| open.graph)
}

/// Whether this thread is making a graph, be it inside [`untraced`].
pub(crate) fn is_open() -> bool {
    OPEN.with_borrow(Option::is_some)
}

/// An open graph that the engine makes for itself. It is closed when this is dropped.
pub(crate) struct Recording(());

impl Recording {
    pub fn begin(keeps: Keeps) -> Result<Self> {
        begin(keeps).map(|()| Self(()))
    }

    /// A graph that eager mode will run at once. Inside [`untraced`], an op on one of its values
    /// still goes to it.
    pub fn for_fusion() -> Result<Self> {
        let recording = Self::begin(has_kernel)?;
        FUSING.set(current());
        Ok(recording)
    }

    pub fn finish(self) -> Graph {
        end().expect("it is open")
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        FUSING.set(None);
        end();
    }
}

/// Whether it is a value of the open [fusion graph](Recording::for_fusion).
#[inline]
pub(crate) fn is_being_fused(value: &Value) -> bool {
    matches!(&value.data, Data::Traced(traced) if FUSING.get() == Some(traced.trace))
}

/// The open graph's own value for these numbers, off the tape.
pub(crate) fn stand_in(value: &Value) -> Result<Value> {
    with_graph(|trace, graph| {
        let id = intern(trace, graph, value)?;
        Ok(traced(trace, graph, id, value.device))
    })
}

fn with_graph<R>(body: impl FnOnce(TraceId, &mut Graph) -> Result<R>) -> Result<R> {
    headroom::check()?;
    OPEN.with_borrow_mut(|open| {
        let Open { trace, graph, .. } = open.as_mut().ok_or_else(escaped)?;
        body(*trace, graph)
    })
}

fn traced(trace: TraceId, graph: &Graph, value: ValueId, device: Option<Device>) -> Value {
    Value::on(Data::Traced(Traced { trace, value, ty: graph.ty(value).clone() }), device)
}

fn intern(trace: TraceId, graph: &mut Graph, value: &Value) -> Result<ValueId> {
    match &value.data {
        Data::Concrete(array) => Ok(graph.add_constant(&array.to_device(Device::Cpu)?)),
        Data::Traced(traced) if traced.trace == trace => Ok(traced.value),
        Data::Traced(_) => Err(escaped()),
        Data::Mapped(_) => Err(super::mapped::unreadable()),
    }
}

/// The graph's name for a value.
pub(crate) fn id_of(value: &Value) -> Result<ValueId> {
    with_graph(|trace, graph| intern(trace, graph, value))
}

/// As [`id_of`], for all the examples of a value that may be mapped.
pub(crate) fn id_of_whole(value: &Value) -> Result<ValueId> {
    id_of(&value.beside(value.data.whole().clone()))
}

pub(crate) fn add_input(dtype: DType, layout: Layout, device: Option<Device>) -> Result<Value> {
    with_graph(|trace, graph| {
        let value = graph.add_input(dtype, layout, device.unwrap_or_default());
        Ok(traced(trace, graph, value, device))
    })
}

/// As [`Graph::reserve_input`].
pub(crate) fn reserve_input(ty: Type, device: Option<Device>) -> Result<Value> {
    with_graph(|trace, graph| {
        let value = graph.reserve_input(ty);
        Ok(traced(trace, graph, value, device))
    })
}

/// Looks at the open graph. `body` may apply no op.
pub(crate) fn inspect<R>(body: impl FnOnce(&Graph) -> R) -> Result<R> {
    with_graph(|_, graph| Ok(body(graph)))
}

/// The error for data that is not where an op needs it.
pub(crate) fn misplaced(message: String) -> Error {
    MISPLACED.set(true);
    Error::Device(message)
}

/// Whether the latest trace met such an error. What its function made of that, the engine cannot see.
pub(crate) fn was_misplaced() -> bool {
    MISPLACED.get()
}

pub(crate) fn append(op: &Op, inputs: &[&Value], device: Option<Device>) -> Result<Values> {
    with_graph(|trace, graph| {
        ensure!(
            graph.nodes.len() < MAX_NODES,
            Trace,
            "a compiled function can hold at most {MAX_NODES} ops; compile the body of the loop, \
             and loop outside it"
        );
        let inputs = inputs.iter().map(|input| intern(trace, graph, input));
        let inputs = inputs.collect::<Result<ValueIds>>()?;
        let outputs =
            graph.add_node(op.clone(), inputs, Phase::current(), device.unwrap_or_default())?;
        let output =
            |value| traced(trace, graph, value, output_device(graph.ty(value).dtype, device));
        Ok(outputs.into_iter().map(output).collect())
    })
}

pub(crate) fn escaped() -> Error {
    Error::Trace(
        "this tensor was made while a compiled function was traced, and has no value outside \
         that trace; return it from the function, or copy_() it into a tensor made outside"
            .into(),
    )
}

/// The error for reading the numbers of a value of `trace`.
pub(crate) fn unreadable(trace: TraceId) -> Error {
    if current() != Some(trace) {
        return escaped();
    }
    Error::Trace(
        "a tensor has no value while its function is traced if it depends on an argument, a random \
         draw or a tensor that the function writes, so item(), numpy() and `if tensor:` cannot \
         work on it; return the tensor and read it outside, or use where()"
            .into(),
    )
}

impl Value {
    /// The axes of this value that the ops of the trace so far tie to `axis` of `other`. One is listed
    /// twice if a reshape has joined two such axes into it.
    #[doc(hidden)]
    pub fn axes_tied_to(&self, other: &Self, axis: usize) -> Result<Vec<usize>> {
        ensure!(axis < other.rank(), Index, "there is no dimension {axis}");
        let (own, start) = (id_of(self)?, id_of(other)?);
        with_graph(|_, graph| {
            Ok(graph.tied_axes(start, axis)[own.index()].iter().map(|site| site.axis).collect())
        })
    }
}
