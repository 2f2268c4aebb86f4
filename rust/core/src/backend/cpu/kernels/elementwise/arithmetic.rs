//! Runs of cheap float steps, on a machine whose accumulator is several vector registers.
//!
//! A loop for each step would store every result and load it again, and would read one operand
//! from far memory at a time. Here a result that only the next step reads never leaves the
//! registers, and all operands stream together.
#![allow(unsafe_code)]

use smallvec::SmallVec;

use super::{REGISTER_BYTES, Values};
use crate::backend::cpu::Target;
use crate::backend::cpu::simd::{Level, Real, Vector, prefetch, with_level, with_real};
use crate::base::DType;
use crate::ir::{Map, Step};

/// The vectors of the accumulator, which share the cost of one jump to an instruction.
pub(super) const VECTORS: usize = 12;

/// What an instruction does to the accumulator `a`, with values `x`, `y` and `z` from memory. Truths
/// are [masks](super::masks), of 1 or 0.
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
    ReluBackward,
    /// `x`, where `a` is positive.
    ReluBackwardOf,
    /// The larger, or NaN. Of two zeros, it is `x`.
    Max,
    /// The larger, or NaN. Of two zeros, it is `a`.
    AtLeast,
    Min,
    AtMost,
    Lt,
    Gt,
    Le,
    Ge,
    Eq,
    Ne,
    /// `x` where `a` is true, and else `y`.
    Chooses,
    /// `a` where `x` is true, and else `y`.
    ChosenIf,
    /// `y` where `x` is true, and else `a`.
    ChosenUnless,
    /// `a` where `y < z`, and else `x`: a comparison and the choice that it makes, with no mask.
    KeptIfLt,
    /// `x` where `y < z`, and else `a`.
    KeptUnlessLt,
    KeptIfLe,
    KeptUnlessLe,
    KeptIfEq,
    KeptUnlessEq,
    Square,
    Double,
    IsNan,
    Neg,
    Not,
    Abs,
    Sign,
    Relu,
    Sqrt,
    Keep,
    /// Starts to load `x` for the next block.
    Prefetch,
}

/// For each operand, the code for when the accumulator holds that one.
fn codes(map: Map) -> Option<&'static [Code]> {
    Some(match map {
        Map::Add => &[Code::Add; 2],
        Map::Mul | Map::And => &[Code::Mul; 2],
        Map::Sub => &[Code::Sub, Code::SubFrom],
        Map::Div => &[Code::Div, Code::DivInto],
        Map::Gate => &[Code::ReluBackward, Code::ReluBackwardOf],
        Map::Maximum | Map::Or => &[Code::Max, Code::AtLeast],
        Map::ClampMin => &[Code::AtLeast, Code::Max],
        Map::Minimum => &[Code::Min, Code::AtMost],
        Map::ClampMax => &[Code::AtMost, Code::Min],
        Map::Lt => &[Code::Lt, Code::Gt],
        Map::Le => &[Code::Le, Code::Ge],
        Map::Eq => &[Code::Eq; 2],
        Map::Ne | Map::Xor => &[Code::Ne; 2],
        Map::Where => &[Code::Chooses, Code::ChosenIf, Code::ChosenUnless],
        Map::Neg => &[Code::Neg],
        Map::Not => &[Code::Not],
        Map::Abs => &[Code::Abs],
        Map::Sign => &[Code::Sign],
        Map::Relu => &[Code::Relu],
        Map::Sqrt => &[Code::Sqrt],
        Map::Cast(_) => &[Code::Keep],
        _ => return None,
    })
}

/// The code for a step whose two operands are one value, if it has one that reads no memory.
fn code_on_itself(step: &Step) -> Option<Code> {
    match (step.map, &step.inputs[..]) {
        (Map::Add, [a, b]) if a == b => Some(Code::Double),
        (Map::Mul, [a, b]) if a == b => Some(Code::Square),
        (Map::Ne, [a, b]) if a == b => Some(Code::IsNan),
        _ => None,
    }
}

/// Whether it runs an op whose operands and result are all floats of one dtype.
pub(super) fn covers(map: Map) -> bool {
    codes(map).is_some()
}

/// One step. The numbers are those of values in memory.
#[derive(Clone, Copy)]
struct Instruction {
    /// What the accumulator takes first, unless it has an operand already.
    load: Option<u8>,
    code: Code,
    /// `x`, `y` and `z`, if the code reads them.
    operands: [u8; 3],
    /// Where the result goes, unless only the next step reads it.
    store: Option<u8>,
}

/// What an instruction is to compute, before it is known what the accumulator holds.
struct Task {
    value: usize,
    inputs: SmallVec<[usize; 4]>,
    /// For each of the first inputs, the code for when the accumulator holds that one.
    codes: &'static [Code],
    on_itself: Option<Code>,
}

