"""Densities, draws, their gradients and divergences of each family, against SciPy."""

import contextlib
import itertools
import math
from typing import ClassVar

import numpy as np
import pytest
from scipy import integrate, special, stats

import replaygrad as rg
from replaygrad import distributions as D
from replaygrad._tensors.ops import rejection

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_mode = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])

# Each is a function of two positive numbers, in our terms and in SciPy's.
FAMILIES = {
    "Beta": (D.Beta, stats.beta),
    "Cauchy": (D.Cauchy, stats.cauchy),
    "Chi2": (lambda a, b: D.Chi2(a + b), lambda a, b: stats.chi2(a + b)),
    "Exponential": (lambda a, b: D.Exponential(a / b), lambda a, b: stats.expon(0, b / a)),
    "Gamma": (D.Gamma, lambda a, b: stats.gamma(a, 0, 1 / b)),
    "Gumbel": (D.Gumbel, stats.gumbel_r),
    "HalfNormal": (lambda a, b: D.HalfNormal(a * b), lambda a, b: stats.halfnorm(0, a * b)),
    "Laplace": (D.Laplace, stats.laplace),
    "LogNormal": (D.LogNormal, lambda a, b: stats.lognorm(b, 0, np.exp(a))),
    "Normal": (D.Normal, stats.norm),
    "StudentT": (lambda a, b: D.StudentT(3 * a, b, a), lambda a, b: stats.t(3 * a, b, a)),
    "Uniform": (
        lambda a, b: D.Uniform(a / 9, (a + b) / 9),
        lambda a, b: stats.uniform(a / 9, b / 9),
    ),
}
each_family = pytest.mark.parametrize("name", FAMILIES)
A, B = np.array([0.75, 2.5]), np.array([1.25, 0.5])
SHARES = np.array([1e-6, 0.01, 0.3, 0.5, 0.8, 0.99, 1 - 1e-6])[:, None]


@each_family
def test_density_and_moments_equal_scipy(name):
    ours, theirs = (make(A, B) for make in FAMILIES[name])
    x = theirs.ppf(SHARES[1:-1])
    pairs = [(ours.log_prob(x), theirs.logpdf(x)), (ours.entropy(), theirs.entropy())]
    if name != "Cauchy":
        pairs += [(ours.mean, theirs.mean()), (ours.stddev, theirs.std())]
    if name not in ("Beta", "StudentT"):
        pairs.append((ours.cdf(x), theirs.cdf(x)))
    if name not in ("Beta", "StudentT", "Gamma", "Chi2"):
        pairs.append((ours.icdf(SHARES[1:-1]), x))
    for found, expected in pairs:
        np.testing.assert_allclose(found, expected, rtol=1e-10)


def assert_follows(draws, cdf):
    """Kolmogorov and Smirnov's test, of each column."""
    shares = cdf(draws.numpy().astype("float64"))
    assert stats.kstest(shares, "uniform").pvalue.min() > 1e-4


@each_dtype
@each_family
def test_draws_follow_the_distribution(name, dtype):
    ours, theirs = FAMILIES[name]
    draws = ours(A.astype(dtype), B.astype(dtype)).sample((20_000,))
    assert (draws.shape, draws.dtype._name) == ((20_000, 2), dtype)
    assert_follows(draws, theirs(A, B).cdf)


@each_dtype
def test_draws_hold_for_small_and_large_concentrations(dtype):
    a = np.array([0.1, 0.999, 1, 1.001, 30, 1e4, 1e8], dtype)
    assert_follows(D.Gamma(a, 1).sample((30_000,)), stats.gamma(a.astype("float64")).cdf)
    a, b = np.array([[0.1, 0.2, 1e4, 3], [0.7, 1e4, 1e4, 300]])
    shares = D.Dirichlet(np.stack([a, b / 2, b / 2], -1).astype(dtype)).sample((30_000,))
    assert_follows(shares[..., 0], stats.beta(a, b).cdf)


