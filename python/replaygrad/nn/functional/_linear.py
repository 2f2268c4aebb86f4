"""Dense layers."""

import functools
import math
from typing import Any

from ... import _core
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from ...autograd import Function
from ._input import floats

__all__ = ["bilinear", "linear"]

# The labels of both inputs, of the weight and of the result.
_BILINEAR = "bi", "bj", "oij", "bo"
# The numbers for each row of a batch that a slice of `bilinear` stores. Matrix products of this
# width run at full speed.
_SLICE_WIDTH = 512


def linear(input: TensorLike, weight: TensorLike, bias: TensorLike | None = None) -> Tensor:
    """Maps (..., in) to (..., out), with `weight` (out, in) and `bias` (out,)."""
    return _core.linear(input, weight, bias)


class _Contraction(Function):
    """The einsum of three of the `_BILINEAR` tensors that gives the fourth, as does each gradient.

    Any two of them multiply to a large tensor. So it goes in slices, and backward keeps none.
    """

    @staticmethod
    def forward(ctx: Any, labels: tuple[str, ...], *factors: Tensor) -> Tensor:
        ctx.labels = labels
        ctx.save_for_backward(*factors)
        *given, wanted = labels
        terms = list(zip(given, factors, strict=True))
        sizes = {x: size for text, f in terms for x, size in zip(text, f._shape, strict=True)}
        cut, second, _ = sorted("oij", key=sizes.__getitem__)
        step = max(_SLICE_WIDTH // max(sizes[second], 1), 1)

        def piece(start: int) -> Tensor:
            span = start, min(step, sizes[cut] - start)
            parts = [f.narrow(text.index(cut), *span) if cut in text else f for text, f in terms]
            return ops.einsum(f"{','.join(given)}->{wanted}", *parts)

        pieces = map(piece, range(0, max(sizes[cut], 1), step))
        if cut in wanted:
            return _core.cat(list(pieces), wanted.index(cut))
        return functools.reduce(ops.add, pieces)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        labels, tensors = ctx.labels, (*ctx.saved_tensors, grad)

        def gradient(i: int) -> Any:
            others = *labels[:i], *labels[i + 1 :]
            return _Contraction.apply((*others, labels[i]), *tensors[:i], *tensors[i + 1 :])

        return None, *(gradient(i) if ctx.needs_input_grad[i + 1] else None for i in range(3))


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
    stack, forms = a._shape[:-1], floats("bilinear", forms, a, b)
    a, b = (x._reshape([math.prod(stack), x._shape[-1]]) for x in (a, b))
    rows: Tensor = _Contraction.apply(_BILINEAR, a, b, forms)
    product = rows._reshape([*stack, len(forms)])
    if bias is None:
        return product
    shift = floats("bilinear", bias, product)
    if shift._shape not in ((), (1,), forms._shape[:1]):
        raise ValueError(f"bilinear: the bias must be {forms._shape[:1]}, not {shift._shape}")
    return product + shift
