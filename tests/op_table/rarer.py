"""The rarer functions of one or two elements, and those of the `special` module."""

from math import inf, nan

from .row import Row, call, flattened, labels, positive, within

SIGNED = [-12, -6, -1, 0, 5, 42], [18, -4, 4, 0, -2, 7]
EDGES = [nan, inf, -inf, 0.0, -0.0, 1, -2.5]
# These reach each of the formulas that a function is pieced together from.
SPREAD, POSITIVE = [-3.5, -1.2, -0.3, 0.1, 0.7, 2.5, 9.0], [0.2, 1.5, 2.5, 11.0]
POLYNOMIALS = [
    *(f"{shift}chebyshev_polynomial_{kind}" for shift in ("", "shifted_") for kind in "tuvw"),
    *("hermite_polynomial_h", "hermite_polynomial_he"),
    *("laguerre_polynomial_l", "legendre_polynomial_p"),
]
ALIASES = "absolute arccos arcsin arcsinh fix negative sgn"
COMPARISONS = "greater greater_equal less less_equal not_equal"


def special(name, *args):
    return within("special", name, *args)


def detached(function):
    """For a function that has no gradient in PyTorch."""
    return lambda lib, *tensors: function(lib, *(x.detach() for x in tensors))


def stacked(names):
    """Several functions of the same tensors in one row."""
    return flattened(lambda lib, *xs: [getattr(lib, name)(*xs) for name in names.split()])


def windows(**settings):
    """Each window, symmetric and periodic, on the device of the row's tensor."""

    def function(lib, x):
        like = {"dtype": x.dtype, "device": x.device}
        return [
            x * getattr(lib.signal.windows, name)(len(x), sym=sym, **like, **options)
            for name, options in settings.items()
            for sym in (True, False)
        ]

    return flattened(function)


ROWS = [
    *(Row(op, call(op), SPREAD) for op in ("asinh", "sinc", "erfc", "deg2rad", "rad2deg")),
    *(Row(op, call(op), [1.2, 3.0, 2e9]) for op in ("acosh", "arccosh")),
    Row("positive", call("positive"), (3,)),
    Row("signs", stacked("signbit isposinf isneginf"), EDGES),
    Row("aliases", stacked(ALIASES), [-0.8, 0.3, 0.6]),
    Row("aliases-of-pairs", stacked("arctan2 true_divide"), (3,), positive(3)),
    Row("aliases-of-comparisons", stacked(COMPARISONS), labels(2, 9), labels(2, 9)),
    *(Row(op, call(op), (2, 3), (3,)) for op in ("hypot", "copysign", "logaddexp2", "ldexp")),
    *(Row(op, call(op), [nan, 1.0, 2, -1], [3.0, nan, 1, 0]) for op in ("fmax", "fmin")),
    Row("rsub", call("rsub", alpha=2), (3,), (2, 1)),
    Row("float_power", call("float_power"), positive(3), (3,)),
    Row("heaviside", detached(call("heaviside")), [-1.0, 0, 2], (3,)),
    Row("frexp", detached(flattened(call("frexp"))), [-5.0, 0, 0.3, 1e9]),
    Row("nextafter", detached(call("nextafter")), (3,), (3,)),
    *(Row(op, call(op), *SIGNED) for op in ("gcd", "lcm")),
    Row("shifts", stacked("bitwise_left_shift bitwise_right_shift"), SIGNED[0], labels(9, 6)),
    Row("shift-operators", lambda lib, n: (n << 2) + (n >> 1) + (3 << n) + (99 >> n), labels(5, 4)),
    *(Row(op, special(op), SPREAD[1:]) for op in ("erfcx", "i0e", "i1e")),
    *(Row(op, special(op), SPREAD) for op in ("ndtr", "log_ndtr")),
    *(Row(op, special(op), [-1.5, 0.2, 2.5]) for op in ("i0", "i1")),
    Row("ndtri", special("ndtri"), [0.1, 0.4, 0.8]),
    Row("entr", special("entr"), POSITIVE),
    Row("xlog1py", special("xlog1py"), (4,), POSITIVE),
    *(
        Row(op, detached(special(op)), POSITIVE)
        for op in (
            *(f"modified_bessel_{kind}" for kind in ("i0", "i1", "k0", "k1")),
            *("scaled_modified_bessel_k0", "scaled_modified_bessel_k1", "spherical_bessel_j0"),
        )
    ),
    *(Row(op, detached(special(op, 4)), [-1.5, 0.1, 0.8]) for op in POLYNOMIALS),
    Row("windows-of-cosines", windows(hann={}, hamming={}, blackman={}, nuttall={}), (5,)),
    Row("windows-general", windows(general_cosine={"a": [0.3, 0.7]}, general_hamming={}), (4,)),
    Row("windows-plain", windows(bartlett={}, cosine={}, gaussian={}, exponential={}), (5,)),
    Row("windows-kaiser", windows(kaiser={"beta": 3.0}), (5,)),
]
