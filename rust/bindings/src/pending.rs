//! The backward pass through one call of a compiled function, which another library's autograd starts.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use replaygrad::{Options, Root, Tensor, Value, gradients};

use crate::convert::Object;
use crate::dlpack::{Library, Placement};
use crate::errors::Outcome;
use crate::openmp::OpenMp;

#[pyclass(frozen, module = "replaygrad._core")]
pub struct PendingBackward {
    library: Py<Library>,
    roots: Vec<Value>,
    /// Each with the place on the tape that it had in the call.
    leaves: Vec<(Tensor, Value)>,
    /// Where the saved tensors were.
    memory: Vec<Placement>,
    threads: Option<OpenMp>,
}

impl PendingBackward {
    pub fn new(
        library: Py<Library>,
        roots: Vec<Value>,
        leaves: Vec<Tensor>,
        memory: Vec<Placement>,
        threads: Option<OpenMp>,
    ) -> Outcome<Self> {
        let placed = |leaf: Tensor| leaf.read().map(|value| (leaf, value));
        let leaves = leaves.into_iter().map(placed).collect::<Result<_, _>>()?;
        Ok(Self { library, roots, leaves, memory, threads })
    }
}

#[pymethods]
impl PendingBackward {
    /// The gradient of each input, from that of each result. `saved` is what `link` was given.
    fn gradients<'py>(
        &self,
        py: Python<'py>,
        seeds: Vec<Option<Object<'py>>>,
        saved: Vec<Object<'py>>,
        retain_graph: bool,
    ) -> Outcome<Vec<Option<Object<'py>>>> {
        let (library, mut roots) = (self.library.get(), Vec::new());
        for (root, seed) in self.roots.iter().zip(&seeds) {
            let Some(seed) = seed else { continue };
            let (seed, _) = library.borrow(seed, &library.placement(seed)?)?;
            roots.push(Root::new(root, Some(&seed.read_detached()?))?);
        }
        let mut places = saved.iter().zip(&self.memory);
        if saved.len() != self.memory.len() || !places.all(|(it, place)| library.is_at(it, place)) {
            return Err(PyValueError::new_err(
                "a tensor that a compiled function read has been replaced, resized or converted \
                 since; run backward() before that, or run the forward pass again",
            )
            .into());
        }
        let leaves: Vec<Value> = self.leaves.iter().map(|it| it.1.clone()).collect();
        let pass = || gradients(&roots, &leaves, Options { retain_graph, create_graph: false });
        let found = py.detach(|| self.threads.map_or_else(pass, |threads| threads.run(pass).0))?;
        found.into_iter().map(|grad| grad.map(|it| library.export(py, it)).transpose()).collect()
    }
}
