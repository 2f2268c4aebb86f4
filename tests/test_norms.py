"""Norms, variances and distances are right at any magnitude, against NumPy in a wider type."""

from math import inf, nan

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.nn import functional as F

ORDERS = [0, 0.5, 1, 2, 3, 40, -1, -2.5, inf, -inf]
# Powers of two scale exactly, so the expected results are those at scale 1.
SCALES = [("float32", 2.0**n) for n in (-100, -70, 0, 70, 100)] + [
    ("float64", 2.0**n) for n in (-900, 0, 900)
]
RTOL = {"float32": 2e-5, "float64": 1e-10}
MODES = pytest.mark.parametrize("mode", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def normal(*shape, dtype="float32"):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def with_gradients(function, *arrays, mode=lambda f: f):
    """The value, and the gradients of its sum."""

    def both(*tensors):
        value = function(*tensors)
        return value.detach(), *rg.autograd.grad(value.sum(), tensors)

    return [x.numpy() for x in mode(both)(*(rg.tensor(a, requires_grad=True) for a in arrays))]


def norm_and_slopes(x, p, axis):
    x = x.astype("float64")
    norm = np.linalg.norm(x, p, axis, keepdims=True)
    if np.isinf(p) or p == 0:
        return norm, np.sign(x) * (np.abs(x) == norm) * (p != 0)
    return norm, np.sign(x) * (np.abs(x) / norm) ** (p - 1)


def assert_close(found, expected, dtype="float32"):
    rtol = RTOL[dtype]
    np.testing.assert_allclose(found, expected, rtol, rtol * np.abs(expected).max(initial=0))


@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_a_norm_and_its_gradient_neither_overflow_nor_underflow(dtype, scale, p):
    for shape, axis in [((5, 3), 1), ((2, 70, 37), 1), ((90_000,), 0), ((9000, 20), 0)]:
        x = normal(*shape, dtype=dtype)
        x += np.sign(x) / 8
        norm, slopes = norm_and_slopes(x, p, axis)
        if norm.max() * scale < np.finfo(dtype).max:
            found, gradient = with_gradients(lambda t, a=axis: t.norm(p, a, True), x * scale)
            assert_close(found, norm * (scale if p else 1), dtype)
            assert_close(gradient, slopes, dtype)


@MODES
@pytest.mark.parametrize(
    ("x", "p", "norm", "gradient"),
    [
        ([3e20, 4e20], 2, 5e20, [0.6, 0.8]),
        ([3e-30, -4e-30], 2, 5e-30, [0.6, -0.8]),
        ([0.0, 1, 2], -1, 0, [0, 0, 0]),
        ([0.0, 1, 2], -0.5, 0, [0, 0, 0]),
        ([0.0, 1, 2], -inf, 0, [0, 0, 0]),
        ([0.0, 1, 2], 0, 2, [0, 0, 0]),
        ([0.0, 1, 4], 0.5, 9, [0, 3, 1.5]),
        ([1e-30, 1e30], 0.5, 1e30, [1e30, 1]),
        ([0.0, -2, 2], inf, 2, [0, -0.5, 0.5]),
        *(([0.0, 0], p, 0, [0, 0]) for p in ORDERS),
    ],
)
def test_norms_at_the_edges(x, p, norm, gradient, mode):
    found = with_gradients(lambda t: rg.linalg.norm(t, p), np.float32(x), mode=mode)
    np.testing.assert_allclose(found[0], norm, 1e-6)
    np.testing.assert_allclose(found[1], gradient, 1e-5)


@pytest.mark.parametrize("p", [p for p in ORDERS if p])
@pytest.mark.parametrize("dim", [0, 1])
def test_nan_and_infinity_reach_a_norm(p, dim):
    x = np.float32([[1, nan, inf], [1, -inf, 2], [inf, inf, inf]])
    with np.errstate(divide="ignore"):
        expected = np.linalg.norm(x, p, 1)
    np.testing.assert_allclose(rg.norm(x if dim else x.T.copy(), p, dim).numpy(), expected, 1e-6)
    np.testing.assert_allclose(rg.cdist(x, np.zeros((1, 3), "f"), p).numpy()[:, 0], expected, 1e-6)


@MODES
@pytest.mark.parametrize("scale", [2.0**70, 2.0**100])
def test_what_rests_on_a_norm_takes_huge_vectors(scale, mode):
    def results(x, y):
        lengths = rg.dist(x, y), F.pairwise_distance(x, y, eps=0)
        return F.normalize(x), F.cosine_similarity(x, y), *lengths

    x, y = np.float32([[3, 4]]) * scale, np.float32([[0, 8]]) * scale
    expected = [[0.6, 0.8]], [0.8], 5 * scale, [5 * scale]
    for found, wanted in zip(mode(results)(rg.tensor(x), rg.tensor(y)), expected, strict=True):
        assert_close(found.numpy(), wanted)


@MODES
@pytest.mark.parametrize("p", [1, 2, 3, inf])
@pytest.mark.parametrize("scale", [0, 2.0**-100, 2.0**100])
def test_clipping_finds_the_norm_of_huge_and_tiny_gradients(scale, p, mode):
    parameters, slopes = [rg.zeros(n, requires_grad=True) for n in (2, 1)], np.float32([3, -4, 12])
    for parameter, part in zip(parameters, np.split(slopes * scale, [2]), strict=True):
        parameter.grad = rg.tensor(part)
    norm = np.linalg.norm(slopes, p)
    assert_close(mode(lambda: rg.nn.utils.clip_grad_norm_(parameters, 1, p))().item(), norm * scale)
    assert_close(rg.cat([each.grad for each in parameters]).numpy(), slopes * min(scale, 1 / norm))


@MODES
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("rows", [3, 1000, 100_001])
def test_equal_elements_have_exactly_zero_variance(rows, dtype, mode):
    row = np.array([0.1, 0.7, 1234.567, -3e37], dtype)
    for x, dim in [(np.tile(row, (rows, 1)), 0), (np.tile(row[:, None], rows), 1)]:
        for op in (rg.var_mean, rg.std_mean):
            np.testing.assert_array_equal(op(x, dim)[1].numpy(), row)
            for found in with_gradients(lambda t, f=op, d=dim: f(t, d)[0], x, mode=mode):
                assert not found.any()


@pytest.mark.parametrize(("dtype", "offset"), [("float32", 1e6), ("float64", 1e13)])
@pytest.mark.parametrize(("shape", "dim"), [((4, 1000), 1), ((1000, 40), 0), ((2, 9, 600), 1)])
def test_an_offset_costs_a_variance_no_digits(shape, dim, dtype, offset):
    x = normal(*shape, dtype=dtype) + offset
    assert_close(rg.var(x, dim).numpy(), (x.astype("float64") - offset).var(dim, ddof=1), dtype)


def test_long_variances_are_merged_from_parts():
    x = normal(200_000, 3) + np.linspace(0, 9, 200_000, dtype="float32")[:, None]
    for dim in (0, None):
        variance, mean = rg.var_mean(x, dim)
        assert_close(variance.numpy(), x.var(dim, "float64", ddof=1))
        assert_close(mean.numpy(), x.mean(dim, "float64"))


@pytest.mark.parametrize("scale", [2.0**-100, 2.0**100])
def test_a_deviation_is_in_range_where_its_variance_is_not(scale):
    found, gradient = with_gradients(rg.std, np.float32([1, 3, 5]) * scale)
    assert_close(found, 2 * scale)
    assert_close(gradient, [-0.5, 0, 0.5])


@pytest.mark.parametrize(
    "function",
    [rg.norm, rg.var, rg.std, lambda x: rg.cdist(x, x + 1), lambda x: x.cumprod(1)],
)
def test_a_result_may_be_written_before_backward(function):
    expected = with_gradients(function, normal(3, 4))[1]
    assert_close(with_gradients(lambda x: function(x).mul_(2), normal(3, 4))[1], 2 * expected)


def distances_and_gradients(a, b, p, weights):
    norms, slopes = norm_and_slopes(a[..., None, :] - b[..., None, :, :], p, -1)
    pulls = slopes * weights[..., None]
    return norms[..., 0], pulls.sum(-2), -pulls.sum(-3)


@pytest.mark.parametrize("p", ORDERS)
@pytest.mark.parametrize(("dtype", "scale"), [SCALES[i] for i in (0, 2, 4, 5, 6, 7)])
def test_distances_and_their_gradients_at_the_edges_of_blocks(dtype, scale, p):
    for m, n, d in [(1, 1, 1), (5, 300, 3), (27, 35, 270), (260, 2, 17)]:
        a, b, weights = (
            normal(2, *shape, dtype=dtype) for shape in [(m, d), (n + 1, d), (m, n + 1)]
        )
        found = with_gradients(lambda x, y, w=weights: rg.cdist(x, y, p) * w, a * scale, b * scale)
        distances, *gradients = distances_and_gradients(a, b, p, weights)
        assert_close(found[0], distances * weights * (scale if p else 1), dtype)
        for gradient, expected in zip(found[1:], gradients, strict=True):
            assert_close(gradient, expected, dtype)


@MODES
@pytest.mark.parametrize("compute_mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_near_points_far_from_the_origin_keep_their_distances(compute_mode, mode):
    x = 1000 + normal(40, 30) / 100
    x[7] = x[3]
    found, gradient = with_gradients(lambda t: rg.cdist(t, t, 2, compute_mode), x, mode=mode)
    differences = x[:, None].astype("float64") - x
    distances = np.linalg.norm(differences, axis=-1, keepdims=True)
    np.testing.assert_allclose(found, distances[..., 0], 1e-6)
    assert_close(gradient, 2 * (differences / np.where(distances, distances, 1)).sum(1))


@pytest.mark.parametrize("p", [1, 2, 3, inf])
@pytest.mark.parametrize(("m", "n", "d"), [(0, 3, 2), (3, 0, 2), (2, 3, 0)])
def test_distances_of_nothing(m, n, d, p):
    found = with_gradients(lambda a, b: rg.cdist(a, b, p), normal(m, d), normal(n, d))
    assert [x.shape for x in found] == [(m, n), (m, d), (n, d)]
    assert not any(x.any() for x in found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((normal(3, 2), normal(3, 4)), r"\(3, 2\) and \(3, 4\)"),
        ((normal(2), normal(3, 2)), r"\(\.\.\., m, d\)"),
        ((normal(2, 3, 2), normal(3, 3, 2)), "broadcast"),
        ((normal(3, 2), normal(3, 2), nan), "p must be a number"),
        ((normal(3, 2), normal(3, 2), 2, "fast"), "compute_mode must be one of"),
    ],
)
def test_cdist_names_what_is_wrong(arguments, message):
    with pytest.raises(ValueError, match=message):
        rg.cdist(*arguments)
