//! Applying an op: eager, it runs at once; under a trace, it is appended to the graph. A composite
//! that neither can take is decomposed.

use smallvec::SmallVec;

use super::{Data, Value, autodiff, mapped, recorder};
use crate::backend::{eager, has_kernel};
use crate::base::{DType, Device, Precision, Result, Type};
use crate::ir::{Composite, Op};
use crate::memory::{Array, headroom};

pub(crate) type Values = SmallVec<[Value; 1]>;

pub(super) fn types_of(values: &[&Value]) -> SmallVec<[Type; 4]> {
    values.iter().map(|value| value.ty()).collect()
}

/// The device of an op's output. The GPU has no `F64`, so Adam's step count stays on the host.
#[inline]
pub(super) fn output_device(dtype: DType, device: Option<Device>) -> Option<Device> {
    device.filter(|&device| device != Device::Gpu || dtype != DType::F64)
}

impl Op {
    /// Runs the op, or appends it to the graph under trace, and notes it on the tape.
    #[inline]
    pub fn apply(self, inputs: &[&Value]) -> Result<Values> {
        let op = self.in_scope(inputs);
        let device = op.device(inputs)?;
        op.apply_on(device, inputs)
    }

    /// The op that this one stands for on these inputs, in the scope where it is applied.
    #[inline]
    pub(crate) fn in_scope(self, inputs: &[&Value]) -> Self {
        let may_round =
            |first: &&Value| first.dtype() == DType::F32 && !inputs.iter().any(|it| it.is_on_gpu());
        match self {
            Self::Matmul(_)
            | Self::Conv(_)
            | Self::Composite(Composite::Attention(_) | Composite::Recurrent(_))
                if inputs.first().is_some_and(may_round) =>
            {
                self.with_precision(Precision::current())
            }
            other => other.in_update(inputs),
        }
    }

    /// [`Op::apply`] of this very op, on a device that is known to suit it.
    pub(super) fn apply_on(self, device: Option<Device>, inputs: &[&Value]) -> Result<Values> {
        if inputs.iter().any(|input| input.is_mapped()) {
            return mapped::apply(self, device, inputs);
        }
        let is_noted =
            recorder::is_tracing() || inputs.iter().any(|it| recorder::is_being_fused(it));
        if let Self::Composite(composite) = &self {
            let keeps = if is_noted { recorder::keeps } else { has_kernel };
            if !keeps(composite, device.unwrap_or_default()) {
                return composite.decomposed(inputs, device);
            }
        }
        let mut outputs: Values = if is_noted {
            recorder::append(&self, inputs, device)?
        } else {
            headroom::check()?;
            let arrays = inputs.iter().map(|input| input.array());
            let arrays = arrays.collect::<Result<SmallVec<[&Array; 4]>>>()?;
            let outputs = eager::run(&self, &arrays, device.unwrap_or_default())?;
            outputs.into_iter().map(|array| Value::on(Data::Concrete(array), device)).collect()
        };
        autodiff::record(self, inputs, &mut outputs);
        Ok(outputs)
    }

    /// Notes an op of one output on the tape, and gives a placeholder for its result.
    pub fn record_only(self, inputs: &[&Value]) -> Result<Value> {
        let ty = self.description().infer(&types_of(inputs))?.swap_remove(0);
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