/// A task for each step, but a comparison that only one `where` reads becomes a part of that.
fn tasks(steps: &[Step], [inputs, first]: [usize; 2], leaves: impl Fn(usize) -> bool) -> Vec<Task> {
    let mut tasks = Vec::<Task>::new();
    for (step, value) in steps.iter().zip(first..) {
        let reads =
            |value| steps.iter().flat_map(|it| &it.inputs).filter(|&&it| it == value).count();
        let condition = step.inputs[0];
        let test = condition.checked_sub(first).map(|index| &steps[index]).filter(|test| {
            // The steps in between must not have taken the memory of what it compares.
            let is_intact = condition + 1 == value
                || test.inputs.iter().all(|&input| input < inputs)
                    && !(condition..value).any(&leaves);
            step.map == Map::Where && reads(condition) == 1 && !leaves(condition) && is_intact
        });
        let choice: Option<(&Step, &[Code])> = test.and_then(|test| {
            Some((
                test,
                match test.map {
                    Map::Lt => &[Code::KeptIfLt, Code::KeptUnlessLt][..],
                    Map::Le => &[Code::KeptIfLe, Code::KeptUnlessLe],
                    Map::Eq => &[Code::KeptIfEq, Code::KeptUnlessEq],
                    Map::Ne => &[Code::KeptUnlessEq, Code::KeptIfEq],
                    _ => return None,
                },
            ))
        });
        tasks.retain(|task| choice.is_none() || task.value != condition);
        tasks.push(match choice {
            Some((test, codes)) => {
                let inputs = step.inputs[1..].iter().chain(&test.inputs).copied().collect();
                Task { value, inputs, codes, on_itself: None }
            }
            None => {
                let (inputs, codes) =
                    (step.inputs[..].into(), codes(step.map).expect("it is covered"));
                Task { value, inputs, codes, on_itself: code_on_itself(step) }
            }
        });
    }
    tasks
}

type Machine = unsafe fn(&[Instruction], &Values, usize);

pub(super) struct Bytecode {
    instructions: Vec<Instruction>,
    machine: Machine,
}

impl Bytecode {
    /// For steps that it [`covers`], in a chain of so many `inputs`, whose results are the values
    /// from `first` on. Those that `leaves` names are read by something after the last step.
    pub fn new(
        steps: &[Step],
        [inputs, first]: [usize; 2],
        leaves: impl Fn(usize) -> bool,
        dtype: DType,
        target: Target,
    ) -> Self {
        let (tasks, mut instructions) = (tasks(steps, [inputs, first], &leaves), Vec::new());
        let held_by =
            |task: &Task, value| task.inputs[..task.codes.len()].iter().position(|&it| it == value);
        for (index, task) in tasks.iter().enumerate() {
            let held = index.checked_sub(1).and_then(|last| held_by(task, tasks[last].value));
            let mut others = task.inputs.clone();
            let taken = others.remove(held.unwrap_or(0));
            let loads = |(distance, later): (usize, &Task)| {
                let reads = later.inputs.iter().filter(|&&input| input == task.value).count();
                let is_held = distance == 0 && held_by(later, task.value).is_some();
                reads > usize::from(is_held) && !(is_held && later.on_itself.is_some())
            };
            let is_kept = leaves(task.value) || tasks[index + 1..].iter().enumerate().any(loads);
            instructions.push(Instruction {
                load: held.is_none().then_some(taken as u8),
                code: task.on_itself.unwrap_or(task.codes[held.unwrap_or(0)]),
                operands: [0, 1, 2].map(|place| others.get(place).map_or(0, |&other| other as u8)),
                store: is_kept.then_some(task.value as u8),
            });
        }
        let machine: Machine = with_real!(dtype, T => with_level!(target, L => machine::<T, L>));
        Self { instructions, machine }
    }

