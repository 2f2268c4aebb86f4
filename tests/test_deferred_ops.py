"""The ops that load on first use: how they load, their accuracy far from the op table's small
inputs, and what they refuse."""

import functools
import inspect
import itertools
import math
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import replaygrad as rg
from replaygrad._tensors.methods import DeferredMethods
from replaygrad._tensors.ops import deferred
from test_lazy_loading import output_of

METHODS = [name for name in vars(DeferredMethods) if not name.startswith("_")]
each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])


def test_a_family_loads_when_a_trace_first_uses_it_and_the_plan_stays():
    script = """
import sys, replaygrad as rg
loaded = lambda: [f"replaygrad._tensors.ops.{x}" in sys.modules for x in ("ranks", "pairwise")]
listed = "quantile" in dir(rg) and "quantile" in dir(rg.Tensor)
print(listed, *loaded())
weight = rg.nn.Parameter(rg.tensor([3.0, 0.0]))
function = rg.compile(lambda x: rg.Tensor.quantile(weight.hypot(x), 0.5) + rg.kthvalue(x, 1)[0])
print(*(function(rg.tensor([4.0, x])).item() for x in (1, 3)), function.stats().traces, *loaded())
"""
    assert output_of(script) == ["True", "False", "False", "4.0", "7.0", "1", "True", "True"]


def test_type_checkers_see_each_family():
    imported = re.findall(r"from \.(\w+) import \*", Path(deferred.__file__).read_text())
    assert imported == list(deferred._FAMILIES)


def test_functions_and_methods_pickle_by_their_public_names():
    things = [getattr(rg, name) for name in deferred.NAMES]
    things += [getattr(rg.Tensor, name) for name in METHODS]
    saved = pickle.dumps(things)
    assert pickle.loads(saved) == things
    assert b"_tensors" not in saved


def test_a_method_is_the_function_of_its_name():
    for name in set(METHODS) & set(deferred.NAMES) - {"polygamma"}:
        assert inspect.unwrap(getattr(rg.Tensor, name)) is inspect.unwrap(getattr(rg, name))


X, INDEX = np.array([[0.2, 0.7], [0.5, 0.4]]), np.array([[1, 0], [1, 1]])
IN_PLACE_ARGUMENTS = {
    **{"addbmm": (X[None], X[None]), "baddbmm": (X[None], X[None]), "addmv": (X, X[0])},
    **{"addr": (X[0], X[1]), "cumprod": (1,), "renorm": (2, 0, 0.1), "put": (INDEX[0], X[1])},
    **{"index_reduce": (0, INDEX[1], X, "prod"), "scatter_reduce": (0, INDEX, X, "mean")},
    **{"masked_scatter": (INDEX > 0, X * 2), "index_put": ((INDEX[0],), X)},
    **{"polygamma": (2,), "mvlgamma": (1,)},
}


@pytest.mark.parametrize("name", [name[:-1] for name in METHODS if name.endswith("_")])
def test_an_in_place_form_writes_what_its_function_returns(name):
    floats = {"baddbmm": X[None], "addmv": X[0]}.get(name, X)
    start = INDEX + 2 if re.match("bitwise|gcd|lcm", name) else floats
    parameters = inspect.signature(getattr(rg, name)).parameters.values()
    count = sum(p.default is p.empty and p.kind is not p.VAR_POSITIONAL for p in parameters)
    args = IN_PLACE_ARGUMENTS.get(name, (start.T,) * (count - 1))
    tensor = rg.tensor(start + 1 if name.endswith("cosh") else start)
    expected = (
        rg.polygamma(*args, tensor) if name == "polygamma" else getattr(rg, name)(tensor, *args)
    )
    assert getattr(tensor, f"{name}_")(*args) is tensor
    assert_array_equal(tensor.numpy(), expected.numpy())


