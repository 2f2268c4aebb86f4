"""Bags, grids, CTC and the random layers, against plain loops and finite differences."""

import itertools
import math

import numpy as np
import pytest

import replaygrad as rg
from op_table.check import leaves
from op_table.more_layers import ONCE_DIFFERENTIABLE
from replaygrad import nn
from replaygrad.nn import functional as F

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


@pytest.mark.parametrize("row", [x for x in ONCE_DIFFERENTIABLE if x.smooth], ids=lambda x: x.name)
def test_gradients_equal_finite_differences(row):
    assert rg.autograd.gradcheck(lambda *x: row.function(rg, *x), leaves(rg, row.arrays("float64")))


@modes
@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_bags_equal_a_loop_and_one_plan_serves_all_offsets(mode, wrap):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((6, 3))
    layer = wrap(nn.EmbeddingBag.from_pretrained(table, mode=mode, padding_idx=2))
    for _ in range(20):
        indices, offsets = (
            rng.integers(6, size=9),
            np.array([0, *np.sort(rng.integers(10, size=4))]),
        )
        bags = [table[bag[bag != 2]] for bag in np.split(indices, offsets[1:])]
        expected = [getattr(np, mode)(bag, 0) if len(bag) else np.zeros(3) for bag in bags]
        np.testing.assert_allclose(layer(indices, offsets).numpy(), expected, atol=1e-12)
    assert wrap is not rg.compile or layer.stats().traces == 1
    for wrong in ([1, 2, 3, 4, 5], [0, 3, 2, 4, 5], [0, 1, 2, 3, 10]):
        with pytest.raises(ValueError, match="offsets must rise from 0"):
            layer(indices, np.array(wrong))


@modes
def test_ctc_is_the_sum_over_every_path_that_collapses_to_the_target(wrap):
    scores, loss = rg.randn(4, 1, 3).double().log_softmax(2), wrap(nn.CTCLoss(reduction="sum"))
    chances = scores.exp().numpy()[:, 0]
    for steps, target in [(4, [1, 2]), (4, [1, 1]), (3, [2]), (2, [1, 1]), (3, []), (4, [1] * 5)]:
        total = sum(
            chances[range(steps), path].prod()
            for path in itertools.product(range(3), repeat=steps)
            if [label for label, _ in itertools.groupby(path) if label] == target
        )
        padded = rg.tensor([(target + [-1] * 5)[:5]])
        found = loss(scores, padded, rg.tensor([steps]), rg.tensor([len(target)]))
        assert found.item() == pytest.approx(-math.log(total) if total else math.inf)
    assert wrap is not rg.compile or loss.stats().traces == 1


@pytest.mark.parametrize("corners", [False, True])
@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_a_quarter_turn_moves_the_pixels(mode, corners):
    x = rg.randn(1, 2, 4, 4, dtype=rg.float64)
    grid = F.affine_grid(rg.tensor([[[0, -1, 0], [1, 0, 0]]]).double(), x.shape, corners)
    found = F.grid_sample(x, grid, mode, align_corners=corners)
    np.testing.assert_allclose(found.numpy(), np.rot90(x.numpy(), axes=(2, 3)), atol=1e-12)


@modes
@pytest.mark.parametrize("kind", [nn.AlphaDropout, nn.FeatureAlphaDropout])
def test_alpha_dropout_keeps_the_mean_and_the_variance(kind, wrap):
    layer, x = wrap(kind(0.3)), rg.randn(200, 200, 2)
    y = layer(x).numpy()
    is_dropped = y == np.quantile(y, 0.15)
    assert (y.mean(), y.var(), is_dropped.mean()) == pytest.approx((0, 1, 0.3), abs=0.03)
    assert (is_dropped[..., 0] == is_dropped[..., 1]).all() == (kind is nn.FeatureAlphaDropout)
    assert not np.array_equal(layer(x).numpy(), y)


@modes
def test_rrelu_draws_a_slope_for_each_negative_element(wrap):
    x = rg.tensor([-1.0, 2.0]).repeat(5000, 1).requires_grad_()
    y = wrap(nn.RReLU(0.2, 0.6))(x)
    y.sum().backward()
    np.testing.assert_allclose(y.numpy(), (x * x.grad).numpy())
    quantiles = np.quantile(x.grad.numpy(), [0, 0.25, 1], 0)
    np.testing.assert_allclose(quantiles, [[0.2, 1], [0.3, 1], [0.6, 1]], atol=0.02)
