//! A plan that uses the GPU: stages that hand arrays on to each other. None writes an input, so
//! until the commit swaps the outputs in, a failed check or lost work has changed nothing.

use std::fmt;
use std::sync::Arc;

use super::{Delivery, Plan};
use crate::backend::gpu::{Memory, Mode, Resident, Routine};
use crate::base::{Device, PlanStats, Result};
use crate::ir::Graph;
use crate::memory::{Array, Buffer};

pub(crate) enum Body {
    Cpu(Plan),
    Gpu {
        routine: Box<Routine>,
        /// The routine's inputs after those of the graph.
        constants: Vec<Array>,
        /// The outputs of one element that the caller is likely to read, such as a loss.
        read_next: Vec<usize>,
    },
}

impl Body {
    pub fn deliveries(&self) -> Vec<Delivery> {
        match self {
            Self::Cpu(plan) => plan.outputs.clone(),
            Self::Gpu { routine, .. } => routine
                .outputs()
                .iter()
                .map(|it| Delivery::new(it.dtype, it.layout.clone()))
                .collect(),
        }
    }
}

pub(crate) struct Stage {
    pub graph: Graph,
    pub body: Body,
    /// The register of each input. The first registers are the function's inputs, and the outputs of
    /// each stage follow.
    pub sources: Vec<usize>,
}

pub(crate) struct Stages {
    stages: Vec<Stage>,
    /// For each register, which output of the function it is, if any.
    destinations: Vec<Option<usize>>,
    /// One for each output of the function.
    pub outputs: Vec<Delivery>,
}

impl Stages {
    /// `outputs` has the register of each output of the function.
    pub fn new(inputs: usize, stages: Vec<Stage>, outputs: Vec<usize>) -> Self {
        let all: Vec<Delivery> = stages.iter().flat_map(|stage| stage.body.deliveries()).collect();
        let mut destinations = vec![None; inputs + all.len()];
        outputs
            .iter()
            .enumerate()
            .for_each(|(index, &register)| destinations[register] = Some(index));
        let outputs = outputs.iter().map(|&register| all[register - inputs].clone()).collect();
        Self { stages, destinations, outputs }
    }

    /// Leaves each output in its spare. A spare that suits is written again, so that the GPU meets
    /// the same buffers, and needs no new bind groups.
    pub fn run(
        &self,
        mut registers: Vec<Array>,
        spares: &mut [Option<Arc<Buffer>>],
        memory: &mut Memory,
    ) -> Result<()> {
        for Stage { body, sources, .. } in &self.stages {
            let inputs = sources.iter().map(|&source| &registers[source]);
            let outputs = match body {
                Body::Cpu(plan) => plan.run_on(
                    &inputs.map(|it| it.to_device(Device::Cpu)).collect::<Result<Vec<_>>>()?,
                )?,
                Body::Gpu { routine, constants, read_next } => {
                    let mut outputs = Vec::with_capacity(routine.outputs().len());
                    for (output, destination) in
                        routine.outputs().iter().zip(&self.destinations[registers.len()..])
                    {
                        let (dtype, count) = (output.dtype, output.layout.numel());
                        let suits = |spare: &mut Arc<Buffer>| {
                            spare.resident().is_some_and(|it| it.elements() == count)
                                && spare.len() == count * dtype.size()
                                && Buffer::is_exclusive(spare)
                        };
                        let spare = destination.and_then(|index| spares[index].take_if(suits));
                        let buffer = spare.map_or_else(|| Resident::unfilled(dtype, count), Ok)?;
                        outputs.push(Array::new(buffer, dtype, output.layout.clone()));
                    }
                    let inputs: Vec<&Array> = inputs.chain(constants).collect();
                    let buffers: Vec<&Buffer> = outputs.iter().map(|it| &**it.buffer()).collect();
                    routine.run(&inputs, &buffers, memory, Mode::Plan(read_next))?;
                    outputs
                }
            };
            for output in outputs {
                if let Some(index) = self.destinations[registers.len()] {
                    spares[index] = Some(output.buffer().clone());
                }
                registers.push(output);
            }
        }
        Ok(())
    }

    pub fn stats(&self) -> PlanStats {
        let mut total = PlanStats::default();
        for stage in &self.stages {
            total.add(match &stage.body {
                Body::Cpu(plan) => plan.stats(),
                Body::Gpu { routine, constants, .. } => PlanStats {
                    constant_bytes: constants.iter().map(|array| array.buffer().len()).sum(),
                    ..routine.stats()
                },
            });
        }
        total
    }
}

impl fmt::Display for Stages {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stages.iter().try_for_each(|Stage { graph, body, .. }| match body {
            Body::Cpu(plan) => write!(f, "graph on the CPU\n{graph}plan on the CPU\n{plan}"),
            Body::Gpu { routine, .. } => {
                write!(f, "graph on the GPU\n{graph}plan on the GPU\n{routine}")
            }
        })
    }
}
