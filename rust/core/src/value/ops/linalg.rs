//! The gradient rules of the factorizations. They are PyTorch's: the gradient of a matrix that is
//! taken to be symmetric is symmetric, and that of vectors is not finite where their values repeat.

use smallvec::smallvec;

use super::one_for_zero;
use crate::base::{Result, Span, View, ensure};
use crate::ir::{Fold, Linalg, Map, Op};
use crate::value::autodiff::Backward;
use crate::value::{Differentiable, Gradients, Saves, Value};

impl Differentiable for Linalg {
    fn saves(&self, _needed: &[bool]) -> Saves {
        match self {
            Self::Determinant { log: true }
            | Self::Eigh { vectors: false }
            | Self::Svd { vectors: false, .. }
            | Self::Exp => Saves::INPUTS,
            Self::Cholesky => Saves { inputs: 0, outputs: 1 },
            Self::Qr { .. } | Self::Eigh { .. } | Self::Svd { .. } => Saves::OUTPUTS,
            _ => Saves { inputs: 1, outputs: 1 },
        }
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let of_matrix = match *self {
            Self::Solve | Self::SolveTriangular { .. } => return self.through_solution(cx),
            Self::Cholesky => through_cholesky(&cx.output(0)?, cx.grad())?,
            Self::Determinant { log: false } => through_determinant(cx)?,
            Self::Determinant { log: true } => match cx.grad_of(0) {
                Some(grad) => inverse(&cx.input(0)?.transposed()?)?.mul(&as_matrices(grad)?)?,
                None => Value::zeros(cx.input_type(0))?,
            },
            Self::Qr { .. } => through_qr(cx)?,
            Self::Eigh { vectors } => through_eigh(cx, vectors)?,
            Self::Svd { vectors, .. } => through_svd(cx, vectors)?,
            Self::Pinv { .. } => {
                let grad = || through_pinv(&cx.input(0)?, &cx.output(0)?, cx.grad());
                return Ok(smallvec![cx.needed()[0].then(grad).transpose()?, None, None]);
            }
            Self::Exp => through_exp(&cx.input(0)?, cx.grad())?,
        };
        Ok(smallvec![Some(of_matrix)])
    }
}

impl Linalg {
    fn of(self, inputs: &[&Value]) -> Result<Value> {
        Op::Linalg(self).value(inputs)
    }

    fn through_solution(self, cx: &Backward<'_>) -> Result<Gradients> {
        let transposed = match self {
            Self::SolveTriangular { upper, unit } => Self::SolveTriangular { upper: !upper, unit },
            _ => self,
        };
        let of_sides = transposed.of(&[&cx.input(0)?.transposed()?, cx.grad()])?;
        cx.each(|input| {
            if input == 1 {
                return Ok(of_sides.clone());
            }
            let whole = of_sides.neg()?.matmul(&cx.output(0)?.transposed()?)?;
            let Self::SolveTriangular { upper, unit } = self else { return Ok(whole) };
            let below = positions(if unit { Map::Lt } else { Map::Le }, width(&whole))?;
            (if upper { below.transposed()? } else { below }).select(&whole, &whole.constant(0.0)?)
        })
    }
}

fn width(matrices: &Value) -> usize {
    matrices.shape()[matrices.rank() - 1]
}

fn height(matrices: &Value) -> usize {
    matrices.shape()[matrices.rank() - 2]
}

fn columns(matrices: &Value, start: usize, len: usize) -> Result<Value> {
    matrices.view(&View::along(matrices.shape(), matrices.rank() - 1, Span::run(start, len)))
}

fn side_by_side(left: Value, right: Value) -> Result<Value> {
    let axis = left.rank() - 1;
    Value::concat(&[left, right], axis)
}

/// Compares the column of each element of an `n` by `n` matrix with its row.
fn positions(comparison: Map, n: usize) -> Result<Value> {
    let columns = Value::arange(n)?;
    comparison.of(&[&columns, &columns.unsqueeze(1)?])
}

/// Vectors as matrices of one row, which scale columns.
fn as_rows(vectors: &Value) -> Result<Value> {
    vectors.unsqueeze(vectors.rank() - 1)
}

