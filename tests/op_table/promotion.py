"""Mixed dtypes, conversions, and tensors made from others."""

import numpy as np

from .row import Row, call, labels, mask, positive

INTEGERS, BOOLS = labels(5, 4), mask(4)
OPERANDS = {
    "float-int": (positive(4), INTEGERS),
    "float-bool": (positive(4), BOOLS),
    "int-bool": (INTEGERS, BOOLS),
    "int-0d-float": (INTEGERS, positive()),
}

ROWS = [
    *(
        Row(f"{op}-{k}", call(op), *operands)
        for op in ("add", "mul", "maximum", "lt")
        for k, operands in OPERANDS.items()
    ),
    Row(
        "single-double", lambda lib, a, b: a.detach().float() * b.double(), (4,), (4,), smooth=False
    ),
    Row("single-0d-double", lambda lib, a, b: a.float() * b.double(), (4,), (), smooth=False),
    Row("double-number", lambda lib, x: x.double() * (1 / 3), (4,)),
    Row("int-float-number", lambda lib, n: n * 0.5, INTEGERS),
    Row("bool-int-number", lambda lib, m: m + 2, BOOLS),
    Row("bool-bool", call("add"), BOOLS, BOOLS),
    Row("int-div", lambda lib, n: n / (n + 1), INTEGERS),
    Row("int-pow", lambda lib, n: (-n) ** 3 + 2**n, INTEGERS),
    Row("int-large", lambda lib, n: n + 2**60 + 1, INTEGERS),
    Row("int-clamp-float", call("clamp", 0.5, 2.5), INTEGERS),
    Row("where-numbers", call("where", 1, 0.5), BOOLS),
    *(
        Row(f"int-{op}", call(op), INTEGERS)
        for op in ("exp", "sqrt", "abs", "relu", "square", "sum", "amax", "argmin")
    ),
    *(Row(f"bool-{op}", call(op), BOOLS) for op in ("sum", "amax", "square")),
    Row("accuracy", lambda lib, x, y: (x.argmax(1) == y).float().mean(), (4, 5), INTEGERS),
    Row("sum-dtype", lambda lib, x: x.sum(dtype=lib.float64), (4,)),
    Row("mean-dtype", lambda lib, n: n.mean(dtype=lib.float64), INTEGERS),
    Row("softmax-dtype", lambda lib, x: x.softmax(0, dtype=lib.float64), (4,)),
    Row("long", lambda lib, x: (x * 3).long(), (9,)),
    Row("bool", lambda lib, x: x.bool(), [0.0, -0.5, 2]),
    Row("to-other", lambda lib, n, x: n.to(x), INTEGERS, (1,)),
    Row("zeros_like", call("zeros_like"), (2, 3)),
    Row("ones_like", call("ones_like"), INTEGERS),
    Row("full_like", call("full_like", 1 / 3), (2, 3)),
    Row("full-numpy-number", lambda lib: lib.full((2,), np.float64(0.5))),
    Row("full", lambda lib: lib.full((2, 3), 7) * lib.ones(3) + lib.zeros(())),
]