@each_dtype
def test_draws_of_tiny_concentrations_are_inside_the_support(dtype):
    a = rg.tensor([1e-6, 3e-6], dtype=dtype, requires_grad=True)
    for dist in D.Gamma(a, 9), D.Beta(a[0], a[1]), D.Dirichlet(a):
        draws = dist.rsample((4000,))
        assert dist.log_prob(draws).isfinite().all()
        assert rg.autograd.grad(draws.square().sum(), a)[0].isfinite().all()
    np.testing.assert_allclose(draws.detach().mean(0), [0.25, 0.75], atol=0.03)


@each_dtype
@pytest.mark.parametrize("rate", [0.01, 1, 15.99, 16, 40, 1e4, 1e7])
def test_poisson_draws_have_its_probabilities(rate, dtype):
    draws, law = rg.poisson(rg.full((40_000,), rate, dtype=dtype)).numpy(), stats.poisson(rate)
    assert draws.dtype == dtype
    assert (draws == draws.round()).all()
    ends = np.unique(law.ppf([0.001, *np.linspace(0.02, 0.98, 40), 0.999]))[
        : 1 if rate < 1 else None
    ]
    counts = np.bincount(np.searchsorted(ends, draws), minlength=len(ends) + 1)
    assert stats.chisquare(counts, np.diff([0, *law.cdf(ends), 1]) * len(draws)).pvalue > 1e-4


def test_all_rounds_of_rejection_fail_less_than_once_in_ten_billion():
    first, second = rg.rand(2, 100_000, dtype=rg.float64)
    least_rate, least_centre = (first.new_tensor(x) for x in (rejection._REJECTED_FROM, 2 / 3))
    for proposals, rounds in [
        (rejection._poisson_proposals(least_rate, first, second), rejection._POISSON_ROUNDS),
        (
            rejection._gamma_proposals(least_centre, rg.randn_like(first), second),
            rejection._GAMMA_ROUNDS,
        ),
    ]:
        assert (proposals < 0).double().mean().item() ** rounds < 1e-10


def test_poisson_density_and_limits():
    counts, rates = np.arange(40.0)[:, None], np.array([0, 0.5, 20])
    np.testing.assert_allclose(
        D.Poisson(rates).log_prob(counts), stats.poisson(rates).logpmf(counts)
    )
    assert not D.Poisson(0.0).sample((1000,)).any()
    draws = [rg.poisson(rg.full((9,), 30.0), rg.Generator().manual_seed(1)) for _ in range(2)]
    assert rg.equal(*draws)


def slope(function, x):
    """The derivative by five points, with a step that suits a concentration."""
    h = 2e-4 * np.minimum(x, np.sqrt(x)) * np.minimum(1, 3 * x)
    return (8 * (function(x + h) - function(x - h)) - function(x + 2 * h) + function(x - 2 * h)) / (
        12 * h
    )


CONCENTRATIONS = [0.02, 0.3, 1, 2.5, 30, 1e3, 1e5]
RTOL = {"float32": 1e-4, "float64": 1e-6}


def tracked(values, dtype, count):
    return rg.tensor(np.tile(values, (count, 1)), dtype=dtype, requires_grad=True)


@each_dtype
def test_gradient_of_a_gamma_draw_is_that_of_its_quantile(dtype):
    given = tracked(CONCENTRATIONS, dtype, 200)
    draws = D.Gamma(given, 1).rsample()
    draws.sum().backward()
    a, x, found = (it.numpy().astype("float64")[draws > 1e-30] for it in (given, draws, given.grad))
    expected = slope(lambda c: special.gammaincinv(c, special.gammainc(a, x)), a)
    np.testing.assert_allclose(found, expected, RTOL[dtype])


