//! Puts a shader together from WGSL and from generated functions that read and write its operands.
//!
//! Extents, strides and offsets are fields of the uniform `p`, and no part of the source, so one
//! pipeline serves all shapes of one structure.

use std::fmt::Write;
use std::ops::Range;

use super::Located;
use super::info::STORAGE_BUFFERS;
use crate::base::{DType, Layout, Result, ensure};

/// A binding starts at a multiple of this many words, on every adapter.
pub(super) const ALIGNMENT: usize = 64;
/// The workgroups along `x`, as `group_index` in `common.wgsl` counts them.
const GRID_WIDTH: usize = 1 << 15;

pub(super) struct Binding {
    pub buffer: usize,
    /// In words.
    pub window: Range<usize>,
    pub writes: bool,
}

/// One dispatch.
pub(super) struct Pass {
    pub source: String,
    pub parameters: Vec<u32>,
    pub bindings: Vec<Binding>,
    pub workgroups: [u32; 2],
}

pub(super) struct Shader {
    /// The most words of a binding.
    limit: usize,
    code: String,
    included: Vec<&'static str>,
    parameters: Vec<(String, usize)>,
    bindings: Vec<Binding>,
}

/// The WGSL type of an element. A bool is 0 or 1.
pub(super) fn scalar(dtype: DType) -> &'static str {
    match dtype {
        DType::Bool => "u32",
        DType::I64 => "i32",
        DType::F32 | DType::F64 => "f32",
    }
}

impl Shader {
    pub fn new(limit: usize) -> Self {
        let (code, included, parameters, bindings) = Default::default();
        let mut shader = Self { limit, code, included, parameters, bindings };
        shader.include(include_str!("kernels/wgsl/common.wgsl"));
        shader
    }

    /// Adds declarations.
    pub fn add(&mut self, code: impl AsRef<str>) {
        self.code += code.as_ref();
        self.code.push('\n');
    }

    /// Adds declarations, unless it has them.
    pub fn include(&mut self, code: &'static str) {
        if !self.included.contains(&code) {
            self.included.push(code);
            self.add(code);
        }
    }

    /// Gives `p` the fields that it does not have yet.
    pub fn define(&mut self, fields: &[(&str, usize)]) {
        for &(name, value) in fields {
            match self.parameters.iter().find(|known| known.0 == name) {
                Some(known) => assert_eq!(known.1, value, "{name} has two values"),
                None => self.parameters.push((name.into(), value)),
            }
        }
    }

    /// An expression for a number.
    fn number(&mut self, value: usize) -> String {
        let name = format!("n{}", self.parameters.len());
        self.parameters.push((name.clone(), value));
        format!("p.{name}")
    }

    /// Defines `name(i0, i1, ...)`, which gives an element. Each argument counts through as many of
    /// the operand's axes as its entry of `groups` says, in row-major order.
    pub fn read(&mut self, name: &str, operand: &Located, groups: &[usize]) {
        self.access(name, operand, groups, false);
    }

    /// As [`Shader::read`], and also defines `set_name(i0, i1, ..., value)`.
    pub fn write(&mut self, name: &str, operand: &Located, groups: &[usize]) {
        self.access(name, operand, groups, true);
    }

    fn access(&mut self, name: &str, operand: &Located, groups: &[usize], writes: bool) {
        assert_eq!(groups.iter().sum::<usize>(), operand.layout.rank());
        let (binding, offset) = self.bind(operand, writes);
        let (mut place, mut axes) = (self.number(offset), operand.layout.axes());
        for (argument, &count) in groups.iter().enumerate() {
            place += &self.terms(&format!("i{argument}"), merged(axes.by_ref().take(count)));
        }
        let (ty, element) = (scalar(operand.dtype), format!("b{binding}[{place}]"));
        let arguments: String = (0..groups.len()).map(|index| format!("i{index}: u32, ")).collect();
        self.add(format!("fn {name}({arguments}) -> {ty} {{ return bitcast<{ty}>({element}); }}"));
        if writes {
            self.add(format!(
                "fn set_{name}({arguments}value: {ty}) {{ {element} = bitcast<u32>(value); }}"
            ));
        }
    }

