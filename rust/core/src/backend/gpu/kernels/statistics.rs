//! Norms, variances and distances, as tree reductions.

use super::EXP;
use super::tree::{Total, Tree, define_finish, define_term};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Dims, Result};
use crate::ir::{Distances, DistancesBackward, Norm, Order, Reduce, Variance};

/// Defines `name()`, which gives a number. Its size is a uniform, and no part of the source.
fn define_float(shader: &mut Shader, name: &str, number: f64) {
    shader.define(&[(name, (number.abs() as f32).to_bits() as usize)]);
    let sign = if number < 0.0 { "-" } else { "" };
    shader.add(format!("fn {name}() -> f32 {{ return {sign}from_bits(p.{name}); }}"));
}

fn declare_powers(shader: &mut Shader, order: Order) {
    shader.include(EXP);
    shader.include(include_str!("wgsl/powers.wgsl"));
    define_float(shader, "order", order.p());
}

/// How the norm of elements `x` is taken: the total, its term, and the norm from `total`.
fn norm_parts(order: Order) -> (Total, &'static str, &'static str) {
    let best = "from_bits(total.z)";
    match order {
        Order::Zero => (Total::Floats(1), "f32(magnitude(x) != 0u)", "total"),
        Order::One => (Total::Floats(1), "abs(x)", "total"),
        Order::Largest => (Total::Best, "candidate(magnitude(x), 0u, magnitude(x))", best),
        Order::Smallest => (Total::Best, "candidate(falling_f32(abs(x)), 0u, magnitude(x))", best),
        Order::Two => (Total::Scaled, "Total(abs(x), 1.0)", "total.x * sqrt(total.y)"),
        Order::Other(_) => (
            Total::Scaled,
            "Total(abs(x), 1.0)",
            "select(total.x, 1.0, total.y == 0.0) * pow_f32(total.y, 1.0 / order())",
        ),
    }
}

/// Adds the norm of each row. `elements` defines `element(row, i)`, and `store` defines
/// `store(row, norm)`.
fn add_norms(
    commands: &mut CommandList,
    order: Order,
    tree: Tree,
    [elements, store]: [&dyn Fn(&mut Shader); 2],
) -> Result<()> {
    let (total, term, norm) = norm_parts(order);
    let share = match order {
        Order::Two => "let ratio = quotient(low, high); return ratio * ratio;",
        _ => "return ratio_power(low, high, order());",
    };
    let ranking = if order.p() < 0.0 { "falling_f32" } else { "rising_f32" };
    let declare = |shader: &mut Shader| {
        declare_powers(shader, order);
        shader.add(format!(
            "fn rank(size: f32) -> u32 {{ return {ranking}(size); }}
             fn share(low: f32, high: f32) -> f32 {{
                 if !is_ordinary(low) || !is_ordinary(high) {{ return 0.0; }}
                 {share}
             }}"
        ));
    };
    let term = |shader: &mut Shader| {
        elements(shader);
        shader.add(format!(
            "fn term(row: u32, i: u32) -> Total {{ let x = element(row, i); return {term}; }}"
        ));
    };
    let finish = |shader: &mut Shader| {
        store(shader);
        define_finish(shader, &format!("store(row, {norm});"));
    };
    Tree { total, ..tree }.add_with(commands, &declare, &term, &finish)
}

/// An input as rows of the elements that are reduced together.
struct Rows {
    order: Dims,
    input: Located,
    groups: [usize; 2],
    /// Their plain sum.
    tree: Tree,
}

impl Rows {
    fn new(over: Reduce, input: &Located) -> Self {
        let layout = &input.layout;
        let (reduced, kept): (Dims, Dims) =
            layout.order().into_iter().partition(|&axis| over.covers(axis));
        let innermost = layout.order().into_iter().rfind(|&axis| layout.shape[axis] > 1);
        let order: Dims = kept.iter().chain(&reduced).copied().collect();
        let [rows, len] =
            [&kept, &reduced].map(|axes| axes.iter().map(|&axis| layout.shape[axis]).product());
        let along = innermost.is_none_or(|axis| over.covers(axis));
        let tree = Tree { total: Total::Floats(1), rows, len, along };
        Self { input: input.permute(&order), order, groups: [kept.len(), reduced.len()], tree }
    }

    fn write(&self, shader: &mut Shader, name: &str, output: &Located) {
        shader.write(name, &output.permute(&self.order), &output.flat());
    }
}

fn define_store(shader: &mut Shader, value: &str) {
    shader.add(format!("fn store(row: u32, norm: f32) {{ set_y(row, {value}); }}"));
}

pub(super) fn norm(
    commands: &mut CommandList,
    op: Norm,
    input: &Located,
    y: &Located,
) -> Result<()> {
    let rows = Rows::new(op.over, input);
    let elements = |shader: &mut Shader| shader.read("element", &rows.input, &rows.groups);
    let store = |shader: &mut Shader| {
        rows.write(shader, "y", y);
        define_store(shader, "norm");
    };
    add_norms(commands, op.order, rows.tree, [&elements, &store])
}

