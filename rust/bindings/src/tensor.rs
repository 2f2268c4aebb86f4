//! The native base class of `replaygrad.Tensor`.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{IntoPyObjectExt, PyTraverseError, PyVisit};
use replaygrad::ops::{Span, View};
use replaygrad::{Device, Scalar, Tensor, untraced};

use crate::arrays::to_numpy;
use crate::convert::{Object, value, wrap, wrap_value};
use crate::errors::Outcome;
use crate::hooks::{self, HookHandle, PythonHook};

#[pyclass(frozen, subclass, module = "replaygrad._core")]
pub struct TensorBase {
    pub tensor: Tensor,
    /// It stands for a Python float under a trace.
    pub weak: bool,
}

#[pymethods]
impl TensorBase {
    /// Another handle to the same tensor.
    #[new]
    fn new(other: &Self) -> Self {
        Self { tensor: other.tensor.clone(), weak: other.weak }
    }

    #[getter]
    fn _shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.tensor.shape())
    }

    #[getter]
    fn _dtype(&self) -> u8 {
        self.tensor.dtype() as u8
    }

    #[getter]
    fn _device(&self) -> Option<u8> {
        self.tensor.device().map(|device| (device == Device::Gpu).into())
    }

    #[getter]
    fn _order(&self) -> Vec<usize> {
        self.tensor.order().to_vec()
    }

    #[getter]
    fn _is_traced(&self) -> bool {
        self.tensor.is_traced()
    }

    #[getter]
    fn _is_mapped(&self) -> bool {
        self.tensor.is_mapped()
    }

    #[getter]
    fn _aliases_outside(&self) -> bool {
        self.tensor.aliases_outside()
    }

    #[getter]
    fn _is_differentiable(&self) -> Outcome<bool> {
        Ok(self.tensor.is_differentiable()?)
    }

    #[getter]
    fn _is_snapshot(&self) -> bool {
        self.tensor.is_snapshot()
    }

    #[getter]
    fn _is_state(&self) -> bool {
        self.tensor.is_state()
    }

    #[getter]
    fn _version(&self) -> Outcome<u64> {
        Ok(self.tensor.version()?)
    }

    fn _mark_as_state(&self) {
        self.tensor.mark_as_state();
    }

    /// Whether a gradient flows back through this tensor.
    #[getter]
    fn requires_grad(&self) -> Outcome<bool> {
        Ok(self.tensor.requires_grad()?)
    }

    #[setter]
    fn set_requires_grad(&self, required: bool) -> Outcome<()> {
        Ok(self.tensor.set_requires_grad(required)?)
    }

    /// Whether it was made directly, and not computed from a tensor that requires grad.
    #[getter]
    fn is_leaf(&self) -> Outcome<bool> {
        Ok(self.tensor.is_leaf()?)
    }

    /// The gradient that backward passes have gathered, of this tensor's shape, or None.
    #[getter]
    fn grad<'py>(&self, py: Python<'py>) -> Outcome<Option<Object<'py>>> {
        self.tensor.grad()?.inspect(Tensor::mark_as_state).map(|grad| wrap(py, grad)).transpose()
    }

    #[setter]
    fn set_grad(&self, grad: Option<&Object<'_>>) -> Outcome<()> {
        let as_tensor = |grad: &Object<'_>| match grad.cast::<Self>() {
            Ok(base) => Outcome::Ok(base.get().tensor.clone()),
            Err(_) => {
                let (grad, device) = (value(grad)?, self.tensor.device());
                Ok(Tensor::new(&grad.placed(device)?)?)
            }
        };
        Ok(self.tensor.set_grad(grad.map(as_tensor).transpose()?.as_ref())?)
    }

    /// Whether the elements are in row-major order, as `view` needs. Memory layout has no part in it.
    fn is_contiguous(&self) -> bool {
        self.tensor.is_contiguous()
    }

    /// A tensor that shares this one's data and takes no part in gradients.
    fn detach<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.detach()?)
    }

    fn _data<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.data()?)
    }

    /// Makes a tensor that is not a leaf gather its gradient in `grad`, as a leaf does.
    fn retain_grad(&self) -> Outcome<()> {
        Ok(self.tensor.retain_grad()?)
    }

    /// Whether it is not a leaf, and gathers its gradient in `grad`.
    #[getter]
    fn retains_grad(&self) -> Outcome<bool> {
        Ok(self.tensor.retains_grad()?)
    }

    fn _register_hook(&self, hook: Py<PyAny>) -> Outcome<HookHandle> {
        Ok(HookHandle(self.tensor.register_hook(Arc::new(PythonHook(hook)))?))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> Result<(), PyTraverseError> {
        hooks::traverse(&self.tensor, &visit)
    }

    /// Makes a view of a temporary the base of its own views, and returns it.
    fn _as_result(this: Bound<'_, Self>) -> Outcome<Bound<'_, Self>> {
        this.get().tensor.leave_base()?;
        Ok(this)
    }

    /// Whether its history follows that of a base.
    fn _is_view(&self) -> bool {
        self.tensor.is_view()
    }

    #[getter]
    fn _storage_id(&self) -> Outcome<usize> {
        Ok(self.tensor.local_storage_id()?)
    }

    fn _whole<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.whole()?)
    }

    fn _same_part_of<'py>(&self, py: Python<'py>, whole: &Self) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.same_part_of(&whole.tensor)?)
    }

    /// Reads at `index` along the one dimension into which `count` from `axis` on merge.
    fn _gather<'py>(&self, axis: usize, count: usize, index: &Object<'py>) -> Outcome<Object<'py>> {
        wrap_value(index.py(), &self.tensor.gather(axis..axis + count, &value(index)?)?)
    }

    /// Writes or adds `source` where `_gather` would read.
    fn _scatter(
        &self,
        axis: usize,
        count: usize,
        index: &Object<'_>,
        source: &Object<'_>,
        add: bool,
    ) -> Outcome<()> {
        let [index, source] =
            [index, source].map(|it| Outcome::Ok(self.tensor.unaliased(value(it)?)?));
        Ok(self.tensor.scatter(axis..axis + count, &index?, &source?, add)?)
    }

    /// The only element, as a Python number.
    fn item<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        Ok(match self.tensor.array()?.item()? {
            Scalar::Bool(x) => x.into_bound_py_any(py),
            Scalar::Int(x) => x.into_bound_py_any(py),
            Scalar::Float(x) => x.into_bound_py_any(py),
        }?)
    }

    fn __float__(&self) -> Outcome<f64> {
        Ok(self.tensor.array()?.item()?.to_f64())
    }

    fn _numpy<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        let array = self.tensor.array()?;
        untraced(|| to_numpy(py, &array))
    }

    fn _snapshot<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.snapshot("change the original, or pass a clone() to load_state_dict")?)
    }

    fn _unshared<'py>(&self, py: Python<'py>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.snapshot(crate::convert::HAS_GAPS)?)
    }

    fn _windows<'py>(&self, py: Python<'py>, axis: usize, cut: [usize; 2]) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.windows(axis, cut)?)
    }

    fn _mirror(&self, source: &Self) -> Outcome<()> {
        Ok(self.tensor.mirror(&source.tensor)?)
    }

    fn _rebind(&self, other: &Self) -> Outcome<()> {
        Ok(self.tensor.rebind(&other.tensor)?)
    }

    fn _write(&self, data: &Object<'_>) -> Outcome<()> {
        Ok(self.tensor.write(&self.tensor.unaliased(value(data)?)?)?)
    }

    /// Writes `change(old)`, where `old` is a copy that the write does not count as changing.
    fn _update(&self, change: &Object<'_>) -> Outcome<()> {
        self.tensor.update(|old| value(&change.call1((wrap_value(change.py(), old)?,))?))
    }

    /// As `_update`, for a function of `[old, *operands]` that `fuse` would take.
    fn _update_fused(&self, change: Object<'_>, operands: Vec<Object<'_>>) -> Outcome<()> {
        Ok(self
            .tensor
            .update_fused(&*crate::ops::as_fusable(change), crate::convert::values(&operands)?)?)
    }

    fn _zero_triangle(&self, diagonal: i64, above: bool) -> Outcome<bool> {
        Ok(self.tensor.zero_triangle(diagonal, above)?)
    }

    fn _reshape<'py>(&self, py: Python<'py>, shape: Vec<usize>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.reshape(&shape)?)
    }

    fn _view<'py>(&self, py: Python<'py>, shape: Vec<usize>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.view(View::Reshape(shape.into()))?)
    }

    fn _permute<'py>(&self, py: Python<'py>, axes: Vec<usize>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.view(View::Permute(axes.into()))?)
    }

    fn _expand<'py>(&self, py: Python<'py>, shape: Vec<usize>) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.view(View::Expand(shape.into()))?)
    }

    fn _diagonal<'py>(&self, py: Python<'py>, row: usize, column: usize) -> Outcome<Object<'py>> {
        wrap(py, self.tensor.diagonal(row, column)?)
    }

    /// The view at each position of an axis, without that axis.
    fn _unbind<'py>(&self, py: Python<'py>, axis: usize) -> Outcome<Vec<Object<'py>>> {
        let shape = self.tensor.shape();
        let others = shape.iter().enumerate().filter(|pair| pair.0 != axis).map(|pair| *pair.1);
        let dropped = View::Reshape(others.collect());
        let piece = |index| {
            let slice = self.tensor.view(View::along(&shape, axis, Span::run(index, 1)))?;
            wrap(py, slice.view(dropped.clone())?)
        };
        (0..shape.get(axis).copied().unwrap_or(0)).map(piece).collect()
    }

    fn _slice<'py>(
        &self,
        py: Python<'py>,
        spans: Vec<(usize, usize, usize)>,
    ) -> Outcome<Object<'py>> {
        let spans = spans.into_iter().map(|(start, len, step)| Span { start, len, step });
        wrap(py, self.tensor.view(View::Slice(spans.collect()))?)
    }
}
