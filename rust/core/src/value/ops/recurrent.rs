//! The decomposition of a recurrent layer: one product for the inputs of all steps, and then a loop.

use crate::base::{Device, Result, Span, View};
use crate::ir::{Cell, Map, Recurrent, RecurrentOperands};
use crate::value::{Decomposition, Value, Values};

impl Decomposition for Recurrent {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let operands = self.operands(inputs);
        // A GRU's reset gate scales the other bias, so there that has to wait for the step.
        let bias = operands.biases.map(|&[bias_ih, bias_hh]| match self.cell {
            Cell::Gru => Ok(bias_ih.clone()),
            _ => bias_ih.add(bias_hh),
        });
        let projected = operands.input.linear(operands.weight_ih, bias.transpose()?.as_ref())?;
        let (shape, length) = (projected.shape(), projected.shape()[0]);
        let at =
            |time| projected.view(&View::along(shape, 0, Span::run(time, 1)))?.reshape(&shape[1..]);
        let mut state: Vec<Value> = operands.state.iter().map(|&part| part.clone()).collect();
        let mut outputs = Vec::with_capacity(length);
        for index in 0..length {
            let time = if self.reverse { length - 1 - index } else { index };
            state = step(self.cell, &operands, &at(time)?, &state)?;
            outputs.push(state[0].clone());
        }
        if self.reverse {
            outputs.reverse();
        }
        Ok([Value::stack(&outputs, 0)?].into_iter().chain(state).collect())
    }
}

/// The next state. `from_input` is the part of the gates that does not depend on the state.
fn step(
    cell: Cell,
    operands: &RecurrentOperands<'_, &Value>,
    from_input: &Value,
    state: &[Value],
) -> Result<Vec<Value>> {
    let (sigmoid, tanh) = (|x: &Value| Map::Sigmoid.of(&[x]), |x: &Value| Map::Tanh.of(&[x]));
    let from_state = |bias| state[0].linear(operands.weight_hh, bias);
    let gates = || from_state(None)?.add(from_input);
    Ok(match cell {
        Cell::RnnTanh => vec![tanh(&gates()?)?],
        Cell::RnnRelu => vec![gates()?.relu()?],
        Cell::Gru => {
            let x = chunks(from_input, 3)?;
            let h = chunks(&from_state(operands.biases.map(|biases| biases[1]))?, 3)?;
            let (reset, update) = (sigmoid(&x[0].add(&h[0])?)?, sigmoid(&x[1].add(&h[1])?)?);
            let new = tanh(&x[2].add(&reset.mul(&h[2])?)?)?;
            vec![new.add(&update.mul(&state[0].sub(&new)?)?)?]
        }
        Cell::Lstm => {
            let gates = chunks(&gates()?, 4)?;
            let [input_gate, forget_gate, cell_gate, output_gate] =
                [0, 1, 2, 3].map(|index| &gates[index]);
            let kept = sigmoid(forget_gate)?.mul(&state[1])?;
            let cell = kept.add(&sigmoid(input_gate)?.mul(&tanh(cell_gate)?)?)?;
            let hidden = sigmoid(output_gate)?.mul(&tanh(&cell)?)?;
            let project = |weight: &&Value| hidden.linear(weight, None);
            vec![operands.projection.map_or(Ok(hidden.clone()), project)?, cell]
        }
    })
}

/// Equal parts along the last axis.
fn chunks(value: &Value, count: usize) -> Result<Vec<Value>> {
    let (shape, last) = (value.shape(), value.rank() - 1);
    let size = shape[last] / count;
    (0..count)
        .map(|index| value.view(&View::along(shape, last, Span::run(index * size, size))))
        .collect()
}
