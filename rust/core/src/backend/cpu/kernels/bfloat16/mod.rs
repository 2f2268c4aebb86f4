//! Products whose factors are rounded to bfloat16, on a [`MatrixUnit`]. Sums and results are f32.
//!
//! Both units read the same [packed forms](form), and give blocks of 32 × 32 sums. So matmul, convolution,
//! attention and the recurrences know only a [`Unit`], which is a table of three routines. Each routine is
//! written once over the [instructions](instructions), which `x86` has and `emulation` imitates.
#![allow(unsafe_code)]

mod ahead;
mod block;
mod check;
mod conversion;
mod cost;
mod emulation;
mod form;
mod instructions;
mod multiply;
mod pack;
#[cfg(target_arch = "x86_64")]
mod x86;

pub(crate) use self::check::agrees_with_emulation;
pub(crate) use self::conversion::{Conversion, Converter};
pub(super) use self::cost::{Estimate, exact_cycles};
pub(crate) use self::form::Form;
pub(super) use self::form::{BLOCK, LANES, Packed, Side};
pub(super) use self::multiply::{Product, Rows};
use super::matrix::MatRef;
use super::{attention, conv, matmul, recurrent};
use crate::backend::cpu::matrix_unit::UnitChoice;
use crate::backend::cpu::{MatrixUnit, Target};
use crate::base::{DType, Precision, Result, Type};
use crate::ir::{Composite, Op};

struct Routines {
    /// Runs a task that multiplies.
    enter: unsafe fn(&mut dyn FnMut()),
    pack: unsafe fn(MatRef<f32>, Packed, [usize; 2]),
    transpose: unsafe fn(Packed, Packed, [usize; 2]),
    multiply: unsafe fn(&Product<'_>),
}

/// A matrix unit that is ready for use, at one precision.
#[derive(Clone, Copy)]
pub(super) struct Unit {
    kind: MatrixUnit,
    routines: &'static Routines,
    /// Each number is the sum of two parts, and a product takes three.
    is_split: bool,
}

impl Unit {
    /// The unit for a product whose precision has been [`settled`].
    pub fn of(target: Target, precision: Precision) -> Option<Self> {
        if precision == Precision::Highest {
            return None;
        }
        let kind = target.matrix_unit().ok()??;
        let routines = match target.unit_choice() {
            UnitChoice::Emulated(_) => emulation::routines(kind),
            _ => hardware(kind),
        };
        Some(Self { kind, routines, is_split: precision == Precision::High })
    }

    pub fn form(self, side: Side) -> Form {
        Form { side, is_split: self.is_split }
    }

    /// The bfloat16 numbers that stand for one f32.
    pub fn parts(self) -> usize {
        1 + usize::from(self.is_split)
    }

    /// Runs a task that calls [`Unit::multiply`]. It configures the thread's tiles, and afterwards gives them
    /// the configuration that they had, on which another library may rely.
    pub fn enter(self, task: impl FnOnce()) {
        Self::enter_any(Some(self), task);
    }

    /// As [`Unit::enter`], for a kernel that may also be exact.
    pub fn enter_any(unit: Option<Self>, task: impl FnOnce()) {
        let mut task = Some(task);
        let task: &mut dyn FnMut() = &mut || task.take().expect("it is called once")();
        match unit {
            // SAFETY: the unit is ready.
            Some(unit) => unsafe { (unit.routines.enter)(task) },
            None => task(),
        }
    }

    /// Rounds a matrix of `[lines, depth]`, and fills up its last tiles with zeros.
    ///
    /// # Safety
    /// `from` must be valid for the shape, and `to` for its whole tiles. They must not overlap.
    #[inline]
    pub unsafe fn pack(self, from: MatRef<f32>, to: Packed, shape: [usize; 2]) {
        // SAFETY: the caller's contract, and the unit is ready.
        unsafe { (self.routines.pack)(from, to, shape) }
    }

    /// Transposes a left factor of `[lines, depth]` into another.
    ///
    /// # Safety
    /// Both must be valid for whole blocks, and must not overlap.
    #[inline]
    pub unsafe fn transpose(self, from: Packed, to: Packed, shape: [usize; 2]) {
        // SAFETY: the caller's contract, and the unit is ready.
        unsafe { (self.routines.transpose)(from, to, shape) }
    }

    /// # Safety
    /// It must be called inside [`Unit::enter`]. The factors must be valid for whole tiles, and past the depth
    /// hold zeros in one and finite numbers in the other. C and the parts of the epilogue must be valid for
    /// the rows and columns, and C may overlap only the addend.
    #[inline]
    pub unsafe fn multiply(self, product: &Product<'_>) {
        // SAFETY: the caller's contract.
        unsafe { (self.routines.multiply)(product) }
    }

    /// For a plan's listing.
    pub fn method(self) -> String {
        format!("{}bfloat16 on {}", if self.is_split { "3 × " } else { "" }, self.kind.name())
    }
}

#[cfg(target_arch = "x86_64")]
use self::x86::routines as hardware;

#[cfg(not(target_arch = "x86_64"))]
fn hardware(_kind: MatrixUnit) -> &'static Routines {
    unreachable!("only x86-64 has a matrix unit")
}

/// The op with the precision at which it is to run, which is exact unless rounding should be faster. The choice
/// follows from the types and the unit. It is made once for a whole op, and binds the kernels of its slabs.
pub(crate) fn settled(op: &Op, inputs: &[Type], target: Target) -> Result<Op> {
    let may_round = op.precision() != Precision::Highest
        && inputs[0].dtype == DType::F32
        && inputs.iter().all(|input| input.numel() > 0)
        && target.matrix_unit()?.is_some();
    let unit = may_round.then(|| Unit::of(target, op.precision())).flatten();
    let pays = |unit| {
        target.always_rounds() || estimate(op, inputs, unit, target).is_some_and(Estimate::pays)
    };
    Ok(if unit.is_some_and(pays) {
        op.clone()
    } else {
        op.clone().with_precision(Precision::Highest)
    })
}

fn estimate(op: &Op, inputs: &[Type], unit: Unit, target: Target) -> Option<Estimate> {
    match op {
        Op::Matmul(_) => Some(matmul::estimate([&inputs[0].shape, &inputs[1].shape], unit)),
        Op::Conv(op) => conv::estimate(op, unit, target),
        // The backward kernel must round just as the forward one did, whose residuals it reads.
        Op::Composite(Composite::Gradient(gradient)) => {
            estimate(&Op::Composite((*gradient.of).clone()), inputs, unit, target)
        }
        Op::Composite(Composite::Attention(op)) => Some(attention::estimate(*op, inputs, unit)),
        Op::Composite(Composite::Recurrent(op)) => Some(recurrent::estimate(*op, inputs, unit)),
        _ => None,
    }
}