def test_a_tensor_says_where_it_is_and_pinning_copies():
    x = rg.ones(2)
    flags = x.is_cpu, x.is_cuda, x.is_mps, x.is_meta, x.is_sparse, x.pin_memory().is_pinned()
    assert flags == (True, False, False, False, False, False)
    assert (x.pin_memory().add_(1).tolist(), x.tolist()) == ([2, 2], [1, 1])


WIDE = np.geomspace(1e-30, 1e30, 241)
BOTH = np.r_[-WIDE, WIDE, np.linspace(-30, 30, 1201), np.inf, -np.inf, np.nan]
ABOVE = np.r_[0, WIDE, np.linspace(0.01, 30, 600), np.nan, -1]
CHANCES = np.r_[0, WIDE[WIDE < 0.4], np.linspace(0.01, 0.4, 40), 0.7, 1 - 1e-6, 1, 2, np.nan]
CHANCES = np.r_[CHANCES, 0.5, 0.5 + np.geomspace(1e-15, 0.2, 60), 0.5 - np.geomspace(1e-7, 0.2, 30)]
MODEST = np.linspace(-80, 80, 641)
# SciPy's name, the points, and the roundings by which the two may differ. Its own `erfc` rounds a
# square before an exponential, as both libraries do with the `x / sqrt(2)` of `ndtr`.
SPECIAL = {
    "erfcx": ("erfcx", BOTH[~(BOTH < -5)], 32),
    "ndtr": ("ndtr", BOTH[~(abs(BOTH) > 6)], 64),
    "log_ndtr": ("log_ndtr", BOTH[~(BOTH > 6)], 64),
    "ndtri": ("ndtri", CHANCES, 32),
    "entr": ("entr", BOTH, 4),
    **{name: (name, BOTH, 16) for name in ("i0e", "i1e")},
    **{name: (name, MODEST, 16) for name in ("i0", "i1")},
    **{f"modified_bessel_{name}": (name, ABOVE, 32) for name in ("k0", "k1")},
    **{f"scaled_modified_bessel_{name}": (f"{name}e", ABOVE, 32) for name in ("k0", "k1")},
}


def assert_accurate(function, reference, points, dtype, roundings):
    points, limits = points.astype(dtype), np.finfo(dtype)
    with np.errstate(all="ignore"):
        expected = reference(points.astype("float64")).astype(dtype)
    assert_allclose(function(points).numpy(), expected, roundings * limits.eps, limits.tiny)


@each_dtype
@pytest.mark.parametrize("name", SPECIAL)
def test_a_special_function_is_accurate_over_its_range(name, dtype):
    theirs, points, roundings = SPECIAL[name]
    reference = getattr(pytest.importorskip("scipy.special"), theirs)
    assert_accurate(getattr(rg.special, name), reference, points, dtype, roundings)


@each_dtype
@pytest.mark.parametrize(
    ("ours", "reference"),
    [("erfc", np.vectorize(math.erfc)), ("asinh", np.arcsinh), ("acosh", np.arccosh)],
)
def test_an_elementary_function_is_accurate_over_its_range(ours, reference, dtype):
    assert_accurate(getattr(rg, ours), reference, BOTH, dtype, 8)


@each_dtype
@pytest.mark.parametrize("name", ["sinh", "cosh"])
def test_a_hyperbolic_function_overflows_only_with_its_result(name, dtype):
    edge = math.log(np.finfo(dtype).max) + np.array([-1, 0.1, 0.6, 0.8])
    assert_accurate(
        getattr(rg, name), getattr(np, name), np.r_[BOTH, MODEST, edge, -edge], dtype, 8
    )


def test_asin_and_acos_are_infinitely_steep_at_their_ends():
    for function, slope in (rg.asin, math.inf), (rg.acos, -math.inf):
        x = rg.tensor([-1.0, 1.0], requires_grad=True)
        assert rg.autograd.grad(function(x).sum(), x)[0].tolist() == [slope, slope]


def test_weights_of_a_narrower_dtype_do_not_round_a_covariance():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(2, 9)), rng.random(9, np.float32)
    expected = np.cov(x, aweights=weights.astype(float))
    assert_allclose(rg.cov(x, aweights=weights).numpy(), expected, 1e-13)


