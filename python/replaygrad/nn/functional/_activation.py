"""Activation functions. Each keeps its input's shape, unless it says otherwise."""

import math
import warnings
from collections.abc import Callable

from ..._base.dtypes import DTypeLike
from ..._base.shapes import axis
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.ops.fusion import fused, update
from ..._tensors.tensor import Tensor, TensorLike
from ._input import floats

__all__ = [
    "celu",
    "elu",
    "gelu",
    "glu",
    "gumbel_softmax",
    "hardshrink",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "leaky_relu",
    "log_softmax",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softmin",
    "softplus",
    "softshrink",
    "softsign",
    "tanh",
    "tanhshrink",
    "threshold",
]

# The constants that make zero mean and unit variance a fixed point (Klambauer et al., 2017).
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def applied(
    function: Callable[..., Tensor], input: TensorLike, inplace: bool, *settings: object
) -> Tensor:
    """Returns `function(input, *settings)`, which is written into the input if `inplace`."""
    tensor = operand(input)
    if not inplace:
        return function(tensor, *settings)
    update(tensor, function, *settings)
    return tensor


def relu(input: TensorLike, inplace: bool = False) -> Tensor:
    """Returns `max(input, 0)`."""
    return applied(ops.relu, input, inplace)


@fused
def _threshold(x: Tensor, threshold: float, value: float) -> Tensor:
    return ops.where(x <= threshold, value, x)


def threshold(input: TensorLike, threshold: float, value: float, inplace: bool = False) -> Tensor:
    """Returns `value` where the input is at most `threshold`, and the input elsewhere."""
    return applied(_threshold, input, inplace, threshold, value)


@fused
def _hardtanh(x: Tensor, low: float, high: float) -> Tensor:
    # A comparison just before its `where` joins it in one instruction.
    capped = ops.where(x >= high, high, x)
    return ops.where(x <= low, low, capped)


