//! The matrix exponential, by scaling and squaring. Taylor's polynomial of degree 15 takes six products
//! in Paterson and Stockmeyer's form, a polynomial in `A⁴` whose coefficients are cubics in `A`.

use faer::Accum;
use faer::linalg::matmul::matmul;
use faer::reborrow::{Reborrow, ReborrowMut};

use super::{Matrix, SERIAL, column, each, largest};

/// The matrices to work in: three powers, and one for products.
pub(super) const WORK: usize = 4;

/// Up to this norm, the first term that is left out is under 1e-18.
const RADIUS: f64 = 0.5;

const INVERSE_FACTORIALS: [f64; 16] = {
    let (mut terms, mut i) = ([1.0; 16], 1);
    while i < 16 {
        terms[i] = terms[i - 1] / i as f64;
        i += 1;
    }
    terms
};

fn multiply(result: &mut Matrix<'_>, accum: Accum, a: &Matrix<'_>, b: &Matrix<'_>) {
    matmul(result.rb_mut(), accum, a.rb(), b.rb(), 1.0, SERIAL);
}

pub(super) fn exp<'a>(a: &mut Matrix<'a>, result: &mut Matrix<'a>, work: &mut [Matrix<'a>]) {
    let [square, cube, fourth, spare] = work else { unreachable!("there are `WORK` of them") };
    let sums = (0..a.ncols()).map(|j| column(a, j).iter().map(|x| x.abs()).sum());
    let norm = sums.fold(0.0, f64::max);
    if largest(a).is_none() || norm.is_infinite() {
        return result.fill(f64::NAN);
    }
    let squarings = (norm.log2() - RADIUS.log2()).ceil().max(0.0);
    let scale = (-squarings).exp2();
    each(a, |_, _, x| *x *= scale);
    multiply(square, Accum::Replace, a, a);
    multiply(cube, Accum::Replace, square, a);
    multiply(fourth, Accum::Replace, square, square);
    // Each step writes one of the two from the other, and the last must write the result.
    let steps = 4 + squarings as usize;
    let (mut old, mut new) =
        if steps.is_multiple_of(2) { (result, spare) } else { (spare, result) };
    for step in 0..steps {
        if step < 4 {
            let c = &INVERSE_FACTORIALS[12 - 4 * step..][..4];
            each(new, |i, j, x| {
                let small = c[3] * cube[(i, j)] + c[2] * square[(i, j)] + c[1] * a[(i, j)];
                *x = small + c[0] * f64::from(i == j);
            });
        }
        match step {
            0 => {}
            1..4 => multiply(new, Accum::Add, fourth, old),
            _ => multiply(new, Accum::Replace, old, old),
        }
        std::mem::swap(&mut old, &mut new);
    }
}
