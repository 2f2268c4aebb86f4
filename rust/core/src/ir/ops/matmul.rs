//! Matrix products.

use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::{Part, Preference};
use crate::base::{Layout, Precision, Result, Tuple, Type, bail, broadcast_shapes};
use crate::ir::{AxisRole, Description, Dimension, Epilogue, Types, axes, expect_floats};

/// `[..., m, k]` times `[..., k, n]`. The leading axes broadcast, and the channel axis is the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default, Serialize, Deserialize)]
pub(crate) struct Matmul {
    pub epilogue: Epilogue,
    #[serde(skip)]
    pub precision: Precision,
}

impl Description for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn flops(&self, inputs: &[Type], outputs: &[Type]) -> usize {
        outputs[0].numel().saturating_mul(2 * inputs[0].shape[inputs[0].shape.len() - 1])
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        expect_floats("matmul", inputs)?;
        let (a, b) = (&inputs[0].shape[..], &inputs[1].shape[..]);
        if let ([a_batch @ .., m, k], [b_batch @ .., depth, n]) = (a, b)
            && let Some(mut shape) = broadcast_shapes(a_batch, b_batch)
            && k == depth
        {
            shape.extend([*m, *n]);
            let result = Type::new(inputs[0].dtype, &shape)?;
            self.epilogue.check(&inputs[2..], &result, shape.len() - 1)?;
            return Ok(smallvec![result]);
        }
        bail!(
            Value,
            "matmul: cannot multiply shapes {} and {}; expected (..., m, k) and (..., k, n), with \
             leading sizes that broadcast",
            Tuple(a),
            Tuple(b)
        )
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let (mut dimensions, rank) = (axes::elementwise(inputs, outputs), outputs[0].shape.len());
        dimensions[rank - 2].inputs[1] = None;
        dimensions[rank - 1].inputs[0] = None;
        let role = if self.epilogue.is_linear() { AxisRole::Summed } else { AxisRole::Reduced };
        let [a, b] = [inputs[0].shape.len() - 1, inputs[1].shape.len() - 2];
        dimensions.push(Dimension::new(role, inputs[0].shape[a], [Some(a), Some(b)], []));
        dimensions
    }

    fn with_leading_axis(&self, _: usize) -> Part {
        Part::Same
    }

    fn input_layout(&self, input: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        // The result takes the layout of its addend.
        if input >= 2 { Preference::LikeResult } else { Preference::Any }
    }

    fn output_layout(&self, shape: &[usize]) -> Option<Layout> {
        Some(Layout::row_major(shape))
    }
}
