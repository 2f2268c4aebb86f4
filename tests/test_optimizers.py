"""Optimizers: their formulas, their state, and subclasses of the user's own."""

import copy
import pickle
from functools import partial

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim

START = np.array([1.0, -2.0, 3.0])
MAKERS = [
    partial(optim.SGD, lr=0.1),
    partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.5),
    partial(optim.Adam, lr=0.1, weight_decay=0.1),
    partial(optim.Adam, lr=0.1, amsgrad=True),
    partial(optim.AdamW, lr=0.1),
    partial(optim.RMSprop, momentum=0.5, centered=True, weight_decay=0.1),
    partial(optim.Adagrad, lr_decay=0.1, initial_accumulator_value=1),
    optim.Adadelta,
]
modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def weights():
    return [nn.Parameter(rg.tensor(START))]


def stepper(optimizer):
    def step():
        optimizer.zero_grad()
        sum(group["params"][0].square().sum() for group in optimizer.param_groups).backward()
        optimizer.step()
        return optimizer.param_groups[0]["params"][0].detach().clone()

    return step


def path(step, count=3):
    return np.array([step().numpy() for _ in range(count)])


@modes
def test_adam_follows_its_formula(wrap):
    step, x, mean, square = wrap(stepper(optim.Adam(weights(), lr=0.1))), START, 0, 0
    for count in range(1, 5):
        mean, square = 0.9 * mean + 0.1 * 2 * x, 0.999 * square + 0.001 * 4 * x * x
        x = x - 0.1 * mean / (1 - 0.9**count) / (np.sqrt(square / (1 - 0.999**count)) + 1e-8)
        np.testing.assert_allclose(step().numpy(), x, rtol=1e-12)


class Momentum(optim.Optimizer):
    def __init__(self, params, lr):
        super().__init__(params, {"lr": lr, "momentum": 0.9})
        for parameter in self.param_groups[0]["params"]:
            self.state[parameter]["velocity"] = rg.zeros_like(parameter)

    @rg.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                velocity = self.state[parameter]["velocity"]
                velocity.mul_(group["momentum"]).add_(parameter.grad)
                parameter.add_(velocity, alpha=-group["lr"])


class OwnAdam(optim.Optimizer):
    """Adam, in the way that PyTorch's users write an optimizer."""

    def __init__(self, params, lr=1e-3, betas=(0.9, 0.999), eps=1e-8):
        super().__init__(params, dict(lr=lr, betas=betas, eps=eps))
        for group in self.param_groups:
            for p in group["params"]:
                state = self.state[p]
                state["step"] = rg.zeros((), dtype=rg.float64)
                state["exp_avg"], state["exp_avg_sq"] = rg.zeros_like(p), rg.zeros_like(p)

    def __setstate__(self, state):
        super().__setstate__(state)

    @rg.no_grad()
    def step(self, closure=None):
        for group in self.param_groups:
            beta1, beta2 = group["betas"]
            for p in group["params"]:
                if p.grad is None:
                    continue
                grad, state = p.grad.data, self.state[p]
                state["step"] += 1
                state["exp_avg"].lerp_(grad, 1 - beta1)
                state["exp_avg_sq"].mul_(beta2).addcmul_(grad, grad, value=1 - beta2)
                size = (
                    (state["exp_avg_sq"] / (1 - beta2 ** state["step"])).sqrt().add_(group["eps"])
                )
                p.addcdiv_(
                    state["exp_avg"] / (1 - beta1 ** state["step"]), size, value=-group["lr"]
                )


def retuned(optimizer, wrap):
    """Returns a step and its path while every float setting that is in use keeps changing."""
    step, group, points = wrap(stepper(optimizer)), optimizer.param_groups[0], []
    for _ in range(5):
        group.update({key: 0.9 * value for key, value in group.items() if type(value) is float})
        if "betas" in group:
            group["betas"] = tuple(0.9 * beta for beta in group["betas"])
        points.append(step().numpy())
    return step, points


@pytest.mark.parametrize(
    ("make", "reference"), [*zip(MAKERS, MAKERS, strict=True), (OwnAdam, optim.Adam)]
)
def test_changing_every_hyperparameter_needs_one_trace(make, reference):
    step, found = retuned(make(weights()), rg.compile)
    np.testing.assert_allclose(found, retuned(reference(weights()), lambda f: f)[1], rtol=1e-12)
    assert step.stats().traces == 1


@pytest.mark.parametrize(
    "make", [optim.AdamW, partial(optim.Adam, amsgrad=True), optim.RMSprop, optim.Adadelta]
)
def test_a_weight_decay_may_start_from_zero_with_one_trace(make):
    def run(wrap):
        optimizer = make(weights(), weight_decay=0)
        step = wrap(stepper(optimizer))
        path(step), optimizer.param_groups[0].update(weight_decay=0.5)
        return step, path(step)

    step, found = run(rg.compile)
    np.testing.assert_allclose(found, run(lambda f: f)[1], rtol=1e-12)
    assert step.stats().traces == 1


def test_named_parameters_keep_their_names():
    layer = nn.Linear(1, 1)
    optimizer = optim.AdamW(layer.named_parameters())
    assert optimizer.param_groups[0]["params"][1] is layer.bias
    assert optimizer.state_dict()["param_groups"][0]["param_names"] == ["weight", "bias"]


class LazyMomentum(optim.Optimizer):
    @rg.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            if not state:
                state["velocity"] = rg.zeros_like(parameter)
            parameter -= state["velocity"].mul_(0.5).add_(parameter.grad) / 4


