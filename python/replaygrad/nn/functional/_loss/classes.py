"""Losses for predicted classes and probabilities."""

import numpy as np

from .... import _core
from ...._base.call_log import logged
from ...._base.dtypes import int64
from ...._base.phases import in_phase
from ...._base.shapes import integer
from ...._tensors import ops
from ...._tensors.convert import operand
from ...._tensors.ops.conversion import converted
from ...._tensors.ops.fusion import fused
from ...._tensors.tensor import Tensor, TensorLike
from .terms import (
    REDUCTIONS,
    broadcastable,
    checked_reduction,
    need_rows,
    paired,
    predicted,
    reduced,
    weighted,
)

# PyTorch's floors for the logarithms in `binary_cross_entropy`, and for its gradient's divisor.
_LEAST_LOG, _LEAST_VARIANCE = -100.0, float(np.float32(1e-12))


def class_axis_of(op: str, scores: Tensor) -> int:
    axis = int(scores.ndim > 1)
    if not scores.ndim or not scores._shape[axis]:
        raise ValueError(f"{op}: the input must be (N, classes, ...), not {scores._shape}")
    return axis


def _class_weights(op: str, weight: TensorLike, scores: Tensor) -> Tensor:
    """Returns one weight for each class, in a shape that broadcasts to that of `scores`."""
    axis, weight = class_axis_of(op, scores), converted(weight, scores.dtype)
    if weight._shape != scores._shape[axis : axis + 1]:
        raise ValueError(
            f"{op}: weight has shape {weight._shape}, but the input has {scores._shape[axis]} "
            "classes; give one weight for each"
        )
    return weight.reshape([-1] + [1] * (scores.ndim - axis - 1))


def _rows_of(scores: Tensor, axis: int) -> tuple[int, ...]:
    return scores._shape[:axis] + scores._shape[axis + 1 :]


def loss_from_labels(
    op: str, scores: Tensor, labels: Tensor, weight: Tensor | None, ignored: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns, for each row, its class, whether it counts, and its weight, which is 0 if not."""
    axis = class_axis_of(op, scores)
    rows = _rows_of(scores, axis)
    if labels._shape != rows:
        raise ValueError(
            f"{op}: the target has shape {labels._shape}, but an input of shape {scores._shape} "
            f"needs class indices of shape {rows}"
        )
    if labels.dtype is not int64:
        raise TypeError(
            f"{op}: class indices must be integers, not {labels.dtype}; convert them with long() "
            "or astype(int)"
        )
    counts = labels != ignored
    classes = _core.checked_index(op, ops.where(counts, labels, 0), scores._shape[axis], False)
    if weight is None:
        return classes, counts, converted(counts, scores.dtype)
    shares = _core.gather(weight.flatten(), 0, classes.flatten()).reshape(rows)
    return classes, counts, ops.where(counts, shares, 0)


@logged
@in_phase("loss")
def nll_loss(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns minus the log-probability, from (N, C, ...) or (C,), of each class in `target`.

    `target` is (N, ...), and a row whose class is `ignore_index` counts for nothing. `weight` (C,)
    scales each row by its class, and a mean then divides by the rows' total weight.
    """
    op = "nll_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    scores, ignored = (
        predicted(op, input, target, weight),
        integer(op, "ignore_index", ignore_index),
    )
    weight = None if weight is None else _class_weights(op, weight, scores)
    axis, labels = class_axis_of(op, scores), operand(target)
    is_plain = weight is None and ignored < 0 and labels._shape == _rows_of(scores, axis)
    if is_plain and _core.is_known_below(labels, scores._shape[axis]):
        # No row is ignored. A clone keeps the labels for backward, whatever becomes of them.
        places = labels.clone()._view([*labels._shape[:axis], 1, *labels._shape[axis:]])
        return reduced(op, -_core.gather(scores, axis, places)._view(labels._shape), reduction)
    classes, counts, shares = loss_from_labels(op, scores, labels, weight, ignored)
    picked = _core.gather(scores, axis, classes.unsqueeze(axis)).squeeze(axis)
    terms = ops.where(counts, -picked, 0)
    return reduced(op, terms if weight is None else terms * shares, reduction, shares)