    /// Makes it fetch these values a block ahead, between its steps. The CPU would not look that far
    /// past them by itself, and would wait for memory and compute in turns.
    pub fn prefetch(&mut self, values: impl Iterator<Item = usize>) {
        let steps = self.instructions.len();
        for (index, value) in values.enumerate() {
            let fetch = Instruction {
                load: None,
                code: Code::Prefetch,
                operands: [value as u8; 3],
                store: None,
            };
            self.instructions.insert(index + index.min(steps), fetch);
        }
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
    // SAFETY: the contract of `Bytecode::run`.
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
    let zero = T::Vector::<L>::splat(level, T::ZERO);
    let mut held = [zero; N];
    macro_rules! number {
        ($value:expr) => {
            T::Vector::<L>::splat(level, $value)
        };
    }
    macro_rules! place {
        ($value:expr) => {
            // SAFETY: a chain has no more values than `Values` has places.
            unsafe { values.get_unchecked(usize::from($value)) }.cast::<T>().wrapping_add(at)
        };
    }
    for &Instruction { load, code, operands, store } in instructions {
        if let Some(value) = load {
            let memory = place!(value);
            for i in 0..N {
                // SAFETY: the contract of `Bytecode::run`.
                held[i] = unsafe { T::Vector::<L>::load(level, memory.add(i * lanes), mask) };
            }
        }
        macro_rules! each {
            (|$a:ident $(, $operand:ident)*| $new:expr) => {{
                let [$($operand,)* ..] = operands;
                $(let $operand = place!($operand);)*
                for i in 0..N {
                    let $a = held[i];
                    // SAFETY: the contract of `Bytecode::run`.
                    $(let $operand = unsafe { T::Vector::<L>::load(level, $operand.add(i * lanes), mask) };)*
                    held[i] = $new;
                }
            }};
        }
        match code {
            Code::Add => each!(|a, x| a + x),
            Code::Mul => each!(|a, x| a * x),
            Code::Sub => each!(|a, x| a - x),
            Code::SubFrom => each!(|a, x| x - a),
            Code::Div => each!(|a, x| a / x),
            Code::DivInto => each!(|a, x| x / a),
            Code::ReluBackward => each!(|a, x| a.relu_backward(x)),
            Code::ReluBackwardOf => each!(|a, x| x.relu_backward(a)),
            Code::Max => each!(|a, x| a.if_beats(x, [a, x])),
            Code::AtLeast => each!(|a, x| x.if_beats(a, [x, a])),
            Code::Min => each!(|a, x| a.if_equal(a, [a.if_below(x, [a, x]), a])),
            Code::AtMost => each!(|a, x| x.if_equal(x, [x.if_below(a, [x, a]), x])),
            Code::Lt => each!(|a, x| a.if_below(x, [number!(T::ONE), zero])),
            Code::Gt => each!(|a, x| x.if_below(a, [number!(T::ONE), zero])),
            Code::Le => each!(|a, x| a.if_at_most(x, [number!(T::ONE), zero])),
            Code::Ge => each!(|a, x| x.if_at_most(a, [number!(T::ONE), zero])),
            Code::Eq => each!(|a, x| a.if_equal(x, [number!(T::ONE), zero])),
            Code::Ne => each!(|a, x| a.if_equal(x, [zero, number!(T::ONE)])),
            Code::Chooses => each!(|a, x, y| zero.if_below(a, [x, y])),
            Code::ChosenIf => each!(|a, x, y| zero.if_below(x, [a, y])),
            Code::ChosenUnless => each!(|a, x, y| zero.if_below(x, [y, a])),
            Code::KeptIfLt => each!(|a, x, y, z| y.if_below(z, [a, x])),
            Code::KeptUnlessLt => each!(|a, x, y, z| y.if_below(z, [x, a])),
            Code::KeptIfLe => each!(|a, x, y, z| y.if_at_most(z, [a, x])),
            Code::KeptUnlessLe => each!(|a, x, y, z| y.if_at_most(z, [x, a])),
            Code::KeptIfEq => each!(|a, x, y, z| y.if_equal(z, [a, x])),
            Code::KeptUnlessEq => each!(|a, x, y, z| y.if_equal(z, [x, a])),
            Code::Square => each!(|a| a * a),
            Code::Double => each!(|a| a + a),
            Code::IsNan => each!(|a| a.if_equal(a, [zero, number!(T::ONE)])),
            Code::Neg => each!(|a| a * number!(-T::ONE)),
            Code::Not => each!(|a| number!(T::ONE) - a),
            Code::Abs => each!(|a| a.abs()),
            Code::Sign => each!(|a| {
                let truths = [number!(T::ONE), zero];
                zero.if_below(a, truths) - a.if_below(zero, truths)
            }),
            Code::Relu => each!(|a| a.relu()),
            Code::Sqrt => each!(|a| a.sqrt()),
            Code::Keep => {}
            Code::Prefetch => {
                let ahead = place!(operands[0]).cast::<u8>().wrapping_add(REGISTER_BYTES);
                for line in 0..N * lanes * size_of::<T>() / 64 {
                    prefetch(ahead.wrapping_add(line * 64));
                }
            }
        }
        if let Some(value) = store {
            let memory = place!(value);
            for i in 0..N {
                // SAFETY: the contract of `Bytecode::run`.
                unsafe { held[i].store(memory.add(i * lanes), mask) };
            }
        }
    }
}
