"""The ONNX forms of the elementwise primitives."""

import math

import numpy as np

from ._builder import Builder, Form
from ._graph import Node


def _direct(op: str, for_bools: str | None = None) -> Form:
    return lambda b, node, *x: b(for_bools if for_bools and node.dtype == "bool" else op, *x)


def _rounding(op: str) -> Form:
    return lambda b, node, x: x if node.dtype == "int64" else b(op, x)


def _ordering(op: str) -> Form:
    def form(b: Builder, node: Node, *x: str) -> str:
        is_bool = node.inputs[0].dtype == "bool"
        return b(op, *(b.cast(value, "int64") if is_bool else value for value in x))

    return form


def _extreme(op: str, comparison: str, for_bools: str) -> Form:
    def form(b: Builder, node: Node, x: str, y: str) -> str:
        if node.dtype == "int64":
            return b("Where", b(comparison, x, y), x, y)
        return b(for_bools if node.dtype == "bool" else op, x, y)

    return form


def _relu(b: Builder, node: Node, x: str) -> str:
    if node.dtype == "int64":
        return b("Where", b("Less", x, b.number(0)), b.number(0), x)
    return b("Relu", x)


def _sign(b: Builder, node: Node, x: str) -> str:
    """Unlike ONNX's, it gives 0 for NaN."""
    zero = b.number(0, node.dtype)
    return b("Sub", *(b.cast(b(op, x, zero), node.dtype) for op in ("Greater", "Less")))


def _expm1(b: Builder, node: Node, x: str) -> str:
    """Near 0 it is 2t / (1 - t) for t = tanh(x / 2), in which nothing cancels."""
    one, half = b.number(1, node.dtype), b.number(0.5, node.dtype)
    t = b("Tanh", b("Mul", x, half))
    near = b("Div", b("Add", t, t), b("Sub", one, t))
    return b("Where", b("Less", b("Abs", x), half), near, b("Sub", b("Exp", x), one))


def _log1p(b: Builder, node: Node, x: str) -> str:
    """Scales the logarithm by the share of x that survives the rounding of 1 + x."""
    one = b.number(1, node.dtype)
    total = b("Add", x, one)
    scale = b("Where", b("Greater", x, one), one, b("Div", x, b("Sub", total, one)))
    return b("Where", b("Equal", total, one), x, b("Mul", b("Log", total), scale))


def _logarithm(base: int) -> Form:
    """In double precision, so that a float32 power of the base gives a whole number."""

    def form(b: Builder, node: Node, x: str) -> str:
        natural = b("Log", b.cast(x, "float64"))
        return b.cast(b("Div", natural, b.number(math.log(base), "float64")), node.dtype)

    return form


def _nan_to_num(b: Builder, node: Node, x: str) -> str:
    largest = float(np.finfo(node.dtype).max)
    bounded = b("Clip", x, b.number(-largest, node.dtype), b.number(largest, node.dtype))
    return b("Where", b("IsNaN", x), b.number(0, node.dtype), bounded)


def _trunc(b: Builder, node: Node, x: str) -> str:
    if node.dtype == "int64":
        return x
    return b("Where", b("Less", x, b.number(0, node.dtype)), b("Ceil", x), b("Floor", x))


def _atan(b: Builder, node: Node, x: str) -> str:
    """ONNX Runtime has it in float32 alone. One step of Newton's method adds the other digits."""
    if node.dtype == "float32":
        return b("Atan", x)
    rough = b.cast(b("Atan", b.cast(x, "float32")), node.dtype)
    sine, cosine = b("Sin", rough), b("Cos", rough)
    miss = b("Div", b("Sub", b("Mul", x, cosine), sine), b("Add", b("Mul", x, sine), cosine))
    return b("Add", rough, miss)


