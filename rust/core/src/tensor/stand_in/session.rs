//! The stand-ins of the trace in progress on this thread.

use std::cell::RefCell;
use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Argument, Expected, Guards, Owner, Source, Trial};
use crate::base::{DType, Device, Layout, Result, ensure};
use crate::ir::{Graph, ValueId};
use crate::tensor::{GradSlot, History, Tensor, Tracking};
use crate::value::autodiff::{Barrier, Edge};
use crate::value::recorder::{self, untraced};
use crate::value::{Content, Counter, Storage, Uses, Value};

/// Something from outside, and the tensor that stands for it.
pub(crate) struct External {
    pub owner: Owner,
    /// `None` for an array or a float.
    pub real: Option<Tensor>,
    pub stand_in: Tensor,
    /// The stand-in's history at the start.
    pub history: History,
    /// How many hooks it had then, and whether it retained its gradient.
    pub observers: (usize, bool),
    /// If the trace has asked for the gradient, the answer.
    pub grad: Option<Option<Tensor>>,
}

/// A captured storage, and the one that stands for it.
pub(crate) struct ProxyStorage {
    pub real: Arc<Storage>,
    pub proxy: Arc<Storage>,
    pub input: usize,
    /// The version counters of its captured tensors, each with the proxy's.
    pub counters: Vec<[Counter; 2]>,
}

#[derive(Default)]
pub(crate) struct Session {
    /// The addresses of the storages whose tensors are captured even when they are passed.
    pinned: FxHashSet<usize>,
    /// The arguments that are arrays, and whose stand-ins are on the GPU.
    uploads: Vec<usize>,
    pub guards: Guards,
    /// The arguments that the function has added to those that it was given.
    pub added: Vec<Argument<'static>>,
    pub externals: Vec<External>,
    /// Places in `externals`, by the id of a stand-in and by that of a captured tensor.
    pub places: FxHashMap<usize, usize>,
    pub storages: FxHashMap<usize, ProxyStorage>,
    /// The edges that stand for those of views from outside, by the id of the real entry.
    pub edges: FxHashMap<u64, Edge>,
    /// The results are to have no backward pass of their own.
    pub is_forward_only: bool,
    pub trial: Option<Trial>,
    /// Small values that the trace has read, and those from which they were computed.
    pub known: FxHashMap<ValueId, Value>,
}

thread_local! {
    static SESSION: RefCell<Option<Session>> = const { RefCell::new(None) };
}

pub(super) fn with_session<R>(body: impl FnOnce(&mut Session) -> Result<R>) -> Result<R> {
    SESSION.with_borrow_mut(|session| body(session.as_mut().ok_or_else(recorder::escaped)?))
}

/// The trace in progress on this thread, which ends when this is dropped.
pub(crate) struct Trace(PhantomData<*const ()>);

impl Trace {
    pub fn begin(pinned: FxHashSet<usize>, uploads: Vec<usize>) -> Result<Self> {
        recorder::begin(|_, _| true)?;
        SESSION.set(Some(Session { pinned, uploads, ..Session::default() }));
        Ok(Self(PhantomData))
    }

    /// Makes [`prepare_backward`](super::prepare_backward) do nothing.
    pub fn forgo_backward() -> Result<()> {
        with_session(|session| {
            session.is_forward_only = true;
            Ok(())
        })
    }

    /// The `given` arguments, and after them those that the function has added.
    pub fn all_arguments<'a>(&self, given: &[Argument<'a>]) -> Result<Vec<Argument<'a>>> {
        with_session(|session| Ok([given, &session.added].concat()))
    }

    /// Takes the session. Stand-ins can still be read until [`Trace::end`].
    pub fn session(&self) -> Session {
        SESSION.take().unwrap_or_default()
    }

    pub fn end(self) -> Graph {
        recorder::end().unwrap_or_default()
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        SESSION.take();
        recorder::end();
    }
}

/// The proxy of a tensor that the traced function has captured.
pub(crate) fn proxy_of(tensor: &Tensor) -> Result<Tensor> {
    with_session(|session| session.capture(tensor))
}

/// The stand-in for the gradient of what `stand_in` stands for.
pub(crate) fn grad_of(stand_in: &Tensor) -> Result<Option<Tensor>> {
    with_session(|session| {
        let place = session.places[&stand_in.id()];
        let external = &session.externals[place];
        let owner = Owner::GradOf(Box::new(external.owner.clone()));
        let real = untraced(|| external.real.as_ref().map(Tensor::grad).transpose())?.flatten();
        let grad = match real {
            Some(real) => Some(session.pass(owner, &Argument::Tensor(real))?),
            None => {
                session.guards.expectations.push((owner, Expected::Nothing));
                None
            }
        };
        stand_in.put_grad(grad.clone());
        Ok(session.externals[place].grad.insert(grad).clone())
    })
}

