"""Reductions by an index, replaced parts, lists of positions, and the rarer views and copies."""

from .row import Row, call, flattened, labels, mask, within

PLACES = [[0, 2], [0, 0], [2, 0], [0, 2]]
RUNS = [1, 1, 0, 2, 2, 1]


def scatter_reduce(reduce, include_self):
    return lambda lib, x, i, src: x.scatter_reduce(0, i, src, reduce, include_self=include_self)


def listed(function):
    """Reads a vector at positions that come from no argument, and so are known to a trace."""
    return lambda lib, x: x[lib.cat([part.flatten() for part in function(lib)])]


def parts(name, *args):
    return flattened(call(name, *args))


def added_in_place(lib, x, i, values):
    return x.clone().index_put_((i,), values, accumulate=True)


ROWS = [
    *(
        Row(f"scatter_reduce-{op}-{own}", scatter_reduce(op, own), (3, 2), PLACES, (4, 2))
        for op in ("sum", "prod", "mean", "amax", "amin")
        for own in (True, False)
    ),
    Row(
        "scatter_reduce-ties",
        scatter_reduce("amax", True),
        *([2.0, 5], [0, 0, 0, 1], [2.0, 1, 2, 3]),
        smooth=False,
    ),
    Row("scatter_reduce-int", scatter_reduce("mean", True), [-4, 3], [0, 0, 1], [1, -2, 4]),
    Row(
        "index_reduce",
        lambda lib, x, i, source: x.index_reduce(1, i, source, "amax", include_self=False),
        *((2, 3), [2, 0, 2], (2, 3)),
    ),
    Row("scatter-add", lambda lib, x, i: x.detach().scatter(0, i, 2.0, reduce="add"), (3,), [0, 0]),
    Row("take", call("take"), (2, 3), [[5, -2], [0, 0]]),
    Row("put", call("put", True), (2, 3), [5, -1, 0], (3,)),
    Row("index_put", lambda lib, x, i, v: x.index_put((i, i - 1), v), (3, 3), [2, 0], (2,)),
    Row("index_put_", added_in_place, (3, 2), labels(3, 5), (2,)),
    Row("masked_scatter", call("masked_scatter"), (2, 3), mask(3), (7,)),
    Row("select_scatter", call("select_scatter", 1, -1), (2, 3), (2,)),
    Row("slice_scatter", call("slice_scatter", 1, 1, None, 2), (2, 5), (2, 2)),
    Row("diagonal_scatter", call("diagonal_scatter", 1), (3, 3), (2,)),
    Row("nonzero_static", call("nonzero_static", size=5), mask(2, 3)),
    Row("unravel_index", parts("unravel_index", (2, 3, 4)), labels(24, 5)),
    Row("argwhere", listed(lambda lib: [lib.argwhere(lib.tensor([RUNS]))]), (6,)),
    Row("tril_indices", listed(lambda lib: [lib.tril_indices(3, 4, 1)]), (4,)),
    Row("triu_indices", listed(lambda lib: [lib.triu_indices(4, 3, -1)]), (4,)),
    Row(
        "unique_consecutive",
        listed(lambda lib: lib.unique_consecutive(lib.tensor(RUNS), True, True)),
        (4,),
    ),
    Row(
        "unique-dim",
        listed(lambda lib: lib.tensor([RUNS, RUNS[::-1]]).unique(True, True, True, 1)),
        (6,),
    ),
    Row(
        "repeat_interleave-output_size",
        lambda lib, x, n: x.repeat_interleave(n, 1, output_size=3),
        *((2, 3), lambda rng: rng.permutation(3)),
    ),
    Row("combinations", call("combinations", 2, True), (3,)),
    Row("cartesian_prod", call("cartesian_prod"), (2,), (3,)),
    Row("block_diag", call("block_diag"), (2, 1), (), (3,)),
    *(
        Row(op, lambda lib, *xs, op=op: getattr(lib, op)(xs), (2,), (1, 2))
        for op in ("dstack", "row_stack")
    ),
    *(Row(op, call(op), (2, 3)) for op in ("fliplr", "flipud", "adjoint", "diagflat")),
    Row("rot90", flattened(lambda lib, x: [x.rot90(k, (2, 0)) for k in range(4)]), (2, 1, 3)),
    *(Row(f"atleast_{rank}d", call(f"atleast_{rank}d"), (2,)) for rank in (1, 2, 3)),
    Row("H", lambda lib, x: x.H + x.mH.swapdims(0, 0), (2, 3)),
    Row("linalg-diagonal", within("linalg", "diagonal", offset=1), (2, 2, 3)),
    Row("diag_embed-dims", call("diag_embed", 1, 2, 0), (2, 2)),
    Row("fill_diagonal_-wrap", lambda lib, x: x.clone().fill_diagonal_(3, wrap=True), (5, 2)),
    Row("narrow_copy", call("narrow_copy", 1, 1, 2), (2, 3)),
    Row("sum_to_size", lambda lib, x: x.sum_to_size(3, 1), (2, 3, 2)),
    Row("broadcast_shapes", lambda lib, x: x.expand(lib.broadcast_shapes((2, 1), (3,))), (3,)),
    Row("scalar_tensor", lambda lib, x: x * lib.scalar_tensor(3), (2,)),
    Row("tensor_split", parts("tensor_split", 3, 1), (2, 5)),
    Row("split_with_sizes", parts("split_with_sizes", [1, 2], 1), (2, 3)),
    Row("hsplit", parts("hsplit", [1, -1]), (2, 4)),
    Row("vsplit", lambda lib, x: x.vsplit(2)[1], (4, 2)),
    Row("dsplit", parts("dsplit", 2), (2, 1, 4)),
]
