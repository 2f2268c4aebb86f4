"""Draws, checks and limits of distributions, and their use in compiled functions."""

import copy
import math

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.distributions import (
    Bernoulli,
    Categorical,
    Distribution,
    Independent,
    Normal,
    Uniform,
    kl_divergence,
    register_kl,
)

MAKERS = {
    "Normal": lambda x: Normal(x, x.exp()),
    "Uniform": lambda x: Uniform(x, x + x.exp()),
    "Bernoulli": lambda x: Bernoulli(logits=x),
    "Independent": lambda x: Independent(Normal(x, 2), 1),
    "Categorical": lambda x: Categorical(logits=x),
    "Categorical-probs": lambda x: Categorical(x.exp()),
}
each_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
each_mode = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
SCORES = np.array([[0.5, -1, 0], [-0.25, 0, 0.75]])


@each_kind
@pytest.mark.parametrize("shape", [(), (4,), (1, 5), (0,)], ids=str)
def test_draws_have_the_sample_batch_and_event_shapes(make, shape):
    dist = make(rg.tensor(SCORES, requires_grad=True))
    draws = dist.sample(shape)
    assert draws.shape == shape + dist.batch_shape + dist.event_shape
    assert draws.dtype is (rg.int64 if isinstance(dist, Categorical) else rg.float64)
    assert not draws.requires_grad
    assert dist.log_prob(draws).shape == shape + dist.batch_shape


@each_kind
def test_draws_follow_the_distribution(make):
    dist = make(rg.tensor(SCORES))
    draws = dist.sample((40_000,))
    if isinstance(dist, Categorical):
        pairs = [(np.eye(3)[draws.numpy()].mean(0), dist.probs)]
    else:
        pairs = [(draws.numpy().mean(0), dist.mean), (draws.numpy().std(0), dist.stddev)]
    for found, expected in [*pairs, (-dist.log_prob(draws).numpy().mean(0), dist.entropy())]:
        np.testing.assert_allclose(found, expected.numpy(), atol=0.03)


def test_gradients_flow_through_rsample():
    loc, scale = rg.zeros(3, requires_grad=True), rg.ones(3, requires_grad=True)
    draws = Normal(loc, scale).rsample()
    draws.sum().backward()
    assert (loc.grad.tolist(), scale.grad.tolist()) == ([1, 1, 1], draws.tolist())


def test_float_parameter_is_an_input_of_the_plan():
    entropy = rg.compile(lambda x, scale: Normal(x, scale).entropy())
    found = [entropy(np.zeros(()), scale).item() for scale in (1 / 3, 2 / 3)]
    assert found[1] - found[0] == pytest.approx(math.log(2), rel=1e-14)
    assert entropy.stats().traces == 1


def test_own_subclass_traces_once():
    class Shifted(Normal):
        def __init__(self, loc, shift):
            self.shift = shift * 2
            super().__init__(loc + self.shift, 1)
            self.scale = self.scale * 2

    score = rg.compile(lambda x: Shifted(x, x).log_prob(3 * x + 2))
    for x in (0.0, 1.0, 2.0):
        assert score(rg.tensor(x)).item() == pytest.approx(-0.5 - math.log(8 * math.pi) / 2)
    assert score.stats().traces == 1


def test_captured_distribution_is_never_stale():
    prior = Independent(Normal(rg.zeros(1), rg.ones(1)), 1)
    divergence = rg.compile(lambda x: kl_divergence(Independent(Normal(x, 1), 1), prior))
    assert divergence(rg.ones(1)).item() == 0.5
    prior.base_dist.loc.fill_(3)
    assert (divergence(rg.ones(1)).item(), divergence.stats().traces) == (2, 1)
    prior.base_dist.loc = rg.ones(1)
    assert divergence(rg.ones(1)).item() == 0


def test_captured_distribution_keeps_nothing_of_a_trace():
    dist = Categorical([1.0, 3.0])
    assert rg.compile(lambda y: dist.log_prob(y))(rg.tensor(1)).item() == dist.logits[1].item()
    assert copy.deepcopy(dist).probs.tolist() == [0.25, 0.75]


