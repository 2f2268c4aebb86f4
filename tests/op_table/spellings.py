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
    Row("tile-named", lambda lib, x: x.tile(dims=(2, 1)).repeat(repeats=(1, 2)), (2, 3)),
    Row("squeeze-several", lambda lib, x: x.squeeze(0, -1), (1, 3, 1, 1)),
    Row("sum_to_size-named", lambda lib, x: x.sum_to_size(size=(1, 3)), (2, 3)),
    Row("tensor_split-named", lambda lib, x: lib.tensor_split(x, sections=2)[1], (5,)),
    Row("hsplit-named", lambda lib, x: x.hsplit(indices=[1])[1], (2, 3)),
    Row("isin-named", lambda lib, i: lib.isin(i, test_element=1), labels(3, 5)),
    Row("view-own-dtype", lambda lib, x: x.view(x.dtype) + x.view(dtype=x.dtype), labels(9, 4)),
    Row("index_select-0d", lambda lib, x, i: x.index_select(0, i), (), [0]),
    Row("index_add-0d", lambda lib, x, i, y: x.index_add(0, i, y), (), [0], ()),
    Row("index_fill-negative", lambda lib, x, i: x.index_fill(1, i, 2.0), (2, 4), [-1, 0]),
    Row("ravel", lambda lib, x: lib.ravel(x.T), (2, 3)),
    Row("concatenate", lambda lib, *parts: lib.concatenate(parts, axis=-1), (2, 3), (2, 0), (2, 1)),
]