def _atan2(b: Builder, node: Node, y: str, x: str) -> str:
    """Takes the angle in the first octant, and mirrors it."""
    zero, one = b.number(0, node.dtype), b.number(1, node.dtype)
    rise, run = b("Abs", y), b("Abs", x)
    # Min and Max of ONNX Runtime 1.18 can lose a NaN.
    is_steep = b("Greater", rise, run)
    ratio = b("Where", is_steep, b("Div", run, rise), b("Div", rise, run))
    angle = _atan(b, node, b("Where", b("Equal", rise, run), _sign(b, node, rise), ratio))

    def is_negative(value: str) -> str:
        return b("Or", b("Less", value, zero), b("Less", b("Div", one, value), zero))

    def mirrored(condition: str, total: float) -> str:
        return b("Where", condition, b("Sub", b.number(total, node.dtype), angle), angle)

    angle = mirrored(is_steep, math.pi / 2)
    angle = mirrored(is_negative(x), math.pi)
    return b("Mul", angle, b("Where", is_negative(y), b.number(-1, node.dtype), one))


def _remainder(b: Builder, node: Node, x: str, y: str) -> str:
    """It has the sign of the divisor, which ONNX offers only for integers."""
    if node.dtype == "int64":
        return b("Mod", x, y)
    rest, zero = b("Mod", x, y, fmod=1), b.number(0, node.dtype)
    opposed = b("Xor", b("Less", rest, zero), b("Less", y, zero))
    wraps = b("And", opposed, b("Not", b("Equal", rest, zero)))
    return b("Where", wraps, b("Add", rest, y), rest)


def _floor_divide(b: Builder, node: Node, x: str, y: str) -> str:
    exact = b("Div", b("Sub", x, _remainder(b, node, x, y)), y)
    if node.dtype == "int64":
        return exact
    is_extreme = b("Or", b("IsNaN", exact), b("IsInf", y))
    return b("Where", is_extreme, b("Floor", b("Div", x, y)), b("Round", exact))


def _relu_backward(b: Builder, node: Node, grad: str, output: str) -> str:
    zero = b.number(0, node.dtype)
    return b("Where", b("LessOrEqual", output, zero), zero, grad)


def _where(b: Builder, node: Node, condition: str, yes: str, no: str) -> str:
    if node.dtype == "bool":
        # ONNX Runtime has no Where for bools.
        return b("Or", b("And", condition, yes), b("And", b("Not", condition), no))
    return b("Where", condition, yes, no)


_SAME_NAME = "neg", "abs", "exp", "log", "sqrt", "sin", "cos", "tanh", "sigmoid", "erf"

FORMS: dict[str, Form] = {
    **{name: _direct(name.title()) for name in (*_SAME_NAME, "sub", "div", "pow")},
    "add": _direct("Add", "Or"),
    "mul": _direct("Mul", "And"),
    "bitwise_not": _direct("BitwiseNot", "Not"),
    "bitwise_and": _direct("BitwiseAnd", "And"),
    "bitwise_or": _direct("BitwiseOr", "Or"),
    "bitwise_xor": _direct("BitwiseXor", "Xor"),
    "floor": _rounding("Floor"),
    "ceil": _rounding("Ceil"),
    "trunc": _trunc,
    "round": _rounding("Round"),
    "eq": lambda b, _, x, y: b("Equal", x, y),
    "ne": lambda b, _, x, y: b("Not", b("Equal", x, y)),
    "lt": _ordering("Less"),
    "le": _ordering("LessOrEqual"),
    "maximum": _extreme("Max", "Greater", "Or"),
    "minimum": _extreme("Min", "Less", "And"),
    "clamp_min": _extreme("Max", "Greater", "Or"),
    "clamp_max": _extreme("Min", "Less", "And"),
    "exp2": lambda b, node, x: b("Pow", b.number(2, node.dtype), x),
    "atan2": _atan2,
    "cast": lambda b, node, x: b.cast(x, node.dtype),
    "relu": _relu,
    "sign": _sign,
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "nan_to_num": _nan_to_num,
    "remainder": _remainder,
    "floor_divide": _floor_divide,
    "gate": _relu_backward,
    "where": _where,
}
