//! The epilogue of a product, as the addresses that it reads.
#![allow(unsafe_code)]

use super::matrix::MatRef;
use crate::backend::cpu::simd::{Level, Real, Vector};
use crate::backend::cpu::tasks::Cuts;
use crate::backend::cpu::{Address, Request};
use crate::ir::{Activation, Epilogue};

/// Asks for the epilogue's inputs, which follow the two factors, as [`Finish`] reads them.
pub(super) fn arrange(epilogue: Epilogue, request: &mut Request) {
    let output = request.output().clone();
    for index in 2..request.inputs.len() {
        if epilogue.bias && index == 2 {
            request.require_row_major(index);
        } else {
            request.require(index, &output);
        }
    }
}

/// Adds one part of a product that was summed in parts.
pub(super) fn add_into<T: Real>(sums: &mut [T], part: &[T]) {
    for (sum, &term) in sums.iter_mut().zip(part) {
        *sum = *sum + term;
    }
}

/// Adds to `result` so many further parts of its length, which follow one another, in their order.
///
/// # Safety
/// All must be valid for that, and must not overlap.
pub(super) unsafe fn sum_parts<T: Real>(
    result: Address,
    others: Address,
    count: usize,
    len: usize,
) {
    Cuts::for_work(len, 64, len * count / 2).run(|run| {
        for part in 0..count {
            let start = part * len + run.start;
            // SAFETY: the caller's contract, and no other task has this run.
            unsafe {
                add_into::<T>(
                    result.slice_mut(run.start, run.len()),
                    others.slice(start, run.len()),
                )
            };
        }
    });
}

/// `relu_output <= 0`, from the bits, so that a subnormal ReLU output counts as positive in any floating-point mode.
#[inline(always)]
fn is_inactive<T: Real>(relu_output: T) -> bool {
    macro_rules! test {
        ($Float:ty, $Bits:ty) => {{
            let bits: $Bits = bytemuck::pod_read_unaligned(bytemuck::bytes_of(&relu_output));
            (bits == 0) | (bits <= <$Float>::NEG_INFINITY.to_bits().cast_signed())
        }};
    }
    if size_of::<T>() == 4 { test!(f32, i32) } else { test!(f64, i64) }
}

/// `activation(product + bias + addend)`. An absent part is null. The addend and the ReLU output are laid
/// out as the result is, and the bias runs along its columns.
#[derive(Clone, Copy)]
pub(super) struct Finish<T> {
    pub bias: *const T,
    pub addend: *const T,
    pub relu_output: *const T,
    pub relu: bool,
}

// SAFETY: it holds only addresses. Those who read through them answer for that.
unsafe impl<T> Sync for Finish<T> {}

impl<T: Real> Finish<T> {
    pub const NONE: Self = {
        let null = std::ptr::null();
        Self { bias: null, addend: null, relu_output: null, relu: false }
    };

    /// From the operands of a product. It also returns the result and the scratch, which follow.
    /// If the epilogue's inputs are null, all of it is left out.
    #[inline]
    pub fn bind(epilogue: Epilogue, operands: &[Address]) -> (Self, Address, Address) {
        let mut next = 2;
        let mut take = |present: bool| {
            next += usize::from(present);
            if present { operands[next - 1] } else { Address::NULL }
        };
        let parts =
            [epilogue.bias, epilogue.addend, epilogue.activation == Activation::ReluBackward];
        let [bias, addend, relu_output] =
            parts.map(|present| take(present).at::<T>(0).cast_const());
        let is_left_out = (epilogue.bias || epilogue.addend) && operands[2].0.is_null();
        let relu = epilogue.activation == Activation::Relu && !is_left_out;
        (Self { bias, addend, relu_output, relu }, take(true), take(true))
    }

    #[inline(always)]
    pub fn is_none(self) -> bool {
        self.bias.is_null() && self.addend.is_null() && self.relu_output.is_null() && !self.relu
    }