/// Numbers as matrices of one element.
fn as_matrices(numbers: &Value) -> Result<Value> {
    numbers.reshape(&[numbers.shape(), &[1, 1]].concat())
}

/// The symmetric matrices that have the lower triangles of these.
fn mirrored(matrices: &Value) -> Result<Value> {
    positions(Map::Le, width(matrices))?.select(matrices, &matrices.transposed()?)
}

fn identity(like: &Value) -> Result<Value> {
    positions(Map::Eq, width(like))?.cast(like.dtype())?.broadcast_to(like.shape())
}

fn inverse(matrices: &Value) -> Result<Value> {
    Linalg::Solve.of(&[matrices, &identity(matrices)?])
}

/// `(U⁻¹ B)ᵀ`, for an upper triangle `U`.
fn solved_and_transposed(upper: &Value, sides: &Value) -> Result<Value> {
    Linalg::SolveTriangular { upper: true, unit: false }.of(&[upper, sides])?.transposed()
}

/// The gradient of an output, which is zero if nothing used it.
fn grad_or_zeros(cx: &Backward<'_>, output: usize) -> Result<Value> {
    cx.grad_of(output).map_or_else(|| Value::zeros(&cx.output(output)?.ty()), |it| Ok(it.clone()))
}

/// `L⁻ᵀ mirrored(Lᵀ G) L⁻¹ / 2`.
fn through_cholesky(lower: &Value, grad: &Value) -> Result<Value> {
    let upper = lower.transposed()?;
    let middle = mirrored(&upper.matmul(grad)?)?.scale(0.5)?;
    solved_and_transposed(&upper, &solved_and_transposed(&upper, &middle)?)
}

/// `g det(A) A⁻ᵀ`, which is taken to be zero for a singular matrix of more than one element.
fn through_determinant(cx: &Backward<'_>) -> Result<Value> {
    let (a, determinant) = (cx.input(0)?, as_matrices(&cx.output(0)?)?);
    if width(&a) == 1 {
        return as_matrices(cx.grad());
    }
    let is_singular = Map::Eq.of(&[&determinant, &a.constant(0.0)?])?;
    let regular = is_singular.select(&identity(&a)?, &a.transposed()?)?;
    inverse(&regular)?.mul(&determinant.mul(&as_matrices(cx.grad())?)?)
}

/// `(G_Q + Q mirrored(R G_Rᵀ - G_Qᵀ Q)) R⁻ᵀ`. The further columns of a wide matrix are `Q` times those
/// of `R`.
fn through_qr(cx: &Backward<'_>) -> Result<Value> {
    let (q, r) = (cx.output(0)?, cx.output(1)?);
    let (k, n) = (height(&r), width(&r));
    ensure!(
        k <= n,
        Autograd,
        "qr: mode='complete' has no gradient for more rows than columns; use mode='reduced'"
    );
    let (mut of_q, of_r) = (grad_or_zeros(cx, 0)?, grad_or_zeros(cx, 1)?);
    let of_rest = columns(&of_r, k, n - k)?;
    if k < n {
        of_q = of_q.add(&q.matmul(&columns(&r, k, n - k)?.matmul(&of_rest.transposed()?)?)?)?;
    }
    let square = columns(&r, 0, k)?;
    let middle = square.matmul(&columns(&of_r, 0, k)?.transposed()?)?;
    let middle = mirrored(&middle.sub(&of_q.transposed()?.matmul(&q)?)?)?;
    let first = solved_and_transposed(&square, &of_q.add(&q.matmul(&middle)?)?.transposed()?)?;
    if k < n { side_by_side(first, q.matmul(&of_rest)?) } else { Ok(first) }
}

/// `M - Mᵀ`, with element `(i, j)` divided by `values[j] - values[i]`, and zeros on the diagonal.
fn over_gaps(m: &Value, values: &Value) -> Result<Value> {
    let row = as_rows(values)?;
    let gaps = row.sub(&row.transposed()?)?;
    let gaps = positions(Map::Eq, width(m))?.select(&m.constant(1.0)?, &gaps)?;
    m.sub(&m.transposed()?)?.div(&gaps)
}

