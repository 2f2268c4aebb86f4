"""Sorting, selection, searching and counting agree with NumPy, at the sizes of every method."""

import numpy as np
import pytest

import replaygrad as rg

LENGTHS = [1, 2, 33, 100, 511, 512, 5000]
SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-42]
KINDS = {
    "normal": lambda rng, shape: rng.standard_normal(shape).astype("float32"),
    "special": lambda rng, shape: rng.choice([*SPECIAL, 1, -1], shape).astype("float32"),
    "special-double": lambda rng, shape: rng.choice([*SPECIAL, 1, 1 + 1e-15], shape),
    "close-doubles": lambda rng, shape: rng.choice([-1, 1], shape) + rng.random(shape) * 1e-13,
    "rising": lambda rng, shape: np.sort(rng.random(shape, "float32"), None).reshape(shape),
    "equal": lambda rng, shape: np.full(shape, 7),
    "small-int": lambda rng, shape: rng.integers(-3, 3, shape),
    "int": lambda rng, shape: rng.integers(1 << 20, size=shape) - (1 << 40),
    "wide-int": lambda rng, shape: rng.integers(-(1 << 63), (1 << 63) - 1, shape),
    "bool": lambda rng, shape: rng.random(shape) < 0.5,
}


def stable_order(x, axis, descending):
    """NumPy puts NaN last, and keeps ties in order."""
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def cases(kind):
    rng = np.random.default_rng(0)
    for length in LENGTHS:
        yield KINDS[kind](rng, (3, length)), 1
        yield KINDS[kind](rng, (2, length, 2)), -2


def assert_selects(found, x, order, axis):
    np.testing.assert_array_equal(found.indices.numpy(), order)
    np.testing.assert_array_equal(found.values.numpy(), np.take_along_axis(x, order, axis))


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_sort_and_topk_are_stable_and_rank_nan_highest(kind, descending):
    for x, axis in cases(kind):
        order, length = stable_order(x, axis, descending), x.shape[axis]
        assert_selects(rg.sort(x, axis, descending), x, order, axis)
        for k in {0, 1, min(5, length), length // 7, length // 2, length - 1, length}:
            assert_selects(rg.topk(x, k, axis, descending), x, order.take(range(k), axis), axis)


@pytest.mark.parametrize("kind", KINDS)
def test_the_median_is_the_lower_middle_or_the_first_nan(kind):
    for x, axis in cases(kind):
        middle = stable_order(x, axis, False).take([(x.shape[axis] - 1) // 2], axis)
        is_nan = np.isnan(x)
        order = np.where(
            is_nan.any(axis, keepdims=True), is_nan.argmax(axis, keepdims=True), middle
        )
        assert_selects(rg.median(x, axis, True), x, order, axis)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 1000])
def test_searchsorted_finds_the_places_among_ties(length, side):
    rng = np.random.default_rng(length)
    rows, values = np.sort(rng.integers(50, size=(3, length))), rng.integers(-2, 104, (3, 70)) / 2
    expected = [np.searchsorted(*pair, side) for pair in zip(rows, values, strict=True)]
    found = rg.searchsorted(rows, values, right=side == "right")
    np.testing.assert_array_equal(found.numpy(), expected)


@pytest.mark.parametrize("kind", ["normal", "special", "small-int", "wide-int", "bool"])
@pytest.mark.parametrize("shape", [(), (0, 2), (40, 30)])
def test_unique_gives_the_same_values_whatever_else_is_asked(kind, shape):
    x = np.asarray(KINDS[kind](np.random.default_rng(0), shape))
    values, counts = np.unique(x, return_counts=True, equal_nan=False)
    found, inverse, found_counts = rg.unique(x, return_inverse=True, return_counts=True)
    np.testing.assert_array_equal(rg.unique(x).numpy(), values)
    np.testing.assert_array_equal(found.numpy(), values)
    np.testing.assert_array_equal(found_counts.numpy(), counts)
    np.testing.assert_array_equal(values[inverse.numpy()], x)


def test_selections_and_scans_compile_over_slabs_of_a_batch():
    def step(x):
        x = (x * 3).tanh()
        scale = x.std(1, keepdim=True) + x.norm(3, 1, keepdim=True)
        return x.topk(3).values * scale + x.cumprod(1)[:, 1:4] + x.median(1, True).values

    x = rg.randn(2051, 100, generator=rg.Generator().manual_seed(0))
    np.testing.assert_allclose(rg.compile(step)(x).numpy(), step(x).numpy(), 1e-6, 1e-6)