    /// What to add to a position for an `index` into `axes`.
    fn terms(&mut self, index: &str, axes: Vec<(usize, usize)>) -> String {
        let (mut terms, mut inner) = (String::new(), 1);
        for (axis, &(extent, stride)) in axes.iter().enumerate().rev() {
            if stride > 0 {
                terms += &format!(" + {index}");
                let steps =
                    [("/", inner, inner > 1), ("%", extent, axis > 0), ("*", stride, stride > 1)];
                for (operator, value, _) in steps.into_iter().filter(|step| step.2) {
                    terms += &format!(" {operator} {}", self.number(value));
                }
            }
            inner *= extent;
        }
        terms
    }

    /// The binding through which an operand is seen, and its offset there.
    fn bind(&mut self, Located { buffer, layout, .. }: &Located, writes: bool) -> (usize, usize) {
        let window = window(layout, self.limit);
        let offset = layout.offset.min(window.end) - window.start;
        let is_shared =
            |known: &Binding| (known.buffer, known.window.start) == (*buffer, window.start);
        let Some(index) = self.bindings.iter().position(is_shared) else {
            self.bindings.push(Binding { buffer: *buffer, window, writes });
            return (self.bindings.len() - 1, offset);
        };
        let known = &mut self.bindings[index];
        (known.window.end, known.writes) =
            (known.window.end.max(window.end), known.writes || writes);
        (index, offset)
    }

    /// The pass that runs `main` in so many workgroups, of which `p.groups` is the count.
    pub fn finish(mut self, op: &str, groups: usize) -> Result<Pass> {
        self.define(&[("groups", groups)]);
        assert!(self.bindings.len() <= STORAGE_BUFFERS);
        let widest = self.bindings.iter().map(|binding| binding.window.len()).max().unwrap_or(0);
        ensure!(
            widest <= self.limit,
            Device,
            "{op}: a tensor of {} bytes is past the {} that this GPU shows a shader at once; work \
             on it in slices",
            4 * widest,
            4 * self.limit
        );
        ensure!(
            self.parameters.iter().all(|field| field.1 <= 1 << 31) && groups <= GRID_WIDTH.pow(2),
            Device,
            "{op}: the GPU counts at most 2^31 elements or terms in one op; work in slices"
        );
        let fields: String =
            self.parameters.iter().map(|field| format!("{}: u32, ", field.0)).collect();
        let mut source = format!(
            "struct Parameters {{ {fields}}}\n@group(0) @binding(0) var<uniform> p: Parameters;\n\
             @group(0) @binding(1) var<storage, read_write> ledger: array<atomic<u32>, 2>;\n"
        );
        for (index, binding) in self.bindings.iter().enumerate() {
            let (slot, access) = (index + 2, if binding.writes { "read_write" } else { "read" });
            _ = writeln!(
                source,
                "@group(0) @binding({slot}) var<storage, {access}> b{index}: array<u32>;"
            );
        }
        Ok(Pass {
            source: source + &self.code,
            parameters: self.parameters.iter().map(|field| field.1 as u32).collect(),
            bindings: self.bindings,
            workgroups: [groups.min(GRID_WIDTH), groups.div_ceil(GRID_WIDTH)].map(|n| n as u32),
        })
    }
}

/// The words of its buffer that a binding must show for a layout. Where it can, it starts at 0, so
/// that all operands in the buffer share it.
fn window(layout: &Layout, limit: usize) -> Range<usize> {
    let end = layout.end();
    (if end <= limit { 0 } else { layout.offset / ALIGNMENT * ALIGNMENT })..end
}

/// Extents and strides, without the axes that have one element, and with neighbours that step
/// evenly as one.
fn merged(axes: impl Iterator<Item = (usize, usize)>) -> Vec<(usize, usize)> {
    let mut merged: Vec<(usize, usize)> = Vec::new();
    for (extent, stride) in axes.filter(|axis| axis.0 > 1) {
        match merged.last_mut() {
            Some(outer) if outer.1 == extent * stride => *outer = (outer.0 * extent, stride),
            _ => merged.push((extent, stride)),
        }
    }
    merged
}
