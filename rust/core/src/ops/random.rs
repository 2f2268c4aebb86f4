//! Counter-based random numbers. The generator's state is a tensor, so a replay draws what eager
//! mode draws, and a failed step draws nothing.

use smallvec::smallvec;

use super::{Map, Op, Primitive, Types};
use crate::error::{Result, ensure};
use crate::graph::recorder;
use crate::tensor::{Array, DType, Tensor, Type, Value};

/// From a state `[seed, counter]`: numbers of type `ty`, in row-major order, and the next state.
/// Floats are uniform in `[0, 1)`, and integers in `[0, 2^63)`.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Random {
    pub ty: Type,
}

impl Primitive for Random {
    fn name(&self) -> &'static str {
        "random"
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let state = Type::new(DType::I64, &[2])?;
        ensure!(inputs[0] == state, Value, "a random state is {state}, not {}", inputs[0]);
        ensure!(
            self.ty.dtype != DType::Bool,
            Type,
            "random numbers cannot be bool; compare floats"
        );
        Ok(smallvec![self.ty.clone(), state])
    }
}

/// A stream of random numbers.
#[derive(Clone)]
pub struct Generator {
    state: Tensor,
}

impl Generator {
    /// A stream at its start.
    pub fn new(seed: u64) -> Result<Self> {
        Ok(Self { state: recorder::untraced(|| Tensor::new(&Self::start(seed)?))? })
    }

    fn start(seed: u64) -> Result<Value> {
        Ok(Array::from_slice(&[2], &[seed.cast_signed(), 0])?.into())
    }

    /// Starts the stream of another seed.
    pub fn seed(&self, seed: u64) -> Result<()> {
        self.state.write(&Self::start(seed)?)
    }

    /// The seed and the counter, as two integers that can be saved and written back.
    pub fn state(&self) -> &Tensor {
        &self.state
    }

    /// Floats uniform in `[0, 1)`, or integers uniform in `[0, 2^63)`.
    pub fn uniform(&self, ty: &Type) -> Result<Value> {
        let mut outputs = Op::Random(Random { ty: ty.clone() }).apply(&[&self.state.read()?])?;
        self.state.write(&outputs[1])?;
        Ok(outputs.swap_remove(0))
    }

    /// Standard normal floats, by the Box-Muller transform.
    pub fn normal(&self, ty: &Type) -> Result<Value> {
        ensure!(ty.dtype.is_float(), Type, "normal numbers are floats, not {}", ty.dtype);
        let energy = Map::Log1p.of(&[&self.uniform(ty)?.neg()?])?.scale(-2.0)?;
        let angle = self.uniform(ty)?.scale(std::f64::consts::TAU)?;
        Map::Sqrt.of(&[&energy])?.mul(&Map::Cos.of(&[&angle])?)
    }
}
