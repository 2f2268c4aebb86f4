"""Hinge losses, and their smooth forms."""

from collections.abc import Callable

from .... import _core
from ...._base.call_log import logged
from ...._base.dtypes import int64
from ...._base.phases import in_phase
from ...._base.publishing import publish
from ...._tensors import ops
from ...._tensors.convert import operand
from ...._tensors.ops.conversion import colocated, converted
from ...._tensors.ops.fusion import fused
from ...._tensors.tensor import Tensor, TensorLike
from .._activation import logsigmoid
from .._distance import pairwise_distance
from .._lengths import counting
from .terms import checked_reduction, paired, predicted, reduced, weighted


@logged
@in_phase("loss")
@fused
def hinge_embedding_loss(
    input: TensorLike,
    target: TensorLike,
    margin: float = 1.0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns the input where `target`, of the same shape, is 1, and `max(0, margin - input)` where
    it is -1."""
    op = "hinge_embedding_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    x, sign = paired(op, input, target)
    terms = ops.where(sign != -1, x, 0) + ops.where(sign != 1, (margin - x).clamp(min=0), 0)
    return reduced(op, terms, reduction)


@logged
@in_phase("loss")
@fused
def soft_margin_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns `log(1 + exp(-target * input))`, for a target of 1 or -1 in the input's shape."""
    op = "soft_margin_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    x, sign = paired(op, input, target)
    return reduced(op, -logsigmoid(sign * x), reduction)


def _class_scores(op: str, input: TensorLike, target: TensorLike) -> Tensor:
    scores = predicted(op, input, target)
    if scores.ndim not in (1, 2) or not scores.size(-1):
        raise ValueError(f"{op}: the input must be (N, C) or (C,), not {scores._shape}")
    return scores


def _labels(op: str, target: TensorLike, scores: Tensor, *shapes: tuple[int, ...]) -> Tensor:
    labels = colocated(operand(target), scores)
    if labels.dtype is not int64:
        raise TypeError(f"{op}: the target must hold integers, not {labels.dtype}; use long()")
    if labels._shape not in shapes:
        raise ValueError(f"{op}: the target must have shape {shapes[0]}, not {labels._shape}")
    return labels


@logged
@in_phase("loss")
def multilabel_soft_margin_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns the mean over the classes of the binary cross-entropy between logits (N, C) and a
    target of 0 and 1 in their shape. `weight` (C,) scales each class."""
    op = "multilabel_soft_margin_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    x, truth = paired(op, input, target, weight)
    terms = (truth - 1) * logsigmoid(-x) - truth * logsigmoid(x)
    return reduced(op, weighted(op, terms, weight).mean(-1), reduction)


def check_power(op: str, p: int) -> None:
    """Refuses a hinge that is neither plain nor squared."""
    if p not in (1, 2):
        raise ValueError(f"{op}: p must be 1 or 2, not {p}")


@logged
@in_phase("loss")
def multi_margin_loss(
    input: TensorLike,
    target: TensorLike,
    p: int = 1,
    margin: float = 1.0,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns the sum of `max(0, margin - right + wrong) ** p` over the wrong classes, divided by
    C.

    The scores are (N, C) or (C,), and the labels (N,) or one. `weight` (C,) scales by the label.
    """
    op = "multi_margin_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    check_power(op, p)
    scores = _class_scores(op, input, target)
    *rows, classes = scores._shape
    labels = _labels(op, target, scores, tuple(rows), tuple(rows) or (1,))
    labels = _core.checked_index(op, labels, classes, False)._reshape([*rows, 1])
    hinges = (margin - scores.gather(-1, labels) + scores).relu()
    terms = ops.where(labels == counting(classes, scores), 0, hinges**p).mean(-1)
    if weight is not None:
        scales = colocated(converted(weight, scores.dtype), scores)
        if scales._shape != (classes,):
            raise ValueError(f"{op}: weight must have shape ({classes},), not {scales._shape}")
        terms = terms * scales[labels].squeeze(-1)
    return reduced(op, terms, reduction)


@logged
@in_phase("loss")
def multilabel_margin_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns the sum of `max(0, 1 - right + wrong)` over all such pairs of classes, divided by C.

    The scores are (N, C) or (C,). The target has their shape, and lists a row's right classes up to
    its first -1.
    """
    op = "multilabel_margin_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    scores = _class_scores(op, input, target)
    labels, classes = _labels(op, target, scores, scores._shape), scores.size(-1)
    is_listed = (labels < 0).cumsum(-1) == 0
    labels = _core.checked_index(op, ops.where(is_listed, labels, 0), classes, False)
    is_wrong = ops.zeros_like(labels).scatter_add(-1, labels, is_listed.long()) == 0
    hinges = (1 - scores.gather(-1, labels).unsqueeze(-1) + scores.unsqueeze(-2)).relu()
    pairs = ops.where(is_listed.unsqueeze(-1) & is_wrong.unsqueeze(-2), hinges, 0)
    return reduced(op, pairs.sum((-2, -1)) / classes, reduction)


@in_phase("loss")
def triplet_margin_with_distance_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    *,
    distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
    margin: float = 1.0,
    swap: bool = False,
    reduction: str = "mean",
) -> Tensor:
    """As `triplet_margin_loss`, with any function that gives the distances (N,) of two batches
    (N, ...). By default that is `pairwise_distance`."""
    op = "triplet_margin_with_distance_loss"
    checked_reduction(op, reduction)
    if not margin > 0:
        raise ValueError(f"{op}: margin must be positive, not {margin}")
    a, p, n = map(operand, (anchor, positive, negative))
    if not a.ndim == p.ndim == n.ndim:
        raise ValueError(f"{op}: shapes {a._shape}, {p._shape} and {n._shape} differ in rank")
    distance = pairwise_distance if distance_function is None else distance_function
    near, far = distance(a, p), distance(a, n)
    if swap:
        far = ops.minimum(far, distance(p, n))
    return reduced(op, ops.clamp(margin + near - far, min=0), reduction)


publish(
    "replaygrad.nn.functional",
    hinge_embedding_loss,
    multi_margin_loss,
    multilabel_margin_loss,
    multilabel_soft_margin_loss,
    soft_margin_loss,
    triplet_margin_with_distance_loss,
)
