"""Recurrent layers, and the cells that take one of their steps."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, overload

from ... import _core
from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike
from ..._base.publishing import publish
from ..._base.shapes import MOST_LAYERS, integer
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.ops.conversion import converted
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .. import init
from .._packing import PackedSequence, Padded, padded_form
from .._parameter import new_parameter
from ..functional._dropout import check_probability
from ..functional._lengths import on_device_of
from .module import Module

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]

_GATES = {"RNN_TANH": 1, "RNN_RELU": 1, "GRU": 3, "LSTM": 4}
_State = TensorLike | tuple[TensorLike, TensorLike] | None

# A list that is set here gets the number of steps of each call of a layer. The exporter tells a
# time axis from a batch axis by it.
STEP_COUNTS: ContextVar[list[int] | None] = ContextVar("STEP_COUNTS", default=None)


def _plain_mode(op: str, nonlinearity: str) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"{op}: nonlinearity must be 'tanh' or 'relu', not {nonlinearity!r}")
    return f"RNN_{nonlinearity.upper()}"


class _Recurrence(Module):
    """The weights and the call that layers and cells share. A suffix names one set of weights, and
    a state is a list: the hidden values, and for an LSTM the cell values too."""

    def __init__(
        self, mode: str, input_size: int, hidden_size: int, bias: bool, proj_size: int = 0
    ) -> None:
        super().__init__()
        op = type(self).__name__
        self.mode = mode
        self.input_size = integer(op, "input_size", input_size, 1)
        self.hidden_size = integer(op, "hidden_size", hidden_size, 1)
        self.proj_size = integer(op, "proj_size", proj_size, 0)
        if self.proj_size >= self.hidden_size:
            raise ValueError(f"{op}: proj_size={proj_size} must be below hidden_size={hidden_size}")
        self.bias = bias

    def _add_weights(
        self, suffix: str, inputs: int, device: DeviceLike | None, dtype: DTypeLike | None
    ) -> None:
        rows = _GATES[self.mode] * self.hidden_size
        shapes: dict[str, tuple[int, ...]] = {
            "weight_ih": (rows, inputs),
            "weight_hh": (rows, self.proj_size or self.hidden_size),
        }
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if self.proj_size:
            shapes["weight_hr"] = (self.proj_size, self.hidden_size)
        for name, shape in shapes.items():
            order = range(len(shape))[::-1]
            self.register_parameter(name + suffix, new_parameter(shape, device, dtype, order))

    def reset_parameters(self) -> None:
        """Draws every weight and bias anew, within ±1/√hidden_size."""
        bound = self.hidden_size**-0.5
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -bound, bound)

    def _checked(self, input: TensorLike, layout: str) -> Tensor:
        """Returns the input, whose leading dimensions `layout` names."""
        x, rank = operand(input), layout.count(",") + 2
        if x.ndim not in (rank - 1, rank) or x.size(-1) != self.input_size:
            raise ValueError(
                f"{type(self).__name__}: the input must have shape ({layout}, {self.input_size}), "
                f"or that without N, but has {x._shape}"
            )
        return x

    def _initial(self, hx: Any, outer: Sequence[int], suffix: str) -> list[Tensor]:
        """Returns the given state or zeros, with `outer` for its leading dimensions."""
        op, weight = type(self).__name__, getattr(self, f"weight_hh{suffix}")
        shapes = [(*outer, self.proj_size or self.hidden_size)]
        shapes += [(*outer, self.hidden_size)] if self.mode == "LSTM" else []
        if hx is None:
            return [weight.new_zeros(shape) for shape in shapes]
        if self.mode == "LSTM" and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError(f"{op}: the state must be a pair (h, c), not {type(hx).__name__}")
        state = [converted(part, weight.dtype) for part in (hx if self.mode == "LSTM" else [hx])]
        for part, shape in zip(state, shapes, strict=True):
            if part._shape != shape:
                raise ValueError(
                    f"{op}: the state has shape {part._shape}, but this input needs {shape}; pass "
                    "None to start from zeros"
                )
        return state

    def _run(
        self, x: Tensor, state: list[Tensor], suffix: str, lengths: Tensor | None = None
    ) -> list[Tensor]:
        """Runs one set of weights over (L, ...), and returns its outputs and its last state. A
        sequence keeps its state through the steps beyond its length."""
        bias_ih = bias_hh = None
        if self.bias:
            bias_ih, bias_hh = getattr(self, f"bias_ih{suffix}"), getattr(self, f"bias_hh{suffix}")
            # A GRU's reset gate scales the second bias, so there it has to wait for the step.
            if bias_ih is not None and self.mode != "GRU":
                bias_ih = bias_ih + bias_hh
        gates = F.linear(x, getattr(self, f"weight_ih{suffix}"), bias_ih)
        last = getattr(self, f"weight_hr{suffix}") if self.proj_size else None
        if self.mode == "GRU":
            last = gates.new_zeros(gates.size(-1)) if bias_hh is None else bias_hh
            last = last.expand(gates._shape)
        lengths = None if lengths is None else on_device_of(lengths, gates)
        return _core.composite(
            "Recurrent",
            *(gates, *state, getattr(self, f"weight_hh{suffix}"), last, lengths),
            cell=self.mode,
            has_projection=bool(self.proj_size),
            has_lengths=lengths is not None,
            reverse=suffix.endswith("_reverse"),
        )

    def _packed(self, state: list[Tensor]) -> Any:
        return tuple(state) if self.mode == "LSTM" else state[0]

    def _described(self, **defaults: object) -> str:
        changed = [f"{k}={getattr(self, k)}" for k, v in defaults.items() if getattr(self, k) != v]
        return ", ".join([str(self.input_size), str(self.hidden_size), *changed])


class _Layers(_Recurrence):
    def __init__(
        self,
        mode: str,
        sizes: tuple[int, int, int, int],
        bias: bool,
        batch_first: bool,
        dropout: float,
        bidirectional: bool,
        device: DeviceLike | None,
        dtype: DTypeLike | None,
    ) -> None:
        input_size, hidden_size, num_layers, proj_size = sizes
        super().__init__(mode, input_size, hidden_size, bias, proj_size)
        check_probability(f"the dropout of {type(self).__name__}", dropout)
        self.num_layers = integer(type(self).__name__, "num_layers", num_layers, 1, MOST_LAYERS)
        self.batch_first = batch_first
        self.dropout = float(dropout)
        self.bidirectional = bidirectional
        for layer in range(self.num_layers):
            suffixes = self._suffixes(layer)
            below = len(suffixes) * (self.proj_size or self.hidden_size)
            for suffix in suffixes:
                self._add_weights(suffix, below if layer else self.input_size, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def flatten_parameters(self) -> None:
        """Does nothing: the weights are already laid out as the kernels read them."""

    @overload
    def forward(self, input: PackedSequence, hx: _State = None) -> tuple[PackedSequence, Any]: ...
    @overload
    def forward(self, input: TensorLike, hx: _State = None) -> tuple[Tensor, Any]: ...
    def forward(self, input: TensorLike | PackedSequence, hx: _State = None) -> tuple[Any, Any]:
        """Returns the last layer's output at every step, and each layer's last state. A packed
        input gives a packed output, and each sequence's state at its own end."""
        if isinstance(input, PackedSequence):
            batch = padded_form(type(self).__name__, input)
            output, final = self._over_padded(batch, hx)
            return batch.packed_like(input, output), final
        x = self._checked(input, "N, L" if self.batch_first else "L, N")
        is_swapped = self.batch_first and x.ndim == 3
        x = x.transpose(0, 1) if is_swapped else x
        if not len(x):
            raise ValueError(
                f"{type(self).__name__}: the sequence is empty; give at least one step"
            )
        if x.numel():
            x, final = self._through_layers(x, hx)
        else:
            # An empty batch may have any length at no cost, and the engine would unroll it.
            first, final = self._through_layers(x[:1], hx)
            x = first._reshape([len(x), *first._shape[1:]])._as_result()
        return x.transpose(0, 1)._as_result() if is_swapped else x, final

    def _over_padded(self, batch: Padded, hx: _State) -> tuple[Tensor, Any]:
        if batch.steps._shape[2:] != (self.input_size,):
            raise ValueError(
                f"{type(self).__name__}: each step of a packed sequence must have shape "
                f"({self.input_size},), but has {batch.steps._shape[2:]}"
            )
        return self._through_layers(batch.steps, hx, batch.lengths)

    def _through_layers(
        self, x: Tensor, hx: _State, lengths: Tensor | None = None
    ) -> tuple[Tensor, Any]:
        if (counts := STEP_COUNTS.get()) is not None:
            counts.append(len(x))
        count = self.num_layers * len(self._suffixes(0))
        first = self._initial(hx, (count, *x._shape[1:-1]), "_l0")
        last: list[list[Tensor]] = []
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = F.dropout(x, self.dropout, self.training)
            outputs = []
            for suffix in self._suffixes(layer):
                output, *state = self._run(x, [part[len(last)] for part in first], suffix, lengths)
                outputs.append(output)
                last.append(state)
            x = ops.cat(outputs, -1) if self.bidirectional else outputs[0]
        return x, self._packed([ops.stack(parts) for parts in zip(*last, strict=True)])

    def extra_repr(self) -> str:
        return self._described(
            proj_size=0, num_layers=1, bias=True, batch_first=False, dropout=0, bidirectional=False
        )


