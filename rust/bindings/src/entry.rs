//! The entry that says which calls a plan may serve.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple};
use pyo3::{PyTraverseError, PyVisit};
use replaygrad::{Argument, DType, PrecisionSettings, Type};

use crate::convert::Object;
use crate::exchange::{Exchange, Loan};
use crate::guards::{self, Guard, GuardSpec, same};
use crate::leaves::{Arguments, Leaf};
use crate::tensor::TensorBase;
use crate::tracing::Plan;

/// What an entry remembers of a leaf. The plan itself knows the types of the data.
enum Key {
    Data,
    Float,
    Repeat(usize),
    Static(Py<PyAny>),
    /// Another library's tensor, which the entry's exchange looks at.
    Borrowed,
}

impl Key {
    fn of(leaf: &Leaf<'_>) -> Self {
        match leaf {
            Leaf::Tensor(_) | Leaf::Array(_) => Self::Data,
            Leaf::Float(..) => Self::Float,
            Leaf::Repeat(place) => Self::Repeat(*place),
            Leaf::Static(object) => Self::Static((*object).clone().unbind()),
        }
    }

    fn fits(&self, leaf: &Leaf<'_>) -> bool {
        match (self, leaf) {
            (Self::Data, Leaf::Tensor(_) | Leaf::Array(_)) | (Self::Float, Leaf::Float(..)) => true,
            (Self::Borrowed, Leaf::Static(_)) => true,
            (Self::Repeat(a), Leaf::Repeat(b)) => a == b,
            (Self::Static(expected), Leaf::Static(found)) => same(found, expected.bind(found.py())),
            _ => false,
        }
    }
}

/// A hyperparameter: a dict, a key, and a place if the item is a tuple or a list.
type Hyperparameter = (Py<PyAny>, Py<PyAny>, Option<usize>);
/// A float that Python read: its place among the floats, its value, and whether only its being zero
/// or not was read.
type FloatRead = (usize, f64, bool);

/// Why an entry cannot serve a call.
pub enum Miss {
    Structure,
    GradMode,
    DefaultDtype,
    Precision,
    Leaf(usize),
    Hyperparameter,
    Program,
    Float(usize),
    Plan,
    Guard(usize),
    Borrowed,
    Twin(Type),
    Interrupted(PyErr),
}

#[pyclass(frozen, module = "replaygrad._core")]
pub struct Entry {
    #[pyo3(get)]
    pub plan: Py<Plan>,
    structure: Py<PyAny>,
    keys: Vec<Key>,
    /// The places where it matters whether the leaf is NumPy's, and whether it was.
    typed: Vec<(usize, bool)>,
    grad_enabled: bool,
    default_dtype: DType,
    precision: PrecisionSettings,
    hyperparameters: Vec<Hyperparameter>,
    float_reads: Vec<FloatRead>,
    /// Those from `first_announced` on can fail only after `note_change`.
    guards: Vec<Guard>,
    first_announced: usize,
    /// The count of changes when the announced guards last held.
    checked_at: AtomicU64,
    /// Builds the result from the plan's tensors; `None` if it is the one tensor.
    pub rebuild: Option<Py<PyAny>>,
    /// Computes the arguments that follow the leaves, and a state for `rebuild`, which then returns
    /// effects beside the result.
    pub program: Option<Py<PyAny>>,
    /// Set if the function works on another library's tensors.
    #[pyo3(get)]
    pub exchange: Option<Py<Exchange>>,
    /// Whatever Python keeps with the entry.
    #[pyo3(get)]
    notes: Py<PyAny>,
}

fn read_hyperparameter(py: Python<'_>, (group, key, place): &Hyperparameter) -> Option<f64> {
    let mut found = guards::item(group.bind(py), key.bind(py)).ok()??;
    if let Some(place) = place {
        found = match found.cast::<PyTuple>() {
            Ok(tuple) => tuple.get_item(*place).ok()?,
            Err(_) => found.get_item(place).ok()?,
        };
    }
    if let Ok(float) = found.cast::<PyFloat>() {
        return Some(float.value());
    }
    (found.is_instance_of::<PyInt>() && !found.is_instance_of::<PyBool>())
        .then(|| found.extract().ok())?
}

fn require(holds: bool, miss: Miss) -> Result<(), Miss> {
    if holds { Ok(()) } else { Err(miss) }
}

