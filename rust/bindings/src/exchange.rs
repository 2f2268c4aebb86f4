//! Keeps another library's tensors in step with those that a plan uses in their place.
//!
//! A tensor that the function reaches by itself has a *twin* on its memory, which the plan has
//! captured. Each call checks that the memory is still where it was. Any other tensor is *borrowed*
//! for one call, as an argument of the plan. Gradients cross before and after the call.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use pyo3::exceptions::{PyException, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyTuple, PyType};
use pyo3::{PyTraverseError, PyVisit, intern};
use replaygrad::{Argument, Error, Outside, Results, Shape, Tensor, Usage, Value};
use smallvec::SmallVec;

use crate::convert::{Object, wrap};
use crate::dlpack::{DataType, Library, Placement};
use crate::entry::Miss;
use crate::errors::Outcome;
use crate::leaves::Arguments;
use crate::openmp::OpenMp;
use crate::pending::PendingBackward;
use crate::tensor::TensorBase;
use crate::tracing::Plan;

/// A tensor's part in its own library's autograd.
#[derive(Clone, Copy, PartialEq, Eq)]
enum AutogradRole {
    Constant,
    Leaf,
    Computed,
}

impl AutogradRole {
    fn of(tensor: &Object<'_>) -> PyResult<Self> {
        let py = tensor.py();
        if !tensor.getattr(intern!(py, "requires_grad"))?.is_truthy()? {
            return Ok(Self::Constant);
        }
        let is_leaf = tensor.getattr(intern!(py, "is_leaf"))?.is_truthy()?;
        Ok(if is_leaf { Self::Leaf } else { Self::Computed })
    }
}

/// Gives `ours` the gradient that `theirs` has, and returns that if both are on one memory. A backward
/// pass gets a copy, since nothing would tell it of a later change.
fn bring_grad(
    library: &Library,
    theirs: &Object<'_>,
    ours: &Tensor,
    usage: Usage,
) -> Outcome<Option<Tensor>> {
    let grad = theirs.getattr(intern!(theirs.py(), "grad"))?;
    if grad.is_none() {
        ours.set_grad(None)?;
        return Ok(None);
    }
    if AutogradRole::of(&grad)? != AutogradRole::Constant {
        let message = "the function reads a grad that has a history of its own, which a replay would \
                       drop; detach() that grad, or call backward() inside the function";
        return Err(Error::Trace(message.into()).into());
    }
    let place = library.placement(&grad)?;
    let (grad, is_shared) = match usage.is_grad_saved {
        true => (library.copy(&grad, &place)?, false),
        false => library.borrow(&grad, &place)?,
    };
    ours.set_grad(Some(&grad))?;
    Ok(is_shared.then_some(grad))
}

/// The tensor that a trace uses for one of a library's, and whether it is on the same memory, which
/// `keeper` holds. Call it outside the trace.
#[pyfunction]
pub fn borrow<'py>(
    library: &Library,
    tensor: &Object<'py>,
    keeper: &Object<'py>,
) -> Outcome<(Object<'py>, bool)> {
    let place = library.placement(tensor)?;
    let shared = Library::share(&place, keeper)?;
    let is_shared = shared.is_some();
    let ours = shared.map_or_else(|| library.copy(tensor, &place), Ok)?;
    Ok((wrap(tensor.py(), ours)?, is_shared))
}

struct Twin {
    theirs: Py<PyAny>,
    ours: Tensor,
    place: Placement,
    /// `None` if it does not matter, as for an optimizer's state.
    requires_grad: Option<bool>,
    usage: Usage,
}

/// What a plan expects of a tensor that it borrows. The plan itself knows the shape.
struct Borrowed {
    class: Py<PyType>,
    dtype: DataType,
    /// They decide which ops give views.
    odd_strides: Option<Shape>,
    role: AutogradRole,
    is_shared: bool,
    /// It is copied though it could be shared, since an effect writes into it afterwards.
    is_overwritten: bool,
    usage: Usage,
}