@each_dtype
def test_gradients_of_a_beta_draw_are_those_of_its_quantile(dtype):
    pairs = np.array(list(itertools.combinations_with_replacement(CONCENTRATIONS, 2)))
    first, second = (tracked(column, dtype, 30) for column in pairs.T)
    draws = D.Beta(first, second).rsample()
    draws.sum().backward()
    is_resolved = ((draws > 1e-30) & (draws < 0.99)).numpy()
    a, b, x = (it.numpy().astype("float64")[is_resolved] for it in (first, second, draws))
    share = special.betainc(a, b, x)
    by_first = slope(lambda c: special.betaincinv(c, b, share), a)
    by_second = slope(lambda c: special.betaincinv(a, c, share), b)
    np.testing.assert_allclose(first.grad.numpy()[is_resolved], by_first, RTOL[dtype])
    # A tiny draw with a huge second concentration leaves SciPy's differences few digits.
    np.testing.assert_allclose(second.grad.numpy()[is_resolved], by_second, 1e-3)


def test_second_derivative_of_a_gamma_draw_is_that_of_its_quantile():
    given = tracked([0.5, 2, 50], "float64", 20)
    draws = D.Gamma(given, 1).rsample()
    (first,) = rg.autograd.grad(draws.sum(), given, create_graph=True)
    (second,) = rg.autograd.grad(first.sum(), given)
    a, share = given.numpy(), special.gammainc(given.numpy(), draws.numpy())
    expected = slope(lambda c: slope(lambda d: special.gammaincinv(d, share), c), a)
    np.testing.assert_allclose(second, expected, rtol=1e-3, atol=1e-6)


MOMENTS = {
    "Dirichlet": (D.Dirichlet, [0.2, 1.5, 40], lambda x: x * rg.tensor([3.0, -1, 0.5])),
    "StudentT": (D.StudentT, [9, 14, 50], rg.square),
}


@pytest.mark.parametrize("name", MOMENTS)
def test_gradient_of_draws_is_unbiased(name):
    make, values, function = MOMENTS[name]
    given, exact = tracked(values, "float64", 30_000), tracked(values, "float64", 1)
    function(make(given).rsample()).sum().backward()
    (make(exact).variance if name == "StudentT" else function(make(exact).mean)).sum().backward()
    found = given.grad.numpy()
    assert (abs(found.mean(0) - exact.grad.numpy()) < 4 * stats.sem(found)).all()
    assert (stats.sem(found) < 0.04 * abs(found.mean(0))).all()


def test_gamma_cdf_holds_in_the_tails_and_has_the_density_for_its_slope():
    a = np.array([1e-3, *CONCENTRATIONS[:-1]])
    x = rg.tensor(stats.gamma(a).ppf(SHARES).clip(1e-200), requires_grad=True)
    shares = D.Gamma(a, 1).cdf(x)
    shares.sum().backward()
    np.testing.assert_allclose(shares.detach(), stats.gamma(a).cdf(x.numpy()), rtol=1e-10)
    np.testing.assert_allclose(x.grad, stats.gamma(a).pdf(x.numpy()), rtol=1e-7)
    assert D.Gamma(2, 1).cdf([0, math.inf]).tolist() == [0, 1]


def test_gamma_cdf_holds_at_a_huge_concentration():
    a = 1e12
    x = a + np.array([-1e6, 0, 1e6])
    np.testing.assert_allclose(D.Gamma(np.array(a), 1).cdf(x), special.gammainc(a, x), rtol=1e-8)


def test_many_poisson_draws_are_those_of_a_compiled_function():
    rates, draws = rg.linspace(0, 40, 2 * rejection._SORTED_OUT_FROM).view(2, -1), []
    for draw in rg.poisson, rg.compile(rg.poisson):
        rg.manual_seed(0)
        draws.append(draw(rates).tolist())
    assert draws[0] == draws[1]


def test_dirichlet_equals_scipy():
    a, x = np.array([1.5, 2, 7]), np.array([0.25, 0.125, 0.625])
    ours, theirs = D.Dirichlet(a), stats.dirichlet(a)
    found = [ours.log_prob(x), ours.entropy(), *ours.mean, *ours.variance, *ours.mode]
    expected = [theirs.logpdf(x), theirs.entropy(), *theirs.mean(), *theirs.var(), *(a - 1) / 7.5]
    np.testing.assert_allclose([each.item() for each in found], expected, rtol=1e-13)


