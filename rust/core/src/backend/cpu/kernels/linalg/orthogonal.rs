//! The factorizations with orthogonal factors: QR, the symmetric eigenproblem and the SVD. A matrix with
//! NaN or infinity never reaches their iterations, and its results are NaN.

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::matmul::matmul;
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::linalg::{temp_mat_scratch, temp_mat_zeroed};
use faer::mat::AsMatMut;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Auto, MatRef, Spec};

use super::{Matrix, SERIAL, column, each, largest, reflections, set_identity};
use crate::ir::Linalg;

/// Off the diagonal of a normalized symmetric matrix, smaller elements are taken for zero. They are far
/// below rounding, and beside zeros on the diagonal, their products underflow and stall `faer`'s iteration.
const NEGLIGIBLE: f64 = 1e-60;

/// The SVD's divide and conquer is left out. In `faer` 0.24, it gives wrong or unsorted values for about
/// one in a hundred large matrices whose columns repeat. So is its QR factorization of tall matrices, for
/// that of [`reflections`].
fn by_qr_iteration() -> Spec<SvdParams, f64> {
    let (recursion_threshold, qr_ratio_threshold) = (usize::MAX, f64::INFINITY);
    SvdParams { recursion_threshold, qr_ratio_threshold, ..Auto::<f64>::auto() }.into()
}

/// Whether the SVD is faster by way of R. The ratio is `faer`'s.
fn is_tall(m: usize, n: usize) -> bool {
    n > 0 && 6 * m > 11 * n
}

/// What `decompose` takes of the stack, for `m >= n`.
fn svd_stack(m: usize, n: usize, kept: ComputeSvdVectors) -> StackReq {
    let direct = |rows| svd::svd_scratch::<f64>(rows, n, kept, kept, SERIAL, by_qr_iteration());
    if !is_tall(m, n) {
        return direct(m);
    }
    let [block, _] = reflections::factors_shape(m, n);
    let columns = if kept == ComputeSvdVectors::Full { m } else { n };
    StackReq::all_of(&[m, block, n].map(|rows| temp_mat_scratch::<f64>(rows, n)))
        .and(direct(n).or(reflections::stack(m, n, columns)))
}

