"""Inverses, Jacobians and caches of transforms, eager and in compiled functions."""

import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import replaygrad as rg
from replaygrad import distributions as D

each_mode = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
X = np.array([0.25, 1.5, 0.75])
BIJECTIONS = {
    "affine": lambda: D.AffineTransform(X, -X),
    "affine-event": lambda: D.AffineTransform(1, 1 / 3, event_dim=1),
    "exp": D.ExpTransform,
    "power": lambda: D.PowerTransform(-1.5),
    "sigmoid": D.SigmoidTransform,
    "softplus": D.SoftplusTransform,
    "tanh": D.TanhTransform,
    "inverse": lambda: D.SoftplusTransform().inv,
    "independent": lambda: D.IndependentTransform(D.TanhTransform(), 1),
    "composed": lambda: D.ComposeTransform([D.ExpTransform(), D.AffineTransform(1, -X, 1)]),
    "identity": lambda: D.identity_transform,
}
each_bijection = pytest.mark.parametrize("make", BIJECTIONS.values(), ids=BIJECTIONS)


@each_bijection
@pytest.mark.parametrize("cache_size", [0, 1])
def test_inverse_jacobian_and_sign_agree_with_differences(make, cache_size):
    transform, x = make().with_cache(cache_size), rg.tensor(X)
    slopes = ((transform(X + 1e-6) - transform(X - 1e-6)) / 2e-6).numpy()
    y, expected = transform(x), np.log(abs(slopes))
    expected = expected.sum() if transform.event_dim else expected
    np.testing.assert_allclose(transform.log_abs_det_jacobian(x, y), expected, atol=1e-8)
    np.testing.assert_allclose(transform.inv.log_abs_det_jacobian(y, x), -expected, atol=1e-8)
    assert (transform.inv(y) is x) == (cache_size == 1 or y is x)
    np.testing.assert_allclose(transform.inv(y.clone()), X, rtol=1e-13)
    assert (np.sign(slopes) == np.asarray(transform.sign)).all()
    assert transform.bijective
    assert transform.codomain.check(y).all()


@each_bijection
def test_copies_are_equal_and_start_with_no_cache(make):
    transform = make().with_cache()
    transform(rg.tensor(X, requires_grad=True) * 1)
    assert b"_Inverse" not in pickle.dumps(transform)
    for other in copy.deepcopy(transform), pickle.loads(pickle.dumps(transform)), transform.inv.inv:
        assert other == transform != D.AffineTransform(X, X)
        assert rg.equal(other(X), transform(X))


def test_abs_and_softmax_have_a_right_inverse():
    for transform in D.AbsTransform(), D.SoftmaxTransform():
        y = transform(X - 1)
        np.testing.assert_allclose(transform(transform.inv(y)), y)
        assert transform.codomain.check(y).all()
        assert not transform.bijective


def test_falling_transform_widens_the_batch_and_swaps_the_tails():
    dist = D.TransformedDistribution(D.Gumbel(np.zeros(()), 1), D.AffineTransform(1, -X))
    law = stats.gumbel_l(1, X)
    assert dist.batch_shape == (3,)
    np.testing.assert_allclose(dist.log_prob(0.1), law.logpdf(0.1), rtol=1e-13)
    np.testing.assert_allclose(dist.cdf(0.1), law.cdf(0.1), rtol=1e-13)
    np.testing.assert_allclose(dist.icdf(0.1), law.ppf(0.1), rtol=1e-13)
    draws = dist.sample((5000,)).numpy()
    assert abs(np.corrcoef(draws.T) - np.eye(3)).max() < 0.06


class Squash(D.Transform):
    domain, codomain = D.constraints.real, D.constraints.interval(-1.0, 1.0)
    bijective, sign = True, 1

    def __init__(self):
        super().__init__(cache_size=1)

    def _call(self, x):
        return x.tanh()

    def _inverse(self, y):
        return y.atanh()

    def log_abs_det_jacobian(self, x, y):
        return -2 * x.cosh().log()


