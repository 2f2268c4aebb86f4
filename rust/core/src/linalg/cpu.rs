//! The CPU as a [`Backend`]: the matmul kernels, run on the very memory of `ndarray` arrays.
#![allow(unsafe_code)]

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::Arc;

use ndarray::{Array2, ArrayView2};
use rustc_hash::FxHashMap;

use super::{Backend, product_shape, room};
use crate::backend::Operand;
use crate::backend::cpu::{Address, Kernel, Request, Target, batch, select};
use crate::base::{DType, Error, Layout, Result, Type};
use crate::ir::{Matmul, Op};
use crate::memory::Buffer;

/// The most choices that a thread remembers.
const REMEMBERED: usize = 512;

/// The CPU, with the [`Target`] of the calling thread and [`thread_count`](crate::cpu::thread_count)
/// threads. It reads each factor where it lies, unless a stride is negative.
#[derive(Debug, Clone, Copy, Default)]
#[non_exhaustive]
pub struct CpuBackend;

impl Backend for CpuBackend {
    fn name(&self) -> &str {
        "cpu"
    }

    fn matmul(&self, a: ArrayView2<'_, f32>, b: ArrayView2<'_, f32>) -> Result<Array2<f32>> {
        let product = Pending::new(product_shape("matmul", a.shape(), b.shape())?, &a, &b)?;
        // SAFETY: it runs once, and is finished only if that succeeded.
        unsafe {
            product.run()?;
            product.finish()
        }
    }

    fn matmul_batch(
        &self,
        pairs: &[(ArrayView2<'_, f32>, ArrayView2<'_, f32>)],
    ) -> Result<Vec<Array2<f32>>> {
        // This thread allocates the results: freeing what a worker allocated is slow.
        let mut products = Vec::with_capacity(pairs.len());
        for (index, (a, b)) in pairs.iter().enumerate() {
            let shape =
                product_shape(format_args!("matmul_batch, pair {index}"), a.shape(), b.shape())?;
            products.push(Pending::new(shape, a, b)?);
        }
        let costs: Vec<usize> = products.iter().map(|it| batch::cycles(it.shape)).collect();
        // SAFETY: each runs once, and they are finished only if all have succeeded.
        unsafe {
            batch::dispatch(&costs, |index| products[index].run())?;
            products.into_iter().map(|product| product.finish()).collect()
        }
    }
}

type Strides = [usize; 2];

/// All that the choice of a kernel depends on.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Key {
    target: Target,
    shape: [usize; 3],
    strides: [Option<Strides>; 2],
}

struct Choice {
    kernel: Box<dyn Kernel>,
    /// For each factor that the kernel cannot read as it lies, how to copy it.
    copies: [Option<MatrixOrder>; 2],
    result: MatrixOrder,
}

/// The two dense layouts of a matrix.
#[derive(Clone, Copy)]
enum MatrixOrder {
    Rows,
    Columns,
}

impl MatrixOrder {
    fn of(operand: &Operand) -> Self {
        if operand.layout.is_row_major() { Self::Rows } else { Self::Columns }
    }
}

thread_local! {
    static CHOICES: RefCell<FxHashMap<Key, Arc<Choice>>> = RefCell::default();
}

/// `None` if the matrix runs backwards along an axis.
fn strides(matrix: &ArrayView2<'_, f32>) -> Option<Strides> {
    let along = |axis: usize| match matrix.shape()[axis] {
        0 | 1 => Some(1),
        _ => usize::try_from(matrix.strides()[axis]).ok(),
    };
    Some([along(0)?, along(1)?])
}

fn choose(key: Key) -> Result<Choice> {
    let [m, k, n] = key.shape;
    let operand = |shape: [usize; 2], strides: Option<Strides>| {
        let mut layout = Layout::row_major(Type::new(DType::F32, &shape)?.shape());
        if let Some(strides) = strides {
            layout.strides.copy_from_slice(&strides);
        }
        Ok(Operand { dtype: DType::F32, layout })
    };
    let given = [operand([m, k], key.strides[0])?, operand([k, n], key.strides[1])?];
    let result = Type::new(DType::F32, &[m, n])?;
    let mut request = Request::new(key.target, given.iter().cloned().collect(), &[result]);
    let kernel = select(&Op::Matmul(Matmul::default()), &mut request)?;
    let copies = [0, 1].map(|index| {
        let settled = &request.inputs[index];
        (key.strides[index].is_none() || *settled != given[index]).then(|| MatrixOrder::of(settled))
    });
    Ok(Choice { kernel, copies, result: MatrixOrder::of(&request.outputs[0]) })
}

