//! Convolution as plain loops over its definition: the reference for the other paths.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use crate::backend::cpu::kernels::finish::Finish;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::{Address, Kernel};
use crate::base::Result;
use crate::ir::{Conv, ConvShape, Role};

/// Calls `visit` with each output pixel of an image, each tap, and the input pixel that it reads.
pub(super) fn for_each_read(shape: &ConvShape, mut visit: impl FnMut(usize, usize, usize)) {
    let [down, along] = &shape.axes;
    for pixel in 0..down.output * along.output {
        for tap in 0..shape.taps() {
            let y = down.source(pixel / along.output, tap / along.taps);
            let x = along.source(pixel % along.output, tap % along.taps);
            if let (Some(y), Some(x)) = (y, x) {
                visit(pixel, tap, y * along.input + x);
            }
        }
    }
}

/// Zeroes the result, lets `accumulate` add to it, and runs the epilogue. `accumulate` gets the
/// addresses of the input, the weight and the output, and then the scratch.
///
/// # Safety
/// As for [`Kernel::run`].
pub(super) unsafe fn compute<T: Real>(
    op: &Conv,
    operands: &[Address],
    accumulate: impl FnOnce([Address; 3], Address),
) {
    let (finish, result, scratch) = Finish::<T>::bind(op.epilogue, operands);
    let dims = op.shape.dims(op.result);
    let len: usize = dims.iter().product();
    let address =
        |role| op.result.factors().iter().position(|&f| f == role).map_or(result, |i| operands[i]);
    // SAFETY: the result is dense, and where there is an epilogue it is channels-last.
    unsafe {
        result.slice_mut(0, len).fill(T::ZERO);
        accumulate([Role::Input, Role::Weight, Role::Output].map(address), scratch);
        finish.apply(MatRef::new(result.at(0), [dims[1], 1]), [len / dims[1], dims[1]]);
    }
}

pub(super) struct ScalarConv<T>(Conv, PhantomData<T>);

impl<T> ScalarConv<T> {
    pub fn new(op: &Conv) -> Self {
        Self(op.clone(), PhantomData)
    }
}

impl<T: Real> Kernel for ScalarConv<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (shape, [down, along]) = (&self.0.shape, &self.0.shape.axes);
        let (inputs, outputs) = (shape.groups * shape.inputs, shape.groups * shape.outputs);
        let accumulate = |[input, weight, output]: [Address; 3], _| {
            for image in 0..shape.batch {
                for_each_read(shape, |pixel, tap, source| {
                    let x = (image * down.input * along.input + source) * inputs;
                    let y = (image * down.output * along.output + pixel) * outputs;
                    for (i, o) in (0..shape.inputs).flat_map(|i| (0..outputs).map(move |o| (i, o)))
                    {
                        let x = input.at::<T>(x + o / shape.outputs * shape.inputs + i);
                        let w = weight.at::<T>((tap * shape.inputs + i) * outputs + o);
                        let y = output.at::<T>(y + o);
                        // SAFETY: each position lies within its tensor.
                        unsafe {
                            match self.0.result {
                                Role::Output => *y = *y + *x * *w,
                                Role::Input => *x = *x + *y * *w,
                                Role::Weight => *w = *w + *x * *y,
                            }
                        }
                    }
                });
            }
        };
        // SAFETY: the caller's contract.
        unsafe { compute::<T>(&self.0, operands, accumulate) };
        Ok(())
    }

    fn method(&self) -> String {
        "scalar".into()
    }
}
