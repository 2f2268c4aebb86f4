//! A matmul or a convolution that takes subnormals for zero, with an epilogue that does not.
//!
//! The epilogue runs in the product's registers, and so in its mode, yet must give what separate
//! ops give. A flushed sum is normal or zero, and so is its sum with any number that is not *tiny*:
//! nonzero, and under 2^24 times the least normal number (2^53 for f64). For either both terms are
//! multiples of the least normal number, or one is too small to cancel the other. So the mode shows
//! only if the bias or the addend holds a tiny number, and then the epilogue runs afterwards. A
//! ReLU's backward is tested by its bits, which no mode changes.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::finish::Finish;
use super::matrix::MatRef;
use super::{Address, Kernel, Request};
use crate::backend::cpu::simd::{Level, Real, token, with_level, with_real};
use crate::backend::cpu::subnormals::Flushing;
use crate::backend::cpu::tasks::{Cuts, passing_over};
use crate::base::Result;
use crate::ir::Epilogue;

struct FlushedProduct<T, L> {
    level: L,
    product: Flushing,
    epilogue: Epilogue,
    /// The result as dense `[outer, channels, inner]`.
    shape: [usize; 3],
    /// Over the bias and the addend, for those that are present.
    scans: Vec<Cuts>,
    _element: PhantomData<T>,
}

/// Wraps the kernel of a product, whose bias runs along the axis `channel` of the result.
pub(super) fn wrap(
    product: Box<dyn Kernel>,
    epilogue: Epilogue,
    channel: usize,
    request: &Request,
) -> Box<dyn Kernel> {
    let (product, result, dtype) = (Flushing(product), request.output(), request.outputs[0].dtype);
    if !epilogue.bias && !epilogue.addend {
        return Box::new(product);
    }
    let (len, channels) = (result.numel(), result.shape[channel]);
    let inner = if channels == 1 { 1 } else { result.strides[channel] };
    let shape = [len / channels / inner, channels, inner];
    let lens = [epilogue.bias.then_some(channels), epilogue.addend.then_some(len)];
    let scan = |len: usize| request.target.cuts(len, 64, passing_over(len * dtype.size()));
    let scans = lens.into_iter().flatten().map(scan).collect();
    with_real!(dtype, T => with_level!(request.target, L => {
        let (level, _element) = (token!(L), PhantomData);
        Box::new(FlushedProduct::<T, L> { level, product, epilogue, shape, scans, _element })
    }))
}

#[inline(always)]
fn has_tiny<T: Real>(numbers: &[T]) -> bool {
    macro_rules! scan {
        ($Float:ty, $Bits:ty) => {{
            let bound = (<$Float>::MIN_POSITIVE * 2.0 / <$Float>::EPSILON).to_bits();
            // The shift drops the sign, and zero wraps round to the top.
            let mut least = <$Bits>::MAX;
            for bits in bytemuck::cast_slice::<T, $Bits>(numbers) {
                least = least.min((bits << 1).wrapping_sub(1));
            }
            least < (bound << 1) - 1
        }};
    }
    if size_of::<T>() == 4 { scan!(f32, u32) } else { scan!(f64, u64) }
}

impl<T: Real, L: Level> FlushedProduct<T, L> {
    /// # Safety
    /// As for [`Kernel::run`].
    #[cold]
    unsafe fn run_unfused(&self, operands: &[Address]) -> Result<()> {
        let (finish, result, _) = Finish::<T>::bind(self.epilogue, operands);
        let mut bare = [Address::NULL; 7];
        bare[..operands.len()].copy_from_slice(operands);
        bare[2..][..self.epilogue.input_count()].fill(Address::NULL);
        // SAFETY: the caller's contract, and a product leaves out an epilogue whose inputs are null.
        unsafe { self.product.run(&bare[..operands.len()])? };
        let [outer, channels, inner] = self.shape;
        let cycles = passing_over(outer * channels * inner * size_of::<T>());
        Cuts::for_work(outer, 1, cycles).run(|run| {
            for start in run.map(|index| index * channels * inner) {
                let block = MatRef::new(result.at(start), [1, inner]);
                // SAFETY: the block lies within the result, and no other task has it.
                unsafe { finish.from(start, 0).apply(block, [inner, channels]) };
            }
        });
        Ok(())
    }
}

impl<T: Real, L: Level> Kernel for FlushedProduct<T, L> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let found = AtomicBool::new(false);
        for (scan, part) in self.scans.iter().zip(&operands[2..]) {
            scan.run(|run| {
                // SAFETY: the bias and the addend are dense, and follow the two factors.
                let numbers = unsafe { part.slice::<T>(run.start, run.len()) };
                if self.level.enter(
                    #[inline(always)]
                    || has_tiny(numbers),
                ) {
                    found.store(true, Relaxed);
                }
            });
        }
        // SAFETY: the caller's contract.
        unsafe {
            if found.into_inner() { self.run_unfused(operands) } else { self.product.run(operands) }
        }
    }

    fn scratch_bytes(&self) -> usize {
        self.product.scratch_bytes()
    }

    fn table_bytes(&self) -> usize {
        self.product.table_bytes()
    }

    fn overhead_bytes(&self) -> usize {
        self.product.overhead_bytes()
    }

    fn method(&self) -> String {
        self.product.method()
    }
}
