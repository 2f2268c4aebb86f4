"""Runs one program in eager PyTorch and through `replaygrad.torch`, and compares all that it
leaves."""

import torch
from torch import nn

import replaygrad.torch as rt


def assert_close(found, expected, tolerance=1e-9):
    if isinstance(expected, dict):
        assert found.keys() == expected.keys()
        found, expected = [found[key] for key in expected], list(expected.values())
    if isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_close(*pair, tolerance)
    elif isinstance(expected, torch.Tensor | float):
        assert isinstance(found, float) == isinstance(expected, float)
        is_single = getattr(expected, "dtype", None) is torch.float32
        tolerance = max(tolerance, 2e-5 * is_single)
        torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    else:
        assert found == expected


def agree(program, tolerance=1e-9):
    """`program(compile)` returns what is to be compared. Returns what it has compiled."""
    compiled = []

    def compile(function):
        compiled.append(rt.compile(function))
        return compiled[-1]

    outcomes = []
    for way in (lambda function: function, compile):
        torch.manual_seed(0)
        outcomes.append(program(way))
    assert_close(outcomes[1], outcomes[0], tolerance)
    return compiled


def mlp(*middle):
    return nn.Sequential(nn.Linear(4, 6), *middle, nn.Tanh(), nn.Linear(6, 3)).double()


def batches(count=6):
    generator = torch.Generator().manual_seed(1)
    x = torch.randn(count, 8, 4, dtype=torch.float64, generator=generator)
    return list(zip(x, torch.randint(3, (count, 8), generator=generator), strict=True))


def usual_step(model, optimizer):
    def step(x, y):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def state_of(model, optimizer=None):
    grads = [None if p.grad is None else p.grad.clone() for p in model.parameters()]
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    states = optimizer.state_dict()["state"].values() if optimizer else []
    return (
        weights,
        grads,
        [{k: v.clone() if torch.is_tensor(v) else v for k, v in x.items()} for x in states],
    )