#[pyclass(frozen, module = "replaygrad._core")]
pub struct Exchange {
    library: Py<Library>,
    twins: Vec<Twin>,
    /// The tensors of the twins that the plan writes.
    written: Py<PyTuple>,
    /// In the order of the plan's arguments. Those of the call's leaves come first.
    borrowed: Vec<Borrowed>,
    /// The place of each leaf that is the library's tensor, and that of the first leaf that is the same.
    leaves: Vec<(usize, usize)>,
    /// Seeds the plan's random numbers, and returns a function that takes that back.
    seed: Option<Py<PyAny>>,
    /// See [`replaygrad::Executable::feeding_results`].
    feeding: Vec<[usize; 2]>,
    /// Whether the plan has work for other threads, which is taken for granted until it has run.
    is_parallel: AtomicBool,
}

/// A tensor of the library, its twin, and whether `requires_grad` matters.
type TwinSpec<'py> = (Object<'py>, Bound<'py, TensorBase>, bool);
/// A tensor of the library, its place among the plan's arguments, and `Borrowed::is_overwritten`.
type BorrowedSpec<'py> = (Object<'py>, usize, bool);

#[pymethods]
impl Exchange {
    #[new]
    fn new<'py>(
        library: Bound<'py, Library>,
        plan: &Plan,
        twins: Vec<TwinSpec<'py>>,
        borrowed: Vec<BorrowedSpec<'py>>,
        leaves: Vec<(usize, usize)>,
        seed: Option<Py<PyAny>>,
    ) -> Outcome<Self> {
        let (py, theirs) = (library.py(), library.get());
        let twin = |(tensor, ours, has_role): TwinSpec<'py>| {
            let ours = ours.get().tensor.clone();
            ours.set_grad(None)?;
            let place = theirs.placement(&tensor)?;
            if ours.foreign_addresses().is_some_and(|it| it != place.addresses()) {
                let message = "a tensor's memory was moved while the function was traced";
                return Err(PyRuntimeError::new_err(message).into());
            }
            Outcome::Ok(Twin {
                place,
                requires_grad: has_role.then(|| ours.requires_grad()).transpose()?,
                usage: plan.0.usage(Outside::Captured(&ours)),
                theirs: tensor.unbind(),
                ours,
            })
        };
        let borrow = |(tensor, argument, is_overwritten): BorrowedSpec<'py>| {
            let place = theirs.placement(&tensor)?;
            Outcome::Ok(Borrowed {
                class: tensor.get_type().unbind(),
                dtype: place.dtype,
                odd_strides: place.odd_strides().cloned(),
                role: AutogradRole::of(&tensor)?,
                is_shared: Library::share(&place, &tensor)?.is_some(),
                is_overwritten,
                usage: plan.0.usage(Outside::Argument(argument)),
            })
        };
        let check_grad = |tensor: &Object<'py>, usage: Usage| match usage.reads_grad {
            true => {
                let scratch = theirs.borrow(tensor, &theirs.placement(tensor)?)?.0;
                bring_grad(theirs, tensor, &scratch, usage).map(drop)
            }
            false => Ok(()),
        };
        for (tensor, ours, _) in &twins {
            check_grad(tensor, plan.0.usage(Outside::Captured(&ours.get().tensor)))?;
        }
        for (tensor, argument, _) in &borrowed {
            check_grad(tensor, plan.0.usage(Outside::Argument(*argument)))?;
        }
        let twins: Vec<Twin> = twins.into_iter().map(twin).collect::<Outcome<_>>()?;
        let written: Vec<_> =
            twins.iter().filter(|it| it.usage.writes).map(|it| &it.theirs).collect();
        let written = PyTuple::new(py, written)?.unbind();
        let borrowed = borrowed.into_iter().map(borrow).collect::<Outcome<_>>()?;
        let (library, is_parallel) = (library.unbind(), true.into());
        let feeding = plan.0.feeding_results();
        Ok(Self { library, twins, written, borrowed, leaves, seed, feeding, is_parallel })
    }

    /// Whether a captured tensor has left the memory that the plan knows.
    fn has_moved(&self, py: Python<'_>) -> bool {
        !self.twins.iter().all(|it| self.library.get().is_at(it.theirs.bind(py), &it.place))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        self.twins.iter().try_for_each(|twin| visit.call(&twin.theirs))?;
        self.borrowed.iter().try_for_each(|borrowed| visit.call(&borrowed.class))?;
        visit.call(&self.written)?;
        visit.call(&self.seed)
    }
}

