"""The ONNX forms of the primitives that make, view, join and index tensors."""

from typing import Any

from ._builder import Builder, Form
from ._graph import Extent, Node, affine, terms


def _region(b: Builder, node: Node, x: str, view: dict[str, Any]) -> str:
    """Cuts a slice out of `x`, which has the shape of the node's first input."""
    pairs = enumerate(zip(view["Slice"], node.inputs[0].shape, strict=True))
    spans = {axis: span for axis, (span, extent) in pairs if span["len"] != extent}
    if not spans:
        return x
    steps = node.fixed([span["step"] for span in spans.values()])

    def end(span: dict[str, Extent], step: int) -> Extent:
        pairs = zip(terms(span["start"]), terms(span["len"]), strict=True)
        return affine(*(start + length * step for start, length in pairs))

    starts = b.sizes([span["start"] for span in spans.values()])
    ends = b.sizes(list(map(end, spans.values(), steps)))
    return b("Slice", x, starts, ends, b.number(list(spans)), b.number(steps))


def _update(b: Builder, node: Node, whole: str, part: str) -> str:
    """Scatters the part to the positions that the same slice takes from a grid of positions."""
    grid = b.reshape(b.count(b("Size", whole)), node.shape)
    positions = _region(b, node, grid, node.attributes["region"])
    flat = (b.reshape(value, [-1]) for value in (whole, positions, part))
    return b.reshape(b("ScatterElements", *flat), node.shape)


def _clamped(b: Builder, node: Node, index: str) -> str:
    slope, offset = terms(node.inputs[0].shape[node.axis])
    return b("Clip", index, b.number(0), b.size(affine(slope, offset - 1)))


def _gather(b: Builder, node: Node, data: str, index: str) -> str:
    axis, source = node.axis, node.inputs[1]
    if source.op == "expand":
        narrow = source.inputs[0]
        padded = (1,) * (len(node.shape) - len(narrow.shape)) + narrow.shape
        line = tuple(extent if i == axis else 1 for i, extent in enumerate(node.shape))
        others = [i for i in range(len(node.shape)) if i != axis]
        if padded == line and all(node.shape[i] == node.inputs[0].shape[i] for i in others):
            # Whole rows, as in an embedding, need only one index each.
            rows = b.reshape(b.names[narrow], [-1])
            return b("Gather", data, _clamped(b, node, rows), axis=axis)
    return b("GatherElements", data, _clamped(b, node, index), axis=axis)


def _scatter(reduction: str) -> Form:
    def form(b: Builder, node: Node, data: str, index: str, values: str) -> str:
        index, axis = _clamped(b, node, index), node.axis
        return b("ScatterElements", data, index, values, axis=axis, reduction=reduction)

    return form


def _check_index(b: Builder, node: Node, index: str) -> str:
    """Looks each index up in a range, which wraps a negative one and fails on a wrong one."""
    extent = node.attributes["extent"]
    if not node.attributes["wraps"]:
        index = b("Where", b("Less", index, b.number(0)), b.size(extent), index)
    return b("Gather", b.count(b.size(extent)), index)


FORMS: dict[str, Form] = {
    "constant": lambda b, node: b.constant(node.data, node.name),
    "batch": lambda b, _: b.size(affine(1, 0)),
    "range": lambda b, node: b.count(b.size(node.shape[0])),
    "to": lambda _, __, x: x,
    "reshape": lambda b, node, x: b.reshape(x, node.shape),
    "permute": lambda b, node, x: b("Transpose", x, perm=node.attributes["Permute"]),
    "expand": lambda b, node, x: b("Expand", x, b.sizes(node.shape)),
    "slice": lambda b, node, x: _region(b, node, x, node.attributes),
    "update": _update,
    "cat": lambda b, node, *x: b("Concat", *x, axis=node.axis),
    "gather": _gather,
    "scatter": _scatter("none"),
    "scatter_add": _scatter("add"),
    "check_index": _check_index,
}
