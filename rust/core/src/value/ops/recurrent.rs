//! The decomposition of a recurrence into a loop, and its gradient rule.

use crate::base::{Device, Result, Scalar, Span, View};
use crate::ir::{Cell, Composite, Map, Recurrent, RecurrentOperands};
use crate::value::autodiff::Backward;
use crate::value::{Decomposition, Differentiable, Gradients, Saves, Value, Values};

impl Decomposition for Recurrent {
    fn decompose(&self, inputs: &[&Value], _: Option<Device>) -> Result<Values> {
        let operands = self.operands(inputs);
        let (shape, length) = (operands.from_input.shape(), operands.from_input.shape()[0]);
        let mut state: Vec<Value> = operands.state.iter().map(|&part| part.clone()).collect();
        let mut outputs = Vec::with_capacity(length);
        for index in 0..length {
            let time = if self.reverse { length - 1 - index } else { index };
            let at = |steps: &&Value| some_steps(steps, Span::run(time, 1))?.reshape(&shape[1..]);
            let bias = operands.bias_hh.map(at).transpose()?;
            let next =
                step(self.cell, &operands, &at(operands.from_input)?, bias.as_ref(), &state)?;
            state = match operands.lengths {
                Some(lengths) => {
                    let is_running = Map::Lt.of(&[
                        &Value::number(Scalar::Int(time as i64))?,
                        &lengths.unsqueeze(lengths.rank())?,
                    ])?;
                    next.iter()
                        .zip(&state)
                        .map(|(next, old)| is_running.select(next, old))
                        .collect::<Result<_>>()?
                }
                None => next,
            };
            outputs.push(state[0].clone());
        }
        if self.reverse {
            outputs.reverse();
        }
        Ok([Value::stack(&outputs, 0)?].into_iter().chain(state).collect())
    }

    fn own_rule(&self) -> Option<&dyn Differentiable> {
        (!self.has_projection).then_some(self)
    }
}

fn some_steps(steps: &Value, span: Span) -> Result<Value> {
    steps.view(&View::along(steps.shape(), 0, span))
}

/// The weight's gradient is one product over all steps, after the recurrence has run backwards.
impl Differentiable for Recurrent {
    fn saves(&self, _needed: &[bool]) -> Saves {
        Saves::ALL
    }

    fn guards_saves(&self) -> bool {
        false
    }

    fn gradients(&self, cx: &Backward<'_>) -> Result<Gradients> {
        let (at, composite) = (self.weight_at(), Composite::Recurrent(*self));
        if !cx.is_plain() {
            return composite.through_decomposition(cx);
        }
        let others: Vec<bool> =
            (0..self.input_count()).map(|input| self.has_backward_for(input)).collect();
        let grads = composite.backward(cx, &others)?;
        let grad_of = |input: usize| grads[input].clone().expect("it was asked for");
        cx.each(|input| {
            if input != at {
                return Ok(grad_of(input));
            }
            let (of_product, hidden) = (
                grad_of(if self.cell == Cell::Gru { at + 1 } else { 0 }),
                cx.outputs_as_saved().swap_remove(0),
            );
            let as_rows = |value: &Value| {
                let width = value.shape()[value.rank() - 1];
                value.reshape(&[value.numel() / width, width])
            };
            let product = |steps: Span, earlier: &Value| {
                as_rows(&some_steps(&of_product, steps)?)?.transposed()?.matmul(&as_rows(earlier)?)
            };
            // Each step reads the hidden values of the one before it, and the first step the given ones.
            let rest = hidden.shape()[0] - 1;
            let [first, later, earlier] = if self.reverse { [rest, 0, 1] } else { [0, 1, 0] };
            let of_first = product(Span::run(first, 1), &cx.input(1)?)?;
            if rest == 0 {
                return Ok(of_first);
            }
            product(Span::run(later, rest), &some_steps(&hidden, Span::run(earlier, rest))?)?
                .add(&of_first)
        })
    }
}

/// The next state. `from_input` is the part of the gates that does not depend on the state.
fn step(
    cell: Cell,
    operands: &RecurrentOperands<'_, &Value>,
    from_input: &Value,
    bias: Option<&Value>,
    state: &[Value],
) -> Result<Vec<Value>> {
    let (sigmoid, tanh) = (|x: &Value| Map::Sigmoid.of(&[x]), |x: &Value| Map::Tanh.of(&[x]));
    let from_state = state[0].linear(operands.weight_hh, None)?;
    let gates = || from_state.add(from_input);
    Ok(match cell {
        Cell::RnnTanh => vec![tanh(&gates()?)?],
        Cell::RnnRelu => vec![gates()?.relu()?],
        Cell::Gru => {
            let x = chunks(from_input, 3)?;
            let h = chunks(&from_state.add(bias.expect("a GRU has one"))?, 3)?;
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
