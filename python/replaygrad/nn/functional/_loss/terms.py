"""What losses share: reading their arguments, and combining their terms."""

from ...._tensors.convert import operand
from ...._tensors.ops.conversion import colocated, converted
from ...._tensors.tensor import Tensor, TensorLike

REDUCTIONS = ("mean", "sum", "none")


def checked_reduction(
    op: str,
    reduction: str,
    size_average: bool | None = None,
    reduce: bool | None = None,
    allowed: tuple[str, ...] = REDUCTIONS,
) -> str:
    """Returns the reduction that a call asks for. The two older flags override `reduction`."""
    if size_average is not None or reduce is not None:
        if not all(flag is None or isinstance(flag, int) for flag in (size_average, reduce)):
            raise ValueError(
                f"{op}: size_average and reduce are True or False, not {size_average!r} and "
                f"{reduce!r}; pass reduction='mean', 'sum' or 'none' by keyword"
            )
        from ..._reduction import legacy_get_string  # Only older scripts come here.

        return legacy_get_string(size_average, reduce)
    if reduction not in allowed:
        raise ValueError(f"{op}: reduction must be one of {allowed}, not {reduction!r}")
    return reduction


def reduced(op: str, terms: Tensor, reduction: str, shares: Tensor | None = None) -> Tensor:
    """Combines the terms of a loss. A mean divides by the sum of `shares`, or by the count."""
    if reduction != "mean":
        return terms if reduction == "none" else terms.sum()
    need_rows(op, terms)
    return terms.mean() if shares is None else terms.sum() / shares.sum()


def need_rows(op: str, terms: Tensor) -> None:
    """Refuses to take the mean of nothing."""
    if terms.numel() == 0:
        raise ValueError(
            f"{op}: the input {terms._shape} has no rows to take the mean of; skip empty batches"
        )


def predicted(op: str, input: TensorLike, *others: TensorLike | None) -> Tensor:
    """Returns the input of a loss, which must hold floats. An array joins `others` on the GPU."""
    prediction = colocated(operand(input), *others)
    if not prediction.is_floating_point():
        raise TypeError(f"{op}: the input must hold floats, not {prediction.dtype}; use float()")
    return prediction


def paired(
    op: str, input: TensorLike, target: TensorLike, *others: TensorLike | None
) -> tuple[Tensor, Tensor]:
    """Returns a prediction, and its target in the same dtype and shape."""
    prediction = predicted(op, input, target, *others)
    target = converted(target, prediction.dtype)
    if target._shape != prediction._shape:
        raise ValueError(
            f"{op}: the input has shape {prediction._shape}, but the target has shape "
            f"{target._shape}; reshape one to match the other"
        )
    return prediction, target


def broadcastable(op: str, name: str, factor: TensorLike, like: Tensor) -> Tensor:
    """Returns `factor` in the dtype of `like`, to whose shape it must broadcast."""
    factor = converted(factor, like.dtype)
    sizes = zip(factor._shape[::-1], like._shape[::-1], strict=False)
    if factor.ndim > like.ndim or any(size not in (1, full) for size, full in sizes):
        raise ValueError(
            f"{op}: {name} has shape {factor._shape}, which does not broadcast to {like._shape}; "
            "from the last dimension back, its sizes must be equal or 1"
        )
    return factor


def weighted(op: str, terms: Tensor, weight: TensorLike | None) -> Tensor:
    """Scales each term, if there is a `weight`."""
    return terms if weight is None else terms * broadcastable(op, "weight", weight, terms)
