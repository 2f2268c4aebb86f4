"""The rows of packed sequences.

PyTorch's own code reads the shape of the packed data, and its `batch_sizes`. Where a trace cannot
know the lengths, that code is passed by: its `PackedSequence` then holds the padded batch, which
only `pad_packed_sequence` and the recurrent layers take.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch.nn.utils import rnn as theirs

from .._base.tracing import current
from .._tensors.stand_ins import StandIn
from .._tensors.tensor import Tensor
from ..nn._packing import UNKNOWN_ROWS, PackedSequence, Padded, StillPadded
from ..nn.utils import rnn
from ._rows import raw

if TYPE_CHECKING:
    from ._dialect import TorchDialect


class PackedSequenceOfVaryingLengths(StandIn):
    """Takes the place of both `data` and `batch_sizes`, and refuses any use as either."""

    __slots__ = ("_parts",)

    def __init__(self, steps: torch.Tensor, lengths: torch.Tensor) -> None:
        self._parts = steps, lengths

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise current().dialect.recording.follower.refuse(UNKNOWN_ROWS)

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._refuse()

    @classmethod
    def __torch_function__(cls, *call: Any, **keywords: Any) -> NoReturn:
        raise current().dialect.recording.follower.refuse(UNKNOWN_ROWS)

    _as_operand = _as_tensor = __getitem__ = __len__ = __iter__ = __neg__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = _refuse
    __matmul__ = __pow__ = __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _refuse
    __hash__ = StandIn.__hash__


def still_padded(steps: Any, lengths: Any, *orders: Any) -> Any:
    """Returns a `PackedSequence` of PyTorch's that holds a padded batch."""
    held = PackedSequenceOfVaryingLengths(steps, lengths)
    return theirs.PackedSequence._make((held, held, *orders))


def padded_parts(sequence: object) -> tuple[Any, Any] | None:
    """Returns the steps and the lengths of a batch that is packed only in name."""
    if not issubclass(type(sequence), theirs.PackedSequence):
        return None
    data = sequence[0]  # type: ignore[index]
    return data._parts if type(data) is PackedSequenceOfVaryingLengths else None


def _packed_parts(*args: Any) -> tuple[Any, ...]:
    sequence = rnn.pack_padded_sequence(*args)
    orders = sequence.sorted_indices, sequence.unsorted_indices
    if isinstance(sequence, StillPadded):
        return False, sequence.batch.steps, sequence.batch.lengths, *orders
    return True, sequence.data, sequence.batch_sizes, *orders


@raw("nn.utils.rnn.pack_padded_sequence")
def _pack(
    dialect: TorchDialect,
    input: Any,
    lengths: Any,
    batch_first: bool = False,
    enforce_sorted: bool = True,
) -> Any:
    arguments = input, lengths, batch_first, enforce_sorted
    is_packed, *parts = dialect.translate("pack_padded_sequence", _packed_parts, *arguments)
    return theirs.PackedSequence._make(parts) if is_packed else still_padded(*parts)


@raw("nn.utils.rnn.pad_packed_sequence")
def _pad(dialect: TorchDialect, sequence: Any, *args: Any, **kwargs: Any) -> Any:
    padded = padded_parts(sequence)

    def pad(parts: Any, /, *args: Any, **kwargs: Any) -> tuple[Tensor, Tensor]:
        ours = StillPadded.of(Padded(*parts), None, None) if padded else PackedSequence(*parts)
        return rnn.pad_packed_sequence(ours, *args, **kwargs)

    return dialect.translate("pad_packed_sequence", pad, padded or tuple(sequence), *args, **kwargs)
