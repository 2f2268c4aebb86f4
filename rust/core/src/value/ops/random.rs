//! Random draws from a given state. Moving the state on is the generator's part.

use super::transfer::no_doubles;
use crate::backend::gpu;
use crate::base::{DType, Device, Result, Scalar, Type};
use crate::ir::{Draw, Map, Op, Random};
use crate::value::{Decomposition, Differentiable, Value, Values};

impl Decomposition for Random {
    fn decompose(&self, inputs: &[&Value], device: Option<Device>) -> Result<Values> {
        Op::Draw(Draw(self.clone())).apply_on(device, &[&inputs[0].quarters()?])
    }
}

impl Differentiable for Draw {}

impl Value {
    /// This random state in pieces of 16 bits, which a device without 64-bit integers can take.
    ///
    /// It is made by ops from numbers alone, so a plan sees that a backward pass repeats a draw.
    pub(super) fn quarters(&self) -> Result<Self> {
        let full = |number| Self::full(&Type::new(DType::I64, &[4])?, Scalar::Int(number));
        let exponents = Map::Sub.of(&[&full(1)?.cumsum(0)?, &full(1)?])?;
        let places = Map::Pow.of(&[&full(1 << 16)?, &exponents])?;
        let shifted = Op::Map(Map::FloorDiv).value(&[&self.unsqueeze(1)?, &places])?;
        Map::And.of(&[&shifted, &full(0xffff)?])
    }

    /// The numbers that follow from this random state, which is on the host, drawn on a device.
    pub(crate) fn draw(&self, op: Random, device: Option<Device>) -> Result<Self> {
        if device == Some(Device::Gpu) {
            gpu::info()?;
            if op.dtype == DType::F64 {
                return Err(no_doubles("random"));
            }
        }
        Ok(Op::from(op).apply_on(device, &[self])?.swap_remove(0))
    }
}
