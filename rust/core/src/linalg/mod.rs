//! Matrix products on `ndarray` views, behind one interface for every device. The factorizations of
//! Python's `linalg` are an op, in `ir/ops/linalg.rs`.

mod cpu;
mod gpu;

use ndarray::{Array2, ArrayView2};

pub use self::cpu::CpuBackend;
pub use self::gpu::{GpuBackend, GpuMatrix};
use crate::backend::gpu::{Kind, info};
use crate::base::{Error, Result, Tuple, ensure};

/// A device that multiplies `f32` matrices.
///
/// Factors may have any strides, so a transpose or a slice needs no copy first. A result is in
/// row-major order. Shapes that do not fit give [`Error::Value`], and a result
/// that memory cannot hold gives [`Error::Memory`]. A backend never hands work to another.
///
/// ```
/// use ndarray::array;
///
/// # fn main() -> replaygrad::Result<()> {
/// let backend = replaygrad::default_backend();
/// let x = array![[1.0, 2.0, 3.0]];
/// let weight = array![[1.0, 0.0, 1.0], [0.0, 2.0, 0.0]];
/// assert_eq!(backend.matmul_transb(x.view(), weight.view())?, array![[4.0, 4.0]]);
///
/// let products = backend.matmul_batch(&[(x.view(), x.t()), (weight.view(), x.t())])?;
/// assert_eq!(products, [array![[14.0]], array![[4.0], [4.0]]]);
/// # Ok(())
/// # }
/// ```
pub trait Backend: Send + Sync {
    /// A short name for the device, such as `"cpu"`.
    fn name(&self) -> &str;

    /// `a · b`, for `a` of shape `(m, k)` and `b` of shape `(k, n)`.
    fn matmul(&self, a: ArrayView2<'_, f32>, b: ArrayView2<'_, f32>) -> Result<Array2<f32>>;

    /// `a · bᵀ`, for `a` of shape `(m, k)` and `b` of shape `(n, k)`.
    fn matmul_transb(&self, a: ArrayView2<'_, f32>, b: ArrayView2<'_, f32>) -> Result<Array2<f32>> {
        ensure!(
            a.ncols() == b.ncols(),
            Value,
            "matmul_transb: cannot multiply shapes {} and {}; expected (m, k) and (n, k)",
            Tuple(a.shape()),
            Tuple(b.shape())
        );
        self.matmul(a, b.t())
    }

    /// [`Backend::matmul`] of each pair, in one dispatch. The pairs may differ in shape, and each
    /// result has the bits that a call of its own would give. For `a · bᵀ`, pass `b.t()`.
    fn matmul_batch(
        &self,
        pairs: &[(ArrayView2<'_, f32>, ArrayView2<'_, f32>)],
    ) -> Result<Vec<Array2<f32>>>;
}

/// A hardware GPU if the build and the machine have one, and else the CPU. All callers share it.
pub fn default_backend() -> &'static dyn Backend {
    let is_hardware = info().is_ok_and(|info| info.kind != Kind::Software);
    if is_hardware { &GpuBackend } else { &CpuBackend }
}

/// `[m, k, n]` of a product, or an error that starts with `op`.
fn product_shape(op: impl std::fmt::Display, a: &[usize], b: &[usize]) -> Result<[usize; 3]> {
    ensure!(
        a[1] == b[0],
        Value,
        "{op}: cannot multiply shapes {} and {}; expected (m, k) and (k, n)",
        Tuple(a),
        Tuple(b)
    );
    Ok([a[0], a[1], b[1]])
}

/// An empty vector with room for a matrix.
fn room((rows, columns): (usize, usize)) -> Result<Vec<f32>> {
    let mut elements = Vec::new();
    elements.try_reserve_exact(rows.saturating_mul(columns)).map_err(|_| {
        Error::Memory(format!("cannot allocate a ({rows}, {columns}) matrix; use a smaller shape"))
    })?;
    Ok(elements)
}