    /// For the part of the result that starts `position` elements in, on `channel`.
    #[inline(always)]
    pub fn from(self, position: usize, channel: usize) -> Self {
        let shift = |part: *const T, by| if part.is_null() { part } else { part.wrapping_add(by) };
        Self {
            bias: shift(self.bias, channel),
            addend: shift(self.addend, position),
            relu_output: shift(self.relu_output, position),
            relu: self.relu,
        }
    }

    /// For one of several passes that add up in `result`.
    #[inline(always)]
    pub fn pass(self, is_first: bool, is_last: bool, result: *const T) -> Self {
        let start = if is_first { self } else { Self { addend: result, ..Self::NONE } };
        let end = if is_last { self } else { Self::NONE };
        Self {
            bias: start.bias,
            addend: start.addend,
            relu_output: end.relu_output,
            relu: end.relu,
        }
    }

    /// Finishes the vector of the result that starts `position` elements in, on `channel`.
    ///
    /// # Safety
    /// Each part that is present must be valid for a whole vector there.
    #[inline(always)]
    pub unsafe fn vector<L: Level>(
        self,
        level: L,
        sum: T::Vector<L>,
        position: usize,
        channel: usize,
    ) -> T::Vector<L> {
        // SAFETY: the caller's contract.
        unsafe { self.masked(level, sum, [position, channel], None) }
    }

    /// As [`Finish::vector`], for the lanes of `mask`.
    ///
    /// # Safety
    /// Each part that is present must be valid for those.
    #[inline(always)]
    pub unsafe fn masked<L: Level>(
        self,
        level: L,
        mut sum: T::Vector<L>,
        [position, channel]: [usize; 2],
        mask: Option<<T::Vector<L> as Vector<T, L>>::Mask>,
    ) -> T::Vector<L> {
        // SAFETY: the caller's contract.
        unsafe {
            if !self.bias.is_null() {
                sum = sum + T::Vector::<L>::load(level, self.bias.add(channel), mask);
            }
            if !self.addend.is_null() {
                sum = sum + T::Vector::<L>::load(level, self.addend.add(position), mask);
            }
            if !self.relu_output.is_null() {
                let output = T::Vector::<L>::load(level, self.relu_output.add(position), mask);
                sum = sum.relu_backward_by_bits(output);
            }
        }
        if self.relu { sum.relu() } else { sum }
    }

    /// Finishes a product that is already stored.
    ///
    /// # Safety
    /// `result` must be valid for `[rows, columns]`, and so must each part that is present.
    pub unsafe fn apply(self, result: MatRef<T>, [rows, columns]: [usize; 2]) {
        if self.is_none() {
            return;
        }
        let by_rows = result.strides[1] == 1 || rows == 1;
        let (runs, len) = if by_rows { (rows, columns) } else { (columns, rows) };
        let [run_stride, step] = if by_rows { result } else { result.transposed() }.strides;
        for run in 0..runs {
            let this = self.from(run * run_stride, if by_rows { 0 } else { run });
            let out = result.start.wrapping_add(run * run_stride);
            // SAFETY: the caller's contract. The unit step is a case of its own so that it vectorises.
            unsafe {
                match step {
                    1 => this.apply_run(out, len, 1, by_rows),
                    _ => this.apply_run(out, len, step, by_rows),
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn apply_run(self, out: *mut T, len: usize, step: usize, across_channels: bool) {
        macro_rules! each {
            (|$x:ident, $i:ident| $new:expr) => {
                for $i in 0..len {
                    // SAFETY: the contract of `apply`.
                    unsafe {
                        let $x = *out.add($i * step);
                        *out.add($i * step) = $new;
                    }
                }
            };
        }
        if !self.bias.is_null() && across_channels {
            each!(|x, i| x + *self.bias.add(i));
        } else if !self.bias.is_null() {
            // SAFETY: the contract of `apply`.
            let bias = unsafe { *self.bias };
            each!(|x, i| x + bias);
        }
        if !self.addend.is_null() {
            each!(|x, i| x + *self.addend.add(i * step));
        }
        if self.relu {
            each!(|x, i| if x <= T::ZERO { T::ZERO } else { x });
        }
        if !self.relu_output.is_null() {
            each!(|x, i| if is_inactive(*self.relu_output.add(i * step)) { T::ZERO } else { x });
        }
    }
}
