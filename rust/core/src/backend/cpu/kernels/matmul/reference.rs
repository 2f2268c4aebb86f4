//! The two paths that the tuned kernels are compared with: plain loops, and `matrixmultiply`.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::{Block, Product};
use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Kernel, Path, Target};
use crate::base::Result;

/// `c = a · b`, or `c += a · b`, for `[rows, depth, columns]`.
///
/// # Safety
/// The matrices must be valid for the shape, and `c` must overlap neither factor.
pub(in crate::backend::cpu) unsafe fn gemm<T: Real>(
    [a, b, c]: [MatRef<T>; 3],
    [rows, depth, columns]: [usize; 3],
    accumulate: bool,
) {
    macro_rules! call {
        ($gemm:path) => {{
            let [[ar, ac], [br, bc], [cr, cc]] = [a, b, c].map(|m| m.strides.map(|s| s as isize));
            let (a, b, c, keep) =
                (a.start.cast(), b.start.cast(), c.start.cast(), accumulate.into());
            // SAFETY: the caller's contract, and the element type is the routine's.
            unsafe { $gemm(rows, depth, columns, 1.0, a, ar, ac, b, br, bc, keep, c, cr, cc) }
        }};
    }
    if size_of::<T>() == 4 { call!(matrixmultiply::sgemm) } else { call!(matrixmultiply::dgemm) }
}

pub(super) struct Reference<T> {
    product: Product,
    path: Path,
    rows: Cuts,
    _element: PhantomData<T>,
}

impl<T> Reference<T> {
    pub fn new(product: Product, target: Target) -> Self {
        let path = target.path();
        let work = (product.rows * product.columns).saturating_mul(product.depth);
        let rows = target.cuts(product.rows, 128, work / 16);
        Self { product, path, rows, _element: PhantomData }
    }
}

impl<T: Real> Kernel for Reference<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let p = &self.product;
        let (finish, result, _) = Finish::<T>::bind(p.epilogue, operands);
        for matrix in 0..p.matrices() {
            self.rows.run(|rows| {
                let a = p.a.matrix::<T>(operands[0], matrix).from(rows.start, 0);
                let b = p.b.matrix::<T>(operands[1], matrix);
                let c = p.c.matrix::<T>(result, matrix).from(rows.start, 0);
                // SAFETY: every position lies within the operands, and no other task has these rows.
                unsafe {
                    if self.path == Path::Gemm {
                        gemm([a, b, c], [rows.len(), p.depth, p.columns], false);
                    } else {
                        for (i, j) in
                            (0..rows.len()).flat_map(|i| (0..p.columns).map(move |j| (i, j)))
                        {
                            let terms = (0..p.depth).map(|k| *a.at(i, k) * *b.at(k, j));
                            *c.at(i, j) = terms.fold(T::ZERO, |sum, term| sum + term);
                        }
                    }
                    p.finish_block(finish, result, &Block { matrix, rows, columns: 0..p.columns });
                }
            });
        }
        Ok(())
    }

    fn method(&self) -> String {
        if self.path == Path::Gemm { "matrixmultiply, which allocates" } else { "scalar" }.into()
    }
}
