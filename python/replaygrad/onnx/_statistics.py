"""The ONNX forms of norms, variances and distances."""

import math

from ._builder import Builder, Form
from ._combining import extreme, reduce
from ._graph import Node


def _norm_of(b: Builder, x: str, dtype: str, p: float, axes: list[int]) -> str:
    sizes, zero, one = b("Abs", x), b.number(0, dtype), b.number(1, dtype)
    if p == 0:
        return reduce(b, "ReduceSum", b("Where", b("Equal", x, zero), zero, one), axes)
    if p == 1:
        return reduce(b, "ReduceSum", sizes, axes)
    dominant = "ReduceMax" if p > 0 else "ReduceMin"
    if math.isinf(p):
        return extreme(b, dominant, sizes, dtype, axes)
    # Dividing by the dominant size keeps the powers in range.
    scale = reduce(b, dominant, sizes, axes)
    is_usable = b("And", b("Less", zero, scale), b("Less", scale, b.number(math.inf, dtype)))
    scale = b("Where", is_usable, scale, one)
    total = reduce(b, "ReduceSum", b("Pow", b("Div", sizes, scale), b.number(p, dtype)), axes)
    return b("Mul", scale, b("Pow", total, b.number(1 / p, dtype)))


def _norm(b: Builder, node: Node, x: str) -> str:
    return _norm_of(b, x, node.dtype, node.attributes["order"], node.attributes["over"]["axes"])


def _variance(b: Builder, node: Node, x: str) -> str:
    axes, zero = node.attributes["over"]["axes"], b.number(0, node.dtype)
    count = b.cast(
        b("ReduceProd", b.sizes([1, *(node.inputs[0].shape[i] for i in axes)])), node.dtype
    )
    count = b("Squeeze", count)
    # Taking the first element from the others leaves exact zeros where all are equal.
    first = (
        b("Slice", x, *(b.number([n] * len(axes)) for n in (0, 1)), b.number(axes)) if axes else x
    )
    first = reduce(b, "ReduceSum", first, axes)
    pivot = b("Where", b("Less", b("Abs", first), b.number(math.inf, node.dtype)), first, zero)
    shifted = b("Sub", x, pivot)
    shift = b("Div", reduce(b, "ReduceSum", shifted, axes), count)
    if node.op == "mean":
        return b("Add", pivot, shift)
    centred = b("Sub", shifted, shift)
    divisor = b("Max", b("Sub", count, b.number(node.attributes["correction"], node.dtype)), zero)
    if node.op == "std":
        return b("Div", _norm_of(b, centred, node.dtype, 2, axes), b("Sqrt", divisor))
    return b("Div", reduce(b, "ReduceSum", b("Mul", centred, centred), axes), divisor)


def _differences(b: Builder, first: str, second: str) -> str:
    """ONNX has no op that sums them without storing them, (..., m, n, d)."""
    return b("Sub", b("Unsqueeze", first, b.number([-2])), b("Unsqueeze", second, b.number([-3])))


def _cdist(b: Builder, node: Node, first: str, second: str) -> str:
    p, last = node.attributes["order"], [len(node.shape)]
    norms = _norm_of(b, _differences(b, first, second), node.dtype, p, last)
    return b("Squeeze", norms, b.number(last))


def _cdist_backward(b: Builder, node: Node, first: str, second: str, *pairs: str) -> str:
    p, zero = node.attributes["order"], b.number(0, node.dtype)
    grad, distance = (b("Unsqueeze", x, b.number([-1])) for x in pairs)
    difference = _differences(b, first, second)
    size = b("Abs", difference)
    if math.isinf(p):
        slope = b.cast(b("Equal", size, distance), node.dtype)
    else:
        slope = b("Pow", b("Div", size, distance), b.number(p - 1, node.dtype)) if p else zero
    term = b("Mul", b("Mul", slope, b("Sign", difference)), grad)
    is_flat = b("Equal", b("Min", size, distance), zero)
    return b("ReduceSum", b("Where", is_flat, zero, term), b.number([-2]), keepdims=0)


FORMS: dict[str, Form] = {
    "norm": _norm,
    "var": _variance,
    "std": _variance,
    "mean": _variance,
    "cdist": _cdist,
    "cdist_backward": _cdist_backward,
}