def extremes(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 2 * limits.tiny, 0.3, 1, 4 - 2 * limits.eps]
    sizes = np.array([*sizes, 1e20, limits.max, np.inf], dtype)
    return np.r_[sizes, -sizes, np.array([np.nan], dtype)]


@each_dtype
@pytest.mark.parametrize("name", ["nextafter", "copysign", "fmax", "fmin", "hypot", "logaddexp2"])
def test_a_function_of_pairs_equals_numpys_at_the_extremes(name, dtype):
    x = extremes(dtype)
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x[:, None], x)
    tolerance = 4 * np.finfo(dtype).eps if name in ("hypot", "logaddexp2") else 0
    assert_allclose(getattr(rg, name)(x[:, None], x).numpy(), expected, tolerance)


@each_dtype
def test_a_float_is_taken_apart_and_put_together_exactly(dtype):
    x = extremes(dtype)
    parts = rg.frexp(x)
    assert_array_equal([part.numpy() for part in parts], np.frexp(x))
    assert_array_equal(rg.ldexp(*parts).numpy(), x)


@pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_divisors_reach_the_longest_runs_of_euclids_algorithm(mode):
    fibonacci = functools.reduce(lambda f, _: [*f, f[-1] + f[-2]], range(91), [0, 1])
    a, b = np.array([fibonacci[-2], -12, 0, 7]), np.array([-fibonacci[-1], 18, 0, 0])
    assert mode(lambda a, b: rg.gcd(a, b))(rg.tensor(a), rg.tensor(b)).tolist() == [1, 6, 0, 7]


def test_shifts_are_pythons_within_64_bits():
    x, shifts = np.array([[-5], [0], [2**62 + 3]]), np.array([0, 1, 62, 63])
    assert_array_equal((rg.tensor(x) << shifts).numpy(), x << shifts)
    assert_array_equal((rg.tensor(x) >> shifts).numpy(), x >> shifts)


@pytest.mark.parametrize("name", ["legendre_polynomial_p", "chebyshev_polynomial_t"])
def test_a_polynomial_broadcasts_its_degrees_and_has_a_gradient(name):
    kind = getattr(np.polynomial, name.partition("_")[0].title())
    points = np.linspace(-1, 1, 5)
    x = rg.tensor(points, requires_grad=True)
    values = getattr(rg.special, name)(x, [[0], [1], [7], [-1]])
    values.sum().backward()
    bases = [kind.basis(degree) for degree in (0, 1, 7)]
    assert_allclose(values.numpy(), [*(p(points) for p in bases), 0 * points], atol=1e-13)
    assert_allclose(x.grad.numpy(), sum(bases).deriv()(points), atol=1e-12)


REDUCTIONS = {"sum": np.sum, "prod": np.prod, "mean": np.mean, "amax": np.max, "amin": np.min}


@pytest.mark.parametrize("include_self", [True, False])
@pytest.mark.parametrize("reduce", REDUCTIONS)
def test_scatter_reduce_equals_a_loop(reduce, include_self):
    rng = np.random.default_rng(0)
    data, source = rng.standard_normal((3, 9)), rng.standard_normal((3, 41))
    source[0, :4], data[1, :2] = (np.nan, np.inf, -np.inf, 0), (np.inf, np.nan)
    index, expected = rng.integers(8, size=(2, 40)), data.copy()
    for row, place in itertools.product(range(2), range(9)):
        if terms := list(source[row, :40][index[row] == place]):
            with np.errstate(all="ignore"):
                expected[row, place] = REDUCTIONS[reduce](terms + [data[row, place]] * include_self)
    found = rg.scatter_reduce(data, 1, index, source, reduce, include_self=include_self)
    assert_allclose(found.numpy(), expected, 1e-12)


def test_scatter_can_multiply():
    x = rg.tensor([2.0, 3.0])
    assert x.scatter(0, [0, 0], 5.0, reduce="multiply").tolist() == [50, 3]
    assert x.scatter_(0, [1, 1], [2.0, 4.0], reduce="multiply").tolist() == [2, 24]


