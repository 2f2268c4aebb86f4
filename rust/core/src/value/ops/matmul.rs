//! The methods and gradient rules of matrix products.

use super::{narrowed, promote};
use crate::backend::eager;
use crate::base::{DType, Precision, Result, Shape, Tuple, bail, ensure};
use crate::ir::{Matmul, Op, expect_floats};
use crate::memory::Array;
use crate::value::autodiff::{self, Backward};
use crate::value::{Differentiable, Gradients, Saves, Value, recorder};

impl Differentiable for Matmul {
    fn saves(&self, needed: &[bool]) -> Saves {
        Saves::other_factor(needed)
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        cx.each(|input| match input {
            0 => product(cx.grad(), &cx.input(1)?.transposed()?),
            _ => product(&cx.input(0)?.transposed()?, cx.grad()),
        })
    }
}

fn product(a: &Value, b: &Value) -> Result<Value> {
    Op::Matmul(Matmul::default()).value(&[a, b])
}

/// A call of [`Value::matmul`], as the op sees it.
struct Factors {
    a: Value,
    b: Value,
    /// The shape of the call's result, where it may differ from the op's.
    shape: Option<Shape>,
}

impl Factors {
    fn new(first: &Value, second: &Value) -> Result<Self> {
        let is_plain = |value: &Value| value.device.is_none() && value.dtype() == DType::F64;
        let narrows =
            |a: &Value, b: &Value| a.is_on_gpu() && a.dtype() == DType::F32 && is_plain(b);
        if first.weak || second.weak || narrows(first, second) || narrows(second, first) {
            let dtype = narrowed(promote(&[first, second]), [first, second].into_iter());
            return Self::new(&first.cast(dtype)?, &second.cast(dtype)?);
        }
        let (a, b) = (first.shape(), second.shape());
        ensure!(
            !a.is_empty() && !b.is_empty() && a[a.len() - 1] == b[b.len().saturating_sub(2)],
            Value,
            "matmul: cannot multiply shapes {} and {}; the last size of the first must equal the \
             row count of the second",
            Tuple(a),
            Tuple(b)
        );
        let (outer, depth) = (&a[..a.len() - 1], a[a.len() - 1]);
        if b.len() <= 2 && [a.len(), b.len()] != [2, 2] {
            // All the rows meet one matrix, so they make one product.
            return Ok(Self {
                a: first.reshape(&[outer.iter().product(), depth])?,
                b: second.reshape(&[depth, b[1..].iter().product()])?,
                shape: Some(outer.iter().chain(&b[1..]).copied().collect()),
            });
        }
        if outer.is_empty() {
            let mut shape = Shape::from_slice(b);
            shape.remove(b.len() - 2);
            return Ok(Self { a: first.unsqueeze(0)?, b: second.clone(), shape: Some(shape) });
        }
        Ok(Self { a: first.clone(), b: second.clone(), shape: None })
    }

    fn result(&self, product: Value) -> Result<Value> {
        match &self.shape {
            Some(shape) => product.reshape(shape),
            None => Ok(product),
        }
    }
}

/// [`Value::matmul`] of each pair, with the same bits. Eager, small products share the threads in
/// one dispatch, or on the GPU queue as any ops do. Under a trace, each becomes an instruction of
/// the plan.
pub fn matmul_batch(pairs: &[(Value, Value)]) -> Result<Vec<Value>> {
    let is_apart = |factor: &Value| factor.is_on_gpu() || factor.is_mapped();
    if recorder::is_tracing() || pairs.iter().any(|(a, b)| is_apart(a) || is_apart(b)) {
        return pairs.iter().map(|(a, b)| a.matmul(b)).collect();
    }
    let factors = pairs.iter().map(|(a, b)| Factors::new(a, b)).collect::<Result<Vec<_>>>()?;
    let arrays = factors.iter().map(|pair| Ok([pair.a.array()?, pair.b.array()?]));
    let op = Op::Matmul(Matmul::default()).with_precision(Precision::current());
    let products = eager::run_products(&op, &arrays.collect::<Result<Vec<_>>>()?)?;
    let finish = |(pair, product): (&Factors, Array)| {
        let mut product = Value { device: op.device(&[&pair.a, &pair.b])?, ..product.into() };
        let op = Op::Matmul(Matmul::default()).in_scope(&[&pair.a, &pair.b]);
        autodiff::record(op, &[&pair.a, &pair.b], std::slice::from_mut(&mut product));
        pair.result(product)
    };
    factors.iter().zip(products).map(finish).collect()
}

impl Value {
    /// The matrix product, with PyTorch's rules for vectors and for batches.
    pub fn matmul(&self, other: &Self) -> Result<Self> {
        let factors = Factors::new(self, other)?;
        factors.result(product(&factors.a, &factors.b)?)
    }

    /// `self · weightᵀ + bias`, for `weight` of shape `[out, in]`.
    pub fn linear(&self, weight: &Self, bias: Option<&Self>) -> Result<Self> {
        let &[outputs, inputs] = weight.shape() else {
            bail!(Value, "linear: the weight must be (out, in), not {}", Tuple(weight.shape()));
        };
        let Some((_, outer)) = self.shape().split_last().filter(|(last, _)| **last == inputs)
        else {
            bail!(
                Value,
                "linear: the input has shape {}, but the weight {} needs its last size to be \
                 {inputs}; flatten the input, or change in_features",
                Tuple(self.shape()),
                Tuple(weight.shape())
            );
        };
        let rows = self.reshape(&[outer.iter().product(), inputs])?;
        let mut result = product(&rows, &weight.transposed()?)?;
        if let Some(bias) = bias {
            ensure!(
                bias.rank() <= 1 && [1, outputs].contains(&bias.numel()),
                Value,
                "linear: the bias has shape {}, but the weight has {outputs} outputs",
                Tuple(bias.shape())
            );
            expect_floats("linear", &[weight.ty(), bias.ty()])?;
            result = result.add(bias)?;
        }
        result.reshape(&outer.iter().copied().chain([outputs]).collect::<Shape>())
    }
}
