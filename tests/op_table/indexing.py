"""Reading and writing with index arrays and masks, and `gather` and its relatives."""

import numpy as np

from .row import Row, call, labels, mask

BLOCK = (3, 4, 5, 2)
ROWS_KEPT = [True, False, True]
GRID = np.arange(20).reshape(4, 5) % 3 == 0
UNIQUE = [[0, 2, 1], [3, 0, 2]]
# Each is a function of two index vectors of length 2 and a 0-d index, all in range(3).
INDICES = {
    "rows": lambda a, b, i: a,
    "negative": lambda a, b, i: np.s_[:, a - 3],
    "matrix": lambda a, b, i: np.s_[..., a[None], :],
    "pair": lambda a, b, i: np.s_[:, a, b],
    "outer": lambda a, b, i: np.s_[a[:, None], b],
    "parted": lambda a, b, i: np.s_[:, a, :, [1, 0]],
    "parted-by-none": lambda a, b, i: np.s_[:, a, None, b],
    "after-integer": lambda a, b, i: np.s_[1, :, a],
    "around-integer": lambda a, b, i: np.s_[:, a, 1, [1, 0]],
    "with-slices": lambda a, b, i: np.s_[None, 1:, a, ::2],
    "list": lambda a, b, i: [2, -3],
    "empty-list": lambda a, b, i: np.s_[:, []],
    "range": lambda a, b, i: np.s_[range(2), a],
    "array": lambda a, b, i: np.s_[:, np.array([3, 1], "int32")],
    "0d": lambda a, b, i: i,
    "0d-twice": lambda a, b, i: np.s_[:, i, :, i % 2],
    "0d-and-array": lambda a, b, i: np.s_[i, :, a],
    "0d-between": lambda a, b, i: np.s_[:, a, i, [1, 0]],
    "mask-list": lambda a, b, i: ROWS_KEPT,
    "mask-array": lambda a, b, i: np.s_[:, GRID],
    "mask-and-array": lambda a, b, i: np.s_[ROWS_KEPT, :, a],
    "true": lambda a, b, i: np.s_[:, True],
    "false": lambda a, b, i: False,
}


def distinct(rng):
    return rng.permutation(3)[:2]


OPERANDS = BLOCK, distinct, distinct, labels(3)


def reading(index):
    return lambda lib, x, *parts: x[index(*parts)]


def writing(index):
    def function(lib, x, *parts):
        y = x * 2
        y[index(*parts)] = x[index(*parts)].sin()
        return y

    return function


def changed(write):
    def function(lib, x, *others):
        y = x * 2
        write(y, *others)
        return y

    return function


def add_at(y, index):
    y[index] += 1.5


ROWS = [
    *(Row(f"read-{k}", reading(index), *OPERANDS) for k, index in INDICES.items()),
    *(Row(f"write-{k}", writing(index), *OPERANDS) for k, index in INDICES.items()),
    Row("read-repeats", lambda lib, x, i: x.T[i], (4, 3), labels(3, 9)),
    Row("read-of-empty", lambda lib, x, i: x[:, i], (0, 3), labels(3, 2)),
    Row("write-broadcast", changed(lambda y, i, v: y.__setitem__(i, v)), (3, 4), distinct, (4,)),
    Row("write-adding", changed(add_at), (3, 4), distinct),
    Row("write-adding-0d", changed(add_at), (3, 4), labels(3)),
    Row("write-through-0d", changed(lambda y, i: y[i][1:].mul_(3)), (3, 4), labels(3)),
    Row("write-chained-0d", changed(lambda y, i: y[i].__setitem__(i, 7)), (3, 4), labels(3)),
    Row("mask-columns", changed(lambda y, m: y.__setitem__(np.s_[1:, m], 2)), (3, 4), mask(4)),
    Row("mask-row", changed(lambda y, m, v: y.__setitem__(m, v)), (3, 4, 5), mask(3, 4), (5,)),
    Row(
        "mask-column",
        changed(lambda y, m, v: y.__setitem__(np.s_[:, m], v)),
        (3, 4, 5),
        mask(4, 5),
        (3, 1),
    ),
    Row("gather", lambda lib, x, i: x.gather(-1, i), (3, 4), labels(4, 2, 6)),
    Row("gather-permuted", lambda lib, x, i: lib.gather(x.T, 0, i), (3, 4), labels(4, 5, 3)),
    Row("gather-0d", lambda lib, x, i: x.gather(0, i), (), labels(1)),
    Row("take_along_dim", call("take_along_dim", 1), (3, 4), labels(4, 1, 2)),
    Row("scatter", lambda lib, x, i, v: x.scatter(1, i, v), (3, 4), UNIQUE, (2, 3)),
    Row("scatter-number", lambda lib, x, i: x.scatter(1, i, 1 / 3), (3, 4), UNIQUE),
    Row("scatter-part", lambda lib, x, i: x.scatter(1, i, x.detach()).detach(), (3, 4), UNIQUE),
    Row(
        "scatter_add", lambda lib, x, i, v: x.scatter_add(0, i, v), (3, 4), labels(3, 5, 4), (5, 4)
    ),
    Row("index_select", lambda lib, x, i: x.index_select(-2, i), BLOCK, labels(5, 7)),
    Row("index_add", lambda lib, x, i, v: x.index_add(1, i, v, alpha=2), (2, 3), [0, 0], (2, 2)),
    Row("index_copy", lambda lib, x, i, v: x.index_copy(0, i, v), (3, 4), distinct, (2, 4)),
    Row("index_fill", lambda lib, x, i: x.index_fill(1, i, 0.1), (3, 4), distinct),
]
