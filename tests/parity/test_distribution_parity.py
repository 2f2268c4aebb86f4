"""Our distributions equal PyTorch's, and PyTorch's own run through `replaygrad.torch`."""

import inspect

import numpy as np
import pytest
import torch
from bridge_pairs import assert_close

import replaygrad as rg
import replaygrad.torch as rt


def transformed(transform):
    return lambda D, a, b: D.TransformedDistribution(D.Normal(a / 4, b / 4), transform(D, a))


def matrix(form, a, b):
    definite = a.T @ a / 9 + b.diag()
    return definite.tril() if form == "scale_tril" else definite


MAKERS = {
    "Beta": lambda D, a, b: D.Beta(a, b),
    "Cauchy": lambda D, a, b: D.Cauchy(a, b),
    "Chi2": lambda D, a, b: D.Chi2(a + b),
    "Dirichlet": lambda D, a, b: D.Dirichlet(a * b),
    "Exponential": lambda D, a, b: D.Exponential(a * b),
    "Gamma": lambda D, a, b: D.Gamma(a, b),
    "Gumbel": lambda D, a, b: D.Gumbel(a, b),
    "HalfNormal": lambda D, a, b: D.HalfNormal(a * b),
    "Laplace": lambda D, a, b: D.Laplace(a, b),
    "LogNormal": lambda D, a, b: D.LogNormal(a, b / 4),
    **{
        form: lambda D, a, b, form=form: D.MultivariateNormal(a, **{form: matrix(form, a, b)})
        for form in ("covariance_matrix", "precision_matrix", "scale_tril")
    },
    "OneHotCategorical": lambda D, a, b: D.OneHotCategorical(a * b),
    "Poisson": lambda D, a, b: D.Poisson(9 * a * b),
    "StudentT": lambda D, a, b: D.StudentT(2 * a, b, a),
    "mixture": lambda D, a, b: D.MixtureSameFamily(D.Categorical(a), D.Gamma(a, b)),
    "affine": transformed(lambda D, a: D.AffineTransform(1, -a, event_dim=1)),
    "power": transformed(lambda D, a: [D.SoftplusTransform(), D.PowerTransform(a)]),
    "sigmoid": transformed(lambda D, a: [D.SigmoidTransform(), D.ExpTransform().inv]),
    "tanh": transformed(lambda D, a: D.IndependentTransform(D.TanhTransform(), 2)),
}
A, B = np.array([[0.4, 0.8, 0.9], [1.5, 2.5, 6]]), np.array([0.75, 0.5, 1.0])
QUESTIONS = {
    **{
        x: lambda D, p, q, value, x=x: getattr(p, x) for x in ("mean", "mode", "stddev", "variance")
    },
    "entropy": lambda D, p, q, value: p.entropy(),
    "log_prob": lambda D, p, q, value: p.log_prob(value),
    "cdf": lambda D, p, q, value: p.cdf(value),
    "icdf": lambda D, p, q, value: p.icdf(value * 0 + 0.3),
    "kl": lambda D, p, q, value: D.kl_divergence(p, q),
}


def answer(lib, make, question, value):
    a, b = (lib.tensor(x, requires_grad=True) for x in (A, B))
    D = lib.distributions
    result = QUESTIONS[question](D, make(D, a, b), make(D, a, b + 1), lib.tensor(value))
    if not (question in ("entropy", "log_prob", "kl") and result.requires_grad):
        return [result.detach().numpy()]
    (result.sum() + 0 * (a.sum() + b.sum())).backward()
    return [x.detach().numpy() for x in (result, a.grad, b.grad)]


@pytest.mark.parametrize("name", MAKERS)
def test_every_answer_of_pytorchs_is_ours(name):
    make = MAKERS[name]
    ours, theirs = (make(x.distributions, x.tensor(A), x.tensor(B)) for x in (rg, torch))
    for key in ("batch_shape", "event_shape", "has_rsample"):
        assert getattr(ours, key) == getattr(theirs, key)
    value = ours.sample((2,)).numpy()
    for question in QUESTIONS:
        try:
            expected = answer(torch, make, question, value)
        except NotImplementedError:
            continue
        for pair in zip(answer(rg, make, question, value), expected, strict=True):
            assert pair[0].shape == pair[1].shape, question
            # PyTorch's trigamma has nine digits.
            np.testing.assert_allclose(*pair, rtol=1e-8, atol=1e-8, err_msg=question)


