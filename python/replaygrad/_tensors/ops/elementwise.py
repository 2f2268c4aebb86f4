"""Functions of each element. Operands broadcast, and their dtypes promote as in PyTorch."""

from __future__ import annotations

import builtins
import sys
from typing import TYPE_CHECKING

from ... import _core
from ..._base.shapes import integer, plain
from ..._core import elementwise as _apply
from ..convert import operand
from .fusion import fused
from .keywords import by_name, value_first

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def scaled(other: TensorLike, alpha: float) -> TensorLike:
    """Returns `alpha * other`. A Python number stays one, to promote as one."""
    if type(alpha) is int and alpha == 1:
        return other
    return plain(other) * plain(alpha) if isinstance(other, int | float) else mul(other, alpha)


@fused
def _with_scaled(op: str, input: TensorLike, other: TensorLike, alpha: float) -> Tensor:
    return _apply(op, input, scaled(other, alpha))


def _alpha_first(op: str, alpha: float, input: TensorLike, *given: TensorLike) -> Tensor:
    if type(alpha) is not int or alpha != 1:
        raise TypeError(f"{op} got alpha twice; give it by position or by name")
    return _with_scaled(op, input, given[-1], **by_name(op, ("alpha",), given[:-1]))


def add(input: TensorLike, other: TensorLike, *older: TensorLike, alpha: float = 1) -> Tensor:
    """Returns `input + alpha * other`. The older order `add(input, alpha, other)` works too."""
    if older:
        return _alpha_first("add", alpha, input, other, *older)
    if type(alpha) is int and alpha == 1:
        return _apply("add", input, other)
    return _with_scaled("add", input, other, alpha)


def sub(input: TensorLike, other: TensorLike, *older: TensorLike, alpha: float = 1) -> Tensor:
    """Returns `input - alpha * other`. The older order `sub(input, alpha, other)` works too."""
    if older:
        return _alpha_first("sub", alpha, input, other, *older)
    if type(alpha) is int and alpha == 1:
        return _apply("sub", input, other)
    return _with_scaled("sub", input, other, alpha)


def pow(input: TensorLike, exponent: TensorLike) -> Tensor:
    """Returns `input ** exponent`."""
    return _core.power(input, exponent)


def square(input: TensorLike) -> Tensor:
    """Returns each element times itself."""
    return _core.power(input, 2)


