//! The graph as text.

use std::fmt;

use super::{Composite, Graph, Op, Origin, ValueId};
use crate::base::{Precision, View};

/// An op's name, with the attributes that its types do not show.
pub(crate) fn describe(op: &Op) -> String {
    match op.precision() {
        Precision::Highest => title(op),
        precision => format!("{}<{}>", title(op), precision.name()),
    }
}

fn title(op: &Op) -> String {
    let name = op.description().name();
    match op {
        Op::View(View::Permute(axes)) => format!("{name}{axes:?}"),
        Op::Matmul(matmul) => format!("{name}{}", matmul.epilogue),
        Op::Conv(conv) => format!("{name}{}", conv.epilogue),
        Op::Composite(Composite::Gradient(gradient)) => {
            format!("{}_backward", title(&Op::Composite((*gradient.of).clone())))
        }
        Op::Fused(fused) => {
            let steps = fused.steps.iter().map(|step| describe(&Op::Map(step.map)));
            format!("{name}[{}]", steps.collect::<Vec<_>>().join(" "))
        }
        _ => name.to_owned(),
    }
}

impl Graph {
    fn list(&self, values: impl IntoIterator<Item = ValueId>, typed: bool) -> String {
        let one = |value: ValueId| match self.origin(value) {
            Origin::Constant(array) => array
                .uniform()
                .map_or_else(|| format!("constant {}", array.ty()), |number| number.to_string()),
            _ if typed => format!("%{}: {}", value.0, self.ty(value)),
            _ => format!("%{}", value.0),
        };
        values.into_iter().map(one).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, input) in self.inputs.iter().enumerate() {
            writeln!(f, "  {} = input {index}", self.list([input.value], true))?;
        }
        for node in &self.nodes {
            let outputs = self.list(node.outputs.iter().copied(), true);
            let equals = if outputs.is_empty() { "" } else { " = " };
            let inputs = self.list(node.inputs.iter().copied(), false);
            writeln!(f, "  {outputs}{equals}{}({inputs})", describe(&node.op))?;
        }
        writeln!(f, "  return {}", self.list(self.outputs.iter().map(|output| output.value), false))
    }
}