/// Both passes first take a row's first element from the others, so equal elements leave zeros.
pub(super) fn variance(
    commands: &mut CommandList,
    op: Variance,
    input: &Located,
    outputs: &[Located],
) -> Result<()> {
    let rows = Rows::new(op.over, input);
    let (tree, shifts) = (rows.tree, commands.scratch(DType::F32, &[rows.tree.rows]));
    let pivot = |shader: &mut Shader, name: &str| {
        shader.read(name, &rows.input, &rows.groups);
        shader.define(&[("elements", tree.len)]);
        shader.add(format!(
            "fn {name}_pivot(row: u32) -> f32 {{
                 if p.elements == 0u {{ return 0.0; }}
                 return select(0.0, {name}(row, 0u), is_finite({name}(row, 0u)));
             }}"
        ));
    };
    let term = |shader: &mut Shader| {
        pivot(shader, "data");
        define_term(shader, "data(row, i) - data_pivot(row)");
    };
    let finish = |shader: &mut Shader| {
        pivot(shader, "again");
        shader.write("shifts", &shifts, &[1]);
        rows.write(shader, "means", &outputs[1]);
        let statements = "let shift = total / f32(p.elements);
            set_shifts(row, shift);
            set_means(row, again_pivot(row) + shift);";
        define_finish(shader, statements);
    };
    tree.add(commands, &term, &finish)?;
    let deviations = |shader: &mut Shader| {
        pivot(shader, "data");
        shader.include(EXP);
        shader.read("shifts", &shifts, &[1]);
        shader.add(
            "fn element(row: u32, i: u32) -> f32 {
                 return opaque(data(row, i) - data_pivot(row)) - shifts(row);
             }",
        );
    };
    let (divisor, dispersion) = (op.divisor(tree.len), &outputs[0]);
    let store = |shader: &mut Shader| {
        rows.write(shader, "y", dispersion);
        define_float(shader, "divisor", if op.root { divisor.sqrt() } else { divisor });
        define_store(shader, "norm / divisor()");
    };
    if op.root {
        return add_norms(commands, Order::Two, tree, [&deviations, &store]);
    }
    let term = |shader: &mut Shader| {
        deviations(shader);
        define_term(shader, "element(row, i) * element(row, i)");
    };
    let finish = |shader: &mut Shader| {
        store(shader);
        define_finish(shader, "store(row, total);");
    };
    tree.add(commands, &term, &finish)
}

/// Defines `difference(own, other, k)`, where `own` counts the rows of the whole first stack, and
/// `other` those of one matrix of the second.
fn declare_differences(shader: &mut Shader, inputs: &[Located]) {
    let stack = inputs[0].layout.rank() - 2;
    let [m, n] = [0, 1].map(|input| inputs[input].shape()[stack]);
    shader.define(&[("height", m), ("others", n), ("depth", inputs[0].shape()[stack + 1])]);
    shader.read("left", &inputs[0], &[stack, 1, 1]);
    shader.read("right", &inputs[1], &[stack, 1, 1]);
    shader.add(
        "fn difference(own: u32, other: u32, k: u32) -> f32 {
             return left(own / p.height, own % p.height, k) - right(own / p.height, other, k);
         }",
    );
}

pub(super) fn distances(
    commands: &mut CommandList,
    op: Distances,
    inputs: &[Located],
    y: &Located,
) -> Result<()> {
    let elements = |shader: &mut Shader| {
        declare_differences(shader, inputs);
        shader.add(
            "fn element(row: u32, k: u32) -> f32 {
                 return difference(row / p.others, row % p.others, k);
             }",
        );
    };
    let store = |shader: &mut Shader| {
        shader.write("y", y, &y.flat());
        define_store(shader, "norm");
    };
    let (rows, len) = (y.layout.numel(), inputs[0].shape()[y.layout.rank() - 1]);
    let tree = Tree { total: Total::Floats(1), rows, len, along: true };
    add_norms(commands, op.order, tree, [&elements, &store])
}

pub(super) fn distances_backward(
    commands: &mut CommandList,
    op: DistancesBackward,
    inputs: &[Located],
    y: &Located,
) -> Result<()> {
    let rank = y.layout.rank();
    let slope = match op.order {
        Order::Zero => "0.0",
        Order::One => "sign(x)",
        Order::Two => "quotient(x, span)",
        Order::Largest | Order::Smallest => "select(0.0, sign(x), abs(x) == span)",
        Order::Other(_) => "sign(x) * ratio_power(abs(x), span, order() - 1.0)",
    };
    let term = |shader: &mut Shader| {
        declare_differences(shader, inputs);
        declare_powers(shader, op.order);
        shader.read("grads", &inputs[2], &[rank - 1, 1]);
        shader.read("spans", &inputs[3], &[rank - 1, 1]);
        shader.add(format!(
            "fn term(row: u32, other: u32) -> Total {{
                 let x = difference(row / p.depth, other, row % p.depth);
                 let span = spans(row / p.depth, other);
                 if magnitude(x) == 0u || magnitude(span) == 0u {{ return 0.0; }}
                 return {slope} * grads(row / p.depth, other);
             }}"
        ));
    };
    let finish = |shader: &mut Shader| {
        shader.write("y", y, &y.flat());
        define_finish(shader, "set_y(row, total);");
    };
    let (rows, len) = (y.layout.numel(), inputs[1].shape()[rank - 2]);
    Tree { total: Total::Floats(1), rows, len, along: false }.add(commands, &term, &finish)
}
