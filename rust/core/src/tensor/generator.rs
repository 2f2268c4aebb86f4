//! Counter-based random numbers. The generator's state is a tensor, so a replay draws what eager
//! mode draws, and a failed step draws nothing.

use std::num::NonZero;
use std::sync::Arc;

use super::Tensor;
use crate::backend::FUSED_FROM;
use crate::base::{DType, Device, Result, Scalar, Type, ensure};
use crate::ir::{Draw, Integers, Map, Op, Random};
use crate::memory::Array;
use crate::value::{Value, composite, recorder};

/// Up to this bound, 63 bits modulo the bound favour no integer by more than one part in 2^23.
const ONE_DRAW_BELOW: u64 = 1 << 40;

/// A stream of random numbers. It gives the same ones on every device.
#[derive(Clone)]
pub struct Generator {
    state: Tensor,
    /// Set for a [`Generator::window`]: the elements that each draw leaves out before its own, and
    /// those that it has in all.
    window: Option<[usize; 2]>,
}

impl Generator {
    /// A stream at its start.
    pub fn new(seed: u64) -> Result<Self> {
        Ok(Self { state: recorder::untraced(|| Tensor::new(&Self::start(seed)?))?, window: None })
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
        self.on_cpu(Random { ty: ty.clone(), integers: Integers::Whole })
    }

    /// The integers from 0 up to `count` in random order, on the CPU.
    pub fn permutation(&self, count: usize) -> Result<Value> {
        self.on_cpu(Random { ty: Type::new(DType::I64, &[count])?, integers: Integers::Shuffled })
    }

    /// A copy of this stream, each of whose draws on the CPU is a part of the draw of `total`
    /// elements that this one would make: that from element `start` on, which must be even. So
    /// a large tensor can be drawn piece by piece, and be the same.
    #[doc(hidden)]
    pub fn window(&self, start: usize, total: usize) -> Result<Self> {
        ensure!(start.is_multiple_of(2), Value, "a part of a draw cannot start at {start}");
        Ok(Self { state: Tensor::new(&self.state.read()?)?, window: Some([start, total]) })
    }

    fn on_cpu(&self, op: Random) -> Result<Value> {
        let (state, per_counter) = (self.state.read()?, 8 / op.ty.dtype.size());
        let Some([start, total]) = self.window else {
            let mut outputs = Op::Random(op).apply(&[&state])?;
            self.state.write(&outputs[1])?;
            return Ok(outputs.swap_remove(0));
        };
        let past = |elements: usize| {
            state.add(&Array::from_slice(&[2], &[0, elements.div_ceil(per_counter) as i64])?.into())
        };
        self.state.write(&past(total)?)?;
        Op::Random(op).value(&[&past(start)?])
    }

    /// Floats uniform in `[0, 1)`, drawn on a device.
    pub fn uniform_on(&self, ty: &Type, device: Option<Device>) -> Result<Value> {
        ensure!(ty.dtype.is_float(), Type, "uniform numbers are floats, not {}", ty.dtype);
        match device {
            Some(Device::Gpu) => {
                self.draw(Draw { ty: ty.clone(), below: 1 }, ty.numel().div_ceil(2))
            }
            _ => self.uniform(ty)?.placed(device),
        }
    }

    /// Integers uniform in `[0, below)`, drawn on a device.
    pub fn integers_on(
        &self,
        shape: &[usize],
        below: i64,
        device: Option<Device>,
    ) -> Result<Value> {
        ensure!(below > 0, Value, "random integers need a positive bound, not {below}");
        let ty = Type::new(DType::I64, shape)?;
        if device != Some(Device::Gpu) {
            return self.integers(&ty, below.cast_unsigned())?.placed(device);
        }
        ensure!(
            below <= 1 << 31,
            Device,
            "the GPU holds int64 in 32 bits, so it cannot draw from {below} integers; draw on the CPU"
        );
        self.draw(Draw { ty: ty.clone(), below: below as usize }, ty.numel())
    }

    /// Integers uniform in `[0, below)`, on the CPU.
    fn integers(&self, ty: &Type, below: u64) -> Result<Value> {
        let number = |integer: u64| Value::number(Scalar::Int(integer.cast_signed()));
        if below <= ONE_DRAW_BELOW || below.is_power_of_two() {
            let integers = NonZero::new(below).map_or(Integers::Whole, Integers::Below);
            return self.on_cpu(Random { ty: ty.clone(), integers });
        }
        // Two digits, which together pass the bound by under 2^-31 of it.
        let base = 1 << (below.ilog2() - 31);
        let high = self.integers(ty, below.div_ceil(base))?;
        let wide = high.mul(&number(base)?)?.add(&self.integers(ty, base)?)?;
        Map::Remainder.of(&[&wide, &number(below)?])
    }

    /// Draws on the GPU, and moves the state on by as many counters as the CPU would use.
    fn draw(&self, op: Draw, counters: usize) -> Result<Value> {
        let integers =
            |numbers: &[i64]| Array::from_slice(&[numbers.len()], numbers).map(Value::from);
        let (state, places) = (self.state.read()?, integers(&[1, 1 << 16, 1 << 32, 1 << 48])?);
        let shifted = Op::Map(Map::FloorDiv).value(&[&state.unsqueeze(1)?, &places])?;
        let numbers = Op::Draw(op).value(&[&Map::And.of(&[&shifted, &integers(&[0xffff])?])?])?;
        self.state.write(&state.add(&integers(&[0, counters as i64])?)?)?;
        Ok(numbers)
    }

    /// Standard normal floats, by the Box-Muller transform.
    pub fn normal(&self, ty: &Type) -> Result<Value> {
        self.normal_on(ty, None)
    }

    /// [`Generator::normal`], drawn on a device.
    pub fn normal_on(&self, ty: &Type, device: Option<Device>) -> Result<Value> {
        ensure!(ty.dtype.is_float(), Type, "normal numbers are floats, not {}", ty.dtype);
        let draws = [self.uniform_on(ty, device)?, self.uniform_on(ty, device)?];
        let normals = match ty.numel() {
            ..FUSED_FROM => box_muller(&draws),
            _ => composite(Arc::new(box_muller), &draws),
        };
        Ok(normals?.remove(0))
    }
}

fn box_muller(draws: &[Value]) -> Result<Vec<Value>> {
    let energy = Map::Log1p.of(&[&draws[0].neg()?])?.scale(-2.0)?;
    let angle = draws[1].scale(std::f64::consts::TAU)?;
    Ok(vec![Map::Sqrt.of(&[&energy])?.mul(&Map::Cos.of(&[&angle])?)?])
}
