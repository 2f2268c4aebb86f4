"""Functions of each element. Operands broadcast, and their dtypes promote as in PyTorch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .. import _core
from .._core import elementwise as _apply

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def _scaled(other: TensorLike, alpha: float) -> TensorLike:
    if type(alpha) is int and alpha == 1:
        return other
    return other * alpha if isinstance(other, int | float) else mul(other, alpha)


def add(input: TensorLike, other: TensorLike, *, alpha: float = 1) -> Tensor:
    """Returns `input + alpha * other`."""
    return _apply("add", input, _scaled(other, alpha))


def sub(input: TensorLike, other: TensorLike, *, alpha: float = 1) -> Tensor:
    """Returns `input - alpha * other`."""
    return _apply("sub", input, _scaled(other, alpha))


def pow(input: TensorLike, exponent: TensorLike) -> Tensor:
    """Returns `input ** exponent`."""
    return _core.power(input, exponent)


def square(input: TensorLike) -> Tensor:
    """Returns each element times itself."""
    return _core.power(input, 2)


def where(condition: TensorLike, input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input` where the bool `condition` holds, and `other` elsewhere."""
    return _apply("where", condition, input, other)


def clamp(
    input: TensorLike, min: TensorLike | None = None, max: TensorLike | None = None
) -> Tensor:
    """Limits each element to [min, max]. The gradient passes at the bounds too."""
    # `where` gives a tie's whole gradient to the input; the extremum passes on a NaN bound.
    if min is None:
        if max is None:
            raise ValueError("clamp needs min, max or both")
        return where(le(input, max), input, minimum(input, max))
    raised = where(ge(input, min), input, maximum(input, min))
    return raised if max is None else clamp(raised, max=max)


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


def div(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input / other`, as floats."""
    return _apply("div", input, other)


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
