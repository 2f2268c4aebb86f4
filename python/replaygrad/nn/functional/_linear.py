"""Dense layers."""

from ... import _core
from ..._convert import operand
from ..._tensor import Tensor, TensorLike
from ._input import floats

__all__ = ["bilinear", "linear"]


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """Maps (..., in) to (..., out), with `weight` (out, in) and `bias` (out,)."""
    return _core.linear(input, weight, bias)


def bilinear(
    input1: TensorLike, input2: TensorLike, weight: TensorLike, bias: TensorLike | None = None
) -> Tensor:
    """Maps (..., in1) and (..., in2) to (..., out), with `weight` (out, in1, in2)."""
    forms = operand(weight)
    a, b = floats("bilinear", input1, forms), floats("bilinear", input2, forms)
    sizes = a._shape[-1:] + b._shape[-1:]
    if forms.ndim != 3 or sizes != forms._shape[1:] or a._shape[:-1] != b._shape[:-1]:
        raise ValueError(
            "bilinear: expected inputs (..., in1) and (..., in2) and a weight (out, in1, in2), got "
            f"{a._shape}, {b._shape} and {forms._shape}"
        )
    return linear((a.unsqueeze(-1) * b.unsqueeze(-2)).flatten(-2), forms.flatten(1), bias)
