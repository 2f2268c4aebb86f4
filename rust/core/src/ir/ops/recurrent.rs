//! One direction of one recurrent layer, over a whole sequence.

use serde::{Deserialize, Serialize};

use super::{Description, Preference, Types, expect_count, expect_floats};
use crate::base::{Layout, Result, Tuple, Type, ensure};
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Recurrent {
    pub cell: Cell,
    pub has_bias: bool,
    pub has_projection: bool,
    /// It starts from the last step.
    pub reverse: bool,
}

/// The inputs of [`Recurrent`] in their order, as types or as values.
pub(crate) struct RecurrentOperands<'a, T> {
    /// `[L, batch.., features]`.
    pub input: &'a T,
    /// The first state, each part `[batch.., size]`.
    pub state: &'a [T],
    pub weight_ih: &'a T,
    pub weight_hh: &'a T,
    /// `bias_ih` and `bias_hh`.
    pub biases: Option<&'a [T; 2]>,
    /// `weight_hr`, which maps the hidden values down.
    pub projection: Option<&'a T>,
}

impl Recurrent {
    pub fn operands<T>(self, inputs: &[T]) -> RecurrentOperands<'_, T> {
        let (state, weights) = inputs[1..].split_at(self.cell.states());
        RecurrentOperands {
            input: &inputs[0],
            state,
            weight_ih: &weights[0],
            weight_hh: &weights[1],
            biases: weights[2..].first_chunk().filter(|_| self.has_bias),
            projection: weights.last().filter(|_| self.has_projection),
        }
    }

    /// Whether the shapes of the inputs fit each other.
    fn accepts(self, inputs: &[Type]) -> bool {
        let RecurrentOperands { input, state, weight_ih, weight_hh, biases, projection } =
            self.operands(inputs);
        let (&[1..=usize::MAX, ref batch @ .., features], &[rows, width]) =
            (&input.shape[..], &weight_hh.shape[..])
        else {
            return false;
        };
        let size = rows / self.cell.gates();
        let has_size =
            |(part, size): (&Type, usize)| part.shape.split_last() == Some((&size, batch));
        rows == size * self.cell.gates()
            && weight_ih.shape[..] == [rows, features]
            && state.iter().zip([width, size]).all(has_size)
            && biases.into_iter().flatten().all(|bias| bias.shape[..] == [rows])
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
        let (name, optional) =
            (self.name(), 2 * usize::from(self.has_bias) + usize::from(self.has_projection));
        expect_count(name, inputs, 3 + self.cell.states() + optional)?;
        expect_floats(name, inputs)?;
        let shapes =
            || inputs.iter().map(|input| Tuple(&input.shape).to_string()).collect::<Vec<_>>();
        ensure!(
            self.accepts(inputs),
            Value,
            "{name}: the input, the state and the weights do not fit each other, with shapes {}",
            shapes().join(", ")
        );
        let RecurrentOperands { input, state, .. } = self.operands(inputs);
        let steps = Type::new(input.dtype, &[&input.shape[..1], &state[0].shape].concat())?;
        Ok([steps].into_iter().chain(state.iter().cloned()).collect())
    }

    fn axis_roles(&self, inputs: &[Type], _: &[Type]) -> Vec<Dimension> {
        let shape = &inputs[0].shape;
        let batch = (1..shape.len() - 1).map(|axis| {
            let axes = || [Some(axis)].into_iter().chain(vec![Some(axis - 1); self.cell.states()]);
            Dimension::new(AxisRole::Independent, shape[axis], axes(), axes())
        });
        batch.chain([Dimension::new(AxisRole::Windowed, shape[0], [Some(0)], [Some(0)])]).collect()
    }

    fn input_layout(&self, _: usize, _: &[usize], _: Option<&Layout>) -> Preference {
        Preference::Any
    }
}
