"""The ONNX forms of the primitives that make, view, join and index tensors."""

from ._builder import Builder, Form
from ._graph import Extent, Node, affine, terms


def _region(b: Builder, node: Node, x: str, shape: tuple[Extent, ...]) -> str:
    """Cuts `shape` out of `x`, at the starts and steps that are the node's attributes."""
    starts, steps = node.attributes[::2], node.fixed(node.attributes[1::2])
    axes = [axis for axis, extent in enumerate(shape) if extent != node.inputs[0].shape[axis]]
    if not axes:
        return x

    def end(axis: int) -> Extent:
        pairs = zip(terms(starts[axis]), terms(shape[axis]), strict=True)
        return affine(*(start + length * steps[axis] for start, length in pairs))

    first, last = b.sizes([starts[i] for i in axes]), b.sizes([end(i) for i in axes])
    return b("Slice", x, first, last, b.number(axes), b.number([steps[i] for i in axes]))


def _update(b: Builder, node: Node, whole: str, part: str) -> str:
    """Scatters the part to the positions that the same slice takes from a grid of positions."""
    grid = b.reshape(b.count(b("Size", whole)), node.shape)
    positions = _region(b, node, grid, node.inputs[1].shape)
    flat = (b.reshape(value, [-1]) for value in (whole, positions, part))
    return b.reshape(b("ScatterElements", *flat), node.shape)


def _clamped(b: Builder, node: Node, index: str) -> str:
    slope, offset = terms(node.inputs[0].shape[node.settings[0]])
    return b("Clip", index, b.number(0), b.size(affine(slope, offset - 1)))


def _gather(b: Builder, node: Node, data: str, index: str) -> str:
    (axis,), source = node.settings, node.inputs[1]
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
        index, axis = _clamped(b, node, index), node.settings[0]
        return b("ScatterElements", data, index, values, axis=axis, reduction=reduction)

    return form


def _check_index(b: Builder, node: Node, index: str) -> str:
    """Looks each index up in a range, which wraps a negative one and fails on a wrong one."""
    extent, wraps = node.attributes
    if not wraps:
        index = b("Where", b("Less", index, b.number(0)), b.size(extent), index)
    return b("Gather", b.count(b.size(extent)), index)


FORMS: dict[str, Form] = {
    "constant": lambda b, node: b.constant(node.data, node.name),
    "batch": lambda b, _: b.size(affine(1, 0)),
    "range": lambda b, node: b.count(b.size(node.shape[0])),
    "to": lambda _, __, x: x,
    "reshape": lambda b, node, x: b.reshape(x, node.shape),
    "permute": lambda b, node, x: b("Transpose", x, perm=node.settings),
    "expand": lambda b, node, x: b("Expand", x, b.sizes(node.shape)),
    "slice": lambda b, node, x: _region(b, node, x, node.shape),
    "update": _update,
    "cat": lambda b, node, *x: b("Concat", *x, axis=node.settings[0]),
    "gather": _gather,
    "scatter": _scatter("none"),
    "scatter_add": _scatter("add"),
    "check_index": _check_index,
}