COVARIANCE = np.array([[2, 0.6, -0.3], [0.6, 1, 0.2], [-0.3, 0.2, 0.5]])
FORMS = {
    "covariance_matrix": COVARIANCE,
    "precision_matrix": np.linalg.inv(COVARIANCE),
    "scale_tril": np.linalg.cholesky(COVARIANCE),
}


@pytest.mark.parametrize("form", FORMS)
def test_multivariate_normal_equals_scipy(form):
    loc = np.array([1.0, -2, 0])
    ours = D.MultivariateNormal(loc, **{form: FORMS[form]})
    theirs = stats.multivariate_normal(loc, COVARIANCE)
    for name, matrix in FORMS.items():
        np.testing.assert_allclose(getattr(ours.expand((2,)), name), [matrix] * 2, atol=1e-12)
    draws, other = ours.sample((40_000,)), D.MultivariateNormal(0 * loc, 3 * np.eye(3))
    np.testing.assert_allclose(ours.log_prob(draws), theirs.logpdf(draws.numpy()), rtol=1e-12)
    np.testing.assert_allclose(ours.entropy(), theirs.entropy(), rtol=1e-12)
    np.testing.assert_allclose(ours.variance, np.diag(COVARIANCE), rtol=1e-12)
    np.testing.assert_allclose(np.cov(draws.numpy().T), COVARIANCE, atol=0.06)
    gap = (ours.log_prob(draws) - other.log_prob(draws)).mean()
    np.testing.assert_allclose(D.kl_divergence(ours, other), gap, atol=0.03)


@each_mode
def test_own_distribution_is_checked_by_its_arg_constraints(wrap):
    class Own(D.Distribution):
        arg_constraints: ClassVar = {"rate": D.constraints.positive}

        def __init__(self, rate):
            self.rate = rate
            super().__init__(rate.shape)

    rate = wrap(lambda x: Own(x).rate * 2)
    assert rate(rg.ones(())).item() == 2
    with pytest.raises(ValueError, match="Own: rate"):
        rate(rg.zeros(()))


CROSSED = ["Beta", "Exponential", "Gamma", "Gumbel", "Laplace", "Normal", "Uniform"]
WITHOUT_FORMULA = {(p, "Laplace") for p in CROSSED if p not in ("Laplace", "Normal")}
WITHOUT_FORMULA |= {("Beta", "Gumbel"), ("Laplace", "Gumbel")}
PAIRS = {*itertools.product(CROSSED, CROSSED), *((x, x) for x in FAMILIES if x != "StudentT")}


@pytest.mark.parametrize(("first", "second"), sorted(PAIRS - WITHOUT_FORMULA))
def test_divergence_is_its_integral(first, second):
    p, p_law = (make(*np.array([1.5, 1.25])) for make in FAMILIES[first])
    q, q_law = (make(*np.array([1.25, 2.5])) for make in FAMILIES[second])
    found = D.kl_divergence(p, q).item()
    if p_law.support()[0] < q_law.support()[0] or p_law.support()[1] > q_law.support()[1]:
        assert found == math.inf
    else:
        t = np.linspace(-30, 30, 12_001)
        x, weights = p_law.ppf(special.expit(t)), special.expit(t) * special.expit(-t)
        expected = integrate.trapezoid((p_law.logpdf(x) - q_law.logpdf(x)) * weights, t)
        assert found == pytest.approx(expected, rel=1e-5)


def test_discrete_divergences_are_their_sums():
    counts = np.arange(60.0)
    for p, law in (D.Poisson(3.0), stats.poisson(3)), (D.Bernoulli(0.25), stats.bernoulli(0.25)):
        expected = special.rel_entr(law.pmf(counts), stats.poisson(2).pmf(counts)).sum()
        assert D.kl_divergence(p, D.Poisson(2.0)).item() == pytest.approx(expected, rel=1e-5)


