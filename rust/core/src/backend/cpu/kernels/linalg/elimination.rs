//! Cholesky's and the LU factorization, and the systems that they solve.

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::lu::partial_pivoting::factor as pivoting;
use faer::linalg::triangular_solve as triangular;
use faer::reborrow::{Reborrow, ReborrowMut};

use super::{Matrix, SERIAL, column, each};

/// Up to this size, plain loops eliminate faster than `faer` does.
const SMALL: usize = 16;

/// What any of these routines takes of the stack.
pub(super) fn stack(n: usize) -> StackReq {
    let lu = pivoting::lu_in_place_scratch::<usize, f64>(n, n, SERIAL, Default::default());
    let cholesky = llt::cholesky_in_place_scratch::<f64>(n, SERIAL, Default::default());
    StackReq::new::<usize>(2 * n).and(lu).or(cholesky)
}

/// Factors in place. Returns the order of the first leading minor that is not positive, or 0.
pub(super) fn cholesky(lower: &mut Matrix<'_>, stack: &mut MemStack) -> usize {
    let outcome = llt::cholesky_in_place(
        lower.rb_mut(),
        Default::default(),
        SERIAL,
        stack,
        Default::default(),
    );
    (0..lower.ncols()).for_each(|j| column(lower, j)[..j].fill(0.0));
    outcome.map_or_else(|llt::LltError::NonPositivePivot { index }| index + 1, |_| 0)
}

/// Solves for `x` in place, with one triangle of `a`.
pub(super) fn substitute(a: &Matrix<'_>, upper: bool, unit: bool, x: &mut Matrix<'_>) {
    let (a, x) = (a.rb(), x.rb_mut());
    match (upper, unit) {
        (true, true) => triangular::solve_unit_upper_triangular_in_place(a, x, SERIAL),
        (true, false) => triangular::solve_upper_triangular_in_place(a, x, SERIAL),
        (false, true) => triangular::solve_unit_lower_triangular_in_place(a, x, SERIAL),
        (false, false) => triangular::solve_lower_triangular_in_place(a, x, SERIAL),
    }
}

fn pivots<'a>(lu: &'a Matrix<'_>) -> impl Iterator<Item = f64> + 'a {
    let lu = lu.rb();
    (0..lu.ncols()).map(move |i| lu[(i, i)])
}

/// Gaussian elimination in place, with partial pivoting. It divides no column of zeros, where `faer`
/// would fill the rest with NaN. Returns the count of swaps.
fn eliminate(lu: &mut Matrix<'_>, rows: &mut [usize]) -> usize {
    let (n, mut swaps) = (rows.len(), 0);
    rows.iter_mut().enumerate().for_each(|(i, row)| *row = i);
    for j in 0..n {
        let own = column(lu, j);
        // By its bits, NaN is the largest magnitude, so it is not taken for a column of zeros.
        let size = |i: usize| own[i].abs().to_bits();
        let best = (j + 1..n).fold(j, |best, i| if size(i) > size(best) { i } else { best });
        let pivot = own[best];
        if best != j {
            (0..n).for_each(|other| column(lu, other).swap(j, best));
            rows.swap(j, best);
            swaps += 1;
        }
        let (mut done, mut rest) = lu.rb_mut().split_at_col_mut(j + 1);
        let factors = &mut column(&mut done, j)[j + 1..];
        // Factors of zero are applied too, which carries a NaN in this row to the later pivots.
        if pivot != 0.0 {
            factors.iter_mut().for_each(|x| *x /= pivot);
        }
        for other in 0..rest.ncols() {
            let (head, tail) = column(&mut rest, other).split_at_mut(j + 1);
            tail.iter_mut().zip(&*factors).for_each(|(x, factor)| *x -= factor * head[j]);
        }
    }
    swaps
}

/// Factors `a` into `lu`. Returns the row of `a` that each row of `lu` stands for, and the sign of that
/// permutation.
fn factor<'a, 's>(
    a: &mut Matrix<'a>,
    lu: &mut Matrix<'a>,
    stack: &'s mut MemStack,
) -> (&'s [usize], f64) {
    let n = a.ncols();
    // SAFETY: both eliminations write the permutations before they read them.
    let (orders, stack) = unsafe { stack.make_raw::<usize>(2 * n) };
    let (rows, inverse) = orders.split_at_mut(n);
    let sign = |swaps: usize| if swaps.is_multiple_of(2) { 1.0 } else { -1.0 };
    if n > SMALL {
        lu.copy_from(&*a);
        let (info, _) =
            pivoting::lu_in_place(lu.rb_mut(), rows, inverse, SERIAL, stack, Default::default());
        if !pivots(lu).any(|pivot| pivot.abs() < f64::MIN_POSITIVE) {
            return (rows, sign(info.transposition_count));
        }
    }
    std::mem::swap(a, lu);
    let swaps = eliminate(lu, rows);
    (rows, sign(swaps))
}

/// Returns the place of the first zero pivot, counted from 1, or 0.
pub(super) fn solve<'a>(
    a: &mut Matrix<'a>,
    b: &Matrix<'_>,
    x: &mut Matrix<'_>,
    lu: &mut Matrix<'a>,
    stack: &mut MemStack,
) -> usize {
    let (rows, _) = factor(a, lu, stack);
    each(x, |i, j, x| *x = b[(rows[i], j)]);
    substitute(lu, false, true, x);
    substitute(lu, true, false, x);
    pivots(lu).position(|pivot| pivot == 0.0).map_or(0, |place| place + 1)
}

pub(super) fn determinant<'a>(
    a: &mut Matrix<'a>,
    lu: &mut Matrix<'a>,
    stack: &mut MemStack,
) -> f64 {
    let (_, sign) = factor(a, lu, stack);
    // The zero is there so that no determinant is -0.
    sign * pivots(lu).product::<f64>() + 0.0
}

/// The logarithm of the determinant's magnitude, and its sign.
pub(super) fn log_determinant<'a>(
    a: &mut Matrix<'a>,
    lu: &mut Matrix<'a>,
    stack: &mut MemStack,
) -> [f64; 2] {
    let (_, sign) = factor(a, lu, stack);
    let signs = pivots(lu).map(|pivot| f64::from(pivot > 0.0) - f64::from(pivot < 0.0));
    let logarithm = pivots(lu).fold(0.0, |sum, pivot| sum + pivot.abs().ln());
    [logarithm, sign * signs.product::<f64>() + 0.0]
}
