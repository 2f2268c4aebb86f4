"""Joining, cutting, repeating and reordering, and tensors made from ranges."""

from .row import Row, call, labels, mask

CUBE = (2, 3, 4)


def listed(name, *args, **kwargs):
    return lambda lib, *tensors: getattr(lib, name)(tensors, *args, **kwargs)


def method(name, *args, **kwargs):
    return lambda lib, x, *others: getattr(x, name)(*others, *args, **kwargs)


def pieces(function):
    """Weighs each of several results by its place, and by its shape."""

    def joined(lib, *tensors):
        parts = function(lib, *tensors)
        return lib.cat([p.reshape(-1) * (i + p.ndim + len(p)) for i, p in enumerate(parts)])

    return joined


RANGES = [(5,), (2, 9, 3), (5, -1, -2), (0,), (3.0,), (0, 1, 0.1), (-1, 1.5, 0.5)]

ROWS = [
    Row("cat", listed("cat", -2), CUBE, (2, 1, 4), (2, 0, 4)),
    Row("cat-mixed", listed("concat", axis=1), (2, 3), labels(4, 2, 1)),
    Row("cat-onto-nothing", listed("cat", 1), (0,), (2, 3)),
    Row("cat-permuted", lambda lib, x: lib.cat([x.T, x]), (3, 3)),
    *(Row(f"stack-{dim}", listed("stack", dim), (2, 3), (2, 3)) for dim in (0, 1, -1)),
    Row("stack-0d", listed("stack"), (), ()),
    *(
        Row(f"{op}-{len(shape)}d", listed(op), shape, shape)
        for op in ("hstack", "vstack", "column_stack")
        for shape in ((), (3,), (2, 3))
    ),
    Row("split", pieces(method("split", 3, -1)), CUBE),
    Row("split-sizes", pieces(call("split", [1, 0, 2], 1)), CUBE),
    Row("split-empty", pieces(call("split", 2, 1)), labels(3, 2, 0)),
    Row("chunk", pieces(call("chunk", 3, dim=2)), CUBE),
    Row("unbind", pieces(call("unbind", -2)), CUBE),
    Row("broadcast_tensors", pieces(call("broadcast_tensors")), (3, 1), (2,)),
    *(Row(f"meshgrid-{k}", pieces(call("meshgrid", indexing=k)), (2,), (3,)) for k in ("ij", "xy")),
    Row("narrow", call("narrow", -1, -3, 2), CUBE),
    Row("select", call("select", 1, -1), CUBE),
    Row("unflatten", call("unflatten", -1, (2, -1)), CUBE),
    Row("movedim", call("movedim", (0, -1), (1, 0)), CUBE),
    Row("broadcast_to", call("broadcast_to", (2, 3)), (3,)),
    Row("expand_as", method("expand_as"), (3, 1), CUBE),
    *(Row(op, method(op), (6, 4), CUBE) for op in ("view_as", "reshape_as")),
    Row("type_as", method("type_as"), labels(3, 4), (1,)),
    Row("repeat", method("repeat", 2, 1, 3), (2, 3)),
    Row("repeat-0d", method("repeat", 3), ()),
    Row("repeat-none", method("repeat", 0, 2), labels(3, 2, 1)),
    Row("repeat-permuted", lambda lib, x: x.mT.repeat(2, 2, 2), CUBE),
    Row("unfold", method("unfold", -2, 3, 2), (2, 8, 3)),
    Row("unfold-gaps", method("unfold", 1, 2, 3), (2, 8, 3)),
    Row("unfold-touching", method("unfold", 1, 3, 3), (2, 8, 3)),
    Row("unfold-one", method("unfold", 1, 7, 2), (2, 8, 3)),
    Row("type", lambda lib, n: n.type(lib.DoubleTensor) + n.type(lib.float32), labels(3, 4)),
    Row("tile", call("tile", (2,)), CUBE),
    Row("repeat_interleave", call("repeat_interleave", 2, dim=-2), CUBE),
    Row("repeat_interleave-flat", call("repeat_interleave", 3), (2, 2)),
    Row("flip", call("flip", dims=(0, -1)), CUBE),
    Row("flip-0d", call("flip", (0,)), ()),
    Row("flip-empty", method("flip", 0), (0, 3)),
    Row("roll", call("roll", (-1, 6), (1, 2)), CUBE),
    Row("roll-flat", call("roll", 5), CUBE),
    Row("roll-empty", call("roll", 1, 0), (0, 3)),
    *(
        Row(f"{op}-{k}", call(op, k), shape)
        for op, shape in {"tril": CUBE, "triu": CUBE, "diag": (3, 4), "diag_embed": (2, 3)}.items()
        for k in (0, 1, -2, 5)
    ),
    Row("tril-bool", call("tril"), mask(3, 3)),
    Row("diag-vector", call("diag", -1), (3,)),
    *(Row(f"diagonal-{a}-{b}", call("diagonal", 1, a, b), CUBE) for a, b in ((1, 2), (-1, 0))),
    Row("trace", lambda lib, x: x.T.trace(), (3, 4)),
    *(Row(f"arange-{bounds}", call("arange", *bounds)) for bounds in RANGES),
    Row("arange-dtype", lambda lib: lib.arange(end=3, dtype=lib.float64)),
    *(Row(f"linspace-{n}", call("linspace", -1, 2, n)) for n in (0, 1, 2, 7)),
    Row("logspace", call("logspace", -1, 1, 5)),
    Row("eye", call("eye", 2, 3)),
    Row("new", lambda lib, x: x.new_zeros(2) + x.new_ones((3, 1)) + x.new_full((), 1 / 3), (1,)),
    Row("new_tensor", method("new_tensor", [1, 2]), (1,)),
    Row("size-by-name", call("zeros", size=(2, 3))),
    Row("typed", lambda lib: lib.FloatTensor([1, 2]) * lib.LongTensor([[3], [4]])),
]
