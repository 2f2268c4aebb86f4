"""Steps large enough to run slab by slab give eager's results, on any number of threads."""

import copy
import itertools

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F


class Tokens(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(11, 24)
        self.block = nn.TransformerEncoderLayer(24, 3, 40, 0.0, "gelu", batch_first=True)

    def forward(self, x):
        return self.block(self.embedding((x.abs() * 3).long() % 11)).cumsum(1)


class Curvature(nn.Module):
    """Its weights each get several partial gradients, which are summed across slabs."""

    def __init__(self):
        super().__init__()
        self.body = dense(3, 20, 20, 1)

    def forward(self, x):
        x = x.detach().requires_grad_()
        (slope,) = rg.autograd.grad(self.body(x).sum(), x, create_graph=True)
        return rg.cat([slope[:, 1:], slope[:, :1] * x], 1)


class Recurrent(nn.Module):
    """It has more instructions than one pipeline takes."""

    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(5, 12, batch_first=True)

    def forward(self, x):
        return self.lstm(x)[0]


def dense(*widths):
    layers = [(nn.Linear(a, b), nn.Tanh()) for a, b in itertools.pairwise(widths)]
    return nn.Sequential(*(layer for pair in layers for layer in pair))


def images():
    return nn.Sequential(
        nn.Conv2d(3, 7, 3, padding=1),
        nn.BatchNorm2d(7),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(7, 19, 3, stride=2, padding=1),
        nn.GroupNorm(1, 19),
        nn.AvgPool2d(2),
        nn.Flatten(),
        nn.Linear(76, 5),
    )


MODELS = {
    "dense": (lambda: dense(9, 33, 17, 5), (9,), 1000),
    "images": (images, (3, 14, 14), 40),
    "tokens": (Tokens, (13,), 48),
    "curvature": (Curvature, (3,), 1500),
    "recurrent": (Recurrent, (30, 5), 512),
}
pytestmark = pytest.mark.usefixtures("restored_threads")


def gradients_of(model):
    def step(x, labels):
        model.zero_grad()
        output = model(x)
        F.cross_entropy(output.flatten(1), labels).backward()
        return output

    return step


def outcome(step, model, batch):
    tensors = [step(*batch), *(p.grad for p in model.parameters()), *model.buffers()]
    return [tensor.numpy() for tensor in tensors]


@pytest.mark.parametrize("extra_rows", [0, 13])
@pytest.mark.parametrize("name", MODELS)
def test_slabs_give_what_eager_gives_with_the_same_bits_on_any_threads(name, extra_rows):
    make, shape, rows = MODELS[name]
    rg.manual_seed(0)
    rng, rows, model = np.random.default_rng(0), rows + extra_rows, make().double()
    labels = np.where(rng.random(rows) < 0.1, -100, rng.integers(5, size=rows))
    batch = rg.tensor(rng.normal(size=(rows, *shape))), labels
    found = []
    for threads in (1, 2, 5):
        rg.set_num_threads(threads)
        twin = copy.deepcopy(model)
        step = rg.compile(gradients_of(twin))
        found.append(outcome(step, twin, batch))
        assert "slabs of rows" in step.explain()
    expected = outcome(gradients_of(model), model, batch)
    for first, *others, eager in zip(*found, expected, strict=True):
        np.testing.assert_allclose(first, eager, rtol=1e-10, atol=1e-13)
        for other in others:
            np.testing.assert_array_equal(other, first)


def test_a_plan_takes_more_threads_than_it_was_compiled_with():
    model, x = dense(9, 33, 17, 5), rg.randn(2000, 9)
    rg.set_num_threads(1)
    forward = rg.compile(model)
    expected = forward(x).numpy()
    rg.set_num_threads(6)
    np.testing.assert_array_equal(forward(x).numpy(), expected)
    assert forward.stats().traces == 1


def test_a_bad_label_is_named_by_its_row_in_the_whole_batch():
    model, labels = dense(9, 33, 17, 5), np.zeros(2000, int)
    labels[1777] = 5
    with pytest.raises(IndexError, match="label 5 in row 1777"):
        rg.compile(gradients_of(model))(rg.randn(2000, 9), labels)


def test_a_profile_shows_the_instructions_inside_a_pipeline():
    forward, x = rg.compile(dense(9, 33, 17, 5)), rg.randn(2000, 9)
    forward(x)
    assert "slabs of rows" in forward.explain()
    with rg.profile() as p:
        forward(x)
    assert {kind: timing.calls for kind, timing in p.kinds.items()} == forward.stats().instructions
    assert p.kinds["matmul"].flops == 2 * 2000 * (9 * 33 + 33 * 17 + 17 * 5)
    assert 0 < sum(timing.seconds for timing in p.kinds.values()) <= p.seconds