/// What an entry keeps from its admission of a call to the end of that.
pub struct Admission<'a, 'py> {
    /// That of its program, if it has one.
    pub state: Option<Object<'py>>,
    pub loan: Option<Loan<'a, 'py>>,
}

impl<'py> Admission<'_, 'py> {
    /// Appends the arguments that `program` computes from the leaves.
    fn run_program(
        &mut self,
        program: &Object<'py>,
        leaves: &[Object<'py>],
        arguments: &mut Arguments<'_>,
    ) -> Result<(), Miss> {
        let py = program.py();
        let miss = |error: PyErr| match error.is_instance_of::<PyException>(py) {
            true => Miss::Program,
            false => Miss::Interrupted(error),
        };
        let prepared =
            PyTuple::new(py, leaves).and_then(|it| program.call1((it,))).map_err(miss)?;
        let prepared: Option<(Vec<Object<'py>>, Object<'py>)> = prepared.extract().map_err(miss)?;
        let (extras, state) = prepared.ok_or(Miss::Program)?;
        for extra in &extras {
            match (extra.cast::<TensorBase>(), &mut self.loan) {
                (Ok(base), _) => arguments.push(Argument::Tensor(base.get().tensor.clone())),
                (_, Some(loan)) if loan.expects(extra) => loan.borrow(extra, arguments)?,
                _ => arguments.push(Argument::Float(extra.extract().map_err(miss)?)),
            }
        }
        self.state = Some(state);
        Ok(())
    }
}

impl Entry {
    /// If it can serve the call, it appends the further arguments to the leaves' `arguments`.
    /// `leaves` are the classified `objects`.
    pub fn admit<'py>(
        &self,
        structure: &Object<'py>,
        objects: &[Object<'py>],
        leaves: &[Leaf<'_>],
        arguments: &mut Arguments<'_>,
    ) -> Result<Admission<'_, 'py>, Miss> {
        let py = structure.py();
        require(
            leaves.len() == self.keys.len() && same(structure, self.structure.bind(py)),
            Miss::Structure,
        )?;
        require(self.grad_enabled == replaygrad::is_grad_enabled(), Miss::GradMode)?;
        require(self.default_dtype == DType::default_float(), Miss::DefaultDtype)?;
        require(self.precision == PrecisionSettings::current(), Miss::Precision)?;
        for (place, (key, leaf)) in self.keys.iter().zip(leaves).enumerate() {
            require(key.fits(leaf), Miss::Leaf(place))?;
        }
        for &(place, is_numpy) in &self.typed {
            require(leaves[place].is_numpy() == is_numpy, Miss::Leaf(place))?;
        }
        let open = |exchange| Exchange::open(exchange, py, objects, arguments);
        let loan = self.exchange.as_ref().map(Py::get).map(open).transpose()?;
        let mut admission = Admission { state: None, loan };
        // A guard may run Python code, which could move another library's memory. And the program
        // reads through objects that only the guards vouch for.
        let guards_go_first = self.program.is_some() || self.exchange.is_some();
        if guards_go_first {
            self.check_guards(py)?;
        }
        if let Some(program) = &self.program {
            admission.run_program(program.bind(py), objects, arguments)?;
        }
        for hyperparameter in &self.hyperparameters {
            arguments.push(Argument::Float(
                read_hyperparameter(py, hyperparameter).ok_or(Miss::Hyperparameter)?,
            ));
        }
        admission.loan.as_mut().map(Loan::complete).transpose()?;
        self.check_arguments(arguments)?;
        if !guards_go_first {
            self.check_guards(py)?;
        }
        Ok(admission)
    }

    fn check_arguments(&self, arguments: &[Argument<'_>]) -> Result<(), Miss> {
        require(self.plan.get().0.accepts(arguments), Miss::Plan)?;
        for &(place, expected, only_zero) in &self.float_reads {
            let float = |argument: &Argument<'_>| {
                if let Argument::Float(x) = argument { Some(*x) } else { None }
            };
            let holds = |found: f64| match only_zero {
                true => (found == 0.0) == (expected == 0.0),
                false => found.to_bits() == expected.to_bits(),
            };
            require(
                arguments.iter().filter_map(float).nth(place).is_some_and(holds),
                Miss::Float(place),
            )?;
        }
        Ok(())
    }

    fn check_guards(&self, py: Python<'_>) -> Result<(), Miss> {
        let changes = guards::changes();
        let count = if self.checked_at.load(Relaxed) == changes {
            self.first_announced
        } else {
            self.guards.len()
        };
        for (place, guard) in self.guards[..count].iter().enumerate() {
            require(guard.holds(py).map_err(Miss::Interrupted)?, Miss::Guard(place))?;
        }
        self.checked_at.store(changes, Relaxed);
        Ok(())
    }
}

#[pymethods]
impl Entry {
    /// `call` is the structure and the leaves; `floats` the hyperparameters and the reads; `guards`
    /// the ordinary ones and the announced ones. At the places `typed`, an array and a tensor may not
    /// stand for each other, nor may NumPy's float and Python's.
    #[new]
    #[pyo3(signature = (plan, call, floats, guards, rebuild, notes, typed=Vec::new(), program=None, exchange=None))]
    #[expect(clippy::too_many_arguments, reason = "they are the Python signature")]
    fn new<'py>(
        plan: Py<Plan>,
        call: (Py<PyAny>, Vec<Object<'py>>),
        floats: (Vec<Hyperparameter>, Vec<FloatRead>),
        guards: (Vec<GuardSpec<'py>>, Vec<GuardSpec<'py>>),
        rebuild: Option<Py<PyAny>>,
        notes: Py<PyAny>,
        typed: Vec<usize>,
        program: Option<Py<PyAny>>,
        exchange: Option<Py<Exchange>>,
    ) -> PyResult<Self> {
        let leaves = Leaf::classify(&call.1);
        let kinds = leaves.iter().map(Leaf::is_numpy).enumerate();
        let key = |(place, leaf)| match &exchange {
            Some(exchange) if exchange.get().takes_leaf(place) => Key::Borrowed,
            _ => Key::of(leaf),
        };
        Ok(Self {
            plan,
            structure: call.0,
            keys: leaves.iter().enumerate().map(key).collect(),
            typed: kinds.filter(|(place, _)| typed.contains(place)).collect(),
            grad_enabled: replaygrad::is_grad_enabled(),
            default_dtype: DType::default_float(),
            precision: PrecisionSettings::current(),
            hyperparameters: floats.0,
            float_reads: floats.1,
            first_announced: guards.0.len(),
            guards: guards
                .0
                .into_iter()
                .chain(guards.1)
                .map(Guard::new)
                .collect::<PyResult<_>>()?,
            checked_at: AtomicU64::new(0),
            rebuild,
            program,
            exchange,
            notes,
        })
    }