impl Exchange {
    pub fn takes_leaf(&self, place: usize) -> bool {
        self.leaves.iter().any(|leaf| leaf.0 == place)
    }

    fn threads(&self) -> Option<OpenMp> {
        self.library.get().openmp.filter(|_| self.is_parallel.load(Relaxed))
    }

    /// Runs the plan, on the library's threads if it needs any.
    pub fn run<R: Send>(&self, plan: impl FnOnce() -> Result<R, Error> + Send) -> Result<R, Error> {
        let Some(threads) = self.threads() else { return plan() };
        let (outcome, had_job) = threads.run(plan);
        self.is_parallel.store(had_job || outcome.is_err(), Relaxed);
        outcome
    }

    /// Starts a call, and appends the borrowed `leaves` to its arguments.
    pub fn open<'a, 'py>(
        &'a self,
        py: Python<'py>,
        leaves: &[Object<'py>],
        arguments: &mut Arguments<'_>,
    ) -> Result<Loan<'a, 'py>, Miss> {
        let mut loan = Loan { exchange: self, py, lent: SmallVec::new(), grads: Vec::new() };
        for &(place, first) in &self.leaves {
            if place == first {
                loan.borrow(&leaves[place], arguments)?;
            } else if !leaves[place].is(&leaves[first]) {
                return Err(Miss::Leaf(place));
            }
        }
        Ok(loan)
    }
}

/// A tensor of the library, in one call.
struct Lent<'py> {
    theirs: Object<'py>,
    ours: Tensor,
    /// Set if `ours` is on that memory.
    place: Option<Placement>,
}

/// The exchange of one call.
pub struct Loan<'a, 'py> {
    exchange: &'a Exchange,
    py: Python<'py>,
    lent: SmallVec<[Lent<'py>; 4]>,
    /// For each tensor whose gradient the plan reads, what `bring_grad` gave.
    grads: Vec<Option<Tensor>>,
}

/// A tensor that cannot be read selects no plan, and the trace that follows says why.
fn miss_unless<T>(py: Python<'_>, outcome: Outcome<Option<T>>, miss: Miss) -> Result<T, Miss> {
    match outcome.map_err(PyErr::from) {
        Err(error) if !error.is_instance_of::<PyException>(py) => Err(Miss::Interrupted(error)),
        found => found.ok().flatten().ok_or(miss),
    }
}

impl<'py> Loan<'_, 'py> {
    /// Appends the next tensor that the plan borrows to its arguments.
    pub fn borrow(
        &mut self,
        theirs: &Object<'py>,
        arguments: &mut Arguments<'_>,
    ) -> Result<(), Miss> {
        let lent = miss_unless(self.py, self.lend(theirs), Miss::Borrowed)?;
        arguments.push(Argument::Tensor(lent.ours.clone()));
        self.lent.push(lent);
        Ok(())
    }

    /// Whether the next tensor that the plan borrows has this object's class.
    pub fn expects(&self, object: &Object<'py>) -> bool {
        let next = self.exchange.borrowed.get(self.lent.len());
        next.is_some_and(|it| object.get_type().is(&it.class))
    }

