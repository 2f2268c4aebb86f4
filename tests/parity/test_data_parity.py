"""PyTorch's own loaders and tensors feed our steps, which then train as PyTorch does."""

import numpy as np
import pytest
import torch
from torch.utils import data

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

X = torch.tensor(np.random.default_rng(0).uniform(0, 4, (22, 3)))
Y = (X[:, 0] > X[:, 1]).long()
START = {"weight": X[:2].numpy() / 9, "bias": np.zeros(2)}


def features(x):
    return (x["pixels"] if isinstance(x, dict) else x).double()


class Model(nn.Linear):
    def forward(self, x):
        return super().forward(features(x))


class Stream(data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


def make_step():
    model = Model(3, 2).double()
    model.load_state_dict(START)
    return rg.TrainStep(model, F.cross_entropy, optim.SGD(model.parameters(), 0.1))


def trained_by_torch(loader):
    """Returns the weights after two epochs, and the loss on the loader after each."""
    torch.manual_seed(0)
    model, losses = torch.nn.Linear(3, 2).double(), []
    model.load_state_dict({name: torch.tensor(value) for name, value in START.items()})
    optimizer = torch.optim.SGD(model.parameters(), 0.1)

    def loss(x, y):
        return torch.nn.functional.cross_entropy(model(features(x)), y.long())

    torch.manual_seed(0)
    for _ in range(2):
        for batch in loader:
            optimizer.zero_grad()
            loss(*batch).backward()
            optimizer.step()
        losses.append(sum(loss(x, y).item() * len(y) for x, y in loader) / len(Y))
    return model.weight.detach().numpy(), losses


def loader_of(x, y, **options):
    return data.DataLoader(data.TensorDataset(x, y), 8, shuffle=True, **options)


LOADERS = {
    "float64": lambda: loader_of(X, Y),
    "half": lambda: loader_of(X.half(), Y.int()),
    "bfloat16": lambda: loader_of(X.bfloat16(), Y),
    "uint8": lambda: loader_of(X.byte(), Y.byte()),
    "requires_grad": lambda: loader_of(X.clone().requires_grad_(), Y),
    "dicts": lambda: data.DataLoader([({"pixels": x}, y) for x, y in Stream()], 8),
    "stream": lambda: data.DataLoader(Stream(), 8),
    "worker": lambda: loader_of(X, Y, num_workers=1),
}


# Python warns of any fork in a process with threads, which is how PyTorch starts a worker.
@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("name", LOADERS)
def test_fit_on_a_torch_loader_equals_torch(name):
    loader, step = LOADERS[name](), make_step()
    weight, losses = trained_by_torch(loader)
    torch.manual_seed(0)
    history = rg.fit(step, loader, epochs=2, validation=loader)
    np.testing.assert_allclose(step.model.weight.numpy(), weight, rtol=1e-10)
    np.testing.assert_allclose(history["val_loss"], losses, rtol=1e-10)
    assert step.stats().traces == 2


def test_a_compiled_function_takes_a_whole_batch_of_any_nesting():
    total = rg.compile(lambda batch: batch["x"].sum(1) + batch["more"][0])
    for batch in data.DataLoader([{"x": x, "more": (y, 1)} for x, y in Stream()], 8):
        np.testing.assert_allclose(total(batch).numpy(), batch["x"].sum(1) + batch["more"][0])
    assert total.stats().traces == 2


@pytest.mark.parametrize(
    ("given", "options"),
    [
        ((X.clone().requires_grad_(), Y), {"batch_size": 8, "shuffle": False}),
        (data.TensorDataset(X.clone().requires_grad_(), Y), {"batch_size": 8, "shuffle": False}),
        (rg.utils.data.DataLoader(Stream(), 8), {}),
    ],
)
def test_torch_tensors_and_datasets_are_cut_into_batches(given, options):
    step = make_step()
    rg.fit(step, given, epochs=2, **options)
    weight, _ = trained_by_torch(data.DataLoader(Stream(), 8))
    np.testing.assert_allclose(step.model.weight.numpy(), weight, rtol=1e-10)


def test_fit_does_not_guess_the_target_of_a_dict():
    loader = data.DataLoader([{"label": y, "pixels": x} for x, y in Stream()], 8)
    with pytest.raises(TypeError, match=r"\['label', 'pixels'\].*\(inputs, target\)"):
        rg.fit(make_step(), loader, epochs=1)


def test_a_captured_torch_tensor_is_followed_or_refused():
    scale = torch.ones(3)
    scaled = rg.compile(lambda x: x * scale)
    scaled(X)
    scale += 1
    assert scaled(X).tolist() == (X * 2).tolist()
    scale = scale.bfloat16()
    with pytest.raises(rg.TraceError, match="pass it as an argument"):
        scaled(X)
