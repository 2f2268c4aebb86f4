"""In-place writes. Each changes `y`, a (3, 4) result with a history, by `v` of shape (4,)."""

import operator

from .row import Row, positive


def row(name, write, smooth=True):
    def function(lib, x, v):
        y = x * 2
        earlier_view = y.T[1:]
        write(lib, y, v)
        return y + earlier_view.sum(0)[:, None]

    return Row(name, function, (3, 4), positive(4), smooth=smooth)


def into_constant(lib, x):
    buffer = lib.zeros(3, 4, dtype=x.dtype)
    for i in range(3):
        buffer[i] = x * i + buffer[i - 1].clone().sin()
    return buffer


def under_no_grad(lib, y, v):
    with lib.no_grad():
        y[0].add_(v)


put = operator.setitem

ROWS = [
    row("add_", lambda lib, y, v: y.add_(v, alpha=0.5)),
    row("isub", lambda lib, y, v: operator.isub(y, v)),
    row("mul_", lambda lib, y, v: y.mul_(v)),
    row("div_", lambda lib, y, v: y.div_(v)),
    row("pow_", lambda lib, y, v: y.pow_(2)),
    row("relu_", lambda lib, y, v: lib.nn.functional.relu(y, inplace=True)),
    row("clamp_", lambda lib, y, v: y.clamp_(-1, 1)),
    row("copy_", lambda lib, y, v: y[1:].copy_(v)),
    row("fill_", lambda lib, y, v: y[1].fill_(v[0])),
    row("zero_", lambda lib, y, v: y[0].zero_()),
    row("row", lambda lib, y, v: put(y, 1, v)),
    row("row-with-leading-ones", lambda lib, y, v: put(y, 1, v[None, None])),
    row("element", lambda lib, y, v: put(y, (1, 2), 1 / 3)),
    row("steps", lambda lib, y, v: put(y, (slice(None), slice(0, 4, 2)), v[:2])),
    row("nothing", lambda lib, y, v: y[:0].add_(1)),
    row("mask", lambda lib, y, v: put(y, y > 0, 0)),
    row("mask-of-rows", lambda lib, y, v: put(y, y[:, 0] > 0, v[0])),
    row("mask-as-list", lambda lib, y, v: put(y, [True, False, True], 0.5)),
    row("mask-0d", lambda lib, y, v: put(y[0, 0], v[0] > 0, 0.5)),
    row("transposed", lambda lib, y, v: y.T[1].mul_(v[:3])),
    row("reshaped", lambda lib, y, v: y.view(2, 6)[1, 1:5].sub_(v)),
    row("from-itself", lambda lib, y, v: y[0].add_(y[2])),
    row("copy-is-apart", lambda lib, y, v: y.T.reshape(-1).zero_()),
    row("clone-is-apart", lambda lib, y, v: y.clone().zero_()),
    row("data", lambda lib, y, v: y.data.mul_(3), smooth=False),
    row("no-grad", under_no_grad, smooth=False),
    Row("into-constant", into_constant, (4,)),
]
