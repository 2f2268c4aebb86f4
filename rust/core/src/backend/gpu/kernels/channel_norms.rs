//! Batch, instance and group normalisation, in both directions. All see a tensor `[N, C, ..]` as lines, each of
//! one channel: over the whole batch, or in one sample. A group of neighbouring lines shares its statistics.

use super::tree::{Total, Tree, define_finish, define_term};
use crate::backend::gpu::shader::Shader;
use crate::backend::gpu::{CommandList, Located};
use crate::base::{DType, Layout, Result};
use crate::ir::{Affine, Composite, Gradient, NormOperands};

/// With fewer channels than this side by side, the threads of a group's tree would read scattered words.
const NARROW: usize = 8;

#[derive(Clone, Copy)]
pub(super) struct ChannelNorm {
    affine: Affine,
    /// Each sample has its own lines.
    per_sample: bool,
    /// Those of the channels, or `None` if each is one.
    groups: Option<usize>,
}

/// The lines of an input, and of any tensor of its shape.
struct Lines {
    /// The axes that count the lines, and then the others, in the order of the input's memory.
    order: Vec<usize>,
    /// How many axes are of each sort.
    axes: [usize; 2],
    samples: usize,
    channels: usize,
    /// The lines of a group.
    members: usize,
    tree: Tree,
}

impl Lines {
    fn new(op: ChannelNorm, input: &Located, total: Total) -> Self {
        let (counting, channels) =
            (if op.per_sample { &[0, 1][..] } else { &[1] }, input.shape()[1]);
        let others = input.layout.order().into_iter().filter(|axis| !counting.contains(axis));
        let order: Vec<usize> = counting.iter().copied().chain(others).collect();
        let samples = if op.per_sample { input.shape()[0] } else { 1 };
        let len = order[counting.len()..].iter().map(|&axis| input.shape()[axis]).product();
        Self {
            axes: [counting.len(), order.len() - counting.len()],
            order,
            samples,
            channels,
            members: op.groups.map_or(1, |groups| channels / groups).max(1),
            tree: Tree { total, rows: samples * channels, len, along: !input.layout.is_unit(1) },
        }
    }

    /// Defines `name(line, i)`.
    fn read(&self, shader: &mut Shader, name: &str, operand: &Located) {
        shader.read(name, &operand.permute(&self.order), &self.axes);
    }

    /// Defines `name(line)` for a weight or a bias, which gives `absent` if there is none.
    fn read_parameter(
        &self,
        shader: &mut Shader,
        name: &str,
        operand: Option<&Located>,
        absent: &str,
    ) {
        let Some(operand) = operand else {
            return shader.add(format!("fn {name}(row: u32) -> f32 {{ return {absent}; }}"));
        };
        let repeated = operand.expand(&[&[self.samples], operand.shape()].concat());
        shader.read(name, &repeated, &repeated.flat());
    }

    /// Defines `name(line)` for a statistic of each group.
    fn read_statistic(&self, shader: &mut Shader, name: &str, statistic: &Located) {
        let mut layout = statistic.layout.clone();
        layout.shape.push(self.members);
        layout.strides.push(0);
        shader.read(name, &statistic.with(layout), &[statistic.layout.rank() + 1]);
    }

    /// Defines `mean(line)` and `inverse(line)`, from the op's outputs.
    fn read_statistics(&self, shader: &mut Shader, eps: &Located, outputs: &[Located]) {
        shader.read("eps", eps, &[]);
        self.read_statistic(shader, "mean", &outputs[1]);
        self.read_statistic(shader, "variance", &outputs[2]);
        shader.add("fn inverse(row: u32) -> f32 { return inverseSqrt(variance(row) + eps()); }");
    }

    /// The tree over whole groups, the input as that sees it, and its axes of each sort.
    fn grouped(&self, input: &Located) -> (Tree, Located, [usize; 2]) {
        let ([counting, others], members) = (self.axes, self.members);
        let mut layout: Layout = input.layout.permute(&self.order);
        let (stride, place) =
            (layout.strides[counting - 1], counting + if self.tree.along { 0 } else { others });
        layout.shape[counting - 1] /= members;
        layout.strides[counting - 1] *= members;
        layout.shape.insert(place, members);
        layout.strides.insert(place, stride);
        let Tree { total, rows, len, along } = self.tree;
        let tree = Tree {
            total,
            rows: rows / members,
            len: len * members,
            along: along || members >= NARROW,
        };
        (tree, input.with(layout), [counting, others + 1])
    }

    /// Writes `value`, an expression of `row` and `i`, into each element of `result`.
    fn fill(
        &self,
        commands: &mut CommandList,
        mut shader: Shader,
        result: &Located,
        value: &str,
    ) -> Result<()> {
        shader.write("result", &result.permute(&self.order), &self.axes);
        self.tree.over_elements(commands, shader, &format!("set_result(row, i, {value});"))
    }
}

impl ChannelNorm {
    pub fn of(composite: &Composite) -> Option<Self> {
        match *composite {
            Composite::BatchNorm(op) => {
                Some(Self { affine: op.affine, per_sample: op.per_row, groups: None })
            }
            Composite::GroupNorm(op) => {
                Some(Self { affine: op.affine, per_sample: true, groups: Some(op.groups) })
            }
            _ => None,
        }
    }

