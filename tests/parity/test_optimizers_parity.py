"""Each optimizer, with every option, against PyTorch's."""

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
    ("AdamW", {}),
    ("AdamW", {"betas": (0.8, 0.9), "weight_decay": 0.3, "amsgrad": True, "maximize": True}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.9, "eps": 1e-3, "weight_decay": 0.1, "maximize": True}),
    ("RMSprop", {"momentum": 0.5, "centered": True}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.1, "weight_decay": 0.1, "eps": 1e-3, "maximize": True}),
    ("Adagrad", {"initial_accumulator_value": 0.5}),
    ("Adadelta", {}),
    ("Adadelta", {"rho": 0.5, "eps": 1e-2, "weight_decay": 0.1, "maximize": True}),
]
modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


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
@modes
def test_updates_match(name, options, dtype, tolerance, wrap):
    found = Run(rg, name, options, dtype, wrap).train(range(50))
    expected = Run(torch, name, options, dtype).train(range(50))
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


class Descent:
    """L-BFGS on a bumpy bowl that moves at each step, so that it never comes to rest."""

    def __init__(self, library, options, wrap=lambda f: f):
        self.library, draw = library, np.random.default_rng(0).standard_normal
        self.weights = [library.nn.Parameter(library.tensor(draw(s))) for s in ((2, 3), (3,))]
        self.optimizer = library.optim.LBFGS(self.weights, **options)
        self.closure = wrap(self.loss)

    def loss(self, centre):
        self.optimizer.zero_grad()
        offset = self.weights[0] - centre
        loss = (offset**2 + offset**4).sum() + (self.weights[1] - offset.sin()).square().sum()
        loss.backward()
        return loss.detach()

    def train(self, seeds):
        rows = []
        for seed in seeds:
            centre = self.library.tensor(np.sin(np.arange(3) + seed / 3))
            self.optimizer.step(lambda centre=centre: self.closure(centre))
            calls = self.optimizer.state[self.weights[0]]["func_evals"]
            rows.append([calls, *(x for w in self.weights for x in w.flatten().tolist())])
        return rows


WOLFE = {"line_search_fn": "strong_wolfe"}


@pytest.mark.parametrize(
    "options",
    [
        {"lr": 0.3, "max_iter": 5, "history_size": 3},
        WOLFE,
        {**WOLFE, "max_iter": 4, "history_size": 2},
        {**WOLFE, "lr": 30.0, "max_iter": 5, "max_eval": 25, "history_size": 5},
        {**WOLFE, "lr": 1e-3, "max_iter": 5, "max_eval": 12, "history_size": 5},
    ],
    ids=str,
)
@modes
def test_lbfgs_takes_the_same_steps_with_as_many_calls(options, wrap):
    ours, theirs = Descent(rg, options, wrap), Descent(torch, options)
    # L-BFGS magnifies rounding until PyTorch's run parts from itself started one bit away, so every
    # second step starts from PyTorch's state.
    for seeds in np.arange(50).reshape(-1, 2):
        np.testing.assert_allclose(ours.train(seeds), theirs.train(seeds), rtol=0, atol=1e-8)
        ours.optimizer.load_state_dict(theirs.optimizer.state_dict())
        for weight, source in zip(ours.weights, theirs.weights, strict=True):
            weight.data.copy_(source.detach())
