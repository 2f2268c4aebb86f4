"""L-BFGS on problems whose answers are known."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def rosenbrock(x):
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def problem(function=rosenbrock, start=(-1.2, 1.0, 0.5), **options):
    x = nn.Parameter(rg.tensor(np.array(start)))
    optimizer = optim.LBFGS([x], **{"line_search_fn": "strong_wolfe", **options})

    def closure():
        optimizer.zero_grad()
        loss = function(x)
        loss.backward()
        return loss

    return x, optimizer, closure


@modes
def test_it_finds_the_minimum_and_returns_the_first_loss(wrap):
    x, optimizer, closure = problem(max_iter=200, tolerance_change=0)
    closure, first = wrap(closure), rosenbrock(x).item()
    assert optimizer.step(closure).item() == pytest.approx(first, rel=1e-14)
    np.testing.assert_allclose(x.numpy(), 1, atol=1e-6)
    assert wrap is not rg.compile or closure.stats().traces == 1


def test_it_solves_least_squares_in_float32_past_a_frozen_parameter():
    inputs, target = rg.randn(20, 3), rg.randn(20, 2)
    layer = nn.Linear(3, 2)
    layer.bias.requires_grad_(False).zero_()
    optimizer = optim.LBFGS(layer.parameters())

    def closure():
        optimizer.zero_grad()
        loss = (layer(inputs) - target).square().mean()
        loss.backward()
        return loss.item()

    optimizer.step(closure)
    expected = np.linalg.lstsq(inputs.numpy(), target.numpy(), rcond=None)[0]
    np.testing.assert_allclose(layer.weight.numpy().T, expected, atol=1e-3)
    assert layer.bias.tolist() == [0, 0]


def test_the_line_search_backs_out_of_nan():
    x, optimizer, closure = problem(lambda x: (x - x.log()).sum(), [5.0], lr=100, max_iter=100)
    optimizer.step(closure)
    assert x.item() == pytest.approx(1, abs=1e-3)


def test_a_nan_loss_raises_and_moves_nothing():
    x, optimizer, closure = problem(lambda x: x.sqrt().sum(), [-1.0])
    with pytest.raises(FloatingPointError, match="LBFGS"):
        optimizer.step(closure)
    assert x.item() == -1


def test_a_closure_that_raises_leaves_no_trial_point():
    x, optimizer, closure = problem()
    before, calls = x.tolist(), iter([closure])
    with pytest.raises(StopIteration):
        optimizer.step(lambda: next(calls)())
    assert x.tolist() == before


@pytest.mark.parametrize("earlier", [0, 3])
def test_saved_state_resumes_bit_for_bit(earlier):
    x, optimizer, closure = problem(max_iter=4, max_eval=20, history_size=5)
    for _ in range(earlier):
        optimizer.step(closure)
    saved, start = optimizer.state_dict(), x.tolist()
    expected = [optimizer.step(closure).item() for _ in range(4)]
    x.data.copy_(np.array(start))
    for _, target, function in (problem(start=start), (x, optimizer, closure)):
        target.load_state_dict(saved)
        assert [target.step(function).item() for _ in range(4)] == expected


def test_the_state_of_another_model_is_refused():
    _, optimizer, closure = problem()
    optimizer.step(closure)
    with pytest.raises(ValueError, match="shape"):
        problem(start=[1.0, 2.0])[1].load_state_dict(optimizer.state_dict())


def test_the_step_itself_cannot_be_compiled():
    _, optimizer, closure = problem()
    with pytest.raises(rg.TraceError, match="compile the closure alone"):
        rg.compile(lambda: optimizer.step(closure))()


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda: problem(line_search_fn="armijo"), ValueError),
        (lambda: problem(history_size=0), ValueError),
        (lambda: optim.LBFGS([{"params": problem()[0]}, {"params": problem()[0]}]), ValueError),
        (lambda: problem()[1].step(), TypeError),
        (lambda: problem()[1].step(lambda: None), TypeError),
    ],
)
def test_misuse_of_lbfgs_is_refused(action, error):
    with pytest.raises(error):
        action()
