"""Composed functions of each element, rounding, tests and logic."""

from math import inf, nan

from .row import Row, call, labels, mask, positive


def within_one(*shape):
    return lambda rng: rng.uniform(-0.9, 0.9, shape)


def normal(*shape):
    return shape


def value_of(name, *args, **kwargs):
    return lambda lib, *tensors: call(name, *args, **kwargs)(lib, *tensors).detach()


DOMAINS = {
    "expm1 erf sinh cosh atan exp2 frac isnan isinf isfinite": normal,
    "log1p log2 log10 rsqrt reciprocal": positive,
    "tan atanh asin acos": within_one,
}
EDGES = [nan, inf, -inf, 0.0, -0.0, 1, -1, 0.5, -2.5, 1e-20]
SIGNED = [-7, -6, -1, 0, 5, 7], [2, -3, 4, 3, -2, 7]
TRIPLE = (3, 4), (4,), positive(3, 1)

ROWS = [
    *(
        row
        for ops, domain in DOMAINS.items()
        for op in ops.split()
        for row in (
            Row(op, lambda lib, x, op=op: getattr(x.T, op)(), domain(3, 7)),
            Row(f"{op}-0d", call(op), domain()),
            Row(f"{op}-empty", call(op), domain(0, 3)),
            Row(f"{op}-edges", value_of(op), EDGES),
        )
    ),
    *(
        row
        for op in ("sign", "floor", "ceil", "round", "trunc")
        for row in (
            Row(op, lambda lib, x, op=op: getattr(x.T * 3, op)() + x.T, (3, 7)),
            Row(f"{op}-edges", value_of(op), EDGES),
            Row(f"{op}-int", call(op), SIGNED[0]),
        )
    ),
    Row("round-decimals", value_of("round", decimals=1), (9,)),
    Row("log2-whole", lambda lib, n: lib.log2(2**n).long(), list(range(30))),
    Row("logit", lambda lib, x: lib.logit(x.sigmoid(), 0.2), (9,)),
    Row("atan-at-zero", call("atan"), [0.0, 1.0, -1.0]),
    Row("atan2", call("atan2"), (5, 1), (7,)),
    Row("atan2-edges", lambda lib, x: lib.atan2(x[:, None], x).detach(), EDGES),
    Row("logaddexp", call("logaddexp"), (3, 1), (4,)),
    Row("logaddexp-tie", call("logaddexp"), [1.0, 500], [1.0, 500]),
    Row("logaddexp-edges", lambda lib, x: lib.logaddexp(x[:, None], x).detach(), EDGES),
    Row("xlogy", call("xlogy"), (4,), positive(4)),
    Row("xlogy-edges", lambda lib, x: lib.xlogy(x[:, None], x).detach(), EDGES),
    Row("nan_to_num", value_of("nan_to_num"), EDGES),
    Row("nan_to_num-given", call("nan_to_num", 1.0, 2.0, -3.0), [nan, inf, -inf, 0.5]),
    Row("lerp", call("lerp"), *TRIPLE),
    *(Row(f"lerp-{w}", call("lerp", w), (4,), (4,)) for w in (0.1, 0.9, 1)),
    *(Row(op, call(op, value=-0.3), *TRIPLE) for op in ("addcmul", "addcdiv")),
    *(Row(op, call(op, 0.1), (9,)) for op in ("clip", "clamp_min", "clamp_max")),
    *(Row(op, call(op), (9,), positive(9)) for op in ("remainder", "fmod")),
    *(Row(f"{op}-int", call(op), *SIGNED) for op in ("remainder", "fmod", "floor_divide")),
    Row("floor_divide", value_of("floor_divide"), (9,), (9,)),
    *(
        Row(f"div-{mode}-{k}", value_of("div", rounding_mode=mode), *operands)
        for mode in ("floor", "trunc")
        for k, operands in {"int": SIGNED, "float": ((9,), (9,))}.items()
    ),
    Row("integer-operators", lambda lib, a, b: (a // 2 + 9 % b ^ ~a) | (3 & b) % 2, *SIGNED),
    Row("bool-operators", lambda lib, a, b: (~a & b) | (True ^ a), mask(9), mask(9)),
    *(Row(f"logical_{op}", call(f"logical_{op}"), labels(3, 9), (9,)) for op in ("and", "xor")),
    Row("logical_or", lambda lib, a, b: a.logical_or(b.logical_not()), labels(2, 9), mask(9)),
    Row("isfinite-int", call("isfinite"), labels(3, 4)),
    Row("isclose", lambda lib, x: lib.isclose(x[:, None], x + 1e-9, equal_nan=True), EDGES),
    Row("isclose-tolerance", call("isclose", rtol=0.5, atol=0.3), (19,), (19,)),
    *(Row(f"masked_fill-{v}", call("masked_fill", v), (3, 4), mask(4)) for v in (0, 1 / 3)),
    Row("masked_fill-tensor", call("masked_fill"), (3, 4), mask(3, 1), ()),
    Row("where-method", lambda lib, x, y: x.where(x > 0, y), (9,), (9,)),
]
