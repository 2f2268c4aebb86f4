//! What the benchmarks and tests need of the private parts. Any release may change them.

use crate::base::Result;
use crate::compiler::CompileOptions;
pub use crate::compiler::Fusion;
use crate::function::compile_with;
use crate::ir::{ConvOptions, ConvShape, Role};
use crate::{Argument, Executable, Tensor};

/// [`compile`](crate::compile), with a fusion left out.
pub fn compile_without(
    fusion: Option<Fusion>,
    arguments: &[Argument<'_>],
    function: impl FnMut(&[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<Executable> {
    compile_with(CompileOptions { left_out: fusion, ..Default::default() }, arguments, function)
}

/// Loses the GPU, as a fault of its driver would.
#[cfg(feature = "gpu")]
pub fn lose_gpu() -> Result<()> {
    crate::backend::gpu::lose()
}

/// The column buffer of an ungrouped convolution. As in the im2col path, it holds one image's
/// windows at a time.
pub struct Columns {
    shape: ConvShape,
    image_len: usize,
    windows: Vec<f32>,
}

impl Columns {
    /// For the shapes of an input and a weight of [`Value::conv2d`](crate::Value::conv2d).
    pub fn new(input: &[usize], weight: &[usize], options: &ConvOptions) -> Result<Self> {
        let shape = ConvShape::new("im2col", input, weight, options)?;
        let [image_len, window] =
            [Role::Input, Role::Weight].map(|role| shape.dims(role)[1..].iter().product::<usize>());
        let windows = vec![0.0; shape.axes[0].output * shape.axes[1].output * window];
        Ok(Self { shape, image_len, windows })
    }

    /// The windows of the latest image.
    pub fn windows(&self) -> &[f32] {
        &self.windows
    }

    /// Copies out the windows of each channels-last image in turn.
    pub fn im2col(&mut self, images: &[f32]) {
        for image in images.chunks_exact(self.image_len) {
            self.shape.im2col(image, &mut self.windows);
        }
    }

    /// Adds the windows back into each channels-last image.
    pub fn col2im(&self, images: &mut [f32]) {
        for image in images.chunks_exact_mut(self.image_len) {
            self.shape.col2im(&self.windows, image);
        }
    }
}
