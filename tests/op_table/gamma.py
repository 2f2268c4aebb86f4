"""The gamma functions and `erfinv`.

PyTorch's float64 trigamma has all its digits only for large arguments, so the rows that reach it
stay there. `test_gamma_functions.py` has the rest of the domain.
"""

from .row import Row, call, positive
from .special import value_of, within_one


def large(*shape):
    return lambda rng: rng.uniform(20, 40, shape)


def polygamma(n):
    return lambda lib, x: lib.polygamma(n, x)


BOTH_SIGNS = [-9.25, -2.75, -1.5, -0.25, 0.125, 1, 1.5, 2, 3.25, 7.75, 12]

ROWS = [
    Row("lgamma", lambda lib, x: x.T.lgamma() / 64, large(3, 7)),
    Row("lgamma-both-signs", value_of("lgamma"), BOTH_SIGNS),
    Row("lgamma-int", call("lgamma"), [1, 2, 3, 10]),
    Row("digamma", lambda lib, x: x.digamma(), large(3, 7)),
    Row("digamma-both-signs", value_of("digamma"), BOTH_SIGNS),
    Row("polygamma-1", lambda lib, x: x.polygamma(1), large()),
    Row("polygamma-2", polygamma(2), lambda rng: rng.uniform(1, 3, 5)),
    Row("polygamma-empty", polygamma(3), positive(0, 3)),
    Row("mvlgamma", lambda lib, x: x.mvlgamma(3) / 256, large(2, 3)),
    Row("erfinv", lambda lib, x: x.T.erfinv(), within_one(3, 7)),
    Row("erfinv-0d", call("erfinv"), within_one()),
]
