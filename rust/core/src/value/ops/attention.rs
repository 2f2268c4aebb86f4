//! The decomposition of attention. Both masks become one small value that is added to the scores.

use std::sync::Arc;

use crate::backend::{FUSED_FROM, has_kernel};
use crate::base::{DType, Device, Result, Scalar, Type};
use crate::ir::{
    Attention, AttentionOperands, Composite, Draw, Dropout, Fold, Integers, Map, Op, Random,
};
use crate::value::{Decomposition, Value, Values, fuse, recorder};

impl Decomposition for Attention {
    fn decompose(&self, inputs: &[&Value], device: Option<Device>) -> Result<Values> {
        if let Some(op) = for_gpu(*self, inputs).filter(|_| device == Some(Device::Gpu)) {
            let (state, floats) = inputs.split_last().expect("dropout takes a state");
            let quarters = state.quarters()?;
            let mut outputs =
                Op::Composite(op).apply_on(device, &[floats, &[&quarters]].concat())?;
            outputs.truncate(1);
            return Ok(outputs);
        }
        let AttentionOperands { query, key, value, scale, mask, random_state } =
            self.operands(inputs);
        let scores = query.mul(scale)?.matmul(&key.transposed()?)?;
        let (zero, last) = (scores.constant(0.0)?, scores.rank() - 1);
        let mut bias = self.is_causal.then(|| causal_mask(&scores)).transpose()?;
        // A row that the mask hides wholly gets finite weights, and what is made of those is zeroed.
        let mut hidden_rows = None;
        if let Some(&mask) = mask {
            let mask = if mask.rank() == 0 { mask.unsqueeze(0)? } else { mask.clone() };
            let mask = bias.map_or(Ok(mask.clone()), |causal| mask.add(&causal))?;
            let is_hidden = hidden_rows.insert(is_all_hidden(&mask)?);
            bias = Some(is_hidden.select(&zero, &mask)?);
        }
        let mut weights =
            bias.map_or(Ok(scores.clone()), |bias| scores.add(&bias))?.softmax(last, false)?;
        drop(scores);
        if let Some((dropout, state)) = self.dropout.zip(random_state) {
            weights = dropped(weights, dropout, state)?;
        }
        let zeroed = |rows: Value| {
            hidden_rows.as_ref().map_or(Ok(rows.clone()), |it| it.select(&zero, &rows))
        };
        let output = zeroed(weights.matmul(value)?);
        [output].into_iter().chain(self.gives_weights.then(|| zeroed(weights))).collect()
    }
}

/// The form of attention with dropout that the GPU's kernel takes, if this is not that yet. A trace that keeps
/// the op must be the same on any device. Under `vmap`, only a draw of its own can differ between the examples.
fn for_gpu(op: Attention, inputs: &[&Value]) -> Option<Composite> {
    let dropout = op.dropout.filter(|it| !it.in_quarters)?;
    let dropout = Some(Dropout { in_quarters: true, ..dropout });
    let is_mapped = inputs.iter().any(|input| input.is_mapped());
    let is_kept = recorder::is_tracing() && recorder::keeps(&Composite::Attention(op), Device::Gpu);
    Some(Composite::Attention(Attention { dropout, ..op }))
        .filter(|op| !is_mapped && !is_kept && has_kernel(op, Device::Gpu))
}

/// Minus infinity above the diagonal, and 0 elsewhere. It is made by ops from numbers alone, so a plan
/// folds the masks of all layers, forward and backward, into one constant.
fn causal_mask(scores: &Value) -> Result<Value> {
    let count =
        |extent: usize| Value::full(&Type::new(DType::I64, &[extent])?, Scalar::Int(1))?.cumsum(0);
    let [queries, keys] = [2, 1].map(|from_end| count(scores.shape()[scores.rank() - from_end]));
    let is_later = Map::Lt.of(&[&queries?.unsqueeze(1)?, &keys?])?;
    is_later.select(&scores.constant(f64::NEG_INFINITY)?, &scores.constant(0.0)?)
}

/// Whether each row of a mask, `[.., 1]`, is minus infinity throughout.
fn is_all_hidden(mask: &Value) -> Result<Value> {
    let last = mask.rank() - 1;
    if mask.shape()[last] == 0 {
        return Value::full(&Type::new(DType::Bool, &[1])?, Scalar::Bool(true));
    }
    Map::Eq.of(&[mask, &mask.constant(f64::NEG_INFINITY)?])?.reduce(Fold::Min, &[last], true)
}

fn dropped(weights: Value, dropout: Dropout, state: &Value) -> Result<Value> {
    let (p, ty) = (f64::from(dropout.p), Type::new(dropout.dtype, weights.shape())?);
    let op = Random::new(&ty, Integers::Whole);
    let draws = match dropout.in_quarters {
        true => Op::Draw(Draw(op)).apply_on(weights.device, &[state])?.swap_remove(0),
        false => state.draw(op, weights.device)?,
    };
    let inputs = [weights, Map::Le.of(&[&draws.constant(p)?, &draws])?];
    drop(draws);
    let masked = move |inputs: &[Value]| {
        let factors = inputs[1].cast(inputs[0].dtype())?.scale(dropout.factor())?;
        Ok(vec![inputs[0].mul(&factors)?])
    };
    Ok(if ty.numel() < FUSED_FROM { masked(&inputs) } else { fuse(Arc::new(masked), &inputs) }?
        .remove(0))
}