@pytest.mark.parametrize("make", [partial(optim.SGD, momentum=0.9), Momentum])
@pytest.mark.parametrize("number", [float, np.float64, np.float32, int])
def test_a_schedule_needs_one_trace(make, number):
    optimizer, x, velocity = make(weights(), lr=1.0), START, 0
    step = rg.compile(stepper(optimizer))
    for lr in map(number, (0.5, 2, 0, 0.25)):
        optimizer.param_groups[0]["lr"] = lr
        velocity = 0.9 * velocity + 2 * x
        x = x - lr * velocity
        np.testing.assert_allclose(step().numpy(), x, rtol=1e-12)
    assert step.stats().traces == 1


def test_an_optimizer_makes_its_state_in_a_compiled_step():
    step, twin = (stepper(LazyMomentum(weights(), {})) for _ in range(2))
    compiled = rg.compile(step)
    np.testing.assert_allclose(path(compiled), path(twin), rtol=1e-12)


@pytest.mark.parametrize("make", MAKERS)
def test_check_accepts_a_step_that_makes_its_state(make):
    checked = rg.compile(stepper(make(weights())), check=True)
    np.testing.assert_allclose(path(checked), path(stepper(make(weights()))), rtol=1e-12)


def through_state_dict(optimizer):
    (parameter,) = optimizer.param_groups[0]["params"]
    other = type(optimizer)([copy.deepcopy(parameter)], lr=5.0)
    other.load_state_dict(optimizer.state_dict())
    return other


@modes
@pytest.mark.parametrize("make", [*MAKERS, partial(Momentum, lr=0.1), OwnAdam])
@pytest.mark.parametrize(
    "duplicate", [through_state_dict, copy.deepcopy, lambda o: pickle.loads(pickle.dumps(o))]
)
def test_a_duplicate_carries_on_alike(wrap, make, duplicate):
    optimizer = make(weights())
    step = wrap(stepper(optimizer))
    path(step)
    other = duplicate(optimizer)
    np.testing.assert_array_equal(path(step), path(wrap(stepper(other))))


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize("earlier", [0, 2])
def test_loading_rewinds_with_no_new_trace(make, earlier):
    (parameter,) = weights()
    optimizer = make([parameter])
    step = rg.compile(stepper(optimizer))
    path(step, earlier)
    saved, values = optimizer.state_dict(), parameter.numpy()
    expected = path(step)
    optimizer.load_state_dict(saved)
    parameter.data.copy_(values)
    np.testing.assert_array_equal(path(step), expected)
    assert step.stats().traces == 1


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved.pop("state"),
        lambda saved: saved["param_groups"][0].pop("params"),
        lambda saved: saved["param_groups"][0]["params"].append(1),
        lambda saved: saved["param_groups"][0].update(lr=-1.0),
        lambda saved: saved["state"][0].update(exp_avg_sq=np.zeros(4)),
        lambda saved: saved["state"][0].pop("exp_avg_sq"),
    ],
)
def test_a_failed_load_changes_nothing(damage):
    optimizer, twin, donor = optim.Adam(weights()), optim.Adam(weights()), optim.Adam(weights(), 1)
    stepper(optimizer)(), stepper(twin)(), path(stepper(donor))
    saved = donor.state_dict()
    damage(saved)
    with pytest.raises(ValueError):
        optimizer.load_state_dict(saved)
    np.testing.assert_array_equal(path(stepper(optimizer)), path(stepper(twin)))


@pytest.mark.parametrize(
    "change",
    [
        lambda optimizer: optimizer.add_param_group({"params": weights(), "lr": 0.3}),
        lambda optimizer: optimizer.param_groups[0].update(momentum=0.5, weight_decay=0.1),
        lambda optimizer: optimizer.param_groups[0].update(maximize=True),
        lambda optimizer: optimizer.param_groups[0]["params"].__setitem__(0, weights()[0]),
    ],
)
def test_a_changed_group_counts(change):
    def run(wrap):
        optimizer = optim.SGD(weights(), lr=0.1)
        step = wrap(stepper(optimizer))
        path(step), change(optimizer), path(step)
        return [group["params"][0].numpy() for group in optimizer.param_groups]

    np.testing.assert_allclose(run(rg.compile), run(lambda f: f), rtol=1e-12)


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda: optim.SGD([]), ValueError),
        (lambda: optim.SGD(weights()[0]), TypeError),
        (lambda: optim.SGD(weights() * 2), ValueError),
        (lambda: optim.SGD([weights()[0] * 2]), ValueError),
        (lambda: optim.SGD(weights(), nesterov=True), ValueError),
        (lambda: optim.SGD(weights(), lr="0.1"), TypeError),
        (lambda: optim.Adam(weights(), lr=float("nan")), ValueError),
        (lambda: optim.Adam(weights(), betas=(0.9, 1)), ValueError),
        (lambda: optim.RMSprop(weights(), alpha=-1), ValueError),
        (lambda: optim.Adagrad(weights(), lr_decay=-1), ValueError),
        (lambda: optim.Adadelta(weights(), rho=2), ValueError),
    ],
)
def test_bad_arguments_are_refused(make, error):
    with pytest.raises(error):
        make()


@pytest.mark.parametrize("kind", [set, frozenset])
def test_parameters_in_no_order_are_refused(kind):
    parameters = kind(nn.Linear(2, 2).parameters())
    for params in (parameters, [{"params": parameters}]):
        with pytest.raises(TypeError, match="set"):
            optim.Adam(params)
