"""SGD and Adam, with every option, against PyTorch's."""

import numpy as np
import pytest
import torch

import replaygrad as rg

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.5, 0.7), "eps": 1e-3, "weight_decay": 0.1}),
    ("Adam", {"weight_decay": 0.1, "maximize": True}),
    ("Adam", {"weight_decay": 0.1, "decoupled_weight_decay": True}),
    ("Adam", {"amsgrad": True, "betas": (0.5, 0.5), "weight_decay": 0.1, "maximize": True}),
    ("Adam", {"amsgrad": True, "weight_decay": 0.1, "decoupled_weight_decay": True}),
]


class Run:
    """Two groups of parameters, of which the second gets a gradient on every other step."""

    def __init__(self, library, name, options, dtype="float64", wrap=lambda f: f):
        self.library, self.dtype = library, dtype
        self.weights = [library.nn.Parameter(self.data(seed)) for seed in (100, 101)]
        groups = [{"params": self.weights[:1]}, {"params": self.weights[1:], "lr": 0.03}]
        self.optimizer = getattr(library.optim, name)(groups, lr=0.01, **options)
        self.step = wrap(self.update)

    def data(self, seed):
        return self.library.tensor(np.random.default_rng(seed).random((3, 7)).astype(self.dtype))

    def update(self, x, count):
        self.optimizer.zero_grad()
        sum((weight * x).sin().sum() for weight in self.weights[:count]).backward()
        self.optimizer.step()

    def train(self, seeds):
        for seed in seeds:
            self.optimizer.param_groups[0]["lr"] *= 0.9
            self.step(self.data(seed), 1 + seed % 2)
        return np.array([weight.detach().numpy() for weight in self.weights])


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-13), ("float32", 1e-6)])
@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_updates_match(name, options, dtype, tolerance, wrap):
    found = Run(rg, name, options, dtype, wrap).train(range(8))
    expected = Run(torch, name, options, dtype).train(range(8))
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("name", "options"), CASES, ids=str)
@pytest.mark.parametrize(("source", "target"), [(torch, rg), (rg, torch)], ids=["in", "out"])
def test_state_moves_between_the_libraries(name, options, source, target):
    first, second = Run(source, name, options), Run(target, name, {})
    for weight, values in zip(second.weights, first.train(range(3)), strict=True):
        weight.data.copy_(target.tensor(values))
    saved = first.optimizer.state_dict()
    saved["state"] = {
        number: {key: target.tensor(value.numpy().copy()) for key, value in state.items()}
        for number, state in saved["state"].items()
    }
    second.optimizer.load_state_dict(saved)
    np.testing.assert_allclose(second.train([3, 4]), first.train([3, 4]), rtol=0, atol=1e-13)
