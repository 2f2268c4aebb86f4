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
def test_copy_is_equal_independent_and_still_tied(duplicate):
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


def test_module_list_edits_keep_the_names_in_order():
    a, b, c, d = (nn.Linear(1, 1, bias=False) for _ in range(4))
    layers = nn.ModuleList(iter([a, b])) + nn.ModuleList([c])
    layers.insert(-1, d)
    assert layers.pop(0) is a and list(layers) == [b, d, c]
    assert list(layers.state_dict()) == ["0.weight", "1.weight", "2.weight"]
    assert list(reversed(layers[1:])) == [c, d] and type(layers[1:]) is nn.ModuleList
    with pytest.raises(TypeError, match="Module"):
        layers.insert(0, "relu")
    assert list(layers) == [b, d, c]


def test_module_dict_acts_as_a_dict():
    a, b = nn.ReLU(), nn.Tanh()
    heads = nn.ModuleDict([("a", a)])
    heads.update(nn.ModuleDict({"b": b}))
    assert dict(heads.items()) == {"a": a, "b": b} and heads.b is b and "training" not in heads
    del heads["a"]
    assert list(heads) == ["b"]
    with pytest.raises(KeyError):
        heads["a"]
    with pytest.raises(ValueError, match="keys"):
        heads["keys"] = a
    heads.clear()
    assert not heads


def test_parameter_containers_train_and_show_their_items():
    listed, named = nn.ParameterList([np.ones((2, 3))]), nn.ParameterDict({"gain": [2.0]})
    (listed[0] * named["gain"]).sum().backward()
    assert [p.grad.sum().item() for p in nn.ModuleList([listed, named]).parameters()] == [12, 6]
    assert "(0): Parameter containing: [replaygrad.float64 of size 2x3]" in repr(listed)
    assert named.get("loss") is None


def test_compiled_function_sees_a_container_change():
    layers = nn.ModuleList([nn.ReLU()])
    last = rg.compile(lambda x: layers[-1](x))
    assert last(rg.tensor(-1.0)).item() == 0
    layers.append(nn.Identity())
    assert last(rg.tensor(-1.0)).item() == -1
    layers.pop(-1)
    assert last(rg.tensor(-1.0)).item() == 0


def test_members_are_found_by_dotted_name():
    model = nn.Sequential(Net())
    assert model.get_submodule("") is model and model.get_submodule("0.first") is model[0].first
    assert model.get_parameter("0.first.bias") is model[0].first.bias
    assert model.get_buffer("0.scale") is model[0].scale
    with pytest.raises(AttributeError, match="Net has no parameter 'scale'"):
        model.get_parameter("0.scale")
    with pytest.raises(AttributeError, match="no module 'third'"):
        model.get_submodule("0.third.weight")


def test_hooks_run_in_order_and_may_replace_values():
    layer, seen = nn.Identity(), []
    layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_pre_hook(lambda module, args: (args[0] * 10,), prepend=True)
    layer.register_forward_hook(lambda *call: seen.append(call))
    with layer.register_forward_hook(lambda module, args, output: -output) as handle:
        assert layer(2) == -21
    handle.remove()
    assert layer(3) == 31
    assert seen == [(layer, (21,), 21), (layer, (31,), 31)]


def test_hooks_can_see_keyword_arguments():
    layer = nn.Identity()
    layer.register_forward_pre_hook(lambda m, a, k: (a, {"input": k["x"]}), with_kwargs=True)
    layer.register_forward_hook(lambda m, a, k, output: (k, output), with_kwargs=True)
    assert layer(x=1) == ({"input": 1}, 1)


def test_copied_handle_removes_the_copys_hook():
    layer = nn.Identity()
    layer.handle = layer.register_forward_hook(lambda module, args, output: "hooked")
    twin = copy.deepcopy(layer)
    assert twin(1) == "hooked"
    twin.handle.remove()
    assert (layer(1), twin(1)) == ("hooked", 1)


def test_compiled_model_notices_hooks_come_and_go():
    model, x, factor = nn.Sequential(nn.ReLU()), rg.tensor(1.0), 2
    compiled = rg.compile(model)
    assert compiled(x).item() == 1
    after = model[0].register_forward_hook(lambda module, args, output: output * factor)
    assert compiled(x).item() == 2
    before = model.register_forward_pre_hook(lambda module, args: args[0] + 4)
    assert compiled(x).item() == 10
    factor = 3
    assert compiled(x).item() == 15
    after.remove()
    assert compiled(x).item() == 5
    before.remove()
    assert compiled(x).item() == 1
