//! Chains of elementwise ops, as generated WGSL, and copies.

use std::ops::Range;

use super::{DIVIDE, EXP, INTEGERS, Overflow, each, pieces};
use crate::backend::gpu::shader::{Shader, scalar};
use crate::backend::gpu::{CommandList, Located};
use crate::base::DType::{self, Bool, F32, I64};
use crate::base::Result;
use crate::ir::{Description, Fused, Map};

/// Adds passes that call `each(i)` on all elements of the `inputs`, as `x0(i)`, `x1(i)` and so on,
/// and of the `outputs`, as `set_y0(i, value)`. They go in the order of the first output's memory.
fn over_elements(
    commands: &mut CommandList,
    [inputs, outputs]: [&[Located]; 2],
    body: impl Fn(&mut Shader),
) -> Result<()> {
    let (shape, order) = (outputs[0].shape(), outputs[0].layout.order());
    let operands = inputs.iter().chain(outputs).map(|it| it.expand(shape).permute(&order));
    for piece in pieces::cut(operands.collect(), commands.limit) {
        let (mut shader, (inputs, outputs)) =
            (commands.shader(), piece.operands.split_at(inputs.len()));
        for (index, input) in inputs.iter().enumerate() {
            shader.read(&format!("x{index}"), input, &input.flat());
        }
        for (index, output) in outputs.iter().enumerate() {
            shader.write(&format!("y{index}"), output, &output.flat());
        }
        body(&mut shader);
        each(commands, shader, outputs[0].layout.numel())?;
    }
    Ok(())
}

pub(super) fn copy(commands: &mut CommandList, from: &Located, to: &Located) -> Result<()> {
    // As words, all dtypes share one pipeline.
    let [from, to] = [from, to].map(|it| [Located { dtype: super::WORD, ..it.clone() }]);
    over_elements(commands, [&from, &to], |shader| {
        shader.add("fn each(i: u32) { set_y0(i, x0(i)); }")
    })
}

/// The values that some steps of a chain read from memory, and those that they must leave there.
fn traffic(fused: &Fused, inputs: usize, steps: Range<usize>) -> [Vec<usize>; 2] {
    let own = inputs + steps.start..inputs + steps.end;
    let is_read =
        |value: &usize| fused.steps[steps.clone()].iter().any(|it| it.inputs.contains(value));
    let kept = own.clone().filter(|&value| fused.is_needed(value, steps.end));
    [(0..own.start).filter(is_read).collect(), kept.collect()]
}

/// A chain, with the dtypes of its values.
pub(super) struct Chain<'a> {
    fused: &'a Fused,
    inputs: usize,
    dtypes: Vec<DType>,
    /// That in which each step computes.
    domains: Vec<DType>,
}

impl<'a> Chain<'a> {
    pub fn new(fused: &'a Fused, inputs: &[Located]) -> Self {
        let (mut dtypes, mut domains): (Vec<DType>, Vec<DType>) =
            (inputs.iter().map(|input| input.dtype).collect(), Vec::new());
        for step in fused.steps.iter() {
            domains.push(dtypes[step.inputs[step.inputs.len() - 1]]);
            dtypes.push(step.map.output_dtype(domains[domains.len() - 1]));
        }
        Self { fused, inputs: inputs.len(), dtypes, domains }
    }

    pub fn may_overflow(&self) -> bool {
        self.fused.steps.iter().zip(&self.domains).any(|(it, &dtype)| overflows(it.map, dtype))
    }

    /// Defines `each(i)`, which takes the values that are `read` from `x0(i)`, `x1(i)` and so on, runs some
    /// steps, and gives those that are `kept` to `set_y0(i, value)` and so on.
    fn declare(&self, shader: &mut Shader, steps: Range<usize>, [read, kept]: [&[usize]; 2]) {
        let (mut code, mut libraries) = (String::from("fn each(i: u32) {\n"), Vec::new());
        code.extend(read.iter().enumerate().map(|(x, value)| format!("let v{value} = x{x}(i);\n")));
        for (index, step) in steps.clone().zip(&self.fused.steps[steps]) {
            let operands: Vec<String> =
                step.inputs.iter().map(|value| format!("v{value}")).collect();
            let value = expression(step.map, self.domains[index], &operands, &mut libraries);
            code += &format!("let v{} = {value};\n", self.inputs + index);
        }
        code.extend(kept.iter().enumerate().map(|(y, value)| format!("set_y{y}(i, v{value});\n")));
        libraries.iter().for_each(|library| shader.include(library));
        shader.add(code + "report();\n}");
    }

