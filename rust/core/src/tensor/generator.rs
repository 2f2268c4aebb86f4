//! Counter-based random numbers. The generator's state is a tensor, so a replay draws what eager
//! mode draws, and a failed step draws nothing.

use std::num::NonZero;
use std::sync::Arc;

use super::Tensor;
use crate::backend::FUSED_FROM;
use crate::base::{DType, Device, Result, Scalar, Type, ensure};
use crate::ir::{Integers, Map, Random};
use crate::memory::Array;
use crate::value::{Value, fuse, mapped, recorder};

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
        self.draw(ty, Integers::Whole, None)
    }

    /// The integers from 0 up to `count` in random order, on the CPU.
    pub fn permutation(&self, count: usize) -> Result<Value> {
        self.draw(&Type::new(DType::I64, &[count])?, Integers::Shuffled, None)
    }

    /// A copy of this stream, each of whose draws is a part of the draw of `total`
    /// elements that this one would make: that from element `start` on, which must be even. So
    /// a large tensor can be drawn piece by piece, and be the same.
    #[doc(hidden)]
    pub fn window(&self, start: usize, total: usize) -> Result<Self> {
        ensure!(start.is_multiple_of(2), Value, "a part of a draw cannot start at {start}");
        Ok(Self { state: Tensor::new(&self.state.read()?)?, window: Some([start, total]) })
    }

    /// Returns the state from which numbers of this type are to be drawn, and moves on past them. An op
    /// that draws for itself, as attention does for its dropout, takes that as an input.
    #[doc(hidden)]
    pub fn reserve(&self, ty: &Type) -> Result<Value> {
        self.advance(ty, |state| Ok(state.detach()))
    }

    fn draw(&self, ty: &Type, integers: Integers, device: Option<Device>) -> Result<Value> {
        self.advance(ty, |state| state.draw(Random::new(ty, integers), device))
    }

    /// Runs `draw` on the state, and if that succeeds moves on by the counters that it has used.
    fn advance(&self, ty: &Type, draw: impl FnOnce(&Value) -> Result<Value>) -> Result<Value> {
        let (state, per_counter) = (self.state.read()?, 8 / ty.dtype.size());
        let known =
            state.array().ok().and_then(Array::as_slice::<i64>).filter(|_| !recorder::is_open());
        let past = |counters: usize| match known {
            Some(&[seed, at]) => {
                Ok(Array::from_slice(&[2], &[seed, at.wrapping_add(counters as i64)])?.into())
            }
            _ => state.add(&Array::from_slice(&[2], &[0, counters as i64])?.into()),
        };
        let [start, total] =
            self.window.unwrap_or([0, ty.numel()]).map(|elements| elements.div_ceil(per_counter));
        let first = if start == 0 { state.clone() } else { past(start)? };
        let (first, total) = mapped::draw_apart(&first, total)?;
        let drawn = draw(&first)?;
        self.state.write(&past(total)?)?;
        Ok(drawn)
    }

    /// Floats uniform in `[0, 1)`, drawn on a device.
    pub fn uniform_on(&self, ty: &Type, device: Option<Device>) -> Result<Value> {
        ensure!(ty.dtype.is_float(), Type, "uniform numbers are floats, not {}", ty.dtype);
        self.draw(ty, Integers::Whole, device)
    }

    /// Integers uniform in `[0, below)`, drawn on a device.
    pub fn integers_on(
        &self,
        shape: &[usize],
        below: i64,
        device: Option<Device>,
    ) -> Result<Value> {
        ensure!(below > 0, Value, "random integers need a positive bound, not {below}");
        ensure!(
            below <= 1 << 31 || device != Some(Device::Gpu),
            Device,
            "the GPU holds int64 in 32 bits, so it cannot draw from {below} integers; draw on the CPU"
        );
        self.integers(&Type::new(DType::I64, shape)?, below.cast_unsigned(), device)
    }

    fn integers(&self, ty: &Type, below: u64, device: Option<Device>) -> Result<Value> {
        let number = |integer: u64| Value::number(Scalar::Int(integer.cast_signed()));
        if below <= ONE_DRAW_BELOW || below.is_power_of_two() {
            return self.draw(
                ty,
                NonZero::new(below).map_or(Integers::Whole, Integers::Below),
                device,
            );
        }
        // Two digits, which together pass the bound by under 2^-31 of it.
        let base = 1 << (below.ilog2() - 31);
        let high = self.integers(ty, below.div_ceil(base), device)?;
        let wide = high.mul(&number(base)?)?.add(&self.integers(ty, base, device)?)?;
        Map::Remainder.of(&[&wide, &number(below)?])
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
            _ => fuse(Arc::new(box_muller), &draws),
        };
        Ok(normals?.remove(0))
    }
}

fn box_muller(draws: &[Value]) -> Result<Vec<Value>> {
    let energy = Map::Log1p.of(&[&draws[0].neg()?])?.scale(-2.0)?;
    let angle = draws[1].scale(std::f64::consts::TAU)?;
    Ok(vec![Map::Sqrt.of(&[&energy])?.mul(&Map::Cos.of(&[&angle])?)?])
}
