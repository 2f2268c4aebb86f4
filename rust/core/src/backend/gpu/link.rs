//! Makes one shader of passes that do not depend on each other. Each keeps its own code, and takes a run
//! of the workgroups. They share the bindings, the uniform `p` and the workgroup memory `pool`.

use std::fmt::Write;

use rustc_hash::FxHashMap;

use super::shader::{Binding, Pass};

/// The workgroups along `x`. A dimension has at most 65,535, so they lie in rows.
pub(super) const GRID_WIDTH: usize = 1 << 15;

/// One dispatch.
pub(super) struct Linked {
    pub source: String,
    pub parameters: Vec<u32>,
    pub bindings: Vec<Binding>,
    pub workgroups: [u32; 2],
}

pub(super) fn link(passes: &[&Pass]) -> Linked {
    let (mut fields, mut code, mut calls) = (String::new(), String::new(), String::new());
    let (mut parameters, mut bindings, mut groups) = (Vec::new(), Vec::new(), 0);
    for (index, pass) in passes.iter().enumerate() {
        let places: Vec<usize> = pass.bindings.iter().map(|it| it.join(&mut bindings)).collect();
        let suffix = if index == 0 { String::new() } else { format!("_m{index}") };
        code += &if index == 0 { pass.code.clone() } else { renamed(&pass.code, &suffix, &places) };
        for (name, value) in &pass.parameters {
            _ = write!(fields, "{name}{suffix}: u32, ");
            parameters.push(*value as u32);
        }
        groups += pass.groups;
        parameters.push(groups as u32);
        _ = write!(fields, "groups{index}: u32, ");
        let own =
            index.checked_sub(1).map_or("group".into(), |last| format!("group - p.groups{last}"));
        _ = write!(calls, "if group < p.groups{index} {{ run{suffix}({own}, lane); }} else ");
    }
    let mut source = format!(
        "struct Parameters {{ {fields}}}\n@group(0) @binding(0) var<uniform> p: Parameters;\n\
         @group(0) @binding(1) var<storage, read_write> ledger: array<atomic<u32>, 2>;\n"
    );
    for (index, binding) in bindings.iter().enumerate() {
        let access = if binding.writes { "read_write" } else { "read" };
        let (slot, word) = (index + 2, if binding.width == 1 { "u32" } else { "vec4<u32>" });
        _ = writeln!(
            source,
            "@group(0) @binding({slot}) var<storage, {access}> buffer{index}: array<{word}>;"
        );
    }
    if let Some(words @ 1..) = passes.iter().map(|pass| pass.pool).max() {
        _ = writeln!(source, "var<workgroup> pool: array<u32, {words}>;");
    }
    // One thread of the last workgroup counts the dispatch in the ledger, which proves that it ran.
    _ = write!(
        source,
        "{}{code}
        @compute @workgroup_size(256)
        fn main(@builtin(workgroup_id) id: vec3<u32>, @builtin(local_invocation_index) lane: u32) {{
            let group = id.y * {GRID_WIDTH}u + id.x;
            if lane == 0u && group + 1u == p.groups{} {{ atomicAdd(&ledger[1], 1u); }}
            {calls}{{}}
        }}",
        include_str!("kernels/wgsl/common.wgsl"),
        passes.len() - 1
    );
    let workgroups = [groups.min(GRID_WIDTH), groups.div_ceil(GRID_WIDTH)].map(|n| n as u32);
    Linked { source, parameters, bindings, workgroups }
}

/// The words of some WGSL, and each single character between them, without its comments.
fn tokens(code: &str) -> impl Iterator<Item = &str> {
    let is_of_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut rest = code;
    std::iter::from_fn(move || {
        if rest.starts_with("//") {
            rest = &rest[rest.find('\n').unwrap_or(rest.len())..];
        }
        let first = rest.chars().next()?;
        let word = rest.find(|c| !is_of_word(c)).unwrap_or(rest.len());
        let token;
        (token, rest) = rest.split_at(word.max(first.len_utf8()));
        Some(token)
    })
}

/// The code with a suffix on all that it declares and on each field of `p`, and with its buffers at
/// other `places`. A local name that equals a declared one changes too, which does no harm.
fn renamed(code: &str, suffix: &str, places: &[usize]) -> String {
    let tokens: Vec<&str> = tokens(code).collect();
    let moved = |(own, place)| (format!("buffer{own}"), format!("buffer{place}"));
    let mut names: FxHashMap<String, String> = places.iter().enumerate().map(moved).collect();
    for (index, name) in tokens.iter().enumerate() {
        if let [.., "fn" | "const" | "alias", " "] | [.., "private", ">", " "] = tokens[..index] {
            names.insert((*name).into(), format!("{name}{suffix}"));
        }
    }
    let mut renamed = String::with_capacity(code.len());
    for (index, &token) in tokens.iter().enumerate() {
        match tokens[..index] {
            [.., "p", "."] => renamed.extend([token, suffix]),
            [.., "."] => renamed += token,
            _ => renamed += names.get(token).map_or(token, String::as_str),
        }
    }
    renamed
}