pub(crate) fn add_argument(argument: &Argument<'_>) -> Result<Tensor> {
    with_session(|session| {
        session.guards.argument_count += 1;
        session.pass(Owner::Argument(session.guards.argument_count - 1), argument)
    })
}

/// Gives the function under trace one more [`Argument::Float`], after those that it has. That is how
/// a hyperparameter that it reads becomes an input.
pub fn add_float_argument() -> Result<Tensor> {
    add_further(Argument::Float(0.0))
}

/// As [`add_float_argument`], for an [`Argument::Tensor`] like `tensor`. It returns the stand-in.
pub fn add_tensor_argument(tensor: &Tensor) -> Result<Tensor> {
    add_further(Argument::Tensor(tensor.clone()))
}

/// How many arguments the function under trace has so far.
#[doc(hidden)]
pub fn argument_count() -> Result<usize> {
    with_session(|session| Ok(session.guards.argument_count))
}

fn add_further(argument: Argument<'static>) -> Result<Tensor> {
    ensure!(recorder::is_tracing(), Trace, "no function is being traced");
    ensure!(!argument.tensor().is_some_and(Tensor::is_traced), Trace, "{}", recorder::escaped());
    let stand_in = add_argument(&argument)?;
    with_session(|session| {
        session.added.push(argument);
        Ok(stand_in)
    })
}

/// Notes that the function under trace may have read a NumPy array at these addresses by now.
#[doc(hidden)]
pub fn note_array_read(addresses: Range<usize>) -> Result<()> {
    with_session(|session| {
        session.guards.arrays.push((addresses, Uses::now()));
        Ok(())
    })
}

impl Session {
    pub fn add_input(
        &mut self,
        source: Source,
        dtype: DType,
        layout: &Layout,
        device: Option<Device>,
    ) -> Result<Value> {
        self.guards.sources.push(source);
        recorder::add_input(dtype, layout.clone(), device)
    }

    /// Takes in a stand-in that has its history.
    pub fn enrol(&mut self, owner: Owner, real: Option<Tensor>, stand_in: &Tensor) {
        let history = stand_in.state().history.clone();
        let retains_grad = stand_in.state().retains_grad;
        stand_in.state().grad = GradSlot::Outside;
        self.places.insert(stand_in.id(), self.externals.len());
        self.externals.push(External {
            owner,
            real,
            stand_in: stand_in.clone(),
            history,
            observers: (stand_in.hooks().len(), retains_grad),
            grad: None,
        });
    }

    /// The stand-in for something that each call provides anew.
    fn pass(&mut self, owner: Owner, argument: &Argument<'_>) -> Result<Tensor> {
        let real = argument.tensor();
        if real.is_some_and(Tensor::is_traced) {
            return Err(recorder::escaped());
        }
        if let Some(real) =
            real.filter(|real| real.is_observed() || self.pinned.contains(&real.storage_id()))
        {
            self.guards.expectations.push((owner, Expected::This(real.clone())));
            return self.capture(real);
        }
        let (ty, tracking) = untraced(|| argument.describe())?;
        let layout = real.map_or_else(|| Layout::row_major(&ty.shape), Tensor::memory_layout);
        let place = argument.whereabouts();
        let mut value =
            self.add_input(Source::Passed(owner.clone()), ty.dtype, &layout, place.flatten())?;
        if matches!(&owner, Owner::Argument(index) if self.uploads.contains(index)) {
            value = value.converted(ty.dtype.min(DType::F32), Some(Device::Gpu))?;
        }
        let stand_in = Tensor::of_storage(holding(value, layout));
        match (&owner, argument) {
            (&Owner::Argument(index), Argument::Float(_)) => self.guards.floats.push(index),
            _ => {
                self.guards.expectations.push((owner.clone(), Expected::Like(ty, tracking, place)))
            }
        }
        start_history(&stand_in, tracking);
        self.enrol(owner, real.cloned(), &stand_in);
        Ok(stand_in)
    }
}

pub(crate) fn holding(value: Value, layout: Layout) -> Storage {
    let mut storage =
        Storage::of(value.dtype(), value.device, layout, Content::Symbolic(value.data));
    storage.is_proxy = true;
    storage
}

pub(crate) fn start_history(stand_in: &Tensor, tracking: Tracking) {
    match tracking {
        Tracking::Off => {}
        Tracking::Leaf => stand_in.make_leaf(),
        Tracking::Computed => {
            stand_in.set_history(History::Computed(Edge::barrier(Barrier::Outside)))
        }
    }
}
