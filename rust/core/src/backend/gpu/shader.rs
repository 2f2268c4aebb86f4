//! Puts a shader together from WGSL and from generated functions that read and write its operands.
//!
//! Extents, strides and offsets are fields of the uniform `p`, and no part of the source, so one
//! pipeline serves all shapes of one structure.

use std::ops::Range;

use super::Located;
use super::link::GRID_WIDTH;
use crate::base::{DType, Layout, Result, ensure};

/// A binding starts at a multiple of this many words, on every adapter.
pub(super) const ALIGNMENT: usize = 64;

#[derive(Clone)]
pub(super) struct Binding {
    pub buffer: usize,
    /// In words.
    pub window: Range<usize>,
    pub writes: bool,
    /// The words of an element: 1, or 4 for vector loads.
    pub width: usize,
}

impl Binding {
    /// Whether one binding can serve for both.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.buffer, self.window.start, self.width)
            == (other.buffer, other.window.start, other.width)
    }

    /// Makes some bindings show this one too, and returns its place among them.
    pub fn join(&self, bindings: &mut Vec<Self>) -> usize {
        let Some(index) = bindings.iter().position(|known| known.is_like(self)) else {
            bindings.push(self.clone());
            return bindings.len() - 1;
        };
        let known = &mut bindings[index];
        (known.window.end, known.writes) =
            (known.window.end.max(self.window.end), known.writes || self.writes);
        index
    }
}

/// Workgroups that do not wait for each other. A dispatch [links](super::link) one or more passes.
pub(super) struct Pass {
    /// It defines `run(group, lane)`, which 256 threads of each workgroup call.
    pub code: String,
    pub parameters: Vec<(String, usize)>,
    pub bindings: Vec<Binding>,
    pub groups: usize,
    /// The words of workgroup memory that it needs.
    pub pool: usize,
    /// No other pass writes the elements that it writes, and none before it has read them.
    pub writes_apart: bool,
}

pub(super) struct Shader {
    /// The most words of a binding.
    limit: usize,
    code: String,
    included: Vec<&'static str>,
    parameters: Vec<(String, usize)>,
    bindings: Vec<Binding>,
    pool: usize,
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
        let (code, included, parameters, bindings, pool) = Default::default();
        Self { limit, code, included, parameters, bindings, pool }
    }

    /// Gives it so many words of the workgroup memory `pool`.
    pub fn reserve(&mut self, words: usize) {
        self.pool = self.pool.max(words);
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
        self.read_wide(name, operand, groups, 1);
    }

    /// As [`Shader::read`]. With a `width` of 4, it gives the vector that starts at the element.
    pub fn read_wide(&mut self, name: &str, operand: &Located, groups: &[usize], width: usize) {
        self.access(name, operand, groups, false, width);
    }

    /// As [`Shader::read`], and also defines `set_name(i0, i1, ..., value)`.
    pub fn write(&mut self, name: &str, operand: &Located, groups: &[usize]) {
        self.access(name, operand, groups, true, 1);
    }

    /// [`Shader::read_wide`] in two steps, so that a loop can move on by itself: `name_at(i0, i1, ...)`
    /// gives a position, and `name_in(position)` what is there.
    pub fn locate(&mut self, name: &str, operand: &Located, groups: &[usize], width: usize) {
        let (binding, place) = self.place(operand, groups, false, width);
        let (ty, element) = element(operand.dtype, binding, "place", width);
        self.add(format!("fn {name}_at({}) -> u32 {{ return {place}; }}", arguments(groups)));
        self.add(format!(
            "fn {name}_in(place: u32) -> {ty} {{ return bitcast<{ty}>({element}); }}"
        ));
    }

    fn access(
        &mut self,
        name: &str,
        operand: &Located,
        groups: &[usize],
        writes: bool,
        width: usize,
    ) {
        let ((binding, place), arguments) =
            (self.place(operand, groups, writes, width), arguments(groups));
        let (ty, element) = element(operand.dtype, binding, &place, width);
        self.add(format!("fn {name}({arguments}) -> {ty} {{ return bitcast<{ty}>({element}); }}"));
        if writes {
            self.add(format!(
                "fn set_{name}({arguments}value: {ty}) {{ {element} = bitcast<u32>(value); }}"
            ));
        }
    }

    /// The binding through which an operand is seen, and an expression for an element's position there.
    fn place(
        &mut self,
        operand: &Located,
        groups: &[usize],
        writes: bool,
        width: usize,
    ) -> (usize, String) {
        let Located { buffer, layout, .. } = operand;
        assert_eq!(groups.iter().sum::<usize>(), layout.rank());
        let window = window(layout, self.limit);
        let (mut place, mut axes) =
            (self.number(layout.offset.min(window.end) - window.start), layout.axes());
        for (argument, &count) in groups.iter().enumerate() {
            place += &self.terms(&format!("i{argument}"), merged(axes.by_ref().take(count)));
        }
        (Binding { buffer: *buffer, window, writes, width }.join(&mut self.bindings), place)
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

    /// The pass that calls `run` in so many workgroups.
    pub fn finish(mut self, op: &str, groups: usize) -> Result<Pass> {
        // No compiler can know this one, which `opaque` relies on.
        self.define(&[("zero", 0)]);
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
        let Self { code, parameters, bindings, pool, .. } = self;
        Ok(Pass { code, parameters, bindings, groups, pool, writes_apart: false })
    }
}

fn arguments(groups: &[usize]) -> String {
    (0..groups.len()).map(|index| format!("i{index}: u32, ")).collect()
}

/// The type of what lies at a position of a binding, and an expression for its words.
fn element(dtype: DType, binding: usize, place: &str, width: usize) -> (String, String) {
    match width {
        1 => (scalar(dtype).into(), format!("buffer{binding}[{place}]")),
        _ => (format!("vec4<{}>", scalar(dtype)), format!("buffer{binding}[({place}) >> 2u]")),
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