@each_mode
def test_class_with_logit_minus_infinity_is_ruled_out(wrap):
    @wrap
    def run(scores):
        dist = Categorical(logits=scores + rg.tensor([0, -math.inf, 0]))
        full = Categorical(logits=scores)
        values = [dist.entropy(), kl_divergence(dist, full), kl_divergence(dist, dist)]
        (100 * sum(values) + dist.log_prob(0)).backward()
        return dist.sample((1000,)), [*values, dist.log_prob(1), kl_divergence(full, dist)]

    scores = rg.zeros(3, requires_grad=True)
    draws, values = run(scores)
    assert set(draws.tolist()) == {0, 2}
    expected = [math.log(2), math.log(1.5), 0, -math.inf, math.inf]
    assert [x.item() for x in values] == pytest.approx(expected)
    assert scores.grad.tolist() == pytest.approx([0.5 - 50 / 3, 100 / 3, -0.5 - 50 / 3], rel=1e-5)


def test_certain_bernoulli_has_no_entropy():
    dist = Bernoulli(logits=[math.inf, -math.inf])
    assert dist.entropy().tolist() == dist.log_prob([1, 0]).tolist() == [0, 0]
    assert dist.log_prob([0, 1]).tolist() == [-math.inf] * 2
    assert kl_divergence(Bernoulli(0.5), Bernoulli([0.0, 1.0])).tolist() == [math.inf] * 2


# Each is valid at 1, and not at the other number.
INVALID = {
    "loc": (lambda x: Normal(x, 1).mean, math.nan),
    "scale": (lambda x: Normal(0, x).mean, 0),
    "NaN": (lambda x: Normal(0, 1).log_prob(x), math.nan),
    "logits": (lambda x: Categorical(logits=x).probs, -math.inf),
    "probs": (lambda x: Categorical(x).probs, -1),
    "no class": (lambda x: Categorical([1.0, 1.0]).log_prob(x), 2),
    "whole": (lambda x: Categorical([1.0, 1.0]).log_prob(x), 0.5),
    "outside": (lambda x: Bernoulli(x).probs, 1.5),
    "neither": (lambda x: Bernoulli(0.5).log_prob(x), 0.5),
    "not below": (lambda x: Uniform(0, x).mean, 0),
    "lies outside": (lambda x: Uniform(0, 2).log_prob(x), 3),
}


@each_mode
@pytest.mark.parametrize("words", INVALID)
def test_every_call_is_validated(words, wrap):
    function, bad = INVALID[words]
    function = wrap(function)
    function(rg.ones(2))
    with pytest.raises(ValueError, match=words):
        function(rg.full((2,), float(bad)))


def test_validation_can_be_turned_off():
    assert Normal(0, -1, validate_args=False).stddev.item() == -1
    assert Uniform(0, 1, validate_args=False).log_prob(2).item() == -math.inf
    with pytest.raises(IndexError):
        Categorical([1.0], validate_args=False).log_prob(1)
    stddev = rg.compile(lambda x: Normal(0, x).stddev)
    Distribution.set_default_validate_args(False)
    try:
        assert stddev(-rg.ones(())).item() == -1
    finally:
        Distribution.set_default_validate_args(True)
    with pytest.raises(ValueError, match="scale"):
        stddev(-rg.ones(()))


ERRORS = {
    "exactly one": (lambda: Categorical([1.0], [1.0]), ValueError),
    "one class": (lambda: Categorical(1.0), ValueError),
    r"\(2,\) and \(3,\)": (lambda: Normal([0, 0], [1, 1, 1]), ValueError),
    r"\(3,\) and \(2,\)": (lambda: Normal([0, 0], 1).log_prob([1, 1, 1]), ValueError),
    "sample size": (lambda: Normal(0, 1).sample((-1,)), ValueError),
    "cannot move 1": (lambda: Independent(Normal(0, 1), 1), ValueError),
    "2 classes": (lambda: kl_divergence(Categorical([1, 1]), Categorical([1])), ValueError),
    "no rsample": (lambda: Categorical([1.0]).rsample(), NotImplementedError),
    "register_kl": (lambda: kl_divergence(Normal(0, 1), Bernoulli(0.5)), NotImplementedError),
}


@pytest.mark.parametrize("words", ERRORS)
def test_bad_input_is_explained(words):
    call, kind = ERRORS[words]
    with pytest.raises(kind, match=words):
        call()


def test_formula_of_a_subclass_comes_first():
    class Own(Normal):
        pass

    register_kl(Own, Normal)(lambda p, q: rg.tensor(7.0))
    assert kl_divergence(Own(0, 1), Own(0, 1)).item() == 7
    assert kl_divergence(Normal(0, 1), Own(0, 1)).item() == 0
