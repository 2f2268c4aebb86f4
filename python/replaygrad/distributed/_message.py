"""The flat array that the ranks add up on each step, and the place of everything in it."""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from .._base.dtypes import float64
from .._tensors.ops import from_numpy
from .._tensors.tensor import Tensor
from ._replica import Replica

# Python writes the first words: how many ranks failed, need a new message, or had weights written
# between two steps, then four flags of the precision, and then the bits of a hash of the
# hyperparameters.
FAILED, OUTDATED, TOUCHED, PRECISION = range(4)
HASH = PRECISION + 4
HASH_BITS = 32
CONTROL_WORDS = HASH + HASH_BITS


class OutdatedError(Exception):
    """The message has no place for something that a step must send."""

    def __init__(self, written: Collection[str] = ()) -> None:
        super().__init__("the model or the optimizer changed during a step")
        self.written = written


class Slot(NamedTuple):
    """The place of a parameter's gradient or of a buffer. It follows the tensor's memory order, so
    that nothing is transposed on the way."""

    tensor: Tensor
    place: Tensor

    def write(self, value: Tensor | None) -> None:
        """Puts in a value of the tensor's shape, or zeros."""
        self.place.copy_(0 if value is None else value._permute(self.tensor._order))

    def read(self) -> Tensor:
        """Returns the contents in the tensor's shape."""
        order = self.tensor._order
        return self.place._permute(sorted(range(len(order)), key=order.__getitem__))


class Places(NamedTuple):
    """The part of the message that the compiled halves write and read."""

    # The rows, the loss's total, its denominator, and the ranks whose loss is a sum.
    figures: Tensor
    # For each gradient and then each buffer, the rows of the ranks that have one to send.
    senders: Tensor
    gradients: list[Slot]
    buffers: dict[str, Slot]
    # Each tensor of the replica when the message was laid out, with what its place depends on.
    known: list[object]

    def check(self, replica: Replica) -> None:
        """Raises unless the replica still has the tensors that these places are for."""
        if _identities(replica) != self.known:
            raise OutdatedError


def _identities(replica: Replica) -> list[object]:
    tensors = [*replica.tensors().values(), *replica.optimized()]
    return [(id(t), t._shape, t._dtype, t._device, t._order, t.requires_grad) for t in tensors]


class Message:
    """Room for the gradients that the optimizer needs, and for the buffers that a step writes."""

    def __init__(self, replica: Replica, written: Collection[str]) -> None:
        trained = [p for p in replica.optimized() if p.requires_grad]
        buffers = {name: b for name, b in replica.buffers().items() if name in written}
        sent = [*trained, *buffers.values()]
        if not trained:
            raise ValueError("none of the optimizer's parameters requires a gradient; unfreeze one")
        sizes = [CONTROL_WORDS, 4, len(sent), *(tensor.numel() for tensor in sent)]
        is_double = any(tensor.dtype is float64 for tensor in sent)
        self.array = np.zeros(sum(sizes), np.float64 if is_double else np.float32)
        self.control, figures, self.senders, *pieces = np.split(self.array, np.cumsum(sizes)[:-1])
        slots = [
            Slot(tensor, from_numpy(piece.reshape([tensor._shape[axis] for axis in tensor._order])))
            for tensor, piece in zip(sent, pieces, strict=True)
        ]
        self.places = Places(
            from_numpy(figures),
            from_numpy(self.senders),
            slots[: len(trained)],
            dict(zip(buffers, slots[len(trained) :], strict=True)),
            _identities(replica),
        )
        self._tensors = list(replica.tensors().values())

    def version(self) -> int:
        """Returns a number that grows whenever one of the replica's tensors is written."""
        return sum([tensor._version for tensor in self._tensors])
