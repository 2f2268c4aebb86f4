"""What older scripts call: strides, factors before tensors, and other names for ops."""

import warnings

from .row import Row, call, flattened, positive

PRODUCTS = {
    "addmm": [(2, 4), (2, 3), (3, 4)],
    "addmv": [(2,), (2, 3), (3,)],
    "addr": [(2, 3), (2,), (3,)],
    "addbmm": [(2, 4), (2, 2, 3), (2, 3, 4)],
    "baddbmm": [(2, 2, 4), (2, 2, 3), (2, 3, 4)],
}


def scaled(name):
    """The function, the method and the in-place form, each with its factor before its tensors."""
    return flattened(
        lambda lib, x, *others: [
            getattr(lib, name)(x, 0.5, *others),
            getattr(x, name)(-2, *others),
            getattr(x.clone(), f"{name}_")(0.3, *others),
        ]
    )


def product(name):
    return flattened(
        lambda lib, x, a, b: [
            getattr(lib, name)(0.5, x, -2, a, b),
            getattr(lib, name)(0.5, x, a, b),
            getattr(x.clone(), f"{name}_")(0.3, 4, a, b),
        ]
    )


def upsampled(mode):
    def function(lib, x):
        with warnings.catch_warnings(action="ignore"):  # PyTorch's says that the name is old.
            return getattr(lib.nn.functional, f"upsample_{mode}")(x, scale_factor=2)

    return function


ROWS = [
    *(Row(f"upsample_{mode}", upsampled(mode), (1, 2, 2, 3)) for mode in ("nearest", "bilinear")),
    Row("list-with-slices", lambda lib, x: x[[slice(1, None), None, [2, 0]]], (3, 4)),
    Row("as_strided", call("as_strided", (2, 3), (1, 4)), (3, 4)),
    Row("as_strided-first", lambda lib, x: x[1:].T.as_strided((), ()), (3, 4)),
    Row("as_strided-repeated", call("as_strided", (2, 1, 3), (0, 7, 5)), (3, 4)),
    Row("as_strided-overlapping", call("as_strided", (2, 3, 2), (1, 1, 4)), (3, 4)),
    *(Row(f"{name}-alpha-first", scaled(name), (2, 3), (3,)) for name in ("add", "sub")),
    *(
        Row(f"{name}-value-first", scaled(name), (2, 3), (3,), positive(3))
        for name in ("addcmul", "addcdiv")
    ),
    *(Row(f"{name}-beta-first", product(name), *shapes) for name, shapes in PRODUCTS.items()),
    Row("new", lambda lib, x: x * x.new([1, 2, 3]) + x.new(x.size()).fill_(2), (2, 3)),
]
