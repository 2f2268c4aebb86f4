//! Applying an op: eager, it runs at once; under a trace, it is appended to the graph.

use smallvec::SmallVec;

use super::{Data, Value, autodiff, recorder};
use crate::backend::eager;
use crate::base::{Result, Type};
use crate::ir::Op;
use crate::memory::{Array, headroom};

pub(crate) type Values = SmallVec<[Value; 1]>;

impl Op {
    /// Runs the op, or appends it to the graph under trace, and notes it on the tape.
    pub fn apply(self, inputs: &[&Value]) -> Result<Values> {
        let op = self.in_scope(inputs);
        let device = op.device(inputs)?;
        op.check_shortcut(device)?;
        let is_noted = recorder::is_tracing() || inputs.iter().any(|it| recorder::is_sketched(it));
        let mut outputs: Values = if is_noted {
            recorder::append(&op, inputs, device)?
        } else {
            headroom::check()?;
            let arrays = inputs.iter().map(|input| input.array());
            let arrays = arrays.collect::<Result<SmallVec<[&Array; 4]>>>()?;
            let outputs = eager::run(&op, &arrays, device.unwrap_or_default())?;
            outputs.into_iter().map(|array| Value::on(Data::Concrete(array), device)).collect()
        };
        autodiff::record(op, inputs, &mut outputs);
        Ok(outputs)
    }

    /// Notes an op of one output on the tape, and gives a placeholder for its result.
    pub fn record_only(self, inputs: &[&Value]) -> Result<Value> {
        let types: SmallVec<[Type; 4]> = inputs.iter().map(|input| input.ty()).collect();
        let ty = self.primitive().infer(&types)?.swap_remove(0);
        let mut outputs = [Value::placeholder_of(&ty, inputs[0].device, None)?];
        autodiff::record(self, inputs, &mut outputs);
        let [output] = outputs;
        Ok(output)
    }

    /// [`Op::apply`] for an op of which only the first output is wanted.
    pub fn value(self, inputs: &[&Value]) -> Result<Value> {
        Ok(self.apply(inputs)?.swap_remove(0))
    }
}
