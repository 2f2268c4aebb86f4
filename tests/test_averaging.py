"""NAdam and RAdam follow their papers, and `swa_utils` averages, eager and in one plan."""

import math
import pickle

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.optim import swa_utils

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
BETA1, BETA2, EPS = 0.8, 0.9, 1e-3


def nadam(t, grad, mean, square):
    momenta = BETA1 * (1 - 0.5 * 0.96 ** (np.arange(1, t + 2) * 4e-3))
    ahead = momenta[t] * mean / (1 - momenta.prod())
    now = (1 - momenta[t - 1]) * grad / (1 - momenta[:t].prod())
    return (ahead + now) / (np.sqrt(square / (1 - BETA2**t)) + EPS)


def radam(t, grad, mean, square):
    limit = 2 / (1 - BETA2) - 1
    rho = limit - 2 * t * BETA2**t / (1 - BETA2**t)
    if rho <= 5:
        return mean / (1 - BETA1**t)
    rectifier = math.sqrt((rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho))
    return mean / (1 - BETA1**t) * rectifier * math.sqrt(1 - BETA2**t) / (np.sqrt(square) + EPS)


@modes
@pytest.mark.parametrize(("kind", "direction"), [(optim.NAdam, nadam), (optim.RAdam, radam)])
def test_an_update_follows_its_formula_through_a_schedule_and_a_reload(kind, direction, wrap):
    expected, mean, square = np.array([1.0, -2.0, 3.0]), 0, 0
    weight = nn.Parameter(rg.tensor(expected))
    optimizer = kind([weight], 0.1, (BETA1, BETA2), EPS)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)

    @wrap
    def step():
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()

    for t in range(1, 12):
        step()
        scheduler.step()
        optimizer.load_state_dict(pickle.loads(pickle.dumps(optimizer)).state_dict())
        grad = np.cos(expected)
        mean, square = BETA1 * mean + (1 - BETA1) * grad, BETA2 * square + (1 - BETA2) * grad**2
        expected = expected - 0.1 * 0.9 ** (t - 1) * direction(t, grad, mean, square)
        np.testing.assert_allclose(weight.numpy(), expected, rtol=1e-12)
    assert wrap is not rg.compile or step.stats().traces == 1


def moving(history):
    return history[0] if len(history) == 1 else 0.75 * moving(history[:-1]) + 0.25 * history[-1]


AVERAGES = {
    "default": ({}, lambda history: np.mean(history, 0)),
    "swa": ({"multi_avg_fn": swa_utils.get_swa_multi_avg_fn()}, lambda x: np.mean(x, 0)),
    "ema": ({"avg_fn": swa_utils.get_ema_avg_fn(0.75)}, moving),
    "multi ema": ({"multi_avg_fn": swa_utils.get_ema_multi_avg_fn(0.75)}, moving),
    "own": ({"avg_fn": lambda old, new, count: old + new * count / count}, lambda x: np.sum(x, 0)),
}


@modes
@pytest.mark.parametrize("use_buffers", [False, True])
@pytest.mark.parametrize("name", AVERAGES)
def test_the_average_is_that_of_the_models_so_far(name, use_buffers, wrap):
    options, average_of = AVERAGES[name]
    model = nn.Sequential(nn.Linear(3, 2), nn.BatchNorm1d(2)).double()
    optimizer, weights, means = optim.SGD(model.parameters(), 0.1), [], []
    averaged = swa_utils.AveragedModel(model, use_buffers=use_buffers, **options)

    @wrap
    def step(x):
        optimizer.zero_grad()
        model(x).exp().mean().backward()
        optimizer.step()
        averaged.update_parameters(model)

    for count in range(1, 6):
        step(rg.randn(6, 3))
        weights.append(model[0].weight.numpy())
        means.append(model[1].running_mean.numpy())
        state = averaged.state_dict()
        assert state["n_averaged"].item() == count
        np.testing.assert_allclose(state["module.0.weight"].numpy(), average_of(weights))
        expected = average_of(means) if use_buffers else means[-1]
        np.testing.assert_allclose(state["module.1.running_mean"].numpy(), expected)
    assert wrap is not rg.compile or step.stats().traces == 1


def test_another_model_is_refused_and_changes_nothing():
    averaged = swa_utils.AveragedModel(nn.Linear(2, 3))
    with pytest.raises(ValueError, match="was made from"):
        averaged.update_parameters(nn.Linear(2, 1))
    assert averaged.n_averaged.item() == 0


def test_update_bn_measures_every_batch_alike_and_restores_the_settings():
    model, x = nn.Sequential(norm := nn.BatchNorm1d(3, momentum=0.3)), rg.randn(4, 5, 3)
    model(x[0] + 9)
    swa_utils.update_bn([(batch, None) for batch in x], model.eval())
    np.testing.assert_allclose(norm.running_mean.numpy(), x.numpy().mean((0, 1)), atol=1e-6)
    np.testing.assert_allclose(norm.running_var.numpy(), x.numpy().var(1, ddof=1).mean(0), 1e-5)
    assert (norm.momentum, norm.training) == (0.3, False)


@pytest.mark.parametrize(
    ("epochs", "strategy", "rates"),
    [
        (4, "linear", [1, 0.8, 0.6, 0.4, 0.2, 0.2]),
        (3, "cos", [1, 0.8, 0.4, 0.2, 0.2]),
        (0, "cos", [0.2, 0.2]),
    ],
)
def test_swalr_anneals_to_its_rate_and_stays(epochs, strategy, rates):
    optimizer = optim.SGD([nn.Parameter(rg.ones(1))], 1.0)
    scheduler = swa_utils.SWALR(optimizer, 0.2, epochs, strategy)
    for rate in rates:
        assert optimizer.param_groups[0]["lr"] == pytest.approx(rate)
        scheduler.step()