def test_running_extremes_keep_a_nan_and_take_the_last_tie():
    values, indices = rg.cummax([1, 3, 3, 2, math.nan, 9], 0)
    assert_array_equal(values.numpy(), [1, 3, 3, 3, math.nan, math.nan])
    assert indices.tolist() == [0, 1, 2, 2, 4, 4]


def test_logcumsumexp_neither_overflows_nor_underflows():
    x = np.array([-np.inf, -np.inf, -2000, -1999, 0, 3000, np.inf])
    assert_allclose(rg.logcumsumexp(x, 0).numpy(), np.logaddexp.accumulate(x), 1e-15)


def test_the_mode_is_the_smallest_of_the_most_frequent_at_its_last_place():
    rows = np.random.default_rng(0).integers(9, size=(20, 30))
    values = [np.bincount(row).argmax() for row in rows]
    places = [np.flatnonzero(row == value)[-1] for row, value in zip(rows, values, strict=True)]
    assert [part.tolist() for part in rg.mode(rows)] == [values, places]


def test_a_compiled_quantile_takes_its_fraction_as_an_argument_and_checks_it():
    x, quantile = np.arange(11.0), rg.compile(lambda x, q: rg.quantile(x, q))
    assert [quantile(x, q).item() for q in (0.25, 0.5, 0.75)] == [2.5, 5, 7.5]
    with pytest.raises(ValueError, match=r"q must lie in \[0, 1\]"):
        quantile(x, 1.5)


def test_large_tensors_take_the_fused_path_to_the_same_result():
    x = np.random.default_rng(0).uniform(0.1, 0.9, 1 << 18)
    for op in (
        rg.special.ndtri,
        rg.special.i1e,
        lambda x: rg.hypot(x, 2),
        lambda x: (x * 1).sinc_(),
    ):
        large, small = (rg.tensor(part, requires_grad=True) for part in (x, x[:9]))
        results = op(large), op(small)
        sum(result.sum() for result in results).backward()
        assert_allclose(results[0].numpy()[:9], results[1].numpy(), 1e-13)
        assert_allclose(large.grad.numpy()[:9], small.grad.numpy(), 1e-12)
    index = np.arange(len(x)) // 2
    found = rg.tensor(x).scatter_reduce_(
        0, rg.tensor(index), rg.tensor(x), "amax", include_self=False
    )
    assert_array_equal(found.numpy()[: len(x) // 2], x.reshape(-1, 2).max(1))


REFUSED = {
    "reduce must be one of": lambda: rg.scatter_reduce(X, 0, INDEX, X, "max"),
    "out of range": lambda: rg.take(X, [4]),
    "interpolation is one of": lambda: rg.quantile(X, 0.5, interpolation="cubic"),
    "quantile takes floats": lambda: rg.quantile(INDEX, 0.5),
    "more places than the source": lambda: rg.masked_scatter(X, INDEX > 0, X[0]),
    "add up to output_size": lambda: rg.repeat_interleave(X, [1, 2], 0, output_size=4),
    "size 3": lambda: rg.cross(X, X),
    "no norm 3": lambda: rg.linalg.matrix_norm(X, 3),
    "range must be finite": lambda: rg.histc(X * math.inf),
    "takes integers": lambda: rg.gcd(X, X),
    "equal sections": lambda: rg.hsplit(X, 3),
    "agrees with right": lambda: rg.searchsorted(X, X, right=True, side="left"),
    "no sparse tensors": lambda: rg.gather(X, 0, INDEX, sparse_grad=True),
    "leave out copy=False": lambda: rg.from_dlpack(X, copy=False),
    "at most 10000": lambda: rg.special.legendre_polynomial_p(X, 10**9),
}


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_argument_is_refused_with_its_cause(words):
    with pytest.raises((ValueError, TypeError, IndexError), match=words):
        REFUSED[words]()