def mixture(x):
    return D.MixtureSameFamily(D.Categorical(logits=x), D.Normal(3 * x, x.exp()))


def test_mixture_is_the_weighted_sum_of_its_components():
    scores = np.array([[0.5, -1, 0], [-0.25, 0, 0.75]])
    dist, laws = mixture(rg.tensor(scores)), stats.norm(3 * scores, np.exp(scores))
    weights, x = special.softmax(scores, -1), np.linspace(-3, 3, 5)[:, None]

    def cdf(x):
        return (laws.cdf(x[..., None]) * weights).sum(-1)

    np.testing.assert_allclose(dist.log_prob(x).exp(), (laws.pdf(x[..., None]) * weights).sum(-1))
    np.testing.assert_allclose(dist.cdf(x), cdf(x))
    assert_follows(dist.sample((20_000,)), cdf)


def test_mixture_picks_for_each_of_the_batch_and_keeps_an_event_whole():
    centres = rg.tensor([[0.0, 0], [9, 9]]).expand(500, 2, 2)
    dist = D.MixtureSameFamily(D.Categorical([1.0, 3]), D.Independent(D.Normal(centres, 0.01), 1))
    draws = dist.sample().round()
    assert rg.equal(draws[:, 0], draws[:, 1])
    assert draws.mean().item() == pytest.approx(6.75, abs=0.6)
    assert dist.mean[0].tolist() == [6.75] * 2


MAKERS = {
    **{name: lambda x, make=pair[0]: make(x.exp(), 2) for name, pair in FAMILIES.items()},
    "Dirichlet": lambda x: D.Dirichlet(x.exp()),
    "Poisson": lambda x: D.Poisson(16 * x.exp()),
    "OneHotCategorical": lambda x: D.OneHotCategorical(logits=x),
    "Bernoulli": lambda x: D.Bernoulli(logits=x),
    "Categorical": lambda x: D.Categorical(logits=x),
    "Categorical-probs": lambda x: D.Categorical(x.exp()),
    "Independent": lambda x: D.Independent(D.Normal(x, 2), 1),
    "MultivariateNormal": lambda x: D.MultivariateNormal(x, x.exp().diag_embed() + 0.5),
    "mixture": mixture,
    "squashed": lambda x: D.TransformedDistribution(D.Normal(x, 9), D.TanhTransform(cache_size=1)),
}
each_kind = pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)


@each_kind
@pytest.mark.parametrize("shape", [(), (1, 5), (0,)], ids=str)
def test_draws_have_the_sample_batch_and_event_shapes(make, shape):
    small = make(rg.zeros(1, 3, requires_grad=True))
    batch = (2, 4, *small.batch_shape[1:])
    for dist in small, small.expand(batch):
        draws = dist.sample(shape)
        assert draws.shape == shape + dist.batch_shape + dist.event_shape
        assert dist.log_prob(draws).shape == shape + dist.batch_shape
        assert not draws.requires_grad and dist.support.check(draws).all()
    assert (type(dist), dist.batch_shape) == (type(small), batch)
    assert repr(dist).startswith(type(small).__name__)


@each_kind
def test_step_that_draws_traces_once_and_equals_eager(make):
    def train(wrap):
        rg.manual_seed(1)
        model = rg.nn.Linear(3, 3).double()
        optimizer = rg.optim.SGD(model.parameters(), lr=0.01)

        @wrap
        def step(x):
            dist = make(model(x))
            draws = dist.rsample((2,)) if dist.has_rsample else dist.sample((2,))
            loss = dist.log_prob(draws).mean() + draws.tanh().mean()
            with contextlib.suppress(NotImplementedError):
                loss = loss - dist.entropy().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            return loss

        return step, [step(np.full((2, 3), i / 4)).item() for i in range(4)]

    step, losses = train(rg.compile)
    assert losses == pytest.approx(train(lambda f: f)[1], rel=1e-10)
    assert step.stats().traces == 1