    /// As [`Chain::declare`], for all of a chain that cannot overflow.
    pub fn declare_whole(&self, shader: &mut Shader) {
        Overflow(None).declare(shader);
        let inputs: Vec<usize> = (0..self.inputs).collect();
        self.declare(shader, 0..self.fused.steps.len(), [&inputs, &self.fused.outputs]);
    }
}

/// A chain with more buffers than a shader may have runs in parts, which hand values on in memory.
pub(super) fn chain(
    commands: &mut CommandList,
    fused: &Fused,
    inputs: &[Located],
    outputs: &[Located],
) -> Result<()> {
    let chain = Chain::new(fused, inputs);
    let (dtypes, may_overflow) = (&chain.dtypes, chain.may_overflow());
    let overflow = Overflow::new(commands, may_overflow);
    let mut places: Vec<Option<Located>> = inputs.iter().cloned().map(Some).collect();
    places.resize(dtypes.len(), None);
    for (&value, output) in fused.outputs.iter().zip(outputs) {
        places[value] = Some(output.clone());
    }
    let mut start = 0;
    while start < fused.steps.len() {
        let fits = |&end: &usize| {
            let values = traffic(fused, inputs.len(), start..end).concat();
            // Small operands of one buffer share a binding.
            let shared = |&value: &usize| {
                places[value]
                    .as_ref()
                    .filter(|it| it.layout.end() <= commands.limit)
                    .map(|it| it.buffer)
            };
            let mut buffers: Vec<usize> = values.iter().filter_map(shared).collect();
            let others = values.len() - buffers.len() + usize::from(may_overflow);
            buffers.sort_unstable();
            buffers.dedup();
            buffers.len() + others <= commands.buffers
        };
        let end = (start + 1..=fused.steps.len()).rev().find(fits).expect("one step fits");
        let [read, kept] = traffic(fused, inputs.len(), start..end);
        for &value in &kept {
            places[value].get_or_insert_with(|| {
                commands.temporary(dtypes[value], outputs[0].layout.clone())
            });
        }
        let [sources, targets] = [&read, &kept].map(|values| {
            values.iter().flat_map(|&value| places[value].clone()).collect::<Vec<_>>()
        });
        over_elements(commands, [&sources, &targets], |shader| {
            overflow.declare(shader);
            chain.declare(shader, start..end, [&read, &kept]);
        })?;
        start = end;
    }
    Ok(())
}

fn overflows(map: Map, dtype: DType) -> bool {
    use Map::{Abs, Add, Cast, FloorDiv, Mul, Neg, Pow, Sub};
    matches!((map, dtype), (Neg | Abs | Add | Sub | Mul | Pow | FloorDiv, I64) | (Cast(I64), F32))
}

