//! Factorizations of matrices, and what is solved by them.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Part, Preference, expect_count};
use crate::base::{DType, Layout, Result, Tuple, Type, bail, ensure};
use crate::ir::{AxisRole, Description, Dimension, Types, expect_floats};

/// A function of each matrix `[.., m, n]` of a batch, with `k = min(m, n)`. All operands begin with the
/// same batch axes. None refuses its data: an output tells of a failure, for a check op to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Linalg {
    /// From the lower triangle: the lower factor, and the order of the first leading minor that is
    /// not positive, or 0.
    Cholesky,
    /// From `A` and `B`, `[.., n, r]`: the `X` of `A X = B`, and the place of the first zero pivot,
    /// counted from 1, or 0.
    Solve,
    /// As `Solve`, from one triangle of `A`, and with `X` alone. A `unit` diagonal is not read.
    SolveTriangular { upper: bool, unit: bool },
    /// The determinant, or with `log` the logarithm of its magnitude, and its sign.
    Determinant { log: bool },
    /// `Q`, `[.., m, k]`, and `R`, `[.., k, n]`. If `full`, `k` is `m`.
    Qr { full: bool },
    /// From the lower triangle: the ascending eigenvalues, which are NaN on failure, and the
    /// eigenvectors as columns.
    Eigh { vectors: bool },
    /// The descending singular values, which are NaN on failure, `U`, `[.., m, k]`, and `Vᵀ`,
    /// `[.., k, n]`. If `full`, both are square.
    Svd { vectors: bool, full: bool },
    /// From `A`, and an absolute and a relative tolerance for its singular values: the pseudoinverse,
    /// and the rank, which is -1 on failure. If `symmetric`, only the lower triangle is read.
    Pinv { symmetric: bool },
    /// The matrix exponential.
    Exp,
}

impl Linalg {
    /// The arithmetic operations for one `m` by `n` matrix, and `r` right-hand sides.
    pub fn flops_each(self, [m, n, r]: [usize; 3]) -> usize {
        let (thirds, solving) = match self {
            Self::Cholesky => (1, 0),
            Self::Solve => (2, 2),
            Self::SolveTriangular { .. } => (0, 1),
            Self::Determinant { .. } => (2, 0),
            Self::Eigh { vectors: false } => (4, 0),
            Self::Qr { .. } | Self::Svd { vectors: false, .. } => (8, 0),
            Self::Eigh { .. } => (27, 0),
            Self::Svd { .. } | Self::Pinv { .. } | Self::Exp => (60, 0),
        };
        (m * n).saturating_mul(thirds * m.min(n) / 3 + solving * r)
    }

    /// The `m`, `n` and `r` of inputs that the type rule has accepted.
    pub fn sizes(self, inputs: &[Type]) -> [usize; 3] {
        let rank = inputs[0].shape.len();
        let sides = inputs.get(1).and_then(|input| input.shape.get(rank - 1));
        [inputs[0].shape[rank - 2], inputs[0].shape[rank - 1], sides.copied().unwrap_or(0)]
    }
}

impl Description for Linalg {
    fn name(&self) -> &'static str {
        match self {
            Self::Cholesky => "cholesky",
            Self::Solve => "solve",
            Self::SolveTriangular { .. } => "solve_triangular",
            Self::Determinant { log: false } => "det",
            Self::Determinant { log: true } => "slogdet",
            Self::Qr { .. } => "qr",
            Self::Eigh { .. } => "eigh",
            Self::Svd { .. } => "svd",
            Self::Pinv { .. } => "pinv",
            Self::Exp => "matrix_exp",
        }
    }

    fn flops(&self, inputs: &[Type], _outputs: &[Type]) -> usize {
        let sizes @ [m, n, _] = self.sizes(inputs);
        (inputs[0].numel() / (m * n).max(1)).saturating_mul(self.flops_each(sizes))
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let name = self.name();
        let (count, own_axes) = match self {
            Self::Solve | Self::SolveTriangular { .. } => (2, 2),
            Self::Pinv { .. } => (3, 0),
            _ => (1, 0),
        };
        expect_count(name, inputs, count)?;
        expect_floats(name, inputs)?;
        let (first, dtype) = (Tuple(&inputs[0].shape), inputs[0].dtype);
        let &[ref batch @ .., m, n] = &inputs[0].shape[..] else {
            bail!(Value, "{name} takes matrices (..., m, n), not shape {first}");
        };
        let may_be_oblong =
            matches!(self, Self::Qr { .. } | Self::Svd { .. } | Self::Pinv { symmetric: false });
        ensure!(m == n || may_be_oblong, Value, "{name} takes square matrices, not shape {first}");
        for Type { shape, .. } in &inputs[1..] {
            let own = shape.strip_prefix(batch).filter(|own| own.len() == own_axes);
            let fits = own.is_some_and(|own| own.first().is_none_or(|&rows| rows == n));
            ensure!(fits, Value, "{name}: shape {} does not go with {first}", Tuple(shape));
        }
        let each = |dtype: DType, own: &[usize]| Type::new(dtype, &[batch, own].concat());
        let (floats, code) = (|own: &[usize]| each(dtype, own), each(DType::I64, &[])?);
        let (same, k, r) = (floats(&[m, n])?, m.min(n), self.sizes(inputs)[2]);
        Ok(match *self {
            Self::Cholesky => smallvec![same, code],
            Self::Solve => smallvec![floats(&[n, r])?, code],
            Self::SolveTriangular { .. } => smallvec![floats(&[n, r])?],
            Self::Determinant { log } => smallvec![floats(&[])?; 1 + usize::from(log)],
            Self::Qr { full: true } => smallvec![floats(&[m, m])?, same],
            Self::Qr { full: false } => smallvec![floats(&[m, k])?, floats(&[k, n])?],
            Self::Eigh { vectors: true } => smallvec![floats(&[n])?, same],
            Self::Eigh { .. } | Self::Svd { vectors: false, .. } => smallvec![floats(&[k])?],
            Self::Svd { full, .. } => {
                let [left, right] = if full { [m, n] } else { [k, k] };
                smallvec![floats(&[k])?, floats(&[m, left])?, floats(&[right, n])?]
            }
            Self::Pinv { .. } => smallvec![floats(&[n, m])?, code],
            Self::Exp => smallvec![same],
        })
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let batch = &inputs[0].shape[..inputs[0].shape.len() - 2];
        let independent = |(axis, &extent): (usize, &usize)| {
            let sites = |operands: &[Type]| vec![Some(axis); operands.len()];
            Dimension::new(AxisRole::Independent, extent, sites(inputs), sites(outputs))
        };
        let mut dimensions: Vec<Dimension> = batch.iter().enumerate().map(independent).collect();
        if let Self::Solve | Self::SolveTriangular { .. } = self {
            let (sides, axis) = (self.sizes(inputs)[2], Some(batch.len() + 1));
            dimensions.push(Dimension::new(AxisRole::Independent, sides, [None, axis], [axis]));
        }
        dimensions
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }

    fn output_layout(&self, shape: &[usize]) -> Option<Layout> {
        Some(Layout::row_major(shape))
    }
}