@each_mode
@pytest.mark.parametrize("make", [Squash, lambda: D.TanhTransform(1)], ids=["own", "tanh"])
@pytest.mark.parametrize("is_captured", [False, True])
def test_cache_gives_the_density_of_a_saturated_draw(make, is_captured, wrap):
    captured = make()

    def score(loc):
        dist = D.TransformedDistribution(D.Normal(loc, 1e-3), captured if is_captured else make())
        return dist.log_prob(dist.rsample((500,))).mean()

    function = wrap(score)
    for loc in (20.0, 25.0, 30.0):
        expected = -stats.norm(0, 1e-3).entropy() + 2 * np.log(np.cosh(loc))
        for way in function, score:
            assert way(rg.tensor(loc)).item() == pytest.approx(expected, abs=0.15)
    assert function is score or function.stats().traces == 1


@each_mode
def test_transform_that_is_a_module_trains(wrap):
    class Shift(D.Transform, rg.nn.Module):
        domain = codomain = D.constraints.real

        def __init__(self):
            super().__init__()
            self.offset = rg.nn.Parameter(rg.zeros(()))

        def _inverse(self, y):
            return y - self.offset

        def log_abs_det_jacobian(self, x, y):
            return rg.zeros_like(x)

    shift = Shift()
    optimizer = rg.optim.SGD(shift.parameters(), lr=0.5)
    density = wrap(lambda x: D.TransformedDistribution(D.Normal(0, 1), shift).log_prob(x))
    for _ in range(2):
        optimizer.zero_grad()
        (-density(rg.tensor(4.0))).backward()
        optimizer.step()
    assert shift.offset.item() == 3


def test_returned_distribution_keeps_its_cache():
    @rg.compile
    def act(loc):
        dist = D.TransformedDistribution(D.Normal(loc, 1), D.TanhTransform(cache_size=1))
        return dist, dist.sample()

    for loc in (20.0, 40.0):
        dist, action = act(rg.tensor(loc))
        assert dist.transforms[0].inv(action).item() == pytest.approx(loc, abs=5)


def test_captured_transforms_are_never_stale():
    shift = D.AffineTransform(0.0, 1.0)
    dist = D.TransformedDistribution(D.Normal(0, 1), [shift])
    median = rg.compile(lambda share: dist.icdf(share))
    assert median(rg.tensor(0.5)).item() == 0
    shift.loc = 2.0
    assert median(rg.tensor(0.5)).item() == 2
    dist.transforms.append(D.AffineTransform(0, 3))
    assert median(rg.tensor(0.5)).item() == 6


def test_transform_made_from_a_float_argument_traces_once():
    def score(x, scale):
        return D.TransformedDistribution(D.Normal(x, 1), D.AffineTransform(0, scale)).cdf(x + 1)

    compiled = rg.compile(score)
    for scale in (2.5, 0.3):
        np.testing.assert_allclose(compiled(X, scale), stats.norm(X * scale, scale).cdf(X + 1))
    assert compiled.stats().traces == 1


def transformed(*transforms):
    return D.TransformedDistribution(D.Normal(0, 1), list(transforms))


ERRORS = {
    "cache_size": (lambda: D.ExpTransform(2), ValueError),
    "takes transforms": (lambda: transformed(D.ExpTransform), TypeError),
    "set domain": (lambda: transformed(D.Transform()), TypeError),
    "values of 1 dimensions": (lambda: transformed(D.SoftmaxTransform()), ValueError),
    "no log_abs_det": (lambda: transformed(D.AbsTransform()).log_prob(1), NotImplementedError),
    "outside interval": (lambda: transformed(D.TanhTransform()).log_prob(2), ValueError),
    "Beta has no cdf": (
        lambda: D.TransformedDistribution(D.Beta(1, 1), []).cdf(0.5),
        NotImplementedError,
    ),
    "same transforms": (
        lambda: D.kl_divergence(D.LogNormal(0, 1), D.HalfNormal(1)),
        NotImplementedError,
    ),
}


@pytest.mark.parametrize("words", ERRORS)
def test_bad_input_is_explained(words):
    call, kind = ERRORS[words]
    with pytest.raises(kind, match=words):
        call()
