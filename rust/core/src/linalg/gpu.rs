//! The GPU as a [`Backend`]: products of `ndarray` views, and of matrices that stay on the GPU.

use ndarray::{Array2, ArrayView2, Axis, s};

use super::{Backend, product_shape, room};
use crate::backend::gpu::{self, Mode, eager, transfer};
use crate::base::{Error, Layout, Result};
use crate::ir::{Matmul, Op};
use crate::memory::Array;

/// The GPU. A call uploads its factors, and downloads its results, in one submission. It never
/// hands a product to the CPU.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct GpuBackend;

/// The second factor of products, uploaded once.
///
/// ```no_run
/// use ndarray::array;
/// use replaygrad::gpu::GpuBackend;
///
/// # fn main() -> replaygrad::Result<()> {
/// let gpu = GpuBackend::new()?;
/// let weight = gpu.upload(array![[1.0, 0.0, 1.0], [0.0, 2.0, 0.0]].t())?;
/// let x = array![[1.0, 2.0, 3.0]];
/// assert_eq!(gpu.matmul_resident(x.view(), &weight)?, array![[4.0, 4.0]]);
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct GpuMatrix {
    shape: [usize; 2],
    /// Runs of columns, each of which fits a binding if one column does.
    panels: Vec<Array>,
}

impl GpuMatrix {
    /// The rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        self.shape
    }
}

/// The lines of `len` elements that a binding holds.
fn lines(len: usize) -> Result<usize> {
    Ok((gpu::info()?.limits.binding_bytes / 4 / len.max(1)).max(1))
}

/// Uploads a matrix in the order in which it lies.
fn upload(matrix: ArrayView2<'_, f32>) -> Result<Array> {
    let [down, along] = [0, 1].map(|axis| matrix.strides()[axis].abs());
    let (lying, order) = if along > down { (matrix.t(), [1, 0]) } else { (matrix.view(), [0, 1]) };
    let layout = Layout::ordered(matrix.shape(), order.into_iter());
    transfer::upload_unsubmitted(&Array::from_ndarray(lying.into_dyn())?.with_layout(layout))
}

impl GpuBackend {
    /// Starts the GPU, or says why it cannot.
    pub fn new() -> Result<Self> {
        gpu::info().map(|_| Self)
    }

    /// Uploads the `b`, of shape `(k, n)`, of products to come. For `a · bᵀ`, pass `b.t()`. It may be
    /// larger than any one buffer.
    pub fn upload(&self, b: ArrayView2<'_, f32>) -> Result<GpuMatrix> {
        let panels = b.axis_chunks_iter(Axis(1), lines(b.nrows())?).map(upload);
        Ok(GpuMatrix { shape: [b.nrows(), b.ncols()], panels: panels.collect::<Result<_>>()? })
    }

    /// [`Backend::matmul`], with the same bits, by a matrix that is on the GPU.
    pub fn matmul_resident(&self, a: ArrayView2<'_, f32>, b: &GpuMatrix) -> Result<Array2<f32>> {
        product_shape("matmul", a.shape(), &b.shape)?;
        Ok(self.multiply(&[(a, b)])?.swap_remove(0))
    }

    /// [`Backend::matmul_batch`], by matrices that are on the GPU.
    pub fn matmul_batch_resident(
        &self,
        pairs: &[(ArrayView2<'_, f32>, &GpuMatrix)],
    ) -> Result<Vec<Array2<f32>>> {
        for (index, (a, b)) in pairs.iter().enumerate() {
            product_shape(format_args!("matmul_batch, pair {index}"), a.shape(), &b.shape)?;
        }
        self.multiply(pairs)
    }

    fn multiply(&self, pairs: &[(ArrayView2<'_, f32>, &GpuMatrix)]) -> Result<Vec<Array2<f32>>> {
        let (op, mut results) = (Op::Matmul(Matmul::default()), Vec::new());
        // Each block of a result, and its pair, first row and first column.
        let (mut blocks, mut corners) = (Vec::new(), Vec::new());
        for (pair, (a, b)) in pairs.iter().enumerate() {
            results.push(zeros([a.nrows(), b.shape[1]])?);
            let Some(width) = b.panels.first().map(|panel| panel.shape()[1]) else { continue };
            let height = lines(a.ncols().max(width))?;
            for (row, rows) in a.axis_chunks_iter(Axis(0), height).enumerate() {
                let rows = upload(rows)?;
                for (column, panel) in b.panels.iter().enumerate() {
                    blocks.extend(eager::run(&op, &[&rows, panel], Mode::Batched)?);
                    corners.push([pair, row * height, column * width]);
                }
            }
        }
        for (block, [pair, row, column]) in transfer::download_all(&blocks)?.iter().zip(corners) {
            let (block, end) = (block.to_ndarray::<f32>()?, block.shape());
            results[pair].slice_mut(s![row..row + end[0], column..column + end[1]]).assign(&block);
        }
        Ok(results)
    }
}

fn zeros([rows, columns]: [usize; 2]) -> Result<Array2<f32>> {
    let mut elements = room((rows, columns))?;
    elements.resize(rows * columns, 0.0);
    Array2::from_shape_vec((rows, columns), elements)
        .map_err(|error| Error::Value(error.to_string()))
}

impl Backend for GpuBackend {
    fn name(&self) -> &str {
        "gpu"
    }

    fn matmul(&self, a: ArrayView2<'_, f32>, b: ArrayView2<'_, f32>) -> Result<Array2<f32>> {
        product_shape("matmul", a.shape(), b.shape())?;
        self.matmul_resident(a, &self.upload(b)?)
    }

    fn matmul_batch(
        &self,
        pairs: &[(ArrayView2<'_, f32>, ArrayView2<'_, f32>)],
    ) -> Result<Vec<Array2<f32>>> {
        for (index, (a, b)) in pairs.iter().enumerate() {
            product_shape(format_args!("matmul_batch, pair {index}"), a.shape(), b.shape())?;
        }
        let seconds = pairs.iter().map(|pair| self.upload(pair.1)).collect::<Result<Vec<_>>>()?;
        self.multiply(&pairs.iter().map(|pair| pair.0).zip(&seconds).collect::<Vec<_>>())
    }
}
