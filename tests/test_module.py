"""Modules register, initialise, convert, copy and load their state."""

import copy
import pickle

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(9, 9)
        self.second = nn.Linear(9, 9)
        self.second.weight = self.first.weight
        self.register_buffer("scale", rg.ones(9))
        self.register_buffer("count", rg.tensor(0))

    def forward(self, x):
        return self.second(self.first(x)) * self.scale


def contents(module):
    return {name: tensor.tolist() for name, tensor in module.state_dict().items()}


@pytest.mark.parametrize(
    ("build", "fan_in"),
    [(lambda: nn.Linear(50, 400), 50), (lambda: nn.Conv2d(8, 400, (3, 2), groups=2), 24)],
)
def test_initial_values_fill_pytorchs_bounds(build, fan_in):
    for parameter in build().parameters():
        scaled = parameter.numpy() * fan_in**0.5
        assert -1 <= scaled.min() < -0.95 and 0.95 < scaled.max() <= 1
        assert scaled.std() == pytest.approx(3**-0.5, rel=0.1)


def test_state_dict_is_a_read_only_snapshot():
    net = Net()
    state, before = net.state_dict(), contents(net)
    nn.init.zeros_(net.first.weight)
    net.scale[0] = 5
    assert {name: tensor.tolist() for name, tensor in state.items()} == before
    with pytest.raises(ValueError, match="load_state_dict"):
        state["scale"][0] = 1
    with pytest.raises(ValueError, match="read-only"):
        net.first.weight.numpy()[0] = 1


def test_state_loads_from_tensors_and_arrays_into_the_same_parameters():
    source, target = Net(), Net()
    weight = target.first.weight
    target.load_state_dict({k: v.double().numpy() for k, v in source.state_dict().items()})
    assert contents(target) == contents(source)
    assert target.first.weight is weight and weight.requires_grad and weight.dtype is rg.float32


@pytest.mark.parametrize(
    ("damage", "kind", "message"),
    [
        (lambda state: state.pop("second.bias"), ValueError, "missing.*second.bias"),
        (lambda state: state.update(extra=1), ValueError, "unexpected.*extra"),
        (lambda state: state.update({"second.bias": [1]}), ValueError, r"\(1,\).*\(9,\)"),
        (lambda state: state.update({"second.bias": "a"}), TypeError, "second.bias"),
    ],
)
def test_failed_load_changes_nothing(damage, kind, message):
    net, state = Net(), Net().state_dict()
    before = contents(net)
    damage(state)
    with pytest.raises(kind, match=message):
        net.load_state_dict(state)
    assert contents(net) == before


def test_load_into_an_unwritable_buffer_changes_nothing():
    net = Net()
    net.second.register_buffer("wide", rg.ones(1).expand(3))
    before = contents(net)
    with pytest.raises(ValueError, match="expanded"):
        net.load_state_dict({name: tensor + 1 for name, tensor in net.state_dict().items()})
    assert contents(net) == before


def test_lenient_load_reports_the_odd_keys():
    layer = nn.Linear(1, 1)
    assert layer.load_state_dict({"bias": [2], "extra": 0}, strict=False) == (["weight"], ["extra"])
    assert layer.bias.item() == 2


def test_members_made_from_a_state_dict_are_writable():
    net = Net()
    state = net.state_dict()
    net.scale, net.first.bias = state["scale"], nn.Parameter(state["first.bias"])
    other = Net()
    net.load_state_dict(other.state_dict())
    assert contents(net) == contents(other)


def test_double_converts_floats_and_gradients_in_place():
    net = Net()
    weight, before = net.first.weight, contents(net)
    net(np.ones(9)).sum().backward()
    assert net.double() is net and net.first.weight is weight and contents(net) == before
    net(np.ones(9)).sum().backward()
    assert [t.dtype for t in (weight, weight.grad, net.scale)] == [rg.float64] * 3
    assert net.count.dtype is rg.int64
    assert net.to("cpu", rg.float32)(np.ones(9)).dtype is rg.float32


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_copy_is_equal_apart_and_still_tied(duplicate):
    net = Net().eval()
    net.first.bias.requires_grad = False
    twin, before = duplicate(net), contents(net)
    assert contents(twin) == before and not twin.first.training
    assert twin.first.weight is twin.second.weight and type(twin.first.weight) is nn.Parameter
    assert [p.requires_grad for p in twin.parameters()] == [True, False, True]
    assert not twin.scale.numpy().flags.writeable
    twin.load_state_dict(Net().state_dict())
    assert contents(net) == before


@pytest.mark.parametrize("set_to_none", [True, False])
def test_zero_grad(set_to_none):
    layer = nn.Linear(1, 1)
    layer([1.0]).backward()
    layer.zero_grad(set_to_none)
    assert layer.bias.grad is None if set_to_none else layer.bias.grad.item() == 0


def test_plain_tensor_cannot_replace_a_parameter():
    with pytest.raises(TypeError, match="Parameter"):
        nn.Linear(1, 1).weight = rg.ones(1, 1)


def test_sequential_indexes_slices_and_appends():
    a, b, c, d = (nn.ReLU() for _ in range(4))
    model = nn.Sequential(a, b, c)
    assert model[-1] is c
    assert list(model[1:].append(d)) == [b, c, d]
    model[0] = d
    assert list(model) == [d, b, c]
    with pytest.raises(IndexError):
        model[3]
