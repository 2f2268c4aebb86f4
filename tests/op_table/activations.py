"""Activation functions: at ordinary values, at their kinks, and far out."""

from .row import Row, functional

# Each function's settings, and whether it has an in-place form.
FUNCTIONS = {
    "relu": ({}, True),
    "relu6": ({}, True),
    "leaky_relu": ({"negative_slope": 0.2}, True),
    "elu": ({"alpha": 0.7}, True),
    "celu": ({"alpha": 1.5}, True),
    "selu": ({}, True),
    "silu": ({}, True),
    "mish": ({}, True),
    "hardtanh": ({"min_val": -1.0, "max_val": 3.0}, True),
    "hardswish": ({}, True),
    "threshold": ({"threshold": 0.5, "value": -2.0}, True),
    "gelu": ({}, False),
    "softplus": ({}, False),
    "logsigmoid": ({}, False),
    "softsign": ({}, False),
    "tanhshrink": ({}, False),
    "hardshrink": ({}, False),
    "softshrink": ({}, False),
    "sigmoid": ({}, False),
    "tanh": ({}, False),
}
KINKS = [-3.0, -1.0, -0.5, 0.0, 0.5, 3.0, 6.0]
FAR = [-1000.0, -100.0, -13.24, 13.24, 44.0, 100.0]


def wide(rng):
    return rng.uniform(-7, 7, (3, 7))


def rows(name, settings, has_inplace):
    function = functional(name, **settings)

    def in_place(lib, x):
        copy = x * 1
        functional(name, inplace=True, **settings)(lib, copy)
        return copy

    yield Row(name, lambda lib, x: function(lib, x.T[::2]), wide)
    # The second derivative of these jumps at 0, where PyTorch reports the other side's.
    if name not in ("elu", "celu", "selu"):
        yield Row(f"{name}-kinks", function, KINKS, smooth=False)
    if has_inplace:
        yield Row(f"{name}-inplace", in_place, wide)


ROWS = [
    *(row for name, details in FUNCTIONS.items() for row in rows(name, *details)),
    *(
        Row(f"{name}-far", functional(name), FAR, smooth=False)
        for name in ("elu", "gelu", "silu", "softplus", "logsigmoid")
    ),
    *(Row(f"{name}-0d", functional(name), ()) for name in ("gelu", "elu", "logsigmoid")),
    *(Row(f"{name}-empty", functional(name), (0, 2)) for name in ("gelu", "softplus")),
    Row("gelu-tanh", functional("gelu", approximate="tanh"), (3, 7)),
    Row("gelu-tanh-far", functional("gelu", approximate="tanh"), FAR, smooth=False),
    Row("softplus-sharp", functional("softplus", beta=2.5, threshold=4), wide),
    Row("prelu", functional("prelu"), (2, 3, 4), (3,)),
    Row("prelu-shared", functional("prelu"), (5,), (1,)),
    Row("prelu-0d", functional("prelu"), (), (1,)),
    Row("glu", functional("glu"), (3, 4)),
    Row("glu-first", functional("glu", dim=-2), (4, 3)),
    *(Row(n, functional(n, dim=-2), (2, 3, 4)) for n in ("softmax", "softmin", "log_softmax")),
]
