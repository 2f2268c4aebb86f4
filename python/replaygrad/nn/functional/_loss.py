"""Losses. `reduction` is "mean", "sum", or "none" to keep each term."""

from ... import _core
from ..._convert import operand
from ..._ops.conversion import converted
from ..._shapes import integer
from ..._tensor import Tensor, TensorLike

__all__ = ["cross_entropy", "mse_loss"]


def check_reduction(op: str, reduction: str) -> None:
    """Refuses an unknown reduction."""
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"{op}: reduction must be 'mean', 'sum' or 'none', not {reduction!r}")


def reduced(op: str, terms: Tensor, reduction: str) -> Tensor:
    """Combines the terms of a loss."""
    check_reduction(op, reduction)
    if reduction == "mean" and terms.numel() == 0:
        raise ValueError(
            f"{op}: the input {terms._shape} has no rows to take the mean of; skip empty batches"
        )
    return terms if reduction == "none" else terms.sum() if reduction == "sum" else terms.mean()


def paired(op: str, input: TensorLike, target: TensorLike) -> tuple[Tensor, Tensor]:
    """Returns a prediction, and its target in the same dtype and shape."""
    prediction = operand(input)
    if not prediction.is_floating_point():
        raise TypeError(f"{op}: the input must hold floats, not {prediction.dtype}; use float()")
    target = converted(target, prediction.dtype)
    if target._shape != prediction._shape:
        raise ValueError(
            f"{op}: the input has shape {prediction._shape}, but the target has shape "
            f"{target._shape}; reshape one to match the other"
        )
    return prediction, target


def mse_loss(input: TensorLike, target: TensorLike, *, reduction: str = "mean") -> Tensor:
    """Returns the squared error between `input` and `target`, which have one shape."""
    prediction, target = paired("mse_loss", input, target)
    return reduced("mse_loss", (prediction - target).square(), reduction)


def cross_entropy(
    input: TensorLike, target: TensorLike, *, ignore_index: int = -100, reduction: str = "mean"
) -> Tensor:
    """Returns the cross-entropy of logits (N, C, ...) or (C,).

    `target` holds class indices, (N, ...), or one-hot rows or probabilities, (N, C, ...). A row
    whose index is `ignore_index` counts for nothing.
    """
    check_reduction("cross_entropy", reduction)
    ignored = integer("cross_entropy", "ignore_index", ignore_index)
    return _core.cross_entropy(operand(input), target, ignored, reduction)