/// The WGSL for an op on operands of `dtype`. It adds the libraries that this calls.
fn expression(map: Map, dtype: DType, x: &[String], libraries: &mut Vec<&'static str>) -> String {
    let (a, b) = (&x[0], &x[x.len() - 1]);
    let mut call = |needed: &[&'static str], function: &str| {
        libraries.extend(needed);
        format!("{function}({})", x.join(", "))
    };
    let named = format!("{}_{}", map.name(), scalar(dtype));
    let unordered =
        if dtype == F32 { format!("is_nan({a}) || is_nan({b})") } else { "false".into() };
    let compared = |operator: &str| format!("u32(!({unordered}) && {a} {operator} {b})");
    match (map, dtype) {
        (Map::Where, _) => format!("select({b}, {}, {a} != 0u)", x[1]),
        (Map::Cast(Bool), F32) => format!("u32(magnitude({a}) != 0u)"),
        (Map::Cast(Bool), I64) => format!("u32({a} != 0)"),
        (Map::Cast(I64), F32) => call(&[INTEGERS], "truncate"),
        (Map::Cast(to), _) => format!("{}({a})", scalar(to)),
        (Map::Eq, _) => compared("=="),
        (Map::Ne, _) => format!("1u - {}", compared("==")),
        (Map::Lt, _) => compared("<"),
        (Map::Le, _) => compared("<="),
        (Map::Not, Bool) => format!("{a} ^ 1u"),
        (Map::Not, _) => format!("~{a}"),
        (Map::And, _) | (Map::Mul, Bool) => format!("{a} & {b}"),
        (Map::Or, _) | (Map::Add, Bool) => format!("{a} | {b}"),
        (Map::Xor, _) => format!("{a} ^ {b}"),
        (Map::Maximum, F32) => format!("select({b}, {a}, rising_f32({a}) > rising_f32({b}))"),
        (Map::Minimum, F32) => format!("select({b}, {a}, falling_f32({a}) > falling_f32({b}))"),
        (Map::ClampMin, F32) => format!("select({a}, {b}, rising_f32({b}) > rising_f32({a}))"),
        (Map::ClampMax, F32) => format!("select({a}, {b}, falling_f32({b}) > falling_f32({a}))"),
        (Map::Maximum | Map::ClampMin, _) => format!("max({a}, {b})"),
        (Map::Minimum | Map::ClampMax, _) => format!("min({a}, {b})"),
        (Map::Floor | Map::Ceil | Map::Trunc | Map::Round, I64) => a.clone(),
        (Map::Sign, I64) => format!("sign({a})"),
        (Map::Relu, I64) => format!("max({a}, 0)"),
        (Map::Neg | Map::Abs, I64) => {
            libraries.push(INTEGERS);
            let negated = format!("sub_i32(0, {a})");
            if map == Map::Neg { negated } else { format!("max({a}, {negated})") }
        }
        (Map::Log2 | Map::Log10, _) => call(&[EXP, include_str!("wgsl/logarithms.wgsl")], &named),
        (Map::NanToNum, _) => {
            let largest = format!("from_bits(bitcast<u32>({a}) - 1u)");
            format!("select(select({largest}, 0.0, is_nan({a})), {a}, is_finite({a}))")
        }
        (_, I64) => call(&[INTEGERS], &named),
        (Map::Neg, _) => format!("from_bits(bitcast<u32>({a}) ^ SIGN)"),
        (Map::Abs | Map::Floor | Map::Ceil | Map::Trunc | Map::Round, _) => call(&[], map.name()),
        (Map::Sign, _) => format!("select(sign({a}), 0.0, is_nan({a}))"),
        (Map::Relu | Map::Gate, _) => format!("relu_backward({a}, {b})"),
        (Map::Sqrt, _) => call(&[include_str!("wgsl/root.wgsl")], &named),
        (Map::Add, _) => format!("{a} + {b}"),
        // A compiler would fold `x - x` to zero.
        (Map::Sub, _) if a == b => format!("select(from_bits(NAN), 0.0, is_finite({a}))"),
        (Map::Sub, _) => format!("{a} - {b}"),
        (Map::Mul, _) => format!("{a} * {b}"),
        (Map::Div, _) => call(&[DIVIDE], &named),
        (Map::Sin | Map::Cos | Map::Atan2 | Map::Remainder | Map::FloorDiv, _) => {
            call(&[DIVIDE, INTEGERS, include_str!("wgsl/periodic.wgsl")], &named)
        }
        (
            Map::Exp
            | Map::Exp2
            | Map::Expm1
            | Map::Log
            | Map::Log1p
            | Map::Tanh
            | Map::Sigmoid
            | Map::Erf
            | Map::Pow,
            _,
        ) => call(&[EXP], &named),
    }
}
