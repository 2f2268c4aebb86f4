"""The ONNX forms of the primitives that combine elements: reductions, products and windows."""

import math

from ._builder import Builder, Form
from ._graph import Node, Windows


def is_float(node: Node) -> bool:
    return node.dtype.startswith("float")


def ordered(b: Builder, node: Node, x: str) -> str:
    """ONNX orders only numbers."""
    return b.cast(x, "int64") if node.inputs[0].dtype == "bool" else x


def nans(b: Builder, x: str) -> str:
    """1 for NaN, and else 0. ONNX leaves open how NaN compares, and for us it wins."""
    return b.cast(b("IsNaN", x), "float32")


def reduce(b: Builder, op: str, x: str, axes: list[int]) -> str:
    return b(op, x, b.number(axes)) if axes else x


def extreme(b: Builder, op: str, x: str, dtype: str, axes: list[int]) -> str:
    """The largest or the smallest of some floats, or NaN if there is one."""
    has_nan = b.cast(reduce(b, "ReduceMax", nans(b, x), axes), "bool")
    return b("Where", has_nan, b.number(math.nan, dtype), reduce(b, op, x, axes))


def _extreme(op: str) -> Form:
    def form(b: Builder, node: Node, x: str) -> str:
        axes = node.attributes["axes"]
        if is_float(node):
            return extreme(b, op, x, node.dtype, axes)
        return b.cast(reduce(b, op, ordered(b, node, x), axes), node.dtype)

    return form


def _position(op: str) -> Form:
    def form(b: Builder, node: Node, x: str) -> str:
        axes = node.attributes["axes"]
        if not axes or 0 in node.shape:
            return b("Expand", b.number(0), b.sizes(node.shape))
        if not is_float(node.inputs[0]):
            # ONNX Runtime 1.18 has neither op for int64. TopK takes the first of equals too.
            best = {"axis": axes[0], "largest": int(op == "ArgMax")}
            return b.several(2, "TopK", ordered(b, node, x), b.number([1]), **best)[1]
        has_nan = b.cast(reduce(b, "ReduceMax", nans(b, x), axes), "bool")
        return b("Where", has_nan, b("ArgMax", nans(b, x), axis=axes[0]), b(op, x, axis=axes[0]))

    return form


def _nansum(b: Builder, node: Node, x: str) -> str:
    numbers = b("Where", b("IsNaN", x), b.number(0, node.dtype), x)
    return reduce(b, "ReduceSum", numbers, node.attributes["axes"])


def _product(b: Builder, node: Node, x: str) -> str:
    """Floats are multiplied in double precision, where partial products stay in range."""
    wide = b.cast(x, "float64") if is_float(node) else x
    return b.cast(reduce(b, "ReduceProd", wide, node.attributes["axes"]), node.dtype)


def _matmul(b: Builder, node: Node, x: str, y: str) -> str:
    if node.inputs[0].shape[-1] == 0:
        # ONNX Runtime 1.18 leaves the result of an empty sum unwritten.
        return b("Expand", b.number(0, node.dtype), b.sizes(node.shape))
    return b("MatMul", x, y)


def _conv(b: Builder, node: Node, x: str, weight: str) -> str:
    w = Windows.of(node)
    pads = w.before + w.after
    return b("Conv", x, weight, strides=w.stride, pads=pads, dilations=w.dilation, group=w.groups)


def _conv_transpose(b: Builder, node: Node, x: str, weight: str) -> str:
    w = Windows.of(node)
    options = {"strides": w.stride, "dilations": w.dilation, "group": w.groups}
    if min(w.beyond) >= 0:
        return b("ConvTranspose", x, weight, pads=w.before + w.beyond, **options)
    # The result goes on past the last window. Negative padding crops.
    pads = [0, 0, *(-n for n in w.before), 0, 0, *(-n for n in w.beyond)]
    return b("Pad", b("ConvTranspose", x, weight, **options), b.number(pads))


def _max_pool(b: Builder, node: Node, x: str) -> str:
    w, source = Windows.of(node), node.inputs[0]
    (height, width), pads, (top, left) = node.fixed(source.shape[2:]), w.before + w.after, (0, 0)
    columns = width
    if any(pad >= taps for pad, taps in zip(pads, w.taps * 2, strict=True)):
        # ONNX Runtime takes no padding as wide as the window's taps, which dilation can ask for.
        lowest = b.number(-math.inf, source.dtype)
        x = b("Pad", x, b.number([0, 0, *w.before, 0, 0, *w.after]), lowest)
        (top, left), pads = w.before, [0] * 4
        height, columns = height + top + w.after[0], width + left + w.after[1]
    options = {"kernel_shape": w.taps, "strides": w.stride, "pads": pads, "dilations": w.dilation}
    if node.op == "max_pool2d":
        return b("MaxPool", x, **options)
    # ONNX counts positions through the whole padded tensor, and we through one bare plane.
    place = b("Mod", b.several(2, "MaxPool", x, **options)[1], b.number(height * columns))
    rows = b("Mul", b("Div", place, b.number(columns)), b.number(width))
    within = b("Add", rows, b("Mod", place, b.number(columns)))
    return b("Sub", within, b.number(top * width + left))


def _cross_entropy(b: Builder, node: Node, logits: str, target: str) -> str:
    logs, zero = b("LogSoftmax", logits, axis=1), b.number(0, node.dtype)
    if node.attributes["targets"] == "Probabilities":
        return b("Neg", reduce(b, "ReduceSum", b("Mul", logs, target), [1]))
    labels = b.reshape(target, node.shape)
    is_ignored = b("Equal", labels, b.number(node.attributes["targets"]["Labels"]["ignore"]))
    # A negative label must fail, as one that is too large does.
    labels = b("Where", b("Less", labels, b.number(0)), b.size(node.inputs[0].shape[1]), labels)
    chosen = b("GatherElements", logs, b("Where", is_ignored, b.number(0), labels), axis=1)
    return b("Where", is_ignored, zero, b("Neg", chosen))


def _count_labels(b: Builder, node: Node, labels: str) -> str:
    counts = b("Not", b("Equal", labels, b.number(node.attributes["ignore"])))
    return b("ReduceSum", b.cast(counts, node.dtype), keepdims=0)


FORMS: dict[str, Form] = {
    "sum": lambda b, node, x: reduce(b, "ReduceSum", x, node.attributes["axes"]),
    "nansum": _nansum,
    "prod": _product,
    "amax": _extreme("ReduceMax"),
    "amin": _extreme("ReduceMin"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "softmax": lambda b, node, x: b("Softmax", x, axis=node.axis),
    "log_softmax": lambda b, node, x: b("LogSoftmax", x, axis=node.axis),
    "matmul": _matmul,
    "conv2d": _conv,
    "conv2d_backward_data": _conv_transpose,
    "max_pool2d": _max_pool,
    "max_pool2d_positions": _max_pool,
    "cross_entropy": _cross_entropy,
    "count_labels": _count_labels,
}