/// `V (diag(g) + over_gaps(Vᵀ G_V) / 2) Vᵀ`.
fn through_eigh(cx: &Backward<'_>, has_vectors: bool) -> Result<Value> {
    let vectors = match has_vectors {
        true => cx.output(1)?,
        false => Op::Linalg(Linalg::Eigh { vectors: true }).apply(&[&cx.input(0)?])?.remove(1),
    };
    let mut left = vectors.mul(&as_rows(&grad_or_zeros(cx, 0)?)?)?;
    if let Some(grad) = cx.grad_of(1) {
        let turns = over_gaps(&vectors.transposed()?.matmul(grad)?, &cx.output(0)?)?;
        left = left.add(&vectors.matmul(&turns.scale(0.5)?)?)?;
    }
    left.matmul(&vectors.transposed()?)
}

/// `U diag(g) Vᵀ`, and a term for each set of vectors. Those past the first `k` are arbitrary, and pass
/// no gradient on.
fn through_svd(cx: &Backward<'_>, has_vectors: bool) -> Result<Value> {
    let outputs = match has_vectors {
        true => (0..3).map(|output| cx.output(output)).collect::<Result<_>>()?,
        false => Op::Linalg(Linalg::Svd { vectors: true, full: false }).apply(&[&cx.input(0)?])?,
    };
    let (values, k) = (&outputs[0], width(&outputs[0]));
    let (u, v) = (columns(&outputs[1], 0, k)?, columns(&outputs[2].transposed()?, 0, k)?);
    // The term of `U`, without its last factor `Vᵀ`. Its second part leaves the span of `U`.
    let turned = |u: &Value, grad: &Value| {
        let (grad, row) = (columns(grad, 0, k)?, as_rows(values)?);
        let inside = u.transposed()?.matmul(&grad)?;
        let term = u.matmul(&over_gaps(&inside, &values.square()?)?.mul(&row)?)?;
        if height(u) == k { Ok(term) } else { term.add(&grad.sub(&u.matmul(&inside)?)?.div(&row)?) }
    };
    let mut left = u.mul(&as_rows(&grad_or_zeros(cx, 0)?)?)?;
    if let Some(grad) = cx.grad_of(1) {
        left = left.add(&turned(&u, grad)?)?;
    }
    let whole = left.matmul(&v.transposed()?)?;
    let Some(grad) = cx.grad_of(2) else { return Ok(whole) };
    whole.add(&u.matmul(&turned(&v, &grad.transposed()?)?.transposed()?)?)
}

/// `-Pᵀ G Pᵀ + (I - A P) Gᵀ P Pᵀ + Pᵀ P Gᵀ (I - P A)`, after Golub and Pereyra. It holds while the rank
/// stays as it is, even where singular values repeat. No product is larger than `A`.
fn through_pinv(a: &Value, p: &Value, grad: &Value) -> Result<Value> {
    let [pt, gt] = [p.transposed()?, grad.transposed()?];
    if height(a) < width(a) {
        return through_pinv(&a.transposed()?, &pt, &gt)?.transposed();
    }
    let (left, right) = (gt.matmul(&p.matmul(&pt)?)?, pt.matmul(&p.matmul(&gt)?)?);
    let left = left.sub(&a.matmul(&p.matmul(&left)?)?)?;
    let right = right.sub(&right.matmul(&p.matmul(a)?)?)?;
    left.add(&right)?.sub(&pt.matmul(&grad.matmul(&pt)?)?)
}

/// The upper right block of the exponential of `[[Aᵀ, G], [0, Aᵀ]]`. That is linear in `G`, which is
/// scaled so that it adds no squarings.
fn through_exp(a: &Value, grad: &Value) -> Result<Value> {
    let (n, rank, at) = (width(a), a.rank(), a.transposed()?);
    if n == 0 {
        return Ok(grad.clone());
    }
    let largest = Map::Abs.of(&[&grad.detach()])?.reduce(Fold::Max, &[rank - 2, rank - 1], true)?;
    let scale = one_for_zero(&largest)?;
    let top = side_by_side(at.clone(), grad.div(&scale)?)?;
    let blocks = Value::concat(&[top, side_by_side(Value::zeros(&a.ty())?, at)?], rank - 2)?;
    let right = columns(&Linalg::Exp.of(&[&blocks])?, n, n)?;
    right.view(&View::along(right.shape(), rank - 2, Span::run(0, n)))?.mul(&scale)
}