    /// Why it cannot serve a call, as a kind, a place and the plan's own words; `None` if it can.
    fn objection<'py>(
        &self,
        structure: &Object<'py>,
        leaves: Vec<Object<'py>>,
    ) -> PyResult<Option<(&'static str, usize, Option<String>)>> {
        let kinds = Leaf::classify(&leaves);
        let mut arguments: Arguments<'_> = kinds.iter().filter_map(Leaf::argument).collect();
        let Err(miss) = self.admit(structure, &leaves, &kinds, &mut arguments) else {
            return Ok(None);
        };
        Ok(Some(match miss {
            Miss::Interrupted(error) => return Err(error),
            Miss::Structure => ("structure", 0, None),
            Miss::GradMode => ("grad mode", 0, None),
            Miss::DefaultDtype => ("default dtype", 0, None),
            Miss::Precision => ("precision", 0, None),
            Miss::Leaf(place) => ("leaf", place, None),
            Miss::Hyperparameter => ("hyperparameter", 0, None),
            Miss::Program => ("program", 0, None),
            Miss::Float(place) => ("float", place, None),
            Miss::Plan => ("plan", 0, self.plan.get().0.objection(&arguments)),
            Miss::Guard(place) => ("guard", place, None),
            Miss::Borrowed => ("borrowed", 0, None),
            Miss::Twin(ty) => {
                let words = format!("a captured {ty} tensor changed its memory or requires_grad");
                ("twin", 0, Some(words))
            }
        }))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        let statics = self
            .keys
            .iter()
            .filter_map(|key| if let Key::Static(held) = key { Some(held) } else { None });
        let groups = self.hyperparameters.iter().flat_map(|(group, key, _)| [group, key]);
        let own =
            [&self.structure, &self.notes].into_iter().chain(&self.rebuild).chain(&self.program);
        own.chain(statics).chain(groups).try_for_each(|held| visit.call(held))?;
        visit.call(&self.exchange)?;
        self.guards.iter().try_for_each(|guard| guard.traverse(&visit))
    }
}
