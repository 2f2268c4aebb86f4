"""The gamma functions and `erfinv` keep their stated bounds against SciPy, over their domains."""

import functools
import math
from math import inf, nan

import numpy as np
import pytest
from scipy import special

import replaygrad as rg

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_mode = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
RNG = np.random.default_rng(0)
POSITIVE = np.concatenate([RNG.uniform(0, 12, 4000), np.geomspace(1e-30, 1e30, 2000)])
NEAR_POLES = np.add.outer(-np.arange(12), [-1e-2, -1e-5, 1e-5, 1e-2]).ravel()
NEGATIVE = np.concatenate([-RNG.uniform(0, 12, 4000), -np.geomspace(1e-30, 1e5, 999), NEAR_POLES])


def rounded(values, dtype):
    """The numbers of that dtype that are no poles, in float64."""
    x = values.astype(dtype).astype("float64")
    return x[(x > 0) | (x != x.round())]


def assert_within(epsilons, function, x, dtype, expected, scale=0):
    found, limits = function(rg.tensor(x.astype(dtype))).numpy(), np.finfo(dtype)
    is_normal = (abs(expected) < limits.max / 4) & (abs(expected) > limits.tiny**0.5)
    assert found.dtype == dtype
    assert is_normal.mean() > 0.25
    errors = abs(found[is_normal] - expected[is_normal])
    assert (errors / np.maximum(abs(expected), scale)[is_normal]).max() < epsilons * limits.eps


@each_dtype
def test_lgamma_keeps_its_bound(dtype):
    x = rounded(POSITIVE, dtype)
    # SciPy's own relative error grows at the zeros, which the next test has.
    assert_within(8, rg.lgamma, x, dtype, special.gammaln(x), 0.25 * (dtype == "float64"))
    x = rounded(NEGATIVE, dtype)
    assert_within(8, rg.lgamma, x, dtype, special.gammaln(x), special.gammaln(-x).clip(1))


@pytest.mark.parametrize("zero", [1, 2])
def test_lgamma_has_all_its_digits_at_its_zeros(zero):
    z = np.outer([-1, 1], 2.0 ** -np.arange(2, 50)).ravel()
    series = sum(special.zeta(k, zero) * (-z) ** k / k for k in range(40, 1, -1))
    assert_within(8, rg.lgamma, zero + z, "float64", series + special.digamma(zero) * z)


@each_dtype
def test_digamma_keeps_its_bound(dtype):
    x = rounded(POSITIVE, dtype)
    assert_within(8, rg.digamma, x, dtype, special.digamma(x), 1)
    x = rounded(NEGATIVE, dtype)
    mirrored = special.digamma(1 - x)
    expected = mirrored - np.pi / np.tan(np.pi * (x - x.round()))
    assert_within(8, rg.digamma, x, dtype, expected, mirrored.clip(1))


@each_dtype
@pytest.mark.parametrize("n", [1, 2, 3, 6, 25])
@pytest.mark.filterwarnings("ignore:overflow encountered")
def test_polygamma_keeps_its_bound(n, dtype):
    function, x = functools.partial(rg.polygamma, n), rounded(POSITIVE, dtype)
    assert_within(4 * (n + 2), function, x, dtype, special.polygamma(n, x))
    x = rounded(NEGATIVE[(NEGATIVE > -12) & (NEGATIVE < -1e-6)], dtype)
    steps = math.factorial(n) * sum((-x - k) ** (-n - 1.0) for k in range(13))
    scale = 0 if n % 2 else math.factorial(n) * 2.0 ** (n + 1)
    assert_within(4 * (n + 2), function, x, dtype, special.polygamma(n, x + 13) + steps, scale)


@each_dtype
def test_erfinv_keeps_its_bound(dtype):
    tails = 1 - np.geomspace(np.finfo(dtype).epsneg, 0.5, 2000)
    x = np.concatenate([RNG.uniform(-1, 1, 4000), tails, -tails, np.geomspace(1e-15, 0.1, 500)])
    x = x.astype(dtype).astype("float64")
    assert_within(8, rg.erfinv, x, dtype, special.erfinv(x))


EDGES = [nan, inf, -inf, 0.0, -0.0, 1, -1, 2, -2, -1e30]
AT_EDGES = {
    "lgamma": (rg.lgamma, [nan, inf, inf, inf, inf, 0, inf, 0, inf, inf]),
    "digamma": (
        rg.digamma,
        [nan, inf, nan, -inf, inf, -np.euler_gamma, nan, 1 - np.euler_gamma, nan, nan],
    ),
    "trigamma": (
        functools.partial(rg.polygamma, 1),
        [nan, 0, nan, inf, inf, np.pi**2 / 6, inf, np.pi**2 / 6 - 1, inf, inf],
    ),
    "erfinv": (rg.erfinv, [nan, nan, nan, 0, 0, inf, -inf, nan, nan, nan]),
}


@each_mode
@each_dtype
@pytest.mark.parametrize("name", AT_EDGES)
def test_poles_and_infinities(name, dtype, wrap):
    function, expected = AT_EDGES[name]
    np.testing.assert_allclose(wrap(function)(rg.tensor(EDGES, dtype=dtype)), expected, rtol=1e-6)


def derivatives(function, x, count):
    found = [function(x)]
    for _ in range(count):
        found += rg.autograd.grad(found[-1].sum(), x, create_graph=True)
    return [each.detach() for each in found]


@each_mode
def test_derivatives_of_lgamma_are_the_polygammas(wrap):
    x = np.array([-7.25, -2.4, -0.5, -0.1, 1e-9, 0.5, 1, 1.5, 2, 7.5, 8, 1e9])
    found = wrap(lambda x: derivatives(rg.lgamma, x, 3))(rg.tensor(x, requires_grad=True))
    for n, slope in enumerate(found[1:]):
        np.testing.assert_allclose(slope, special.polygamma(n, x), rtol=1e-12)


@each_mode
def test_derivatives_of_erfinv_hold_in_the_tails(wrap):
    x = np.array([-1 + 1e-15, -0.9, 0, 1e-20, 0.5, 1 - 1e-9])
    _, first, second = wrap(lambda x: derivatives(rg.erfinv, x, 2))(
        rg.tensor(x, requires_grad=True)
    )
    y = special.erfinv(x)
    slope = np.sqrt(np.pi) / 2 * np.exp(y * y)
    np.testing.assert_allclose([first, second], [slope, 2 * y * slope**2], rtol=1e-12)


@pytest.mark.parametrize("function", [rg.lgamma, rg.erfinv])
def test_a_large_tensor_gives_what_its_parts_do(function):
    x = rg.linspace(0.01, 0.99, 1 << 17).requires_grad_()
    parts = derivatives(function, x[::999].detach().requires_grad_(), 1)
    for whole, part in zip(derivatives(function, x, 1), parts, strict=True):
        np.testing.assert_allclose(whole[::999], part, rtol=1e-6)


def test_mvlgamma_equals_scipy():
    x = np.array([[2.01, 3], [10, 1e6]])
    for p in (1, 2, 5):
        np.testing.assert_allclose(rg.mvlgamma(x, p), special.multigammaln(x, p), rtol=1e-14)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: rg.polygamma(-1, 1.0), "at least 0"),
        (lambda: rg.polygamma(26, 1.0), "the most is 25"),
        (lambda: rg.mvlgamma(1.0, 0), "at least 1"),
    ],
)
def test_a_bad_order_is_explained(call, words):
    with pytest.raises(ValueError, match=words):
        call()
