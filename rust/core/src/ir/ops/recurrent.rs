//! The recurrence of one direction of one layer, over a whole sequence.

use serde::{Deserialize, Serialize};

use super::{Description, Preference, Types, expect_count, expect_floats};
use crate::base::{DType, Layout, Precision, Result, Tuple, Type, ensure};
use crate::ir::{AxisRole, Dimension};

/// The kind of step, by PyTorch's names.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Cell {
    RnnTanh,
    RnnRelu,
    /// Its weights stack the reset, update and new gates.
    Gru,
    /// Its weights stack the input, forget, cell and output gates.
    Lstm,
}

impl Cell {
    pub fn gates(self) -> usize {
        match self {
            Self::RnnTanh | Self::RnnRelu => 1,
            Self::Gru => 3,
            Self::Lstm => 4,
        }
    }

    /// The parts of its state: the hidden values, and for an LSTM the cell values too.
    pub fn states(self) -> usize {
        1 + usize::from(self == Self::Lstm)
    }
}

/// From the [`RecurrentOperands`]: the hidden values of every step, and then the last state.
///
/// An LSTM's residuals are the gates and the cell values of every step. A GRU's are its reset and update
/// gates beside the state's part of the new gate, and the new gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Recurrent {
    pub cell: Cell,
    pub has_projection: bool,
    /// It starts from the last step.
    pub reverse: bool,
    #[serde(default)]
    pub has_lengths: bool,
    #[serde(skip)]
    pub precision: Precision,
}

/// The inputs of [`Recurrent`] in their order, as types or as values.
pub(crate) struct RecurrentOperands<'a, T> {
    /// The part of the gates that does not depend on the state, `[L, batch.., gates · size]`.
    pub from_input: &'a T,
    /// The first state, each part `[batch.., size]`.
    pub state: &'a [T],
    pub weight_hh: &'a T,
    /// A GRU's `bias_hh`, which its reset gate scales. It is broadcast to the shape of `from_input`, so
    /// that its gradient is also that of the product with `weight_hh`.
    pub bias_hh: Option<&'a T>,
    /// An LSTM's `weight_hr`, which maps the hidden values down.
    pub projection: Option<&'a T>,
    /// The steps of each row, `[batch..]` integers. At any later step a row keeps its state, which is
    /// also its output there.
    pub lengths: Option<&'a T>,
}

impl Recurrent {
    /// Which input is `weight_hh`.
    pub fn weight_at(self) -> usize {
        1 + self.cell.states()
    }

    pub fn input_count(self) -> usize {
        self.float_count() + usize::from(self.has_lengths)
    }

    /// The inputs but for the lengths, which come last.
    pub fn float_count(self) -> usize {
        self.weight_at() + 1 + usize::from(self.cell == Cell::Gru || self.has_projection)
    }

    /// Whether the recurrence gives the gradient of an input as it runs backwards.
    pub fn has_backward_for(self, input: usize) -> bool {
        input != self.weight_at() && input < self.float_count()
    }

    pub fn operands<T>(self, inputs: &[T]) -> RecurrentOperands<'_, T> {
        let at = self.weight_at();
        RecurrentOperands {
            from_input: &inputs[0],
            state: &inputs[1..at],
            weight_hh: &inputs[at],
            bias_hh: (self.cell == Cell::Gru).then(|| &inputs[at + 1]),
            projection: self.has_projection.then(|| &inputs[at + 1]),
            lengths: self.has_lengths.then(|| &inputs[self.float_count()]),
        }
    }

    /// Whether the shapes of the inputs fit each other.
    fn accepts(self, inputs: &[Type]) -> bool {
        let RecurrentOperands { from_input, state, weight_hh, bias_hh, projection, lengths } =
            self.operands(inputs);
        let (&[1..=usize::MAX, ref batch @ .., gates], &[rows, width @ 1..=usize::MAX]) =
            (&from_input.shape[..], &weight_hh.shape[..])
        else {
            return false;
        };
        let size = rows / self.cell.gates();
        let has_size =
            |(part, size): (&Type, usize)| part.shape.split_last() == Some((&size, batch));
        [rows, size * self.cell.gates()] == [gates; 2]
            && state.iter().zip([width, size]).all(has_size)
            && lengths.is_none_or(|it| it.dtype == DType::I64 && it.shape[..] == *batch)
            && bias_hh.is_none_or(|bias| bias == from_input)
            && projection.map_or(width == size, |it| {
                self.cell == Cell::Lstm && it.shape[..] == [width, size]
            })
    }
}

impl Description for Recurrent {
    fn name(&self) -> &'static str {
        match self.cell {
            Cell::RnnTanh => "rnn_tanh",
            Cell::RnnRelu => "rnn_relu",
            Cell::Gru => "gru",
            Cell::Lstm => "lstm",
        }
    }

    fn infer(&self, inputs: &[Type]) -> Result<Types> {
        let name = self.name();
        expect_count(name, inputs, self.input_count())?;
        expect_floats(name, &inputs[..self.float_count()])?;
        let shapes =
            || inputs.iter().map(|input| Tuple(&input.shape).to_string()).collect::<Vec<_>>();
        ensure!(
            self.accepts(inputs),
            Value,
            "{name}: the input, the state and the weights do not fit each other, with shapes {}",
            shapes().join(", ")
        );
        let RecurrentOperands { from_input, state, .. } = self.operands(inputs);
        let steps =
            |part: &Type| Type::new(part.dtype, &[&from_input.shape[..1], &part.shape].concat());
        let residuals = [from_input.clone(), steps(&state[state.len() - 1])?]
            .into_iter()
            .take(self.residuals());
        Ok([steps(&state[0])?].into_iter().chain(state.iter().cloned()).chain(residuals).collect())
    }

    fn axis_roles(&self, inputs: &[Type], outputs: &[Type]) -> Vec<Dimension> {
        let (shape, at) = (&inputs[0].shape, self.weight_at());
        let dimension = |axis: usize| {
            let of_operand = |index: usize| {
                if (1..at).contains(&index) { axis.checked_sub(1) } else { Some(axis) }
            };
            let of_input = |index| match index == self.float_count() {
                true => axis.checked_sub(1),
                false => {
                    of_operand(index).filter(|_| index < at || index > at && self.cell == Cell::Gru)
                }
            };
            let role = if axis == 0 { AxisRole::Windowed } else { AxisRole::Independent };
            Dimension::new(
                role,
                shape[axis],
                (0..inputs.len()).map(of_input),
                (0..outputs.len()).map(of_operand),
            )
        };
        (0..shape.len() - 1).map(dimension).collect()
    }

    fn residuals(&self) -> usize {
        if matches!(self.cell, Cell::Gru | Cell::Lstm) { 2 } else { 0 }
    }

    fn flops(&self, inputs: &[Type], _: &[Type]) -> usize {
        inputs[0].numel().saturating_mul(2 * inputs[self.weight_at()].shape[1])
    }

    fn input_layout(&self, input: usize, shape: &[usize], _: Option<&Layout>) -> Preference {
        (input < self.weight_at()).then(|| Layout::row_major(shape)).into()
    }
}
