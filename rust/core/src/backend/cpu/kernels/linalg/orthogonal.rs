//! The factorizations with orthogonal factors: QR, the symmetric eigenproblem and the SVD. A matrix with
//! NaN or infinity never reaches their iterations, and its results are NaN.

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::householder;
use faer::linalg::matmul::matmul;
use faer::linalg::qr::no_pivoting::factor as reflections;
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::reborrow::ReborrowMut;
use faer::{Accum, Auto, Conj, Spec};

use super::{Matrix, SERIAL, column, each, largest, set_identity};
use crate::ir::Linalg;

/// The SVD's divide and conquer is left out. In `faer` 0.24, it gives wrong or unsorted values for about
/// one in a hundred large matrices whose columns repeat.
fn by_qr_iteration() -> Spec<SvdParams, f64> {
    SvdParams { recursion_threshold: usize::MAX, ..Auto::<f64>::auto() }.into()
}

/// The shapes of the matrices that an op works in, and what it takes of the stack.
pub(super) fn scratch(op: Linalg, m: usize, n: usize) -> (Vec<[usize; 2]>, StackReq) {
    let k = m.min(n);
    let of_svd = |kept| svd::svd_scratch::<f64>(m, n, kept, kept, SERIAL, by_qr_iteration());
    match op {
        Linalg::Qr { full } => {
            let block = reflections::recommended_block_size::<f64>(m, n);
            // Reflections are applied to the columns of the matrix, and then to those of Q.
            let columns = if full { m.max(n) } else { n };
            let stack = householder::apply_block_householder_sequence_on_the_left_in_place_scratch::<
                f64,
            >(m, block, columns);
            (vec![[block, k]], stack)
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

/// Householder's method, with LAPACK's signs.
pub(super) fn qr(
    a: &mut Matrix<'_>,
    q: &mut Matrix<'_>,
    r: &mut Matrix<'_>,
    factors: &mut Matrix<'_>,
    stack: &mut MemStack,
) {
    set_identity(q);
    if largest(a).is_none() {
        a.fill(f64::NAN);
        q.fill(f64::NAN);
    } else if factors.ncols() > 0 {
        each(factors, |_, _, x| *x = 0.0);
        reflections::qr_in_place(a.rb_mut(), factors.rb_mut(), SERIAL, stack, Default::default());
        householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
            a.as_ref().subcols(0, factors.ncols()),
            factors.as_ref(),
            Conj::No,
            q.rb_mut(),
            SERIAL,
            stack,
        );
    }
    each(r, |i, j, x| *x = if i <= j { a[(i, j)] } else { 0.0 });
}

pub(super) fn eigh(
    a: &mut Matrix<'_>,
    values: &mut Matrix<'_>,
    mut vectors: Option<&mut Matrix<'_>>,
    stack: &mut MemStack,
) {
    (0..a.ncols()).for_each(|j| column(a, j)[..j].fill(0.0));
    let scale = normalize(a).filter(|_| {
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

/// `vectors` are U and V. Returns whether it succeeded.
pub(super) fn svd<'a>(
    a: &mut Matrix<'_>,
    values: &mut Matrix<'_>,
    mut vectors: Option<[&mut Matrix<'a>; 2]>,
    stack: &mut MemStack,
) -> bool {
    // `faer` leaves a block of the full vectors of an oblong matrix unwritten.
    vectors.iter_mut().flatten().for_each(|it| each(it, |_, _, x| *x = 0.0));
    let scale = normalize(a).filter(|_| {
        let values = values.rb_mut().col_mut(0).as_diagonal_mut();
        let (u, v) = vectors.as_mut().map(|[u, v]| ((**u).rb_mut(), (**v).rb_mut())).unzip();
        svd::svd(a.as_ref(), values, u, v, SERIAL, stack, by_qr_iteration()).is_ok()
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
