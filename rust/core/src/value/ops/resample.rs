//! Weighted sums of a few positions along an axis.

use smallvec::smallvec;

use crate::base::{Device, Result, Scalar};
use crate::ir::{Fold, Map, Op, Resample};
use crate::value::autodiff::Backward;
use crate::value::{Decomposition, Differentiable, Gradients, Saves, Value, Values};

impl Decomposition for Resample {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let ([data, places, weights], axis) = ([0, 1, 2].map(|index| inputs[index]), self.axis);
        let (before, after) = (&data.shape()[..axis], &data.shape()[axis + 1..]);
        let along_axis =
            |table: &Value| table.reshape(&[table.shape(), &vec![1; after.len()]].concat());
        let number = |integer: usize| Value::number(Scalar::Int(integer as i64));
        let is_inside =
            Map::Le.of(&[&number(0)?, places])?.mul(&Map::Lt.of(&[places, &number(self.old)?])?)?;
        let weighted = |terms: &Value| {
            along_axis(&is_inside)?.select(terms, &data.constant(0.0)?)?.mul(&along_axis(weights)?)
        };
        let places = places.reshape(&[places.numel()])?;
        let result = if self.transposed {
            let terms = weighted(&data.unsqueeze(axis + 1)?)?;
            terms
                .reshape(&[before, places.shape(), after].concat())?
                .sum_at(axis, &places, self.old)?
        } else {
            let terms =
                data.take(axis, &places)?.reshape(&[before, weights.shape(), after].concat())?;
            weighted(&terms)?.reduce(Fold::Sum, &[axis + 1], false)?
        };
        Ok([result].into())
    }

    fn own_rule(&self) -> Option<&dyn Differentiable> {
        Some(self)
    }
}

impl Differentiable for Resample {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves { inputs: 0b110, outputs: 0 }
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let transpose = Op::from(Self { transposed: !self.transposed, ..*self });
        Ok(smallvec![
            Some(transpose.value(&[cx.grad(), &cx.input(1)?, &cx.input(2)?])?),
            None,
            None
        ])
    }
}

impl Value {
    /// Along `axis`, `result[i] = Σ weights[i, tap] · self[places[i, tap]]`. A place that
    /// is out of range adds nothing, and the weights get no gradient.
    pub fn resample(&self, axis: usize, places: &Self, weights: &Self) -> Result<Self> {
        let old = self.shape().get(axis).copied().unwrap_or(0);
        let op = Op::from(Resample { axis, old, transposed: false });
        op.value(&[self, places, &weights.detach().cast(self.dtype())?])
    }
}
