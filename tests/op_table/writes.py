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
    buffer = x.new_zeros(3, 4)
    for i in range(3):
        buffer[i] = x * i + buffer[i - 1].clone().sin()
    return buffer


def places(like, numbers):
    return like.new_tensor(numbers).long()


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
    row("clamp_min_", lambda lib, y, v: y.clamp_min_(0.1)),
    row("neg_", lambda lib, y, v: y[1].neg_()),
    row("addcmul_", lambda lib, y, v: y.addcmul_(v, v, value=0.5)),
    row("addcdiv_", lambda lib, y, v: y.addcdiv_(v.sin(), v, value=-2)),
    row("lerp_", lambda lib, y, v: y.lerp_(v, 0.25)),
    row("masked_fill_", lambda lib, y, v: y.masked_fill_(y > 0, 2)),
    row("scatter_", lambda lib, y, v: y.scatter_(0, places(y, [[0, 2, 1, 0]]), v[None])),
    row("scatter_add_", lambda lib, y, v: y[1].scatter_add_(0, places(y, [0, 2, 2, 0]), v)),
    row("index_add_", lambda lib, y, v: y.index_add_(0, places(y, [2]), v[None])),
    row("fill_diagonal_", lambda lib, y, v: y.fill_diagonal_(3)),
    row("diagonal", lambda lib, y, v: y.diagonal(1).mul_(v[1:])),
    row("narrow", lambda lib, y, v: y.narrow(1, 1, 2).zero_()),
    row("repeat-shares-nothing", lambda lib, y, v: y.repeat(1, 1).zero_()),
    row("selection-shares-nothing", lambda lib, y, v: y[[0, 1, 2]].zero_()),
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
    row("copy-shares-nothing", lambda lib, y, v: y.T.reshape(-1).zero_()),
    row("clone-shares-nothing", lambda lib, y, v: y.clone().zero_()),
    row("data", lambda lib, y, v: y.data.mul_(3), smooth=False),
    row("no-grad", under_no_grad, smooth=False),
    Row("exp_", lambda lib, x: (x * 2).exp_(), (4,)),
    Row("sqrt_", lambda lib, x: (x * 2).sqrt_(), positive(4)),
    Row("into-constant", into_constant, (4,)),
]