def where(condition: TensorLike, input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input` where the bool `condition` holds, and `other` elsewhere."""
    return _apply("where", condition, input, other)


@fused
def _between(input: TensorLike, min: TensorLike, max: TensorLike) -> Tensor:
    return clamp_max(clamp_min(input, min), max)


def clamp(
    input: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None
) -> Tensor:
    """Limits each element to [min, max]. The gradient passes at the bounds too."""
    if min is not None:
        return clamp_min(input, min) if max is None else _between(input, min, max)
    if max is None:
        raise ValueError("clamp needs min, max or both")
    return clamp_max(input, max)


def gt(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input > other`."""
    return _apply("lt", other, input)


def ge(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input >= other`."""
    return _apply("le", other, input)


def lt(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input < other`."""
    return _apply("lt", input, other)


def le(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input <= other`."""
    return _apply("le", input, other)


def eq(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input == other`."""
    return _apply("eq", input, other)


def ne(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input != other`."""
    return _apply("ne", input, other)


def mul(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input * other`."""
    return _apply("mul", input, other)


def div(input: TensorLike, other: TensorLike, *, rounding_mode: str | None = None) -> Tensor:
    """Returns `input / other` as floats, or rounded by "floor" or "trunc" in their own dtype."""
    if rounding_mode is None:
        return _apply("div", input, other)
    if rounding_mode not in ("floor", "trunc"):
        raise ValueError(f"div: rounding_mode is None, 'floor' or 'trunc', not {rounding_mode!r}")
    return (floor_divide if rounding_mode == "floor" else _truncated_quotient)(input, other)


@fused
def _truncated_quotient(input: TensorLike, other: TensorLike) -> Tensor:
    lower = floor_divide(input, other)
    if lower.is_floating_point():
        return trunc(div(input, other))
    return lower + (lt(lower, 0) & ne(mul(lower, other), input))


def maximum(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the larger of each pair, or NaN if either is."""
    return _apply("maximum", input, other)


def minimum(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the smaller of each pair, or NaN if either is."""
    return _apply("minimum", input, other)


def neg(input: TensorLike) -> Tensor:
    """Returns `-input`."""
    return _apply("neg", input)


def abs(input: TensorLike) -> Tensor:
    """Returns the absolute value."""
    return _apply("abs", input)


def exp(input: TensorLike) -> Tensor:
    """Returns `e ** input`."""
    return _apply("exp", input)


def log(input: TensorLike) -> Tensor:
    """Returns the natural logarithm."""
    return _apply("log", input)


def sqrt(input: TensorLike) -> Tensor:
    """Returns the square root."""
    return _apply("sqrt", input)


def sin(input: TensorLike) -> Tensor:
    """Returns the sine."""
    return _apply("sin", input)


def cos(input: TensorLike) -> Tensor:
    """Returns the cosine."""
    return _apply("cos", input)


def tanh(input: TensorLike) -> Tensor:
    """Returns the hyperbolic tangent."""
    return _apply("tanh", input)


def sigmoid(input: TensorLike) -> Tensor:
    """Returns `1 / (1 + exp(-input))`."""
    return _apply("sigmoid", input)


def relu(input: TensorLike) -> Tensor:
    """Returns `max(input, 0)`, and NaN for NaN."""
    return _apply("relu", input)


def floor_divide(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input / other`, rounded down."""
    return _apply("floor_divide", input, other)


def remainder(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input % other`, which has the sign of `other`."""
    return _apply("remainder", input, other)


@fused
def fmod(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the remainder that has the sign of `input`."""
    if not any(operand(part).is_floating_point() for part in (input, other)):
        rest = remainder(input, other)
        return where(ne(rest, 0) & ne(lt(input, 0), lt(rest, 0)), sub(rest, other), rest)
    divisor = builtins.abs(other) if isinstance(other, int | float) else abs(other)
    is_negative = lt(input, 0)
    rest = remainder(where(is_negative, neg(input), input), divisor)
    return where(is_negative, neg(rest), rest)


def reciprocal(input: TensorLike) -> Tensor:
    """Returns `1 / input`."""
    return _apply("div", 1, input)


@fused
def rsqrt(input: TensorLike) -> Tensor:
    """Returns `1 / sqrt(input)`."""
    return reciprocal(sqrt(input))


def sign(input: TensorLike) -> Tensor:
    """Returns -1, 0 or 1, by the sign of each element."""
    return _apply("sign", input)


def floor(input: TensorLike) -> Tensor:
    """Rounds down."""
    return _apply("floor", input)


def ceil(input: TensorLike) -> Tensor:
    """Rounds up."""
    return _apply("ceil", input)


def trunc(input: TensorLike) -> Tensor:
    """Rounds toward zero."""
    return _apply("trunc", input)


@fused
def frac(input: TensorLike) -> Tensor:
    """Returns the part after the point, with the sign of `input`."""
    return sub(input, trunc(input))


def round(input: TensorLike, *, decimals: int = 0) -> Tensor:
    """Rounds to `decimals` places. A half goes to the even neighbour."""
    if decimals == 0:
        return _apply("round", input)
    if builtins.abs(integer("round", "decimals", decimals)) > sys.float_info.max_10_exp:
        raise ValueError(f"round: no float has {decimals} decimal places")
    return _rounded(input, decimals)


@fused
def _rounded(input: TensorLike, decimals: int) -> Tensor:
    scale = 10.0 ** builtins.abs(decimals)
    there, back = (mul, div) if decimals > 0 else (div, mul)
    return back(_apply("round", there(input, scale)), scale)


def expm1(input: TensorLike) -> Tensor:
    """Returns `exp(input) - 1`, accurately near zero."""
    return _apply("expm1", input)


def log1p(input: TensorLike) -> Tensor:
    """Returns `log(1 + input)`, accurately near zero."""
    return _apply("log1p", input)


def erf(input: TensorLike) -> Tensor:
    """Returns the error function."""
    return _apply("erf", input)


def clamp_min(input: TensorLike, min: TensorLike) -> Tensor:
    """Raises each element to at least `min`."""
    return _apply("clamp_min", input, min)


def clamp_max(input: TensorLike, max: TensorLike) -> Tensor:
    """Lowers each element to at most `max`."""
    return _apply("clamp_max", input, max)


@value_first
@fused
def addcmul(
    input: TensorLike, tensor1: TensorLike, tensor2: TensorLike, *, value: float = 1
) -> Tensor:
    """Returns `input + value * tensor1 * tensor2`."""
    return add(input, mul(scaled(tensor1, value), tensor2))


@value_first
@fused
def addcdiv(
    input: TensorLike, tensor1: TensorLike, tensor2: TensorLike, *, value: float = 1
) -> Tensor:
    """Returns `input + value * tensor1 / tensor2`."""
    return add(input, div(scaled(tensor1, value), tensor2))


@fused
def lerp(input: TensorLike, end: TensorLike, weight: TensorLike) -> Tensor:
    """Returns `input + weight * (end - input)`, and exactly `end` at weight 1."""
    gap = sub(end, input)
    if type(weight) is float:
        return add(input, gap * weight) if weight < 0.5 else sub(end, gap * (1 - weight))
    rest = 1 - weight if isinstance(weight, int | float) else sub(1, weight)
    return where(lt(weight, 0.5), add(input, gap * weight), sub(end, gap * rest))
