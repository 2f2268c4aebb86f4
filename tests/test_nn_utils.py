"""Clipping by value, and parameters as one vector."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn.utils import clip_grad_value_, parameters_to_vector, vector_to_parameters

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


@modes
def test_gradients_are_clipped_by_value(wrap):
    weight, unused = nn.Parameter(rg.zeros(3)), nn.Parameter(rg.zeros(1))

    @wrap
    def step(limit):
        weight.grad = None
        (weight * rg.tensor([-4.0, 0.25, 2.0])).sum().backward()
        clip_grad_value_([weight, unused], limit)

    for limit, expected in ((0.5, [-0.5, 0.25, 0.5]), (3.0, [-3, 0.25, 2])):
        step(limit)
        assert weight.grad.tolist() == expected
    assert wrap is not rg.compile or step.stats().traces == 1


@modes
def test_the_vector_is_in_row_major_order_whatever_the_layout(wrap):
    model, values = nn.Sequential(nn.Conv2d(2, 3, 2), nn.Linear(3, 2)), np.arange(35.0)
    wrap(lambda vector: vector_to_parameters(vector, model.parameters()))(values)
    assert np.concatenate([p.numpy().ravel() for p in model.parameters()]).tolist() == [*values]
    assert wrap(lambda: parameters_to_vector(model.parameters()))().tolist() == [*values]


def test_gradients_flow_through_the_vector():
    layer = nn.Linear(2, 2)
    parameters_to_vector(layer.parameters()).backward(np.arange(6.0))
    assert (layer.weight.grad.tolist(), layer.bias.grad.tolist()) == ([[0, 1], [2, 3]], [4, 5])


@pytest.mark.parametrize(
    ("action", "error"),
    [
        (lambda layer: vector_to_parameters(rg.ones(5), layer.parameters()), ValueError),
        (lambda layer: vector_to_parameters(rg.ones(2, 3), layer.parameters()), ValueError),
        (lambda layer: parameters_to_vector([]), ValueError),
        (lambda layer: clip_grad_value_(layer, 1.0), TypeError),
    ],
)
def test_bad_parameters_are_refused_before_any_write(action, error):
    layer = nn.Linear(2, 2)
    before = layer.weight.tolist()
    with pytest.raises(error, match="parameters"):
        action(layer)
    assert layer.weight.tolist() == before
