"""The draws by rejection, and the families that use them, on the GPU against SciPy.

A proposal that the two devices round differently may be accepted on only one of them, so these
compare distributions, and not the numbers of a seed.
"""

import numpy as np
import pytest
from scipy import special, stats

import replaygrad as rg
from replaygrad import distributions as D

COUNT, LEAST_P = 4000, 1e-4
A, B = np.float32([0.25, 1, 3.5, 2000]), np.float32([2, 0.75, 40, 1500])
FAMILIES = {
    "Gamma": (D.Gamma, stats.gamma(A, 0, 1 / B)),
    "Beta": (D.Beta, stats.beta(A, B)),
    "StudentT": (lambda a, b: D.StudentT(a + 1, 0, b), stats.t(A + 1, 0, B)),
    "Laplace": (D.Laplace, stats.laplace(A, B)),
    "Gumbel": (D.Gumbel, stats.gumbel_r(A, B)),
    "Cauchy": (D.Cauchy, stats.cauchy(A, B)),
    "Exponential": (lambda a, b: D.Exponential(a), stats.expon(0, 1 / A)),
}


def on_gpu(array, tracked=False):
    return rg.tensor(array, device="gpu", requires_grad=tracked)


def numbers(draws):
    assert (draws.device.type, draws.dtype) == ("gpu", rg.float32)
    return draws.numpy().astype("float64")


def assert_follows(draws, law):
    assert stats.kstest(law.cdf(numbers(draws)), "uniform").pvalue.min() > LEAST_P


@pytest.mark.parametrize("name", FAMILIES)
def test_draws_follow_the_distribution(name):
    make, law = FAMILIES[name]
    assert_follows(make(on_gpu(A), on_gpu(B)).sample((COUNT,)), law)


def test_a_compiled_function_draws_new_shares_on_each_call():
    draw = rg.compile(lambda c: D.Dirichlet(c).sample((COUNT,)))
    concentrations = on_gpu(np.stack([A, B / 2, B / 2], -1))
    first, second = draw(concentrations), draw(concentrations)
    assert not first.equal(second)
    np.testing.assert_allclose(numbers(second).sum(-1), 1, 1e-6)
    assert_follows(second[..., 0], stats.beta(A, B))


def test_poisson_draws_have_its_probabilities():
    rates = np.float32([0.05, 1, 15.9, 16, 300, 1e6])
    counts, law = numbers(D.Poisson(on_gpu(rates)).sample((COUNT,))), stats.poisson(rates)
    # A uniform place within the probability of each count makes the shares uniform.
    within = np.random.default_rng(0).random(counts.shape) * law.pmf(counts)
    assert stats.kstest(law.cdf(counts - 1) + within, "uniform").pvalue.min() > LEAST_P
    assert not rg.poisson(on_gpu(np.zeros(9, "float32"))).any()


def test_gradients_of_draws_are_those_of_the_quantiles():
    a, b = (np.tile(x, (50, 1)).astype("float64") for x in (A, B))
    given = on_gpu(a.astype("float32"), True)
    for draws, cdf, ppf, rest in [
        (D.Gamma(given, 1).rsample(), special.gammainc, special.gammaincinv, ()),
        (D.Beta(given, on_gpu(B)).rsample(), special.betainc, special.betaincinv, (b,)),
    ]:
        share, step = cdf(a, *rest, numbers(draws)), a * 1e-5
        expected = (ppf(a + step, *rest, share) - ppf(a - step, *rest, share)) / (2 * step)
        (found,) = rg.autograd.grad(draws.sum(), given)
        np.testing.assert_allclose(numbers(found), expected, 1e-3)


def test_gamma_cdf_holds_at_a_large_concentration():
    a = np.float32([0.25, 3.5, 2000, 1e6])
    x = stats.gamma(a).ppf([[0.01], [0.5], [0.9]]).astype("float32")
    found = numbers(D.Gamma(on_gpu(a), 1).cdf(on_gpu(x)))
    np.testing.assert_allclose(found, special.gammainc(a.astype("float64"), x), 2e-4)
