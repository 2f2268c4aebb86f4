"""Functions along dimensions."""

from math import inf, nan

from .row import Row, call, functional

FOLDS = ("sum", "mean", "amax", "amin")
PLACES = ("argmax", "argmin")
SOFTMAXES = ("softmax", "log_softmax")
CUBE = (3, 4, 5)


def permuted(name):
    return lambda lib, x: getattr(x.permute(2, 0, 1), name)(1)


ROWS = [
    *(Row(f"{op}-all", call(op), CUBE) for op in FOLDS + PLACES),
    *(Row(f"{op}-0d", call(op), ()) for op in FOLDS + PLACES),
    *(Row(f"{op}-two-dims", call(op, (0, -1)), CUBE) for op in FOLDS),
    *(Row(f"{op}-keepdim", call(op, 1, keepdim=True), CUBE) for op in FOLDS + PLACES),
    *(Row(f"{op}-all-keepdim", call(op, keepdim=True), CUBE) for op in PLACES),
    *(
        row
        for op in FOLDS + PLACES + SOFTMAXES
        for row in (
            Row(f"{op}-first", call(op, 0), CUBE),
            Row(f"{op}-last", call(op, -1), (2, 37)),
            Row(f"{op}-0d-dim", call(op, 0), ()),
            Row(f"{op}-no-rows", call(op, 1), (0, 3)),
            Row(f"{op}-permuted", permuted(op), CUBE),
        )
    ),
    Row("sum-of-nothing", call("sum", 0), (0, 3)),
    Row("mean-of-nothing", lambda lib, x: x.detach().mean(0), (0, 3)),
    Row("sum-expanded", lambda lib, x: x.expand(4, 3).sum(0), (3,)),
    *(
        row
        for op in ("amax", "amin", *PLACES)
        for row in (
            Row(f"{op}-ties", call(op), [1.0, 2, 2, 1, 2], smooth=False),
            Row(f"{op}-nan", lambda lib, x, op=op: getattr(x.detach(), op)(), [1, nan, 2]),
        )
    ),
    *(Row(f"{op}-functional", functional(op, dim=1), CUBE) for op in SOFTMAXES),
    Row("softmax-large", call("softmax", 0), [1000.0, 999, -1000]),
    Row("softmax-masked", call("softmax", 0), [1.0, -inf, 2]),
]