/// The shapes of the matrices that an op works in, and what it takes of the stack.
pub(super) fn scratch(op: Linalg, m: usize, n: usize) -> (Vec<[usize; 2]>, StackReq) {
    let k = m.min(n);
    let of_svd = |kept| svd_stack(m.max(n), k, kept);
    match op {
        Linalg::Qr { full } => {
            // Reflections are applied to the columns of the matrix, and then to those of Q.
            let columns = if full { m.max(n) } else { n };
            (vec![reflections::factors_shape(m, n), [n, 1]], reflections::stack(m, n, columns))
        }
        Linalg::Eigh { vectors } => {
            let kept = if vectors { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
            let stack =
                evd::self_adjoint_evd_scratch::<f64>(n.max(1), kept, SERIAL, Default::default());
            (vec![], stack)
        }
        Linalg::Svd { vectors: false, .. } => (vec![], of_svd(ComputeSvdVectors::No)),
        Linalg::Svd { full: true, .. } => (vec![[n, n]], of_svd(ComputeSvdVectors::Full)),
        Linalg::Svd { .. } => (vec![[n, k]], of_svd(ComputeSvdVectors::Thin)),
        _ => (vec![[k, 1], [m, k], [n, k]], of_svd(ComputeSvdVectors::Thin)),
    }
}

/// Copies the lower triangle over the upper one.
pub(super) fn mirror(a: &mut Matrix<'_>) {
    for j in 0..a.ncols() {
        (0..j).for_each(|i| a[(i, j)] = a[(j, i)]);
    }
}

/// Divides `a` by the power of two that brings its largest element near 1, and returns that. Some of
/// `faer`'s tolerances are absolute. `None` if an element is not finite.
fn normalize(a: &mut Matrix<'_>) -> Option<f64> {
    let exponent = largest(a)?.max(f64::MIN_POSITIVE).to_bits() & f64::INFINITY.to_bits();
    let scale = f64::from_bits(exponent);
    let inverse = scale.recip();
    each(a, |_, _, x| *x *= inverse);
    Some(scale)
}

/// Each column is normalized by itself, which changes nothing but that column of R.
pub(super) fn qr<'a>(
    a: &mut Matrix<'_>,
    q: &mut Matrix<'_>,
    r: &mut Matrix<'_>,
    [factors, scales]: [&mut Matrix<'a>; 2],
    stack: &mut MemStack,
) {
    set_identity(q);
    each(scales, |j, _, x| *x = normalize(&mut a.rb_mut().subcols_mut(j, 1)).unwrap_or(f64::NAN));
    if largest(scales).is_none() {
        a.fill(f64::NAN);
        q.fill(f64::NAN);
    } else if factors.ncols() > 0 {
        reflections::factor(a.rb_mut(), factors.rb_mut(), stack);
        reflections::apply(a.as_ref(), factors.as_ref(), q.rb_mut(), stack);
    }
    each(r, |i, j, x| *x = if i <= j { a[(i, j)] * scales[(j, 0)] } else { 0.0 });
}

pub(super) fn eigh(
    a: &mut Matrix<'_>,
    values: &mut Matrix<'_>,
    mut vectors: Option<&mut Matrix<'_>>,
    stack: &mut MemStack,
) {
    (0..a.ncols()).for_each(|j| column(a, j)[..j].fill(0.0));
    let scale = normalize(a).filter(|_| {
        each(a, |i, j, x| *x = if i != j && x.abs() < NEGLIGIBLE { 0.0 } else { *x });
        let values = values.rb_mut().col_mut(0).as_diagonal_mut();
        let vectors = vectors.as_mut().map(|it| (**it).rb_mut());
        evd::self_adjoint_evd(a.as_ref(), values, vectors, SERIAL, stack, Default::default())
            .is_ok()
    });
    match scale {
        Some(scale) => each(values, |_, _, x| *x *= scale),
        None => {
            values.fill(f64::NAN);
            vectors.into_iter().for_each(|it| it.fill(f64::NAN));
        }
    }
}

/// The SVD of a normalized matrix. `vectors` are U and V, and start as identities.
fn decompose(
    a: MatRef<'_, f64>,
    values: Matrix<'_>,
    vectors: Option<(Matrix<'_>, Matrix<'_>)>,
    stack: &mut MemStack,
) -> bool {
    let (m, n) = a.shape();
    if m < n {
        return decompose(a.transpose(), values, vectors.map(|(u, v)| (v, u)), stack);
    }
    let (values, (mut u, v)) = (values.col_mut(0).as_diagonal_mut(), vectors.unzip());
    if !is_tall(m, n) {
        return svd::svd(a, values, u, v, SERIAL, stack, by_qr_iteration()).is_ok();
    }
    let [block, _] = reflections::factors_shape(m, n);
    let (mut basis, stack) = temp_mat_zeroed::<f64, _, _>(m, n, stack);
    let (mut factors, stack) = temp_mat_zeroed::<f64, _, _>(block, n, stack);
    let (mut r, stack) = temp_mat_zeroed::<f64, _, _>(n, n, stack);
    let (mut basis, mut factors, mut r) =
        (basis.as_mat_mut(), factors.as_mat_mut(), r.as_mat_mut());
    basis.copy_from(a);
    reflections::factor(basis.rb_mut(), factors.rb_mut(), stack);
    r.copy_from_triangular_upper(basis.rb().subrows(0, n));
    let corner = u.as_mut().map(|u| u.rb_mut().submatrix_mut(0, 0, n, n));
    let outcome = svd::svd(r.rb(), values, corner, v, SERIAL, stack, by_qr_iteration());
    if let Some(u) = u {
        reflections::apply(basis.rb(), factors.rb(), u, stack);
    }
    outcome.is_ok()
}

/// `vectors` are U and V. Returns whether it succeeded.
pub(super) fn svd<'a>(
    a: &mut Matrix<'_>,
    values: &mut Matrix<'_>,
    mut vectors: Option<[&mut Matrix<'a>; 2]>,
    stack: &mut MemStack,
) -> bool {
    vectors.iter_mut().flatten().for_each(|it| set_identity(it));
    let scale = normalize(a).filter(|_| {
        let vectors = vectors.as_mut().map(|[u, v]| ((**u).rb_mut(), (**v).rb_mut()));
        decompose(a.as_ref(), values.rb_mut(), vectors, stack)
    });
    match scale {
        // A zero may have come out negative.
        Some(scale) => each(values, |_, _, x| *x = x.abs() * scale),
        None => {
            values.fill(f64::NAN);
            vectors.into_iter().flatten().for_each(|it| it.fill(f64::NAN));
        }
    }
    scale.is_some()
}

/// Inverts the singular values above both tolerances, and returns their count.
pub(super) fn pinv<'a>(
    a: &mut Matrix<'_>,
    [absolute, relative]: [f64; 2],
    inverse: &mut Matrix<'_>,
    [values, u, v]: [&mut Matrix<'a>; 3],
    stack: &mut MemStack,
) -> Option<usize> {
    if !svd(a, values, Some([u, v]), stack) {
        inverse.fill(f64::NAN);
        return None;
    }
    let values = &*column(values, 0);
    let cutoff = absolute.max(relative * values.first().unwrap_or(&0.0)).max(0.0);
    let rank = values.iter().take_while(|&&value| value > cutoff).count();
    let (u, mut v) = (u.as_ref().subcols(0, rank), v.rb_mut().subcols_mut(0, rank));
    each(&mut v, |_, j, x| *x /= values[j]);
    matmul(inverse.rb_mut(), Accum::Replace, v.as_ref(), u.transpose(), 1.0, SERIAL);
    Some(rank)
}
