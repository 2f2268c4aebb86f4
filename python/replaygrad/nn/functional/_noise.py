"""Random regularisers other than plain dropout."""

from ..._base.publishing import publish
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from ._activation import _SELU_ALPHA, _SELU_SCALE, _leaky_relu, applied
from ._dropout import check_probability
from ._input import floats

# What SELU gives for a very negative input.
_SATURATED = -_SELU_ALPHA * _SELU_SCALE


def _saturated(x: Tensor, is_kept: Tensor, p: float) -> Tensor:
    scale = ((1 - p) * (1 + p * _SATURATED**2)) ** -0.5 if p < 1 else 0
    return (ops.where(is_kept, x, _SATURATED) - p * _SATURATED) * scale


def _alpha_dropped(op: str, x: Tensor, p: float, training: bool, inplace: bool, own: int) -> Tensor:
    """The dimensions after the first `own` are dropped or kept together."""
    check_probability(op, p)
    if not training or p == 0:
        return x
    is_kept = ops.rand(x._shape[:own] + (1,) * (x.ndim - own), device=x.device) >= p
    return applied(_saturated, floats(op, x), inplace, is_kept, p)


def alpha_dropout(
    input: TensorLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """While `training`, sets each element to SELU's lowest value with probability `p`, and then
    restores a mean of 0 and a variance of 1."""
    x = operand(input)
    return _alpha_dropped("alpha_dropout", x, p, training, inplace, x.ndim)


def feature_alpha_dropout(
    input: TensorLike, p: float = 0.5, training: bool = False, inplace: bool = False
) -> Tensor:
    """As `alpha_dropout`, for whole channels of (N, C, ...)."""
    x = operand(input)
    if x.ndim < 2:
        raise ValueError(f"feature_alpha_dropout: expected an input (N, C, ...), got {x._shape}")
    return _alpha_dropped("feature_alpha_dropout", x, p, training, inplace, 2)


def rrelu(
    input: TensorLike,
    lower: float = 1.0 / 8,
    upper: float = 1.0 / 3,
    training: bool = False,
    inplace: bool = False,
) -> Tensor:
    """A leaky ReLU that, while `training`, draws each element's slope from [lower, upper], and
    otherwise takes their middle."""
    if not lower <= upper:
        raise ValueError(f"rrelu: lower {lower} must be at most upper {upper}; swap them")
    x = floats("rrelu", input)
    share = ops.rand_like(x) if training else 0.5
    return applied(_leaky_relu, x, inplace, lower + (upper - lower) * share)


publish("replaygrad.nn.functional", alpha_dropout, feature_alpha_dropout, rrelu)
