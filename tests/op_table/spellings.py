"""Other ways to write the ops of the other families: aliases, named operators, in-place forms."""

from .row import Row, call, labels, mask, positive


def in_place(name, *args, inputs=((4, 3),)):
    """Writes through a strided view, and returns all of the tensor behind it."""

    def function(lib, x, *others):
        whole = x.clone()
        getattr(whole.T[::2], f"{name}_")(*others, *args)
        return whole

    return Row(f"{name}_", function, *inputs)


ANYWHERE = "abs ceil cos erf expm1 floor round sigmoid sign sin square tanh trunc nan_to_num"
ABOVE_ZERO = "log log1p reciprocal rsqrt"
BITWISE = "bitwise_and", "bitwise_or", "bitwise_xor"

ROWS = [
    *(in_place(name) for name in ANYWHERE.split()),
    *(in_place(name, inputs=[positive(4, 3)]) for name in ABOVE_ZERO.split()),
    *(in_place(name, inputs=[labels(16, 4, 3), labels(16, 4)]) for name in BITWISE),
    *(in_place(name, inputs=[mask(4, 3), mask(4)]) for name in ("logical_and", "logical_or")),
    in_place("logical_not", inputs=[mask(4, 3)]),
    in_place("clamp_max", 0.2),
    in_place("clip", -0.3, 0.4),
    in_place("cumsum", -1),
    in_place("tril", 1),
    in_place("triu", 1),
    in_place("remainder", 0.7),
    in_place("floor_divide", -3, inputs=[labels(16, 4, 3)]),
    in_place("addmm", inputs=[(4, 3), (2, 5), (5, 4)]),
    Row("index_fill_", lambda lib, x, i: x.clone().index_fill_(-1, i, 2.0), (2, 4), [3, 0]),
    Row("index_copy_", lambda lib, x, i, y: x.clone().index_copy_(0, i, y), (3, 2), [2], (1, 2)),
    *(Row(name, call(name), labels(16, 2, 3), labels(16, 3)) for name in BITWISE),
    Row("bitwise_not", call("bitwise_not"), labels(16, 2, 3)),
    *(Row(name, call(name), labels(3, 4, 3), mask(3)) for name in ("logical_and", "logical_xor")),
    *(Row(name, call(name), (2, 3), positive(3)) for name in ("subtract", "multiply", "divide")),
    *(Row(name, call(name), [0.3, -0.7]) for name in ("arctan", "arctanh")),
    *(Row(name, call(name, 0, -1), (2, 3, 4)) for name in ("moveaxis", "swapaxes")),
    Row("ravel", lambda lib, x: lib.ravel(x.T), (2, 3)),
    Row("concatenate", lambda lib, *parts: lib.concatenate(parts, axis=-1), (2, 3), (2, 0), (2, 1)),
]
