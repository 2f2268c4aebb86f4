//! Scaled dot-product attention.

use serde::{Deserialize, Serialize};

use super::random::expect_random_state;
use super::{Description, Preference, Types, expect_count, expect_floats, expect_number};
use crate::base::{
    DType, Layout, Precision, Result, Shape, Tuple, Type, bail, broadcast_shapes, ensure,
};
use crate::ir::{AxisRole, Dimension, Float, Site, axes};

/// `softmax(scale · query · keyᵀ + mask) · value`, from the [`AttentionOperands`]. A query that
/// sees no key gives zeros. Its residual, `[.., L, 2]`, is what the softmax of each query shifted its
/// scores by, and what it then multiplied by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Attention {
    pub has_mask: bool,
    /// Query `i` sees no key after `i`.
    pub is_causal: bool,
    pub dropout: Option<Dropout>,
    /// The weights `[.., L, S]`, after dropout, are a second output.
    pub gives_weights: bool,
    #[serde(skip)]
    pub precision: Precision,
}

/// Drops a weight where a uniform number, drawn in row-major order, is below `p`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Dropout {
    pub p: Float,
    /// That of the numbers.
    pub dtype: DType,
    /// The state comes in pieces of 16 bits, as for [`Draw`](super::Draw).
    #[serde(skip)]
    pub in_quarters: bool,
}

impl Dropout {
    /// What the weights that stay are multiplied by.
    pub fn factor(self) -> f64 {
        let p = f64::from(self.p);
        if p < 1.0 { 1.0 / (1.0 - p) } else { 0.0 }
    }
}

/// The inputs of [`Attention`] in their order, as types or as values.
pub(crate) struct AttentionOperands<'a, T> {
    /// `[.., L, E]`.
    pub query: &'a T,
    /// `[.., S, E]`.
    pub key: &'a T,
    /// `[.., S, Ev]`.
    pub value: &'a T,
    pub scale: &'a T,
    /// It broadcasts to the scores, `[.., L, S]`.
    pub mask: Option<&'a T>,
    pub random_state: Option<&'a T>,
}

impl Attention {
    pub fn operands<T>(self, inputs: &[T]) -> AttentionOperands<'_, T> {
        let [query, key, value, scale] = [0, 1, 2, 3].map(|index| &inputs[index]);
        let (mask, random_state) = (
            self.has_mask.then(|| &inputs[4]),
            self.dropout.map(|_| &inputs[4 + usize::from(self.has_mask)]),
        );
        AttentionOperands { query, key, value, scale, mask, random_state }
    }
}

/// The shapes of the output, of the scores and of the residual.
fn shapes(query: &[usize], key: &[usize], value: &[usize]) -> Option<[Shape; 3]> {
    let (stack, &[queries, width]) = query.split_last_chunk()?;
    let (key_stack, &[keys, key_width]) = key.split_last_chunk()?;
    let (value_stack, &[values, value_width]) = value.split_last_chunk()?;
    let fits = (key_stack, value_stack, key_width, values) == (stack, stack, width, keys);
    fits.then(|| [value_width, keys, 2].map(|last| [stack, &[queries, last]].concat().into()))
}

impl Description for Attention {
    fn name(&self) -> &'static str {
        "attention"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let (name, floats) = (self.name(), 4 + usize::from(self.has_mask));
        expect_count(name, inputs, floats + usize::from(self.dropout.is_some()))?;
        expect_floats(name, &inputs[..floats])?;
        let AttentionOperands { query, key, value, scale, mask, random_state } =
            self.operands(inputs);
        expect_number(name, "the scale", scale)?;
        let is_whole = self.dropout.is_some_and(|it| !it.in_quarters);
        random_state.filter(|_| is_whole).map(expect_random_state).transpose()?;
        let Some([output, scores, residual]) = shapes(&query.shape, &key.shape, &value.shape)
        else {
            bail!(
                Value,
                "{name}: expected a query (..., L, E), a key (..., S, E) and a value (..., S, Ev), \
                 with the same leading sizes, but got {}, {} and {}",
                Tuple(&query.shape),
                Tuple(&key.shape),
                Tuple(&value.shape)
            );
        };
        if let Some(mask) = mask {
            ensure!(
                broadcast_shapes(&mask.shape, &scores).as_ref() == Some(&scores),
                Value,
                "scaled_dot_product_attention: attn_mask has shape {}, which does not broadcast to {}; from the last \
                 dimension back, its sizes must be equal or 1",
                Tuple(&mask.shape),
                Tuple(&scores)
            );
        }
        let shapes = [Some(output), self.gives_weights.then_some(scores), Some(residual)];
        shapes.iter().flatten().map(|shape| Type::new(query.dtype, shape)).collect()
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let floats = &inputs[..4 + usize::from(self.has_mask)];
        let last = outputs[0].shape.len() - 1;
        // Dropout and the causal mask both depend on a position in the whole.
        let mixes =
            |axis| axis < last && (self.dropout.is_some() || self.is_causal && axis + 1 == last);
        let mut dimensions = axes::windowed_along(floats, outputs, mixes);
        let from_end = |operand: &Type, place: usize| operand.shape.len().checked_sub(place);
        let AttentionOperands { query, key, value, mask, .. } = self.operands(inputs);
        dimensions[last - 1].inputs[1..3].fill(None);
        dimensions[last].inputs.fill(None);
        dimensions[last].inputs[2] = Some(Site { axis: value.shape.len() - 1, stride: 1 });
        dimensions[last].outputs.truncate(1);

        let (keys, width) = (key.shape[key.shape.len() - 2], key.shape[key.shape.len() - 1]);
        let of_mask =
            mask.filter(|it| it.shape.last() == Some(&keys)).and_then(|it| from_end(it, 1));
        let of_inputs = [None, from_end(key, 2), from_end(value, 2), None, of_mask];
        let of_weights = self.gives_weights.then_some(last);
        dimensions.push(Dimension::new(AxisRole::Windowed, keys, of_inputs, [None, of_weights]));
        dimensions.push(Dimension::new(
            AxisRole::Reduced,
            width,
            [from_end(query, 1), from_end(key, 1)],
            [],
        ));
        dimensions
    }

    fn residuals(&self) -> usize {
        1
    }

    fn flops(&self, inputs: &[Type], outputs: &[Type]) -> usize {
        let keys = inputs[1].shape[inputs[1].shape.len() - 2];
        (inputs[0].numel() + outputs[0].numel()).saturating_mul(2 * keys)
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