def hardtanh(
    input: TensorLike, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Limits the input to [min_val, max_val]. Unlike `clamp`, it has no gradient at the bounds."""
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} is above max_val {max_val}; swap them")
    return applied(_hardtanh, input, inplace, min_val, max_val)


def relu6(input: TensorLike, inplace: bool = False) -> Tensor:
    """Limits the input to [0, 6]."""
    return hardtanh(input, 0, 6, inplace)


@fused
def _leaky_relu(x: Tensor, slope: TensorLike) -> Tensor:
    return ops.where(x > 0, x, x * slope)


def leaky_relu(input: TensorLike, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """Returns the input where it is positive, and `negative_slope` times it elsewhere."""
    return applied(_leaky_relu, input, inplace, negative_slope)


def prelu(input: TensorLike, weight: TensorLike) -> Tensor:
    """A leaky ReLU of (N, C, ...) whose slopes are `weight`: (C,), or one for all channels."""
    slopes = operand(weight)
    x = floats("prelu", input, slopes)
    if slopes.numel() != 1 and (x.ndim < 2 or slopes._shape != x._shape[1:2]):
        raise ValueError(
            f"prelu: the weight {slopes._shape} does not fit the input {x._shape}; give one slope, "
            "or one for each channel of (N, C, ...)"
        )
    shape = [] if slopes.numel() == 1 else [-1] + [1] * (x.ndim - 2)
    return _leaky_relu(x, slopes.reshape(shape))


@fused
def _elu(x: Tensor, alpha: float) -> Tensor:
    is_positive = x > 0
    # An overflow in the branch that is not taken would still make the gradient NaN.
    return ops.where(is_positive, x, ops.where(is_positive, 0, x).expm1() * alpha)


def elu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Returns the input where it is positive, and `alpha * (exp(input) - 1)` elsewhere."""
    return applied(_elu, input, inplace, alpha)


@fused
def _celu(x: Tensor, alpha: float) -> Tensor:
    return ops.where(x > 0, x, (ops.where(x > 0, 0, x) / alpha).expm1() * alpha)


def celu(input: TensorLike, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """Returns the input where it is positive, and `alpha * (exp(input / alpha) - 1)` elsewhere."""
    if alpha == 0:
        raise ValueError("celu: alpha must not be 0; use relu")
    return applied(_celu, input, inplace, alpha)


@fused
def _selu(x: Tensor) -> Tensor:
    return _elu(x, _SELU_ALPHA) * _SELU_SCALE


def selu(input: TensorLike, inplace: bool = False) -> Tensor:
    """Returns the scaled `elu` of self-normalising networks."""
    return applied(_selu, input, inplace)


@fused
def gelu(input: TensorLike, approximate: str = "none") -> Tensor:
    """Returns `input * Φ(input)`, for the normal distribution's Φ or its "tanh" approximation."""
    x = operand(input)
    if approximate == "none":
        return x * ((x * math.sqrt(0.5)).erf() * 0.5 + 0.5)
    if approximate != "tanh":
        raise ValueError(f"gelu: approximate must be 'none' or 'tanh', not {approximate!r}")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel for negative u.
    slope = math.sqrt(8 / math.pi)
    return x * (x * (x * x * (0.044715 * slope) + slope)).sigmoid()


@fused
def _silu(x: Tensor) -> Tensor:
    return x * x.sigmoid()


def silu(input: TensorLike, inplace: bool = False) -> Tensor:
    """Returns `input * sigmoid(input)`."""
    return applied(_silu, input, inplace)


@fused
def _mish(x: Tensor) -> Tensor:
    return x * softplus(x).tanh()


def mish(input: TensorLike, inplace: bool = False) -> Tensor:
    """Returns `input * tanh(softplus(input))`."""
    return applied(_mish, input, inplace)


@fused
def _hardsigmoid(x: Tensor) -> Tensor:
    return relu6(x + 3) / 6


def hardsigmoid(input: TensorLike, inplace: bool = False) -> Tensor:
    """Returns `input / 6 + 1 / 2`, limited to [0, 1]."""
    return applied(_hardsigmoid, input, inplace)


@fused
def _hardswish(x: Tensor) -> Tensor:
    return x * hardsigmoid(x)


def hardswish(input: TensorLike, inplace: bool = False) -> Tensor:
    """Returns `input * hardsigmoid(input)`."""
    return applied(_hardswish, input, inplace)


def sigmoid(input: TensorLike) -> Tensor:
    """Returns `1 / (1 + exp(-input))`."""
    return ops.sigmoid(input)


def tanh(input: TensorLike) -> Tensor:
    """Returns the hyperbolic tangent."""
    return ops.tanh(input)


@fused
def softplus(input: TensorLike, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """Returns `log(1 + exp(beta * input)) / beta`, or the input where `beta * input` is above
    `threshold`."""
    x = operand(input)
    scaled = x * beta
    is_linear = scaled > threshold
    return ops.where(is_linear, x, ops.where(is_linear, 0, scaled).exp().log1p() / beta)


@fused
def logsigmoid(input: TensorLike) -> Tensor:
    """Returns `log(sigmoid(input))`, without its underflow."""
    x = operand(input)
    # Unlike `abs` and `minimum`, one shared choice of side gives the right derivatives at 0.
    is_negative = x < 0
    return ops.where(is_negative, x, 0) - ops.where(is_negative, x, -x).exp().log1p()


@fused
def softsign(input: TensorLike) -> Tensor:
    """Returns `input / (1 + |input|)`."""
    x = operand(input)
    return x / (x.abs() + 1)


@fused
def tanhshrink(input: TensorLike) -> Tensor:
    """Returns `input - tanh(input)`."""
    x = operand(input)
    return x - x.tanh()


@fused
def hardshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    """Returns zero within `lambd` of zero, and the input elsewhere."""
    x = operand(input)
    return ops.where(x.abs() <= lambd, 0, x)


@fused
def softshrink(input: TensorLike, lambd: float = 0.5) -> Tensor:
    """Moves each element toward zero by `lambd`, and no further than zero."""
    if lambd < 0:
        raise ValueError(f"softshrink: lambd must not be negative, but is {lambd}")
    x = operand(input)
    return ops.where(x.abs() <= lambd, 0, ops.where(x > 0, x - lambd, x + lambd))


@fused
def glu(input: TensorLike, dim: int = -1) -> Tensor:
    """Returns the first half along `dim` times the sigmoid of the second half."""
    x = operand(input)
    along = axis("glu", dim, x.ndim)
    if not x.ndim or x._shape[along] % 2:
        raise ValueError(f"glu: dimension {dim} of the input {x._shape} must have an even size")
    half = x._shape[along] // 2
    return x.narrow(along, 0, half) * x.narrow(along, half, half).sigmoid()


def _class_dim(op: str, tensor: Tensor, dim: int | None) -> int:
    if dim is None:
        dim = 0 if tensor.ndim in (0, 1, 3) else 1
        warnings.warn(f"{op}: no dim was given, so it is taken as {dim}; pass dim", stacklevel=3)
    return dim


def softmax(input: TensorLike, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Returns `exp(input)`, scaled to sum to 1 along `dim`."""
    return ops.softmax(input, _class_dim("softmax", operand(input), dim), dtype)


def softmin(input: TensorLike, dim: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Returns the `softmax` of `-input`."""
    x = operand(input)
    return ops.softmax(-x, _class_dim("softmin", x, dim), dtype)


def log_softmax(
    input: TensorLike, dim: int | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """Returns the logarithm of `softmax`, without its underflow."""
    return ops.log_softmax(input, _class_dim("log_softmax", operand(input), dim), dtype)


@fused
def _perturbed(x: Tensor, uniform: Tensor, tau: float) -> Tensor:
    # A draw of exactly 0 would give noise of -inf.
    return (x - (-uniform.clamp(min=1e-30).log()).log()) / tau


def gumbel_softmax(
    logits: TensorLike, tau: float = 1, hard: bool = False, *, dim: int = -1
) -> Tensor:
    """Draws a relaxed one-hot sample along `dim`, at temperature `tau`.

    A `hard` sample is exactly one-hot, and has the relaxed sample's gradient.
    """
    x = floats("gumbel_softmax", logits)
    soft = _perturbed(x, ops.rand_like(x), tau).softmax(dim)
    if not hard:
        return soft
    chosen = ops.zeros_like(soft).scatter(dim, soft.argmax(dim, keepdim=True), 1.0)
    return chosen + (soft - soft.detach())
