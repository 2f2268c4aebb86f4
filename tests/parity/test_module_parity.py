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
    model.blocks = nn.ModuleList([nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2), None])
    model.blocks.insert(1, nn.Tanh())
    model.blocks += [nn.ReLU(), nn.ReLU()]
    del model.blocks[0]
    model.heads = nn.ModuleDict({"value": nn.Linear(2, 1), "policy": nn.Sequential(nn.PReLU())})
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


def test_parameter_containers_have_pytorchs_keys():
    def keys(lib):
        model = lib.nn.Module()
        model.list = lib.nn.ParameterList([lib.ones(1), lib.nn.Parameter(lib.ones(2))])
        model.dict = lib.nn.ParameterDict({"b": lib.ones(3), "a": lib.ones(4)})
        model.dict["A"] = lib.ones(5)
        return VIEWS["state_dict"](model)

    assert keys(rg) == keys(torch)


@pytest.mark.parametrize("norm_type", [1, 2, 3, math.inf])
@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clipping_equals_pytorchs(max_norm, norm_type):
    def clipped(lib):
        leaves = [lib.tensor(np.linspace(-2, 1, n), requires_grad=True) for n in (3, 5, 2)]
        sum((leaf * leaf).sum() for leaf in leaves[:2]).backward()
        norm = lib.nn.utils.clip_grad_norm_(leaves, max_norm, norm_type)
        return [norm.item(), *leaves[0].grad.tolist(), *leaves[1].grad.tolist()]

    assert clipped(rg) == pytest.approx(clipped(torch), rel=1e-12)