/// Choosing takes longer than a small product does, so each thread remembers its choices.
fn remembered(key: Key) -> Result<Arc<Choice>> {
    CHOICES.with_borrow_mut(|choices| {
        if let Some(choice) = choices.get(&key) {
            return Ok(choice.clone());
        }
        if choices.len() >= REMEMBERED {
            choices.clear();
        }
        let choice = Arc::new(choose(key)?);
        choices.insert(key, choice.clone());
        Ok(choice)
    })
}

fn dense(matrix: &ArrayView2<'_, f32>, order: MatrixOrder) -> Result<Vec<f32>> {
    let mut elements = room(matrix.dim())?;
    match order {
        MatrixOrder::Rows => elements.extend(matrix),
        MatrixOrder::Columns => elements.extend(matrix.t()),
    }
    Ok(elements)
}

/// A product that has its kernel and its memory.
struct Pending<'a> {
    shape: [usize; 3],
    choice: Arc<Choice>,
    operands: [Address; 3],
    /// Empty, with room for the result.
    elements: Vec<f32>,
    /// These keep the other operands alive.
    _copies: [Option<Vec<f32>>; 2],
    _factors: PhantomData<&'a f32>,
}

impl<'a> Pending<'a> {
    /// `shape` must be the `[m, k, n]` of these factors.
    fn new(
        shape: [usize; 3],
        a: &'a ArrayView2<'_, f32>,
        b: &'a ArrayView2<'_, f32>,
    ) -> Result<Self> {
        let key = Key { target: Target::current()?, shape, strides: [strides(a), strides(b)] };
        let choice = remembered(key)?;
        let copies = [
            choice.copies[0].map(|order| dense(a, order)).transpose()?,
            choice.copies[1].map(|order| dense(b, order)).transpose()?,
        ];
        let mut elements = room((shape[0], shape[2]))?;
        let factor = |index: usize, original: *const f32| {
            Address(copies[index].as_ref().map_or(original, Vec::as_ptr).cast_mut().cast())
        };
        let operands =
            [factor(0, a.as_ptr()), factor(1, b.as_ptr()), Address(elements.as_mut_ptr().cast())];
        Ok(Self { shape, choice, operands, elements, _copies: copies, _factors: PhantomData })
    }

    /// # Safety
    /// No other thread may be running it.
    unsafe fn run(&self) -> Result<()> {
        // Only the products that are running hold scratch, which comes from the pool.
        let ([a, b, result], bytes) = (self.operands, self.choice.kernel.scratch_bytes());
        let scratch = (bytes > 0).then(|| Buffer::unfilled(bytes)).transpose()?;
        let start = scratch.as_ref().map_or(Address::NULL, |scratch| Address(scratch.start()));
        // SAFETY: each factor has the layout that the kernel was chosen for, and is only read. The
        // result and the scratch are large enough, and belong to this product alone.
        unsafe { self.choice.kernel.run(&[a, b, result, start]) }
    }

    /// # Safety
    /// It must have run without error.
    unsafe fn finish(self) -> Result<Array2<f32>> {
        let Self { shape: [m, _, n], mut elements, .. } = self;
        // SAFETY: the kernel has filled the result.
        unsafe { elements.set_len(m * n) };
        let matrix = |shape, elements| {
            Array2::from_shape_vec(shape, elements).map_err(|error| Error::Value(error.to_string()))
        };
        match self.choice.result {
            MatrixOrder::Rows => matrix((m, n), elements),
            MatrixOrder::Columns => {
                matrix((m, n), dense(&matrix((n, m), elements)?.t(), MatrixOrder::Rows)?)
            }
        }
    }
}
