//! The CPU's part of lowering: a kernel for each node, which settles the layouts of its operands.

use super::program::{Home, Program, as_packed};
use crate::backend::cpu::{Format, Packing, Ramp, Request, Reuse, Target, ramps, select, settled};
use crate::backend::{Located, Operand};
use crate::base::{DType, Layout, Phase, Result, Scalar};
use crate::compiler::lower::{BackEnd, Lowering};
use crate::ir::{Composite, Input, Node, Op, Windows};
use crate::memory::Array;

/// Shorter rows of random numbers would make the table of their starts large beside them.
const LEAST_ROW_COUNTERS: usize = 8;

pub(super) struct Cpu {
    pub target: Target,
    pub program: Program,
}

impl Cpu {
    /// The format and the buffer of an op's weight, if that is best packed: for all calls if it can be.
    fn pack(
        &mut self,
        op: &Op,
        request: &Request,
        weight: &Located,
        phase: Phase,
    ) -> Option<(Format, usize)> {
        if self.program.is_steady(weight)
            && let Some(packing @ Packing { format, .. }) = Packing::of(op, request, Reuse::Calls)
            && let Some(buffer) = self.program.keep(weight, packing, phase)
        {
            return Some((format, buffer));
        }
        let packing = Packing::of(op, request, Reuse::None)?;
        Some((packing.format, self.program.pack(weight, packing, phase)))
    }
}

impl BackEnd for Cpu {
    fn input(&mut self, dtype: DType, input: &Input) -> Located {
        self.program.steady.push(input.is_steady);
        let home = Home::Input(self.program.buffers.len());
        self.program.allocate(home, &Operand { dtype, layout: input.layout.clone() })
    }

    fn constant(&mut self, array: &Array) -> Result<Located> {
        let buffer = self.program.add_buffer(Home::Constant(array.clone()), array.buffer().len());
        Ok(Located { buffer, dtype: array.dtype(), layout: array.layout().clone() })
    }

    fn copy(&mut self, from: &Located, layout: &Layout, phase: Phase) -> Result<Located> {
        Ok(self.program.push_copy(from, layout, self.target, phase))
    }

    fn node(
        lowering: &mut Lowering<'_, Self>,
        node: &Node,
        mut inputs: Vec<Located>,
        preferred: Option<&Layout>,
    ) -> Result<Vec<Located>> {
        // A pipeline could not cut a temporary that is read through overlapping windows.
        if let Op::Composite(Composite::Windows(windows @ Windows { transposed: false, .. })) =
            &node.op
            && !matches!(lowering.back_end.program.buffers[inputs[0].buffer].home, Home::Arena)
        {
            return Ok(vec![inputs[0].with(windows.apply(&inputs[0].layout))]);
        }
        if let Op::Composite(Composite::Random(random)) = &node.op
            && let Some(step @ LEAST_ROW_COUNTERS..) = random.counters_per_row()
        {
            let range = 0..random.shape[0] as i64;
            let starts = Ramp { origin: Scalar::Int(0), step: Scalar::Int(step as i64), range };
            inputs.push(lowering.back_end.constant(&ramps(&[starts], DType::I64)?)?);
        }
        let (operands, types) =
            (inputs.iter().map(Located::operand), lowering.graph.types(&node.outputs));
        let mut request = Request::new(lowering.back_end.target, operands.collect(), &types);
        request.preferred = preferred.filter(|layout| layout.shape == types[0].shape).cloned();
        let op =
            settled(&node.op, &inputs.iter().map(Located::ty).collect::<Vec<_>>(), request.target)?;
        if let Some((format, buffer)) =
            inputs.get(1).and_then(|it| lowering.back_end.pack(&op, &request, it, node.phase))
        {
            inputs[1] = as_packed(&inputs[1], buffer);
            (request.packed, request.inputs[1]) = (Some(format), inputs[1].operand());
        }
        let kernel = select(&op, &mut request)?;
        for (input, settled) in inputs.iter_mut().zip(&request.inputs) {
            if input.operand() != *settled {
                *input = lowering.arranged(input, &settled.layout)?;
            }
        }
        let program = &mut lowering.back_end.program;
        let outputs: Vec<_> =
            request.outputs.iter().map(|it| program.allocate(Home::Arena, it)).collect();
        let call = program.push(Some(op), kernel, [inputs, outputs.clone()], node.phase);
        (call.packed, call.conversions) = (request.packed, request.conversions);
        Ok(outputs)
    }

    fn fills_temporary(&self, value: &Located) -> bool {
        let slot = &self.program.buffers[value.buffer];
        matches!(slot.home, Home::Arena) && slot.bytes == value.layout.numel() * value.dtype.size()
    }

    fn deliver(&mut self, value: Located) {
        self.program.buffers[value.buffer].home = Home::Output(self.program.outputs.len());
        self.program.outputs.push(value);
    }
}
