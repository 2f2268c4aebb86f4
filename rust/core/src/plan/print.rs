//! A plan as text.

use std::fmt;

use super::{Action, Instruction, Kept, Place, Plan};

/// Names a place. Inside a pipeline, `outer` has the places of the pipeline's own operands.
fn name(place: Place, outer: Option<&[Place]>) -> String {
    match (place, outer) {
        (Place::Arena(offset), None) => format!("arena+{offset}"),
        (Place::Arena(offset), Some(_)) => format!("local+{offset}"),
        (Place::Input { index, .. }, None) => format!("input {index}"),
        (Place::Input { index, .. }, Some(outer)) => name(outer[index], None),
        (Place::Output { index, .. }, _) => format!("output {index}"),
        (Place::Constant(_), _) => "constant".into(),
    }
}

/// Writes a line for each kernel of an instruction, and counts them in `number`.
fn list(
    f: &mut fmt::Formatter<'_>,
    Instruction { action, places, work, .. }: &Instruction,
    outer: Option<&[Place]>,
    number: &mut usize,
) -> fmt::Result {
    let kernel = match action {
        Action::Kernel(kernel) => kernel,
        Action::Pipeline(pipeline) => {
            let (slabs, tasks) = (pipeline.slabs, pipeline.tasks);
            write!(f, "      for each of {slabs} slabs of rows, in {tasks} tasks")?;
            for conversion in &pipeline.conversions {
                write!(f, ", converting {}", name(places[conversion.operand], None))?;
            }
            writeln!(f)?;
            return pipeline.bodies[0]
                .iter()
                .try_for_each(|part| list(f, part, Some(places), number));
        }
    };
    let (inputs, outputs) = places.split_at(places.len() - 1 - work.outputs.len());
    let inputs: Vec<String> = inputs.iter().map(|&place| name(place, outer)).collect();
    let indent = if outer.is_some() { "  " } else { "" };
    write!(f, "  {number:3} {indent}{}({})", work.title, inputs.join(", "))?;
    for (position, (ty, &place)) in work.outputs.iter().zip(outputs).enumerate() {
        write!(f, "{} {ty} at {}", if position == 0 { " ->" } else { "," }, name(place, outer))?;
    }
    *number += 1;
    let method = kernel.method();
    writeln!(f, "{}{method}", if method.is_empty() { "" } else { "  # " })
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let last_check = self.instructions.iter().rposition(|instruction| instruction.can_fail);
        let mut number = 0;
        for Kept { weight, packing, .. } in &self.kept {
            writeln!(
                f,
                "      input {} is kept packed, in {} bytes",
                weight.buffer, packing.bytes
            )?;
        }
        for (index, instruction) in self.instructions.iter().enumerate() {
            list(f, instruction, None, &mut number)?;
            if last_check == Some(index) {
                writeln!(f, "      nothing can fail from here on")?;
            }
        }
        Ok(())
    }
}