    fn lend(&self, theirs: &Object<'py>) -> Outcome<Option<Lent<'py>>> {
        if !self.expects(theirs) || self.lent.iter().any(|it| it.theirs.is(theirs)) {
            return Ok(None);
        }
        let (library, expected) =
            (self.exchange.library.get(), &self.exchange.borrowed[self.lent.len()]);
        let (place, usage) = (library.placement(theirs)?, expected.usage);
        let changes_more = usage.sets_grad || usage.reads_grad || usage.sets_tracking;
        if (place.dtype, AutogradRole::of(theirs)?) != (expected.dtype, expected.role)
            || place.odd_strides() != expected.odd_strides.as_ref()
            || (changes_more && self.exchange.twins.iter().any(|it| theirs.is(&it.theirs)))
        {
            return Ok(None);
        }
        let (ours, is_shared) = match expected.is_overwritten {
            true => (library.copy(theirs, &place)?, false),
            false => library.borrow(theirs, &place)?,
        };
        if !expected.is_overwritten && is_shared != expected.is_shared {
            return Ok(None);
        }
        ours.set_requires_grad(expected.role != AutogradRole::Constant)?;
        Ok(Some(Lent { theirs: theirs.clone(), ours, place: is_shared.then_some(place) }))
    }

    /// Each tensor of the call: the library's, ours, what the plan does with it, and any shared memory.
    fn pairs(&self) -> impl Iterator<Item = (&Object<'py>, &Tensor, Usage, Option<&Placement>)> {
        let twins = self.exchange.twins.iter();
        let twins = twins.map(|it| (it.theirs.bind(self.py), &it.ours, it.usage, Some(&it.place)));
        let lent = self.lent.iter().zip(&self.exchange.borrowed);
        twins.chain(lent.map(|(it, known)| (&it.theirs, &it.ours, known.usage, it.place.as_ref())))
    }

    /// Checks the twins, and brings the gradients that the plan reads. Nothing may read a twin before
    /// this, and none of the user's code may run between this and the plan.
    pub fn complete(&mut self) -> Result<(), Miss> {
        let (library, py) = (self.exchange.library.get(), self.py);
        let read = self.pairs().filter(|pair| pair.2.reads_grad);
        let grads = read.map(|(theirs, ours, usage, _)| bring_grad(library, theirs, ours, usage));
        self.grads = miss_unless(py, grads.collect::<Outcome<_>>().map(Some), Miss::Borrowed)?;
        for twin in &self.exchange.twins {
            let theirs = twin.theirs.bind(py);
            let has_role = twin.requires_grad.is_none_or(|expected| {
                let found = theirs.getattr(intern!(py, "requires_grad"));
                found.is_ok_and(|it| it.is_truthy().is_ok_and(|it| it == expected))
            });
            if !(has_role && library.is_at(theirs, &twin.place)) {
                return Err(Miss::Twin(twin.ours.ty()));
            }
        }
        Ok(())
    }

    /// Seeds the plan's random numbers. The result is to be called if the plan does not run.
    pub fn seed(&self) -> PyResult<Option<Object<'py>>> {
        self.exchange.seed.as_ref().map(|seed| seed.bind(self.py).call0()).transpose()
    }

