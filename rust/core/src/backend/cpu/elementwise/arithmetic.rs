//! Runs of cheap float steps, on a machine whose accumulator is several vector registers.
//!
//! A loop for each step would store every result and load it again, and would read one operand
//! from far memory at a time. Here a result that only the next step reads never leaves the
//! registers, and all operands stream together.
#![allow(unsafe_code)]

use super::Values;
use crate::backend::cpu::Target;
use crate::backend::cpu::simd::{Level, Real, Vector, with_level, with_real};
use crate::ops::{Map, Step};
use crate::tensor::DType;

/// The vectors of the accumulator, which share the cost of one jump to an instruction.
pub(super) const VECTORS: usize = 12;

/// What an instruction does to the accumulator `a`, with a value `x` from memory.
#[derive(Clone, Copy)]
enum Code {
    Add,
    Mul,
    Sub,
    /// `x - a`.
    SubFrom,
    Div,
    /// `x / a`.
    DivInto,
    /// `a`, where `x` is positive.
    GatedBy,
    /// `x`, where `a` is positive.
    Gates,
    Square,
    Double,
    Neg,
    Relu,
    Sqrt,
}

/// The codes for when the accumulator holds the first operand, the second, and both.
fn codes(map: Map) -> Option<(Code, Code, Option<Code>)> {
    let unary = |code| Some((code, code, Some(code)));
    match map {
        Map::Add => Some((Code::Add, Code::Add, Some(Code::Double))),
        Map::Mul => Some((Code::Mul, Code::Mul, Some(Code::Square))),
        Map::Sub => Some((Code::Sub, Code::SubFrom, None)),
        Map::Div => Some((Code::Div, Code::DivInto, None)),
        Map::Gate => Some((Code::GatedBy, Code::Gates, None)),
        Map::Neg => unary(Code::Neg),
        Map::Relu => unary(Code::Relu),
        Map::Sqrt => unary(Code::Sqrt),
        _ => None,
    }
}

pub(super) fn covers(map: Map, dtype: DType) -> bool {
    dtype.is_float() && codes(map).is_some()
}

/// One step. The numbers are those of values in memory.
#[derive(Clone, Copy)]
struct Instruction {
    /// What the accumulator takes first, unless it has an operand already.
    load: Option<u8>,
    code: Code,
    operand: u8,
    /// Where the result goes, unless only the next step reads it.
    store: Option<u8>,
}

type Machine = unsafe fn(&[Instruction], &Values, usize);

pub(super) struct Program {
    instructions: Vec<Instruction>,
    machine: Machine,
}

impl Program {
    /// For steps that it [`covers`], whose results are the values from `first` on. Those that
    /// `leaves` names are read by something after the last step.
    pub fn new(
        steps: &[Step],
        first: usize,
        leaves: impl Fn(usize) -> bool,
        dtype: DType,
        target: Target,
    ) -> Self {
        let mut instructions = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            let (with_first, with_second, with_both) = codes(step.map).expect("it is covered");
            let (a, b) = (step.inputs[0], step.inputs[step.inputs.len() - 1]);
            let held = (index > 0).then(|| first + index - 1);
            let (load, code, operand) = match held == Some(b) && a != b {
                true => (None, with_second, a as u8),
                false => {
                    let code = with_both.filter(|_| a == b).unwrap_or(with_first);
                    ((held != Some(a)).then_some(a as u8), code, b as u8)
                }
            };
            let value = first + index;
            let loads = |(distance, later): (usize, &Step)| match distance {
                0 => {
                    later.inputs[..] == [value; 2]
                        && codes(later.map).is_some_and(|c| c.2.is_none())
                }
                _ => later.inputs.contains(&value),
            };
            let is_kept = leaves(value) || steps[index + 1..].iter().enumerate().any(loads);
            let store = is_kept.then_some(value as u8);
            instructions.push(Instruction { load, code, operand, store });
        }
        let machine: Machine = with_real!(dtype, T => with_level!(target, L => machine::<T, L>));
        Self { instructions, machine }
    }

    /// # Safety
    /// Each value that the steps read or give must be valid for `len` elements. A result may be the
    /// very memory of a value that no later step reads, and may overlap nothing else.
    #[inline]
    pub unsafe fn run(&self, values: &Values, len: usize) {
        // SAFETY: the caller's contract, and the machine is that of a target that the CPU has.
        unsafe { (self.machine)(&self.instructions, values, len) }
    }
}

