//! Random draws from a given state. Moving the state on is the generator's part.

use super::transfer::no_doubles;
use crate::backend::gpu;
use crate::base::{DType, Device, Result};
use crate::ir::{Draw, Map, Op, Random};
use crate::memory::Array;
use crate::value::{Decomposition, Differentiable, Value, Values};

impl Decomposition for Random {
    fn decompose(&self, inputs: &[&Value], device: Option<Device>) -> Result<Values> {
        Op::Draw(Draw(self.clone())).apply_on(device, &[&inputs[0].quarters()?])
    }
}

impl Differentiable for Draw {}

impl Value {
    /// This random state in pieces of 16 bits, which a device without 64-bit integers can take.
    pub(super) fn quarters(&self) -> Result<Self> {
        let integers =
            |numbers: &[i64]| Array::from_slice(&[numbers.len()], numbers).map(Self::from);
        let places = integers(&[1, 1 << 16, 1 << 32, 1 << 48])?;
        let shifted = Op::Map(Map::FloorDiv).value(&[&self.unsqueeze(1)?, &places])?;
        Map::And.of(&[&shifted, &integers(&[0xffff])?])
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