OLDER = {
    "Bernoulli": lambda D, a, b: D.Bernoulli(logits=a),
    "Categorical": lambda D, a, b: D.Categorical(a),
    "Independent": lambda D, a, b: D.Independent(D.Poisson(a), 1),
    "Normal": lambda D, a, b: D.Normal(a, b),
    "Uniform": lambda D, a, b: D.Uniform(-b, a),
    "uniforms": lambda D, a, b: D.MixtureSameFamily(D.Categorical(a), D.Uniform(-b, a)),
}
NUMBERS = np.array([-1, 0, 0.5, 1, 2, 3, np.nan])
VECTORS = np.array([*np.eye(3), [0.25, 0.25, 0.5], *np.outer(NUMBERS, np.ones(3))])
MATRICES = np.array([np.eye(3), -np.eye(3), np.tri(3), np.eye(3) + 0.5, np.tri(3).T])


@pytest.mark.parametrize("name", [*MAKERS, *OLDER])
def test_support_and_constraints_hold_pytorchs_values(name):
    def verdicts(lib):
        dist, found = (MAKERS | OLDER)[name](lib.distributions, lib.tensor(A), lib.tensor(B)), {}
        for key, values in {**dist.arg_constraints, "support": dist.support}.items():
            probes = [NUMBERS[:, None, None], VECTORS[:, None], MATRICES][values.event_dim]
            is_inside = [values.check(lib.tensor(probe)).tolist() for probe in probes]
            found[key] = values.event_dim, values.is_discrete, is_inside
        return found

    assert verdicts(rg) == verdicts(torch)


def test_classes_have_pytorchs_paths_and_arguments():
    def arguments(cls):
        return [(p.name, p.default) for p in inspect.signature(cls.__init__).parameters.values()]

    for name in rg.distributions.__all__:
        ours = getattr(rg.distributions, name)
        if inspect.isclass(ours) and name != "Distribution":
            module = getattr(torch.distributions, ours.__module__.rpartition(".")[2])
            assert arguments(ours) == arguments(getattr(module, name))


BRIDGED = ["Beta", "Cauchy", "Chi2", "Dirichlet", "Gamma", "HalfNormal", "Poisson", "StudentT"]


def leaves():
    return [torch.tensor(x, requires_grad=True) for x in (A, B)]


@pytest.mark.parametrize("name", [*BRIDGED, "mixture", "covariance_matrix", "precision_matrix"])
def test_pytorchs_distribution_draws_and_scores_in_a_compiled_function(name):
    def draw(a, b):
        dist = MAKERS[name](torch.distributions, a, b)
        draws = dist.rsample((2000,)) if dist.has_rsample else dist.sample((2000,))
        return (draws / 4).tanh()

    def score(a, b, value):
        total = MAKERS[name](torch.distributions, a, b).log_prob(value).sum()
        return total, torch.autograd.grad(total, (a, b))

    torch.manual_seed(0)
    found, expected = rt.compile(draw)(*leaves()), draw(*leaves())
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert found.requires_grad == expected.requires_grad
    assert ((found.mean(0) - expected.mean(0)).abs() < 0.15 * expected.std(0) + 1e-9).all()
    value = MAKERS[name](torch.distributions, *leaves()).sample()
    assert_close(rt.compile(score)(*leaves(), value), score(*leaves(), value))


def test_compiled_draws_have_pytorchs_implicit_gradients():
    @rt.compile
    def draw(a):
        gammas = torch.distributions.Gamma(a, 1.0).rsample()
        shares = torch.distributions.Dirichlet(a).rsample()
        slopes = [torch.autograd.grad(x.sum(), a)[0] for x in (gammas, shares[:, 0])]
        return gammas.detach(), shares.detach(), slopes

    torch.manual_seed(0)
    a = leaves()[0].detach()
    gammas, shares, slopes = draw(leaves()[0])
    own = torch._dirichlet_grad(shares, a, a.sum(-1, True).expand_as(a))
    expected = [torch._standard_gamma_grad(a, gammas), own * (torch.eye(3)[0] - shares[:, :1])]
    # PyTorch's are fitted approximations.
    assert_close(slopes, expected, 2e-3)


CALLS = {
    "special": lambda x: (
        torch.special.gammaln(x),
        torch.special.psi(x),
        torch.special.multigammaln(x + 1, 2),
    ),
    "in place": lambda x: (x.clone().lgamma_(), x.clone().polygamma_(2), (x / 9).erfinv_()),
    "cdf": lambda x: torch.distributions.Gamma(x, 2.0).cdf(x.flip(0)),
    "icdf": lambda x: torch.distributions.Normal(x, 2.0).icdf(x / 9),
    "entropy": lambda x: (
        torch.distributions.Beta(x, 2.0).entropy(),
        torch.distributions.StudentT(x).entropy(),
    ),
    "divergence": lambda x: torch.distributions.kl_divergence(
        *map(torch.distributions.Dirichlet, x)
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_compiled_call_gives_pytorchs_result(name):
    assert_close(rt.compile(CALLS[name])(torch.tensor(A)), CALLS[name](torch.tensor(A)))