unsafe fn machine<T: Real, L: Level>(instructions: &[Instruction], values: &Values, len: usize) {
    // SAFETY: the contract of `Program::run`.
    let level = unsafe { L::assume() };
    level.enter(
        #[inline(always)]
        || {
            let (lanes, mut at) = (T::Vector::<L>::LANES, 0);
            macro_rules! tiles_of {
                ($($vectors:expr),+) => {$(
                    while len - at >= $vectors * lanes {
                        // SAFETY: that many elements are left.
                        unsafe { tile::<T, L, $vectors>(level, instructions, values, at, None) };
                        at += $vectors * lanes;
                    }
                )+};
            }
            tiles_of!(VECTORS, 4, 1);
            if at < len {
                let mask = Some(T::Vector::<L>::mask(level, len - at));
                // SAFETY: the mask covers the elements that are left.
                unsafe { tile::<T, L, 1>(level, instructions, values, at, mask) };
            }
        },
    );
}

#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "constant bounds keep the tile in registers")]
unsafe fn tile<T: Real, L: Level, const N: usize>(
    level: L,
    instructions: &[Instruction],
    values: &Values,
    at: usize,
    mask: Option<<T::Vector<L> as Vector<T, L>>::Mask>,
) {
    let lanes = T::Vector::<L>::LANES;
    let minus_one = T::Vector::<L>::splat(level, -T::ONE);
    let mut held = [minus_one; N];
    macro_rules! place {
        ($value:expr) => {
            // SAFETY: a chain has no more values than `Values` has places.
            unsafe { values.get_unchecked(usize::from($value)) }.cast::<T>().wrapping_add(at)
        };
    }
    for &Instruction { load, code, operand, store } in instructions {
        if let Some(value) = load {
            let memory = place!(value);
            for i in 0..N {
                // SAFETY: the contract of `Program::run`.
                held[i] = unsafe { T::Vector::<L>::load(level, memory.add(i * lanes), mask) };
            }
        }
        let memory = place!(operand);
        macro_rules! each {
            (|$a:ident $(, $x:ident)?| $new:expr) => {
                for i in 0..N {
                    let $a = held[i];
                    // SAFETY: the contract of `Program::run`.
                    $(let $x = unsafe { T::Vector::<L>::load(level, memory.add(i * lanes), mask) };)?
                    held[i] = $new;
                }
            };
        }
        match code {
            Code::Add => each!(|a, x| a + x),
            Code::Mul => each!(|a, x| a * x),
            Code::Sub => each!(|a, x| a - x),
            Code::SubFrom => each!(|a, x| x - a),
            Code::Div => each!(|a, x| a / x),
            Code::DivInto => each!(|a, x| x / a),
            Code::GatedBy => each!(|a, x| a.gated(x)),
            Code::Gates => each!(|a, x| x.gated(a)),
            Code::Square => each!(|a| a * a),
            Code::Double => each!(|a| a + a),
            Code::Neg => each!(|a| a * minus_one),
            Code::Relu => each!(|a| a.relu()),
            Code::Sqrt => each!(|a| a.sqrt()),
        }
        if let Some(value) = store {
            let memory = place!(value);
            for i in 0..N {
                // SAFETY: the contract of `Program::run`.
                unsafe { held[i].store(memory.add(i * lanes), mask) };
            }
        }
    }
}
