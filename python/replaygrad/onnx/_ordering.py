"""The ONNX forms of the primitives that run along one axis: scans, sorting and searching."""

from ._builder import Builder, Form
from ._combining import is_float, nans, ordered
from ._graph import Node


def _argsort(b: Builder, node: Node, x: str) -> str:
    axis, largest, source = node.axis, int(node.attributes["descending"]), node.inputs[0]
    if 0 in node.shape:
        # TopK of nothing crashes ONNX Runtime 1.18 to 1.20.
        return b("Expand", b.number(0), b.sizes(node.shape))
    start = b.sizes([node.attributes["first"]])
    end = b("Add", start, b.sizes([node.shape[axis]]))

    def order(keys: str, count: str) -> str:
        return b.several(2, "TopK", keys, count, axis=axis, largest=largest)[1]

    if is_float(source):
        # TopK is stable, so a second pass moves the NaNs to their end and keeps the rest in order.
        numbers = b("Where", b("IsNaN", x), b.number(0, source.dtype), x)
        first = order(numbers, b.sizes([source.shape[axis]]))
        second = order(b("GatherElements", nans(b, x), first, axis=axis), end)
        leading = b("GatherElements", first, second, axis=axis)
    else:
        leading = order(ordered(b, node, x), end)
    return (
        b("Slice", leading, start, end, b.number([axis])) if node.attributes["first"] else leading
    )


def _searchsorted(b: Builder, node: Node, rows: str, values: str) -> str:
    (length,) = node.fixed(node.inputs[0].shape[-1:])
    rows, values = (ordered(b, node, x) for x in (rows, values))
    place = b("Expand", b.number(0), b.sizes(node.shape))
    for bit in reversed(range(length.bit_length())):
        further = b("Min", b("Add", place, b.number(1 << bit)), b.number(length))
        last = b("GatherElements", rows, b("Sub", further, b.number(1)), axis=-1)
        stops = b("Greater" if node.attributes["right"] else "GreaterOrEqual", last, values)
        place = b("Where", stops, place, further)
    return place


def _cumsum(b: Builder, node: Node, x: str) -> str:
    return b("CumSum", x, b.size(node.axis), reverse=int(node.attributes["reverse"]))


def _by_doubling(b: Builder, node: Node, totals: str, links: str | None = None) -> str:
    """Running products, or with `links` a recurrence. Each round doubles the run of elements that
    a total covers, and that a link spans."""
    axis, reverse = node.axis, node.attributes["reverse"]
    (length,) = node.fixed(node.shape[axis : axis + 1])

    def part(x: str, start: int, end: int) -> str:
        return b("Slice", x, b.number([start]), b.number([end]), b.number([axis]))

    def mirrored(x: str, first: int) -> str:
        return b("Gather", x, b.number([(first - i) % length for i in range(length)]), axis=axis)

    if reverse and links:
        totals, links = mirrored(totals, -1), mirrored(links, 0)
    for reach in (1 << bit for bit in range(max(length - 1, 0).bit_length())):
        own, earlier = part(totals, reach, length), part(totals, 0, length - reach)
        if links:
            joined = b("Add", own, b("Mul", part(links, reach, length), earlier))
            spans = b("Mul", part(links, reach, length), part(links, 0, length - reach))
            links = b("Concat", part(links, 0, reach), spans, axis=axis)
        else:
            joined = b("Mul", own, earlier)
        totals = b("Concat", part(totals, 0, reach), joined, axis=axis)
    return mirrored(totals, -1) if reverse else totals


FORMS: dict[str, Form] = {
    "cumsum": _cumsum,
    "cumprod": _by_doubling,
    "recurrence": _by_doubling,
    "argsort": _argsort,
    "searchsorted": _searchsorted,
}
