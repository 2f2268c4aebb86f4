"""Packed sequences, and the padded form in which the layers compute on them.

A packed batch has a row for each step of each sequence, so its shape follows the lengths, and a
plan has fixed shapes. Where a trace cannot know the lengths, the batch therefore stays padded
behind a `PackedSequence` whose `data` cannot be read.
"""

from __future__ import annotations

from typing import Any, NamedTuple, NoReturn, Self, cast

from .. import _core
from .._base import dtypes
from .._base.foreign.pytorch import refuse_pytorch
from .._base.publishing import publish
from .._tensors import ops
from .._tensors.convert import operand
from .._tensors.ops.conversion import is_on_gpu
from .._tensors.tensor import Tensor, TensorLike
from .functional._lengths import counting, integer_vector, known, on_device_of

UNKNOWN_ROWS = (
    "the data and batch_sizes of this PackedSequence have shapes that depend on the lengths, which "
    "change between the calls of a compiled function; use pad_packed_sequence, and work on that"
)


class _Fields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_Fields):
    """Sequences of different lengths, as recurrent layers take them.

    `data` is (sum of the lengths, ...): every sequence's first step, then every second one, and so
    on, with the longest sequence first. `batch_sizes` counts the sequences at each step.
    `sorted_indices` says where each was in the batch, and `unsorted_indices` is its inverse.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: TensorLike | None = None,
        sorted_indices: TensorLike | None = None,
        unsorted_indices: TensorLike | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, list | tuple) or len(data) != 2:
                raise TypeError(
                    "a PackedSequence needs batch_sizes; make one with pack_padded_sequence"
                )
            data, batch_sizes = data
        order = None if sorted_indices is None else operand(sorted_indices)
        inverse = None if unsorted_indices is None else operand(unsorted_indices)
        if inverse is None and order is not None:
            inverse = order.argsort()
        return super().__new__(cls, operand(data), operand(batch_sizes), order, inverse)

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """Converts or moves the data, as `Tensor.to` does. `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        orders = self.sorted_indices, self.unsorted_indices
        return type(self)(
            data, self.batch_sizes, *(x if x is None else on_device_of(x, data) for x in orders)
        )

    def cpu(self) -> PackedSequence:
        """Moves the data to the CPU."""
        return self.to("cpu")

    def float(self) -> PackedSequence:
        """Converts the data to float32."""
        return self.to(dtypes.float32)

    def double(self) -> PackedSequence:
        """Converts the data to float64."""
        return self.to(dtypes.float64)

    def long(self) -> PackedSequence:
        """Converts the data to int64."""
        return self.to(dtypes.int64)


class Padded:
    """A batch as `steps` (L, N, ...) and `lengths` (N,), in its own order. Steps beyond a length
    are finite, and mean nothing. `places` has, for each row of the packed data, its place among the
    L * N steps; it is None if a trace cannot know how many rows there are."""

    def __init__(self, steps: Tensor, lengths: Tensor, places: Tensor | None = None) -> None:
        self.steps, self.lengths, self.places = steps, lengths, places

    def filled(self, value: Any) -> Tensor:
        """Returns the steps, with `value` in those beyond each length."""
        is_padding = counting(len(self.steps), self.steps)[:, None] >= on_device_of(
            self.lengths, self.steps
        )
        shape = is_padding._shape + (1,) * (self.steps.ndim - 2)
        return self.steps.masked_fill(is_padding._reshape(shape), value)

    def packed_like(self, sequence: PackedSequence, steps: Tensor) -> PackedSequence:
        """Packs other steps (L, N, ...) as the sequence is packed of which this is the form."""
        orders = sequence.sorted_indices, sequence.unsorted_indices
        if self.places is None:
            return StillPadded.of(Padded(steps, self.lengths), *orders)
        rows = steps.flatten(0, 1).index_select(0, self.places)
        return PackedSequence(rows, sequence.batch_sizes, *orders)


class PackedSequenceOfVaryingLengths(Padded):
    """Its name is for the error that refuses to return one from a compiled function."""


def _refuse_rows(*_: object) -> NoReturn:
    raise _core.TraceError(UNKNOWN_ROWS)


class StillPadded(PackedSequence):
    """What a trace has for a packed batch whose lengths it cannot know."""

    __slots__ = ()

    data = batch_sizes = property(_refuse_rows)
    __iter__ = __getitem__ = _refuse_rows

    @classmethod
    def of(cls, batch: Padded, order: Tensor | None, inverse: Tensor | None) -> Self:
        """Wraps a padded batch."""
        held = PackedSequenceOfVaryingLengths(batch.steps, batch.lengths)
        return tuple.__new__(cls, (held, None, order, inverse))

    @property
    def batch(self) -> Padded:
        """The steps and the lengths."""
        return cast(Padded, tuple.__getitem__(self, 0))

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        steps = self.batch.steps.to(*args, **kwargs)
        orders = self.sorted_indices, self.unsorted_indices
        moved = (x if x is None else on_device_of(x, steps) for x in orders)
        return self.of(Padded(steps, self.batch.lengths), *moved)


def _off_the_gpu(integers: Tensor) -> Tensor:
    """An array stays without a device, so that it can follow the layers."""
    return integers.cpu() if is_on_gpu(integers) else integers


def _places(batch_sizes: Tensor, rows: int, count: int, order: Tensor | None) -> Tensor:
    """Returns where each packed row lies among the steps (L, N) of `count` sequences."""
    ends, row = batch_sizes.cumsum(0), counting(rows, batch_sizes)
    time = ops.searchsorted(ends, row, right=True)
    rank = row - (ends - batch_sizes).index_select(0, time)
    return time * count + (
        rank if order is None else on_device_of(order, rank).index_select(0, rank)
    )


def packed(op: str, steps: Tensor, lengths: Tensor, is_sorted: bool) -> PackedSequence:
    """Packs steps (L, N, ...) of which `lengths` (N,) count."""
    lengths = _off_the_gpu(lengths)
    _core.require(lengths > 0, f"{op}: each length must be at least 1; leave out empty sequences")
    _core.require(
        lengths <= len(steps),
        f"{op}: a length is more than the input's {len(steps)} steps; check batch_first",
    )
    if is_sorted:
        _core.require(
            lengths[:-1] >= lengths[1:],
            f"{op}: the longest length must be first; sort them, or pass enforce_sorted=False",
        )
    order = None if is_sorted else on_device_of(lengths.argsort(descending=True), steps)
    longest, rows = known(lengths.amax()), known(lengths.sum())
    if longest is None or rows is None:
        # Padding may hold anything, and a NaN in it would reach the weights' gradients.
        batch = Padded(Padded(steps, lengths).filled(0), lengths.clone())
        return StillPadded.of(batch, order, None if order is None else order.argsort())
    batch_sizes = (counting(longest, lengths)[:, None] < lengths).sum(1)
    places = on_device_of(_places(batch_sizes, rows, len(lengths), order), steps)
    return PackedSequence(steps.flatten(0, 1).index_select(0, places), batch_sizes, order)


def padded_form(op: str, sequence: PackedSequence) -> Padded:
    """Returns a packed batch as a padded one."""
    if isinstance(sequence, StillPadded):
        return sequence.batch
    if not isinstance(sequence, PackedSequence):
        refuse_pytorch(op, sequence)
        raise TypeError(
            f"{op} takes a PackedSequence, not {type(sequence).__name__}; make one with "
            "pack_padded_sequence"
        )
    data, inverse = operand(sequence.data), sequence.unsorted_indices
    sizes = _off_the_gpu(integer_vector(op, "batch_sizes", sequence.batch_sizes))
    if not data.ndim or not len(sizes):
        raise ValueError(f"{op}: the PackedSequence has no steps; leave out empty batches")
    if inverse is not None:
        inverse = on_device_of(integer_vector(op, "unsorted_indices", inverse), sizes)
    count = known(sizes[0]) if inverse is None else len(inverse)
    if count is None:
        raise _core.TraceError(
            f"{op} cannot know how many sequences a PackedSequence from outside a compiled "
            "function holds; pack it inside the function, or with enforce_sorted=False"
        )
    is_falling = (sizes[:-1] >= sizes[1:]).all() & (sizes[0] == count) & (sizes[-1] > 0)
    _core.require(
        is_falling & (sizes.sum() == len(data)),
        f"{op}: batch_sizes must fall from the number of sequences, and add up to the {len(data)} "
        "rows of data; make the PackedSequence with pack_padded_sequence",
    )
    order = None if inverse is None else inverse.argsort()
    places = on_device_of(_places(sizes, len(data), count, order), data)
    lengths = (sizes[:, None] > (counting(count, sizes) if inverse is None else inverse)).sum(0)
    steps = data.new_zeros((len(sizes) * count, *data._shape[1:])).index_copy(0, places, data)
    return Padded(steps._reshape([len(sizes), count, *data._shape[1:]]), lengths, places)


publish("replaygrad.nn.utils.rnn", PackedSequence)
