"""Batches of sequences that differ in length: as lists, padded, and packed."""

from collections.abc import Iterable
from typing import Any

from ... import _core
from ..._base.shapes import integer
from ..._tensors import ops
from ..._tensors.byte_masks import carried
from ..._tensors.convert import operand
from ..._tensors.ops.gathering import known_elements, one_number
from ..._tensors.tensor import Tensor, TensorLike
from .._packing import PackedSequence, packed, padded_form
from ..functional._lengths import integer_vector

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


def _time_first(op: str, input: TensorLike, batch_first: bool) -> Tensor:
    steps = operand(input)
    if steps.ndim < 2:
        layout = "(N, L, ...)" if batch_first else "(L, N, ...)"
        raise ValueError(f"{op}: expected a padded batch {layout}, got {steps._shape}")
    return steps.transpose(0, 1) if batch_first else steps


def _padding(op: str, like: Tensor, count: int, value: Any) -> Tensor:
    """Returns `count` steps of one number, to join to those of a tensor."""
    return like.new_zeros((count, *like._shape[1:])).copy_(one_number(op, value, like))


def pack_padded_sequence(
    input: TensorLike, lengths: TensorLike, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs a padded batch (L, N, ...), or (N, L, ...) if `batch_first`, of `lengths` (N,).

    The lengths must be in descending order, unless `enforce_sorted` is false. One plan of a
    compiled function serves all lengths; there the result is only for recurrent layers and
    `pad_packed_sequence`.
    """
    op = "pack_padded_sequence"
    steps = _time_first(op, input, batch_first)
    if not steps.numel():
        raise ValueError(f"{op}: the input {operand(input)._shape} is empty; skip empty batches")
    counts = integer_vector(op, "lengths", operand(lengths).long(), steps._shape[1])
    return packed(op, steps, counts, enforce_sorted)


def pad_packed_sequence(
    sequence: PackedSequence,
    batch_first: bool = False,
    padding_value: float = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Returns a packed batch as (L, N, ...), or (N, L, ...) if `batch_first`, and its lengths (N,).

    L is `total_length`, or else the longest length. A compiled function that has packed the batch
    itself needs `total_length`, unless the longest sequence fills the padded input.
    """
    op = "pad_packed_sequence"
    batch = padded_form(op, sequence)
    steps, longest = batch.filled(padding_value), batch.lengths.amax()
    total = len(steps) if total_length is None else integer(op, "total_length", total_length, 0)
    if total_length is None:
        _core.require(
            longest == total,
            f"{op}: no sequence fills the {total} padded steps, and the shapes of a compiled "
            "function cannot follow the lengths; pass total_length",
        )
    if total < len(steps):
        message = f"{op}: a sequence is longer than total_length={total}; raise that"
        _core.require(longest <= total, message)
        steps = steps[:total]
    elif total > len(steps):
        steps = ops.cat([steps, _padding(op, steps, total - len(steps), padding_value)])
    return (steps.transpose(0, 1) if batch_first else steps)._as_result(), batch.lengths.clone()


def _sequences(op: str, sequences: Iterable[TensorLike]) -> list[Tensor]:
    if not isinstance(sequences, Iterable):
        raise TypeError(f"{op} takes a list of tensors, not {type(sequences).__name__}")
    parts = [operand(part) for part in sequences]
    if not parts:
        raise ValueError(f"{op} got no sequences; skip empty batches")
    for part in parts:
        if not part.ndim or part._shape[1:] != parts[0]._shape[1:]:
            raise ValueError(
                f"{op}: the sequences must be (L, ...) and differ only in L, but have shapes "
                f"{parts[0]._shape} and {part._shape}"
            )
    return parts


def pad_sequence(
    sequences: Iterable[TensorLike],
    batch_first: bool = False,
    padding_value: float = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks N sequences (L_i, ...) as (L, N, ...), or (N, L, ...) if `batch_first`, where L is the
    longest length. Shorter ones are padded on the "right" or the "left"."""
    if padding_side not in ("left", "right"):
        raise ValueError(
            f"pad_sequence: padding_side must be 'left' or 'right', not {padding_side!r}"
        )
    parts = _sequences("pad_sequence", sequences)
    first, longest = parts[0], max(map(len, parts))
    padding, pieces = _padding("pad_sequence", first, longest, padding_value), []
    for part in parts:
        pair = [part.to(first.dtype), padding[len(part) :]]
        pieces += pair if padding_side == "right" else pair[::-1]
    rows = carried(ops.cat(pieces), first)._reshape([len(parts), longest, *first._shape[1:]])
    return (rows if batch_first else rows.transpose(0, 1))._as_result()


def unpad_sequence(
    padded_sequences: TensorLike, lengths: TensorLike, batch_first: bool = False
) -> list[Tensor]:
    """Returns copies of the N sequences of (L, N, ...), or of (N, L, ...) if `batch_first`, each
    cut to its length. It compiles only if `lengths` is the same on every call."""
    op = "unpad_sequence"
    steps = _time_first(op, padded_sequences, batch_first)
    counts = integer_vector(op, "lengths", operand(lengths).long(), steps._shape[1])
    ends = known_elements(op, counts, "keep the batch padded, and mask it").tolist()
    return [steps[: max(end, 0), index].clone() for index, end in enumerate(ends)]


def pack_sequence(sequences: Iterable[TensorLike], enforce_sorted: bool = True) -> PackedSequence:
    """Packs sequences (L_i, ...), which must come longest first unless `enforce_sorted` is
    false."""
    parts = _sequences("pack_sequence", sequences)
    lengths = ops.tensor([len(part) for part in parts])
    return packed("pack_sequence", pad_sequence(parts), lengths, enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Returns the sequences (L_i, ...) of a packed batch. It compiles only if their lengths are the
    same on every call."""
    batch = padded_form("unpack_sequence", packed_sequences)
    return unpad_sequence(batch.steps, batch.lengths)