# Each is valid at 1, and not at the other number.
INVALID = {
    "Gamma: concentration": (lambda x: D.Gamma(x, 1).mean, 0),
    "Gamma: a value is negative": (lambda x: D.Gamma(1, 1).log_prob(x), -1),
    "Beta: concentration0": (lambda x: D.Beta(1, x).mean, math.nan),
    "Beta: a value": (lambda x: D.Beta(1, 1).log_prob(x), 2),
    "Dirichlet: concentration": (lambda x: D.Dirichlet(x).mean, -1),
    "sum to 1": (lambda x: D.Dirichlet([1, 1]).log_prob(x / 2), 2),
    "StudentT: df": (lambda x: D.StudentT(x).mean, 0),
    "Laplace: loc": (lambda x: D.Laplace(x, 1).mean, math.nan),
    "Exponential: rate": (lambda x: D.Exponential(x).mean, 0),
    "Poisson: rate": (lambda x: D.Poisson(x).mean, -1),
    "no count": (lambda x: D.Poisson(1).log_prob(x), 0.5),
    "poisson: rates": (rg.poisson, math.inf),
    "LogNormal: a value": (lambda x: D.LogNormal(0, 1).log_prob(x), 0),
    "positive-definite": (lambda x: D.MultivariateNormal(x, x.diag()).mean, 0),
    "not symmetric": (
        lambda x: D.MultivariateNormal(x, None, rg.eye(2) + (x - 1).diag().flip(0).triu()).mean,
        2,
    ),
    "no lower triangle": (lambda x: D.MultivariateNormal(x, scale_tril=x.diag()).mean, -1),
    "single 1": (lambda x: D.OneHotCategorical([1, 1]).log_prob(x * rg.arange(2)), 2),
}


@each_mode
@pytest.mark.parametrize("words", INVALID)
def test_every_call_is_validated(words, wrap):
    function, bad = INVALID[words]
    function = wrap(function)
    function(rg.ones(2))
    with pytest.raises(ValueError, match=words):
        function(rg.full((2,), float(bad)))


ERRORS = {
    "one share": (lambda: D.Dirichlet(1.0), ValueError),
    r"values \(\.\.\., 2\)": (lambda: D.Dirichlet([1, 1]).log_prob([1.0]), ValueError),
    "2 shares": (lambda: D.kl_divergence(D.Dirichlet([1, 1]), D.Dirichlet([1])), ValueError),
    "by a Categorical": (lambda: D.MixtureSameFamily(D.Normal(0, 1), D.Normal(0, 1)), TypeError),
    "end in 2": (lambda: D.MixtureSameFamily(D.Categorical([1, 1]), D.Normal(0, 1)), ValueError),
    "exactly one of cov": (lambda: D.MultivariateNormal([0.0]), ValueError),
    r"loc \(\.\.\., n\)": (lambda: D.MultivariateNormal([0, 0], np.eye(3)), ValueError),
    "cannot expand": (lambda: D.Normal([0, 0], 1).expand((1,)), ValueError),
    "Poisson has no entropy": (lambda: D.Poisson(1).entropy(), NotImplementedError),
}


@pytest.mark.parametrize("words", ERRORS)
def test_bad_input_is_explained(words):
    call, kind = ERRORS[words]
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize("name", ["mean", "stddev", "variance"])
def test_a_compiled_function_sees_a_new_parameter_through_a_property(name):
    normal = D.Normal(0.0, 1.0)
    read = rg.compile(lambda x: x + getattr(normal, name), check=False)
    read(rg.zeros(()))
    normal.loc, normal.scale = rg.tensor(2.0), rg.tensor(3.0)
    assert read(rg.zeros(())).item() == {"mean": 2, "stddev": 3, "variance": 9}[name]


def test_an_expanded_mixture_has_expanded_weights():
    parts = D.Categorical(logits=rg.zeros(3, 4)), D.Normal(rg.zeros(3, 4), 1.0)
    assert D.MixtureSameFamily(*parts).expand((2, 3)).mixture_distribution.probs.shape == (2, 3, 4)
