//! Householder's QR factorization in blocks, with LAPACK's signs, and stored as `faer` stores it. `faer`'s
//! own loop passes over a column that it takes to depend on the earlier ones, which loses data in a tall
//! or badly scaled matrix.

use faer::dyn_stack::{MemStack, StackReq};
use faer::linalg::householder;
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::linalg::qr::no_pivoting::factor::recommended_block_size;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::{Accum, Conj, MatRef};

use super::{Matrix, SERIAL};

/// The shape of the factors of an `m` by `n` matrix: a triangle for each block, side by side.
pub(super) fn factors_shape(m: usize, n: usize) -> [usize; 2] {
    [recommended_block_size::<f64>(m, n), m.min(n)]
}

/// What it takes of the stack to reflect this many columns.
pub(super) fn stack(m: usize, n: usize, columns: usize) -> StackReq {
    let [block, _] = factors_shape(m, n);
    householder::apply_block_householder_on_the_left_in_place_scratch::<f64>(m, block, columns)
}

/// Leaves R in the upper triangle of `a`, and the reflections' vectors below it.
pub(super) fn factor(mut a: Matrix<'_>, mut factors: Matrix<'_>, stack: &mut MemStack) {
    let (block, count) = factors.shape();
    factors.fill(0.0);
    for start in (0..count).step_by(block) {
        let width = block.min(count - start);
        let (panel, rest) = a.rb_mut().get_mut(start.., start..).split_at_col_mut(width);
        advance(panel, factors.rb_mut().submatrix_mut(0, start, width, width), rest, stack);
    }
}

/// Factors `panel`, by halves, and reflects the `rest` of the columns as it was reflected. The product of
/// the reflections is `I - V T⁻¹ Vᵀ`, where the `triangle` T is `Vᵀ V` above its diagonal.
fn advance(
    mut panel: Matrix<'_>,
    mut triangle: Matrix<'_>,
    rest: Matrix<'_>,
    stack: &mut MemStack,
) {
    let (width, half) = (panel.ncols(), panel.ncols() / 2);
    if width == 1 {
        let (mut head, tail) = panel.rb_mut().col_mut(0).split_at_row_mut(1);
        triangle[(0, 0)] = householder::make_householder_in_place(&mut head[0], tail).tau;
    } else {
        let (mut left, mut right) = panel.rb_mut().split_at_col_mut(half);
        let (first, mut corner, _, second) = triangle.rb_mut().split_at_mut(half, half);
        advance(left.rb_mut(), first, right.rb_mut(), stack);
        let (lower, none) = right.rb_mut().get_mut(half.., ..).split_at_col_mut(width - half);
        advance(lower, second, none, stack);
        let (left, right) = (left.rb(), right.rb());
        triangular::matmul(
            corner.rb_mut(),
            BlockStructure::Rectangular,
            Accum::Replace,
            left.get(half..width, ..).transpose(),
            BlockStructure::Rectangular,
            right.get(half..width, ..),
            BlockStructure::UnitTriangularLower,
            1.0,
            SERIAL,
        );
        let (left, right) = (left.get(width.., ..), right.get(width.., ..));
        matmul(corner, Accum::Add, left.transpose(), right, 1.0, SERIAL);
    }
    if rest.ncols() > 0 {
        householder::apply_block_householder_transpose_on_the_left_in_place_with_conj(
            panel.rb(),
            triangle.rb(),
            Conj::No,
            rest,
            SERIAL,
            stack,
        );
    }
}

/// Multiplies `x` from the left by the Q that `factor` left in `a` and `factors`.
pub(super) fn apply(
    a: MatRef<'_, f64>,
    factors: MatRef<'_, f64>,
    x: Matrix<'_>,
    stack: &mut MemStack,
) {
    householder::apply_block_householder_sequence_on_the_left_in_place_with_conj(
        a.subcols(0, factors.ncols()),
        factors,
        Conj::No,
        x,
        SERIAL,
        stack,
    );
}