@logged
@in_phase("loss")
def cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """Returns the cross-entropy of logits (N, C, ...) or (C,).

    `target` holds class indices, (N, ...), or one-hot rows or probabilities, (N, C, ...). A row
    whose index is `ignore_index` counts for nothing. `weight` (C,) scales each class; with indices,
    a mean then divides by the rows' total weight. `label_smoothing` is the share of each target
    that is spread evenly over the classes.
    """
    op = "cross_entropy"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    logits, ignored = (
        predicted(op, input, target, weight),
        integer(op, "ignore_index", ignore_index),
    )
    if weight is None and label_smoothing == 0 and ignored < 0:
        return _core.cross_entropy(logits, target, ignored, reduction)
    if not 0 <= label_smoothing <= 1:
        raise ValueError(f"{op}: label_smoothing must be from 0 to 1, not {label_smoothing}")
    axis, labels = class_axis_of(op, logits), operand(target)
    even = label_smoothing / logits._shape[axis]
    weight = None if weight is None else _class_weights(op, weight, logits)

    if labels._shape == logits._shape:
        if ignored >= 0:
            raise ValueError(
                f"{op}: ignore_index={ignored} needs class indices, but the target holds a "
                "probability for each class; pass target.argmax(1)"
            )
        mixed = converted(target, logits.dtype) * (1 - label_smoothing) + even
        mixed = mixed if weight is None else mixed * weight
        return _core.cross_entropy(logits, mixed, ignored, reduction)
    if weight is None and not label_smoothing:
        return _core.cross_entropy(logits, labels, ignored, reduction)

    _, counts, shares = loss_from_labels(op, logits, labels, weight, ignored)
    terms = _core.cross_entropy(logits, labels, ignored, "none") * shares
    if label_smoothing:
        logs = logits.log_softmax(axis)
        total = (logs if weight is None else logs * weight).sum(axis)
        terms = terms * (1 - label_smoothing) - ops.where(counts, total, 0) * even
    return reduced(op, terms, reduction, shares)


def _floored_logs(probs: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the logarithms of `probs` and of `1 - probs`, with finite gradients at 0 and 1."""
    never, always = probs == 0, probs == 1
    log_yes = ops.where(never, _LEAST_LOG, ops.where(never, 1, probs).log())
    log_no = ops.where(always, _LEAST_LOG, ops.where(always, 0, -probs).log1p())
    return log_yes.clamp(min=_LEAST_LOG), log_no


@logged
@in_phase("loss")
def binary_cross_entropy(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns the cross-entropy of probabilities against a `target` of their shape, in [0, 1].

    `weight` scales each term. No term exceeds 100.
    """
    op = "binary_cross_entropy"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    probs, targets = paired(op, input, target, weight)
    _core.require(
        (probs >= 0) & (probs <= 1),
        f"{op}: the input holds NaN or a value outside [0, 1]; for logits, use {op}_with_logits",
    )
    _core.require((targets >= 0) & (targets <= 1), f"{op}: the target must lie within [0, 1]")
    return _binary_cross_entropy(probs, targets, weight, reduction)


@fused
def _binary_cross_entropy(
    probs: Tensor, targets: Tensor, weight: TensorLike | None, reduction: str
) -> Tensor:
    op, is_truth_tracked = "binary_cross_entropy", targets.requires_grad

    # The floors would cut off the gradient just where a prediction is the most wrong.
    def rule(grads: list[Tensor | None], kept: list[Tensor]) -> list[Tensor | None]:
        (grad,), (probs, targets) = grads, kept
        assert grad is not None
        grad_probs = grad * (probs - targets) / (probs * (1 - probs)).clamp(min=_LEAST_VARIANCE)
        if not is_truth_tracked:
            return [grad_probs, None]
        log_yes, log_no = _floored_logs(probs)
        return [grad_probs, grad * (log_no - log_yes)]

    (log_yes, log_no), fixed = _floored_logs(probs.detach()), targets.detach()
    terms = (fixed - 1) * log_no - fixed * log_yes
    (terms,) = _core.attach_rule(rule, [probs, targets], [terms], [(False, 0), (False, 1)])
    return reduced(op, weighted(op, terms, weight), reduction)


@logged
@in_phase("loss")
@fused
def binary_cross_entropy_with_logits(
    input: TensorLike,
    target: TensorLike,
    weight: TensorLike | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: TensorLike | None = None,
) -> Tensor:
    """Returns the cross-entropy of `sigmoid(input)` against a `target` of its shape.

    `weight` scales each term, and `pos_weight` the part of it for the positive class.
    """
    op = "binary_cross_entropy_with_logits"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    logits, yes = paired(op, input, target, weight, pos_weight)
    no, is_low = 1 - yes, logits < 0
    # `abs` and `relu` would both lose their slope at 0, where the loss is smooth.
    tail = ops.where(is_low, logits, -logits).exp().log1p()
    if pos_weight is not None:
        yes = yes * broadcastable(op, "pos_weight", pos_weight, logits)
        tail = tail * (yes + no)
    terms = logits * ops.where(is_low, -yes, no) + tail
    return reduced(op, weighted(op, terms, weight), reduction)


@logged
@in_phase("loss")
@fused
def kl_div(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """Returns `target * (log(target) - input)`, for log-probabilities `input` of the same shape.

    With `log_target`, the target holds logarithms too. The reduction "batchmean" divides the sum
    by the first size, which gives the mean divergence of a batch; "mean" divides by all sizes.
    """
    reduction = checked_reduction(
        "kl_div", reduction, size_average, reduce, (*REDUCTIONS, "batchmean")
    )
    logs, target = paired("kl_div", input, target)
    probs = target.exp() if log_target else target
    # An impossible outcome adds nothing, even if the input rules it out as well.
    never = probs == 0
    ratio = (target if log_target else ops.where(never, 1, target).log()) - logs
    terms = probs * ops.where(never, 0, ratio)
    if reduction != "batchmean":
        return reduced("kl_div", terms, reduction)
    need_rows("kl_div", terms)
    return terms.sum() / (len(terms) if terms.ndim else 1)
