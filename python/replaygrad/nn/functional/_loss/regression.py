"""Losses for predicted quantities."""

import math

from .... import _core
from ...._base.call_log import logged
from ...._base.phases import in_phase
from ...._tensors import ops
from ...._tensors.ops.conversion import converted
from ...._tensors.ops.fusion import fused
from ...._tensors.tensor import Tensor, TensorLike
from .terms import broadcastable, checked_reduction, paired, reduced, weighted


def _weighted_mean(op: str, terms: Tensor, weight: TensorLike | None, reduction: str) -> Tensor:
    if weight is None:
        return reduced(op, terms, reduction)
    shares = broadcastable(op, "weight", weight, terms).expand(terms._shape)
    return reduced(op, terms * shares, reduction, shares)


@logged
@in_phase("loss")
@fused
def mse_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: TensorLike | None = None,
) -> Tensor:
    """Returns the squared error between `input` and `target`, which have one shape.

    `weight` scales each term, and a mean then divides by the weights' sum.
    """
    reduction = checked_reduction("mse_loss", reduction, size_average, reduce)
    prediction, target = paired("mse_loss", input, target, weight)
    return _weighted_mean("mse_loss", (prediction - target).square(), weight, reduction)


@logged
@in_phase("loss")
@fused
def l1_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: TensorLike | None = None,
) -> Tensor:
    """Returns the absolute error between `input` and `target`, which have one shape.

    `weight` scales each term, and a mean then divides by the weights' sum.
    """
    reduction = checked_reduction("l1_loss", reduction, size_average, reduce)
    prediction, target = paired("l1_loss", input, target, weight)
    return _weighted_mean("l1_loss", (prediction - target).abs(), weight, reduction)


def _huber(error: Tensor, delta: float) -> Tensor:
    slope = error.clamp(-delta, delta)
    return slope * (error - slope / 2)


@logged
@in_phase("loss")
@fused
def huber_loss(
    input: TensorLike,
    target: TensorLike,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: TensorLike | None = None,
) -> Tensor:
    """Returns half the squared error up to an error of `delta`, and a straight line beyond it.

    `input` and `target` have one shape, and `weight` scales each term.
    """
    checked_reduction("huber_loss", reduction)
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    prediction, target = paired("huber_loss", input, target, weight)
    terms = weighted("huber_loss", _huber(prediction - target, delta), weight)
    return reduced("huber_loss", terms, reduction)


@logged
@in_phase("loss")
@fused
def smooth_l1_loss(
    input: TensorLike,
    target: TensorLike,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """Returns the absolute error of two tensors of one shape, rounded off within `beta` of 0."""
    reduction = checked_reduction("smooth_l1_loss", reduction, size_average, reduce)
    if not beta >= 0:
        raise ValueError(f"smooth_l1_loss: beta must not be negative, but is {beta}")
    prediction, target = paired("smooth_l1_loss", input, target)
    error = prediction - target
    return reduced("smooth_l1_loss", _huber(error, beta) / beta if beta else error.abs(), reduction)


@logged
@in_phase("loss")
def gaussian_nll_loss(
    input: TensorLike,
    target: TensorLike,
    var: TensorLike,
    full: bool = False,
    eps: float = 1e-6,
    reduction: str = "mean",
) -> Tensor:
    """Returns minus the log-density of `target` under normals of mean `input` and variance `var`.

    `var` is a number, or has the shape of the other two, with sizes of 1 or without the last
    dimension. It counts as at least `eps`. `full` includes the constant term.
    """
    op = "gaussian_nll_loss"
    checked_reduction(op, reduction)
    mean, target = paired(op, input, target, var)
    var = converted(var, mean.dtype)
    if mean.ndim and var._shape == mean._shape[:-1]:
        var = var.unsqueeze(-1)
    var = broadcastable(op, "var", var, mean)
    _core.require(~(var < 0), f"{op}: var holds a negative value; pass it through softplus or exp")
    return _gaussian_nll(mean, target, var, full, eps, reduction)


@fused
def _gaussian_nll(
    mean: Tensor, target: Tensor, var: Tensor, full: bool, eps: float, reduction: str
) -> Tensor:
    # The floor changes the value alone, so that a variance below it can still grow.
    var = ops.where(var < eps, var - var.detach() + eps, var)
    terms = (var.log() + (mean - target).square() / var) / 2
    terms = terms + math.log(math.tau) / 2 if full else terms
    return reduced("gaussian_nll_loss", terms, reduction)


@logged
@in_phase("loss")
@fused
def poisson_nll_loss(
    input: TensorLike,
    target: TensorLike,
    log_input: bool = True,
    full: bool = False,
    size_average: bool | None = None,
    eps: float = 1e-8,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns minus the log-probability of counts `target`, given log-rates of their shape.

    Without `log_input`, `input` holds rates, and `eps` keeps their logarithms finite. `full`
    includes Stirling's estimate of the term that depends on the counts alone.
    """
    reduction = checked_reduction("poisson_nll_loss", reduction, size_average, reduce)
    rate, count = paired("poisson_nll_loss", input, target)
    terms = rate.exp() - count * rate if log_input else rate - count * (rate + eps).log()
    if full:
        many = ops.where(count > 1, count, 1)
        stirling = many * many.log() - many + (many * math.tau).log() / 2
        terms = terms + ops.where(count > 1, stirling, 0)
    return reduced("poisson_nll_loss", terms, reduction)
