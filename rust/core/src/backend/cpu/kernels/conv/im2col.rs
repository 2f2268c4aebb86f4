//! Convolution as a matrix product, through a buffer that holds each window of an image as a row.
#![allow(unsafe_code)]

use std::marker::PhantomData;

use super::scalar::{compute, for_each_read};
use crate::backend::cpu::kernels::finish::add_into;
use crate::backend::cpu::kernels::matmul::gemm;
use crate::backend::cpu::kernels::matrix::MatRef;
use crate::backend::cpu::simd::Real;
use crate::backend::cpu::{Address, Kernel};
use crate::base::{Result, Type};
use crate::ir::{Conv, ConvShape, Role};

/// Fills `columns`, `[output pixels, taps, inputs]`, from an image that starts at a group's channels.
fn im2col<T: Real>(shape: &ConvShape, image: &[T], columns: &mut [T]) {
    columns.fill(T::ZERO);
    for_each_read(shape, |pixel, tap, source| {
        let window = &mut columns[(pixel * shape.taps() + tap) * shape.inputs..][..shape.inputs];
        window.copy_from_slice(&image[source * shape.groups * shape.inputs..][..shape.inputs]);
    });
}

/// The transpose of [`im2col`]: adds each window back into the image.
fn col2im<T: Real>(shape: &ConvShape, columns: &[T], image: &mut [T]) {
    for_each_read(shape, |pixel, tap, source| {
        let window = &columns[(pixel * shape.taps() + tap) * shape.inputs..][..shape.inputs];
        add_into(&mut image[source * shape.groups * shape.inputs..][..shape.inputs], window);
    });
}

#[cfg(feature = "internals")]
impl ConvShape {
    pub(crate) fn im2col(&self, image: &[f32], columns: &mut [f32]) {
        im2col(self, image, columns);
    }

    pub(crate) fn col2im(&self, columns: &[f32], image: &mut [f32]) {
        col2im(self, columns, image);
    }
}

pub(super) struct Im2col<T> {
    op: Conv,
    /// The shape of the column buffer.
    pixels: usize,
    window: usize,
    _element: PhantomData<T>,
}

impl<T: Real> Im2col<T> {
    pub fn new(op: &Conv) -> Result<Self> {
        let [down, along] = &op.shape.axes;
        let (pixels, window) = (down.output * along.output, op.shape.taps() * op.shape.inputs);
        Type::new(T::DTYPE, &[pixels, window])?;
        Ok(Self { op: op.clone(), pixels, window, _element: PhantomData })
    }
}

impl<T: Real> Kernel for Im2col<T> {
    unsafe fn run(&self, operands: &[Address]) -> Result<()> {
        let (shape, pixels, window) = (&self.op.shape, self.pixels, self.window);
        let outputs = shape.groups * shape.outputs;
        let image_len: usize = shape.dims(Role::Input)[1..].iter().product();
        let accumulate = |[input, weight, output]: [Address; 3], scratch: Address| {
            for (image, group) in
                (0..shape.batch).flat_map(|n| (0..shape.groups).map(move |g| (n, g)))
            {
                let (start, len) =
                    (image * image_len + group * shape.inputs, image_len - group * shape.inputs);
                let x = MatRef::new(scratch.at::<T>(0), [window, 1]);
                let w = MatRef::new(weight.at(group * shape.outputs), [outputs, 1]);
                let y = MatRef::new(
                    output.at(image * pixels * outputs + group * shape.outputs),
                    [outputs, 1],
                );
                // SAFETY: each matrix lies within its tensor, or is the scratch.
                unsafe {
                    if self.op.result == Role::Input {
                        gemm([y, w.transposed(), x], [pixels, shape.outputs, window], false);
                        col2im::<T>(
                            shape,
                            scratch.slice(0, pixels * window),
                            input.slice_mut(start, len),
                        );
                        continue;
                    }
                    im2col::<T>(
                        shape,
                        input.slice(start, len),
                        scratch.slice_mut(0, pixels * window),
                    );
                    match self.op.result {
                        Role::Output => gemm([x, w, y], [pixels, window, shape.outputs], false),
                        _ => gemm([x.transposed(), y, w], [window, pixels, shape.outputs], true),
                    }
                }
            }
        };
        // SAFETY: the caller's contract.
        unsafe { compute::<T>(&self.op, operands, accumulate) };
        Ok(())
    }

    fn scratch_bytes(&self) -> usize {
        self.pixels * self.window * size_of::<T>()
    }

    fn method(&self) -> String {
        "im2col and matrixmultiply, which allocates".into()
    }
}