    pub fn forward(
        self,
        commands: &mut CommandList,
        inputs: &[Located],
        outputs: &[Located],
    ) -> Result<()> {
        let NormOperands { input, eps, weight, bias } = self.affine.operands(inputs);
        let lines = Lines::new(self, input, Total::Moments);
        let (tree, groups, axes) = lines.grouped(input);
        let term = |shader: &mut Shader| {
            shader.read("x", &groups, &axes);
            define_term(shader, "Total(1.0, x(row, i), 0.0)");
        };
        let finish = |shader: &mut Shader| {
            shader.write("mean", &outputs[1], &outputs[1].flat());
            shader.write("variance", &outputs[2], &outputs[2].flat());
            define_finish(shader, "set_mean(row, total.y); set_variance(row, total.z / total.x);");
        };
        tree.add(commands, &term, &finish)?;
        let mut shader = commands.shader();
        lines.read(&mut shader, "x", input);
        lines.read_statistics(&mut shader, eps, outputs);
        lines.read_parameter(&mut shader, "weight", weight, "1.0");
        lines.read_parameter(&mut shader, "bias", bias, "0.0");
        let value = "(x(row, i) - mean(row)) * (inverse(row) * weight(row)) + bias(row)";
        lines.fill(commands, shader, &outputs[0], value)
    }

    pub fn backward(
        self,
        commands: &mut CommandList,
        gradient: &Gradient,
        operands: &[Located],
        results: &[Located],
    ) -> Result<()> {
        let [inputs, outputs, seeds] = gradient.split(operands);
        let NormOperands { input, eps, weight, .. } = self.affine.operands(inputs);
        let lines = Lines::new(self, input, Total::Floats(2));
        // For each line: its parts of the gradients of the bias and of the weight, the mean and the inverse deviation.
        let found = commands.scratch(DType::F32, &[lines.tree.rows, 4]);
        let term = |shader: &mut Shader| {
            lines.read(shader, "x", input);
            lines.read(shader, "g", &seeds[0]);
            lines.read_statistic(shader, "centre", &outputs[1]);
            define_term(shader, "Total(g(row, i), g(row, i) * (x(row, i) - centre(row)))");
        };
        let finish = |shader: &mut Shader| {
            lines.read_statistics(shader, eps, outputs);
            shader.write("found", &found, &[1, 1]);
            let stores = "set_found(row, 0u, total.x); set_found(row, 1u, total.y * inverse(row));
                set_found(row, 2u, mean(row)); set_found(row, 3u, inverse(row));";
            define_finish(shader, stores);
        };
        lines.tree.add(commands, &term, &finish)?;
        for place in 2..inputs.len() {
            let Some(result) = gradient.grad_at(place).map(|at| &results[at]) else { continue };
            let term = |shader: &mut Shader| {
                shader.define(&[
                    ("column", usize::from(place == 2 && self.affine.weight)),
                    ("channels", lines.channels),
                ]);
                shader.read("found", &found, &[1, 1]);
                define_term(shader, "found(i * p.channels + row, p.column)");
            };
            let finish = |shader: &mut Shader| {
                shader.write("result", result, &result.flat());
                define_finish(shader, "set_result(row, total);");
            };
            Tree {
                total: Total::Floats(1),
                rows: lines.channels,
                len: lines.samples,
                along: false,
            }
            .add(commands, &term, &finish)?;
        }
        let Some(result) = gradient.grad_at(0).map(|at| &results[at]) else { return Ok(()) };

        // The input's gradient loses what the mean and the variance of its group explain.
        let declare = |shader: &mut Shader| {
            shader.define(&[("members", lines.members)]);
            shader.read("found", &found, &[1, 1]);
            lines.read_parameter(shader, "weight", weight, "1.0");
            shader.add("fn of_line(row: u32) -> vec2<f32> { return vec2(found(row, 0u), found(row, 1u)) * weight(row); }");
        };
        let mut shader = commands.shader();
        declare(&mut shader);
        let mut sums = "of_line(row)";
        if lines.members > 1 {
            let tree = Tree {
                rows: lines.tree.rows / lines.members,
                len: lines.members,
                along: true,
                ..lines.tree
            };
            let totals = commands.scratch(DType::F32, &[tree.rows, 2]);
            let term = |shader: &mut Shader| {
                declare(shader);
                define_term(shader, "of_line(row * p.members + i)");
            };
            let finish = |shader: &mut Shader| {
                shader.write("of_group", &totals, &[1, 1]);
                define_finish(
                    shader,
                    "set_of_group(row, 0u, total.x); set_of_group(row, 1u, total.y);",
                );
            };
            tree.add(commands, &term, &finish)?;
            shader.read("of_group", &totals, &[1, 1]);
            sums = "vec2(of_group(row / p.members, 0u), of_group(row / p.members, 1u))";
        }
        lines.read(&mut shader, "x", input);
        lines.read(&mut shader, "g", &seeds[0]);
        shader.add(format!(
            "fn explained(row: u32, i: u32) -> f32 {{
                let y = (x(row, i) - found(row, 2u)) * found(row, 3u);
                return dot({sums}, vec2(1.0, y)) / f32(p.len * p.members);
            }}"
        ));
        lines.fill(
            commands,
            shader,
            result,
            "(g(row, i) * weight(row) - explained(row, i)) * found(row, 3u)",
        )
    }
}
