//! Matrix products.

use smallvec::smallvec;

use crate::base::{Result, Tuple, Type, bail, broadcast_shapes};
use crate::ir::{Epilogue, Primitive, Types, expect_floats};

/// `[..., m, k]` times `[..., k, n]`. The leading axes broadcast, and the channel axis is the last.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(crate) struct Matmul {
    pub epilogue: Epilogue,
}

impl Primitive for Matmul {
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
}