class RNN(_Layers):
    """Layers of `h = tanh(W x + U h + b)`, or of ReLU, over (L, N, input_size).

    Returns the outputs (L, N, D * hidden_size) and the last state (D * num_layers, N, hidden_size),
    where D is 2 if `bidirectional` and else 1. A first state `hx` has that shape too. `batch_first`
    swaps L and N in the input and the outputs alone, and N may be left out of all three. `dropout`
    applies between layers. The input may also be a `PackedSequence`.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        mode, sizes = _plain_mode("RNN", nonlinearity), (input_size, hidden_size, num_layers, 0)
        super().__init__(mode, sizes, bias, batch_first, dropout, bidirectional, device, dtype)
        self.nonlinearity = nonlinearity


class GRU(_Layers):
    """Gated recurrent layers over (L, N, input_size), with the shapes and options of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        sizes = input_size, hidden_size, num_layers, 0
        super().__init__("GRU", sizes, bias, batch_first, dropout, bidirectional, device, dtype)


class LSTM(_Layers):
    """Long short-term memory layers over (L, N, input_size), with the shapes and options of `RNN`.

    The state is a pair (h, c). `proj_size` maps h, and so the outputs, down to that size.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        sizes = input_size, hidden_size, num_layers, proj_size
        super().__init__("LSTM", sizes, bias, batch_first, dropout, bidirectional, device, dtype)


class _Cell(_Recurrence):
    _mode: str

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(self._mode, input_size, hidden_size, bias)
        self._add_weights("", self.input_size, device, dtype)
        if not bias:
            self.register_parameter("bias_ih", None)
            self.register_parameter("bias_hh", None)
        self.reset_parameters()

    def forward(self, input: TensorLike, hx: _State = None) -> Any:
        """Returns the state that follows `hx`, which is zeros by default."""
        x = self._checked(input, "N")
        state = self._initial(hx, x._shape[:-1], "")
        return self._packed(self._run(x.unsqueeze(0), state, "")[1:])

    def extra_repr(self) -> str:
        return self._described(bias=True)


class RNNCell(_Cell):
    """One step of an `RNN`: from (N, input_size) and a state (N, hidden_size) to the next state."""

    _mode = "RNN_TANH"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.mode = _plain_mode("RNNCell", nonlinearity)
        self.nonlinearity = nonlinearity

    def extra_repr(self) -> str:
        return self._described(bias=True, nonlinearity="tanh")


class GRUCell(_Cell):
    """One step of a `GRU`: from (N, input_size) and a state (N, hidden_size) to the next state."""

    _mode = "GRU"


class LSTMCell(_Cell):
    """One step of an `LSTM`: from (N, input_size) and (h, c), each (N, hidden_size), to the next
    pair."""

    _mode = "LSTM"


publish("replaygrad.nn", GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell)
