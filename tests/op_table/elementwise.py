"""Functions of each element, with broadcasting."""

from math import inf, nan

from .row import Row, call, functional, mask, positive

UNARY = "abs cos exp neg relu sigmoid sin square tanh clone"
BINARY = "add sub mul maximum minimum eq ne lt le gt ge"
SHAPES = {"matrix": (3, 19), "0d": (), "empty": (0, 3)}
PAIRS = {
    "same": ((3, 19), (3, 19)),
    "broadcast": ((2, 1, 5), (3, 1)),
    "0d": ((), (4,)),
    "empty": ((0, 3), (3,)),
}
TIES = [1.0, 2.0, 3.0], [1.0, 3.0, 2.0]


def transposed(name):
    return lambda lib, x, *others: getattr(lib, name)(x.T, *others)


def power(exponent):
    return lambda lib, x: x**exponent


ROWS = [
    *(Row(f"{op}-{k}", call(op), shape) for op in UNARY.split() for k, shape in SHAPES.items()),
    *(Row(f"{op}-permuted", transposed(op), (3, 5)) for op in UNARY.split()),
    *(
        Row(f"{op}-{k}", call(op), positive(*s))
        for op in ("log", "sqrt")
        for k, s in SHAPES.items()
    ),
    *(Row(f"{op}-{k}", call(op), *pair) for op in BINARY.split() for k, pair in PAIRS.items()),
    *(Row(f"{op}-permuted", transposed(op), (3, 5), (5, 3)) for op in BINARY.split()),
    *(Row(f"{op}-ties", call(op), *TIES, smooth=False) for op in BINARY.split()),
    *(
        Row(f"{op}-{k}", call(op), positive(*a), positive(*b))
        for op in ("div", "pow")
        for k, (a, b) in PAIRS.items()
    ),
    *(Row(f"pow-{e}", power(e), positive(5)) for e in (1, 2, 3, 4, 5, 0.5, -0.5, -1, -2, 1.7)),
    Row("pow-negative-base", power(5), (6,)),
    Row("pow-at-zero", power(2), [0.0, 1.0]),
    Row("pow-of-number", lambda lib, x: 2**x, (5,)),
    Row("add-alpha", call("add", alpha=0.3), (4,), (4,)),
    Row("sub-alpha", call("sub", 1 / 3, alpha=3), (4,)),
    Row("numbers", lambda lib, x: (1 / 3 - x) * 0.1 + 2 / x - (-x) / 7 + (+x), positive(5)),
    Row("same-operand", lambda lib, x: x * x + x / x, positive(5)),
    Row("where", call("where"), mask(3, 1), (3, 4), (4,)),
    Row("where-number", lambda lib, x: lib.where(x > 0, x, 0.1), (9,)),
    Row("clamp", call("clamp", -0.5, 0.5), (19,)),
    Row("clamp-min", call("clamp", min=0), (19,)),
    Row("clamp-max", call("clamp", max=0), (19,)),
    Row("clamp-crossed", call("clamp", 1, -1), (19,)),
    Row("clamp-tensors", lambda lib, x, b: x.clamp(-b, b), (9, 4), positive(4)),
    Row("clamp-at-bounds", call("clamp", 0, 1), [0.0, 1.0, 2.0], smooth=False),
    Row("clamp-nan-min", lambda lib, x, b: x.clamp(min=b).detach(), [1, nan], [nan, 0]),
    Row("clamp-nan-max", lambda lib, x, b: x.clamp(max=b).detach(), [1, nan], [nan, 0]),
    Row("relu-functional", functional("relu"), (7,)),
    *(Row(f"{op}-at-zero", call(op), [0.0, -1.0], smooth=False) for op in ("abs", "relu")),
    *(Row(f"{op}-saturated", call(op), [-1e3, -44, 44, 1e3]) for op in ("tanh", "sigmoid")),
    *(
        Row(f"{op}-nonfinite", lambda lib, x, op=op: call(op)(lib, x.detach()), [nan, inf, -inf, 0])
        for op in (*UNARY.split(), "log", "sqrt")
    ),
    *(
        Row(f"{op}-nan", lambda lib, a, b, op=op: call(op)(lib, a, b).detach(), [nan, 1], [1, nan])
        for op in BINARY.split()
    ),
]
