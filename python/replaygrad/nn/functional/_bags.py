"""From bags of indices to one vector each."""

import math

from ... import _core
from ..._base.publishing import publish
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.ops.conversion import colocated, converted
from ..._tensors.ops.gathering import scatter_slices
from ..._tensors.tensor import Tensor, TensorLike
from ._embedding import embedding, padding_row, refuse_other_gradients
from ._lengths import counting, integer_vector, on_device_of

_OP = "embedding_bag"


def check_mode(op: str, mode: str) -> None:
    """Refuses an unknown way to combine a bag."""
    if mode not in ("sum", "mean", "max"):
        raise ValueError(f"{op}: mode must be 'sum', 'mean' or 'max', not {mode!r}")


def _of_equal_bags(rows: Tensor, is_counted: Tensor | None, mode: str) -> Tensor:
    """Combines rows (bags, size, width)."""
    if not rows._shape[1]:
        return rows.sum(1)
    if is_counted is None:
        return rows.max(1).values if mode == "max" else getattr(ops, mode)(rows, 1)
    is_counted = is_counted.unsqueeze(2)
    if mode == "max":
        largest = ops.where(is_counted, rows, -math.inf).max(1).values
        return ops.where(is_counted.any(1), largest, 0)
    total = ops.where(is_counted, rows, 0).sum(1)
    return total if mode == "sum" else total / is_counted.sum(1).clamp(min=1)


def _of_ragged_bags(rows: Tensor, bags: Tensor, count: int, mode: str) -> Tensor:
    """Combines rows (n, width) by their `bags` (n,). Those of bag `count` are left out."""
    sizes = scatter_slices(bags.new_zeros(count + 1), 0, bags, ops.ones_like(bags), True)[:count]
    if mode != "max" or not rows.numel():
        total = scatter_slices(rows.new_zeros(count + 1, rows._shape[1]), 0, bags, rows, True)[
            :count
        ]
        return total / sizes.clamp(min=1)[:, None] if mode == "mean" else total._as_result()
    # Sorted by value and then by bag, each column has a bag's largest at that bag's start.
    by_value = rows.detach().argsort(0, descending=True)
    by_bag = _core.gather(bags[:, None].expand_as(rows), 0, by_value).argsort(0)
    starts = (sizes.cumsum(0) - sizes).clamp(max=len(rows) - 1)
    winners = _core.gather(by_value, 0, by_bag.index_select(0, starts))
    return ops.where(sizes[:, None] > 0, _core.gather(rows, 0, winners), 0)


def _bags_of(offsets: TensorLike, rows: Tensor, include_last_offset: bool) -> tuple[Tensor, int]:
    """Returns the bag of each row, and the number of bags."""
    starts, total = on_device_of(integer_vector(_OP, "offsets", offsets), rows), len(rows)
    if not len(starts):
        raise ValueError(f"{_OP}: offsets is empty; it must start with 0")
    is_last_fit = starts[-1] == total if include_last_offset else starts[-1] <= total
    _core.require(
        (starts[0] == 0) & (starts[:-1] <= starts[1:]).all() & is_last_fit,
        f"{_OP}: offsets must rise from 0 to {'' if include_last_offset else 'at most '}the number "
        f"of indices, {total}",
    )
    bags = ops.searchsorted(starts, counting(total, rows), right=True) - 1
    return bags, len(starts) - bool(include_last_offset)


def embedding_bag(
    input: TensorLike,
    weight: TensorLike,
    offsets: TensorLike | None = None,
    max_norm: float | None = None,
    norm_type: float = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: TensorLike | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Tensor:
    """Returns the "sum", "mean" or "max" of the rows of `weight` (rows, width) that each bag names.

    `input` is (bags, size), or a vector in which the bags start at `offsets` (bags,), to which
    `include_last_offset` adds the end. The result is (bags, width), with zeros for an empty bag.
    `padding_idx` is left out. `per_sample_weights`, in the input's shape, scale the terms of a sum.
    """
    refuse_other_gradients(_OP, scale_grad_by_freq, sparse)
    check_mode(_OP, mode)
    indices = operand(input)
    if indices.ndim != (2 if offsets is None else 1):
        raise ValueError(
            f"{_OP} takes indices (bags, size) with no offsets, or a vector of them with offsets, "
            f"but got shape {indices._shape} with{'out' * (offsets is None)} offsets"
        )
    if per_sample_weights is not None and mode != "sum":
        raise ValueError(f"{_OP}: per_sample_weights needs mode='sum', not {mode!r}")
    rows = embedding(indices, weight, None, max_norm, norm_type)
    padding = padding_row(_OP, padding_idx, len(operand(weight)))
    is_counted = None if padding is None else colocated(indices, rows) != padding
    if per_sample_weights is not None:
        scales = converted(per_sample_weights, rows.dtype)
        if scales._shape != indices._shape:
            raise ValueError(
                f"{_OP}: per_sample_weights must have the input's shape {indices._shape}, not "
                f"{scales._shape}"
            )
        rows = rows * scales.unsqueeze(-1)
    if offsets is None:
        return _of_equal_bags(rows, is_counted, mode)
    bags, count = _bags_of(offsets, rows, include_last_offset)
    bags = bags if is_counted is None else ops.where(is_counted, bags, count)
    return _of_ragged_bags(rows, bags, count, mode)


publish("replaygrad.nn.functional", embedding_bag)
