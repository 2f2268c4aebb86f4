"""A model has PyTorch's names, order and text, and its gradients clip as PyTorch's do."""

import math

import numpy as np
import pytest
import torch

import replaygrad as rg


def build(lib):
    nn = lib.nn
    model = nn.Module()
    model.register_buffer("scratch", lib.ones(1), persistent=False)
    model.register_buffer("mean", lib.ones(2))
    model.body = nn.Sequential(
        nn.Conv2d(2, 4, 3, padding="same", bias=False),
        nn.ReLU(inplace=True),
        nn.Conv2d(4, 2, (1, 2), stride=2, padding=1, dilation=2, groups=2),
        nn.Flatten(),
        nn.Identity(),
    )
    model.head = nn.Linear(3, 2)
    model.again = model.head
    model.gain = nn.Parameter(lib.ones(3))
    model.register_parameter("absent", None)
    return model


VIEWS = {
    "state_dict": lambda m: [(k, tuple(v.shape)) for k, v in m.state_dict().items()],
    "parameters": lambda m: [name for name, _ in m.named_parameters()],
    "buffers": lambda m: [name for name, _ in m.named_buffers()],
    "modules": lambda m: [name for name, _ in m.named_modules()],
    "children": lambda m: [name for name, _ in m.named_children()],
    "repr": repr,
}


@pytest.mark.parametrize("view", VIEWS)
def test_model_reads_as_pytorchs(view):
    assert VIEWS[view](build(rg)) == VIEWS[view](build(torch))


@pytest.mark.parametrize("norm_type", [1, 2, 3, math.inf])
@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clipping_equals_pytorchs(max_norm, norm_type):
    def clipped(lib):
        leaves = [lib.tensor(np.linspace(-2, 1, n), requires_grad=True) for n in (3, 5, 2)]
        sum((leaf * leaf).sum() for leaf in leaves[:2]).backward()
        norm = lib.nn.utils.clip_grad_norm_(leaves, max_norm, norm_type)
        return [norm.item(), *leaves[0].grad.tolist(), *leaves[1].grad.tolist()]

    assert clipped(rg) == pytest.approx(clipped(torch), rel=1e-12)