    /// Shows the library what the plan has done, and returns the results as its tensors.
    pub fn close(self, results: Results) -> Outcome<Vec<Object<'py>>> {
        let (py, library) = (self.py, self.exchange.library.get());
        let lent = self.pairs().skip(self.exchange.twins.len());
        let mut written: Vec<_> =
            lent.filter(|it| it.2.writes && it.3.is_some()).map(|it| it.0.clone()).collect();
        let mut brought = self.grads.iter();
        for (theirs, ours, usage, _) in self.pairs() {
            if usage.sets_tracking && ours.is_leaf()? {
                theirs.setattr(intern!(py, "requires_grad"), ours.requires_grad()?)?;
            }
            let old = usage.reads_grad.then(|| brought.next()).flatten().and_then(Option::as_ref);
            if !(usage.reads_grad || usage.sets_grad) {
                continue;
            }
            let grad = ours.grad()?;
            ours.set_grad(None)?;
            let is_same =
                old.is_some_and(|old| grad.as_ref().is_some_and(|it| it.id() == old.id()));
            if is_same && usage.writes_grad {
                written.push(theirs.getattr(intern!(py, "grad"))?);
            } else if !is_same && (usage.sets_grad || usage.writes_grad) {
                let grad = grad.map(|it| it.read_detached()).transpose()?;
                let grad = grad.map(|it| library.export(py, it)).transpose()?;
                theirs.setattr(intern!(py, "grad"), grad)?;
            }
        }
        if !self.exchange.written.bind(py).is_empty() {
            library.note_writes.call1(py, (&self.exchange.written,))?;
        }
        if !written.is_empty() {
            library.note_writes.call1(py, (written,))?;
        }
        let (mut tensors, mut roots, mut new_leaves) = (Vec::new(), Vec::new(), Vec::new());
        for (place, result) in results.into_iter().enumerate() {
            let (value, is_leaf) = (result.read()?, result.is_leaf()?);
            if value.requires_grad() && !is_leaf {
                roots.push((place, value.placeholder()?));
            } else if value.requires_grad() {
                // The tape holds a leaf by a weak reference.
                new_leaves.push((place, result.clone()));
            }
            // The compiler picks a result's layout, and a caller expects `view` to work.
            let array = value.array()?.to_row_major()?;
            drop((result, value));
            tensors.push(library.export(py, array.into())?);
        }
        for (place, _) in &new_leaves {
            tensors[*place].setattr(intern!(py, "requires_grad"), true)?;
        }
        let linked =
            if roots.is_empty() { Ok(()) } else { self.link(roots, new_leaves, &mut tensors) };
        for twin in self.exchange.twins.iter().filter(|it| it.usage.sets_tracking) {
            twin.ours.forget_history();
            twin.ours.set_requires_grad(twin.requires_grad == Some(true))?;
        }
        linked.map(|()| tensors)
    }

    /// Has the library replace the results that carry gradients, by `link(pending, results, saved,
    /// inputs, fed)`. `saved` are its tensors that the backward pass reads, and `inputs` those that get
    /// gradients from `pending`. `fed` has, for each result, the others that are computed from it.
    fn link(
        &self,
        roots: Vec<(usize, Value)>,
        new_leaves: Vec<(usize, Tensor)>,
        tensors: &mut [Object<'py>],
    ) -> Outcome<()> {
        let (py, library) = (self.py, &self.exchange.library);
        let (places, roots): (Vec<_>, Vec<_>) = roots.into_iter().unzip();
        // With no backward plan, any pass that might have needed one must come here, and fail.
        let has_plan = self.pairs().any(|it| it.2.gets_gradient);
        let is_tracked = |ours: &Tensor| ours.requires_grad().unwrap_or(false);
        let old = self.pairs().filter(|it| is_tracked(it.1) && (it.2.gets_gradient || !has_plan));
        let new = new_leaves.into_iter().map(|(place, ours)| (tensors[place].clone(), ours));
        let (inputs, leaves): (Vec<_>, Vec<_>) =
            old.map(|it| (it.0.clone(), it.1.clone())).chain(new).unzip();
        let saved = self.pairs().filter(|it| it.2.is_saved);
        let (saved, memory): (Vec<_>, Vec<_>) =
            saved.filter_map(|it| Some((it.0, it.3?.clone()))).unzip();
        let mut fed = vec![Vec::new(); places.len()];
        for pair in &self.exchange.feeding {
            if let [Ok(earlier), Ok(later)] = pair.map(|place| places.binary_search(&place)) {
                fed[earlier].push(later);
            }
        }
        let (threads, library_kept) = (self.exchange.threads(), library.clone_ref(py));
        let pending = PendingBackward::new(library_kept, roots, leaves, memory, threads)?;
        let results = PyTuple::new(py, places.iter().map(|&place| &tensors[place]))?;
        let linked = library.get().link.bind(py).call1((pending, results, saved, inputs, fed))?;
        for (place, tensor) in places.into_iter().zip(linked.try_iter()?) {
            tensors[place] = tensor?;
        }
        Ok(())
    }
}
