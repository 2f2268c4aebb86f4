"""Weights that are computed from other tensors: parametrizations, and both forms of the norms."""

import copy
import pickle

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import utils
from replaygrad.nn.utils import parametrizations, parametrize


def unparametrized(layer):
    return parametrize.remove_parametrizations(layer, "weight")


INNER = "parametrizations.weight"
# How to add it and to remove it, and the keys that stand for the weight.
FORMS = {
    "weight hook": (utils.weight_norm, utils.remove_weight_norm, ["weight_g", "weight_v"]),
    "spectral hook": (
        utils.spectral_norm,
        utils.remove_spectral_norm,
        ["weight_orig", "weight_u", "weight_v"],
    ),
    "weight": (
        parametrizations.weight_norm,
        unparametrized,
        [f"{INNER}.original{i}" for i in "01"],
    ),
    "spectral": (
        parametrizations.spectral_norm,
        unparametrized,
        [f"{INNER}.{name}" for name in ("original", "0._u", "0._v")],
    ),
}
each_form = pytest.mark.parametrize("form", FORMS)
modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def assert_close(found, expected):
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-9, atol=1e-12)


def inputs():
    return rg.randn(5, 4, dtype=rg.float64)


def linear():
    return nn.Linear(4, 3, dtype=rg.float64)


@pytest.mark.parametrize("dim", [0, 1, None])
@pytest.mark.parametrize("form", ["weight hook", "weight"])
def test_weight_norm_starts_from_the_weight_and_sets_its_magnitudes(form, dim):
    layer, x = linear(), inputs()
    before, weight = layer(x), layer.weight.numpy()
    assert_close(FORMS[form][0](layer, dim=dim)(x), before)
    _, magnitude, _ = layer.parameters()
    nn.init.constant_(magnitude, 2.0)
    layer(x)
    norms = np.linalg.norm(weight, axis=None if dim is None else 1 - dim, keepdims=True)
    np.testing.assert_allclose(layer.weight.numpy(), 2 * weight / norms)


@pytest.mark.parametrize(("kind", "dim"), [(nn.Conv1d, 0), (nn.ConvTranspose1d, 1)])
@pytest.mark.parametrize("form", ["spectral hook", "spectral"])
def test_spectral_norm_divides_by_the_largest_singular_value(form, kind, dim):
    layer = kind(4, 3, 2, dtype=rg.float64)
    weight = layer.weight.numpy()
    FORMS[form][0](layer, n_power_iterations=200)(inputs().T)
    largest = np.linalg.norm(np.moveaxis(weight, dim, 0).reshape(3, -1), 2)
    np.testing.assert_allclose(layer.weight.numpy(), weight / largest, rtol=1e-6)


def test_an_initialiser_after_the_spectral_hook_reaches_the_parameter():
    layer = utils.spectral_norm(linear())
    nn.init.constant_(layer.weight, 3.0)
    assert layer.weight_orig.unique().tolist() == [3]


def critic_step(layer):
    optimizer = rg.optim.Adam(layer.parameters(), 0.05)

    def step(real, fake):
        optimizer.zero_grad()
        (layer(fake).tanh().mean() - layer(real).tanh().mean()).backward()
        optimizer.step()

    return step


@each_form
def test_a_compiled_step_equals_the_eager_one_and_settles_on_a_plan(form):
    layers = [layer := FORMS[form][0](linear()), copy.deepcopy(layer)]
    compiled, eager = rg.compile(critic_step(layers[0])), critic_step(layers[1])
    for index in range(12):
        batch = inputs(), inputs()
        compiled(*batch), eager(*batch)
        assert_close(*(each.weight for each in layers))
        if index % 2:
            with rg.no_grad():
                assert_close(*(each.eval()(batch[0]) for each in layers))
            layers[0].train(), layers[1].train()
        if index == 3:
            traces = compiled.stats().traces
    assert compiled.stats().traces == traces <= (3 if "hook" in form else 1)
    for pair in zip(*(each.state_dict().values() for each in layers), strict=True):
        assert_close(*pair)


@each_form
def test_a_compiled_layer_follows_the_norm_as_it_comes_and_goes(form):
    add, remove, keys = FORMS[form]
    layer, x = linear().eval(), inputs()
    compiled = rg.compile(layer)
    compiled(x)
    assert list(add(layer).state_dict()) == ["bias", *keys]
    for _ in range(3):
        grads = [
            rg.autograd.grad(f(x).sin().sum(), [*layer.parameters()]) for f in (compiled, layer)
        ]
        for pair in zip(*grads, strict=True):
            assert_close(*pair)
    before, twin = layer(x), copy.deepcopy(layer)
    assert list(remove(layer).state_dict()) == ["bias", "weight"]
    assert type(layer) is nn.Linear
    assert_close(compiled(x), before)
    layer.weight.data.zero_()
    assert_close(compiled(x), layer.bias.expand(5, 3))
    assert_close(twin(x), before)
    with pytest.raises(ValueError, match="has no"):
        remove(layer)


def test_a_checkpoint_of_the_weight_hook_loads_into_the_parametrization():
    old, new = (
        nn.Sequential(f(linear())) for f in (utils.weight_norm, parametrizations.weight_norm)
    )
    new.load_state_dict(old.state_dict())
    assert_close(new(x := inputs()), old(x))


class Symmetric(nn.Module):
    def forward(self, x):
        return x.triu() + x.triu(1).T


class Scaled(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor, self.calls = factor, 0

    def forward(self, x):
        self.calls += 1
        return x * self.factor

    def right_inverse(self, x):
        return x / self.factor


def test_parametrizations_apply_in_order_and_keep_the_parameter():
    layer = nn.Linear(2, 2)
    parameter = layer.weight
    parameter.data.copy_([[1, 2], [3, 4]])
    parametrize.register_parametrization(layer, "weight", Symmetric())
    parametrize.register_parametrization(layer, "weight", Scaled(2))
    assert layer.weight.tolist() == [[2, 4], [4, 8]]
    assert layer.parametrizations.weight.original is parameter
    assert (parametrize.is_parametrized(layer), parametrize.is_parametrized(layer, "bias")) == (
        1,
        0,
    )
    assert parametrize.type_before_parametrizations(layer) is nn.Linear
    with pytest.raises(RuntimeError, match="Symmetric has no right_inverse"):
        layer.weight = rg.ones(2, 2)
    with pytest.raises(RuntimeError, match="state_dict"):
        pickle.dumps(layer)
    parametrize.remove_parametrizations(layer, "weight", leave_parametrized=False)
    assert layer.weight is parameter
    assert pickle.loads(pickle.dumps(layer)).weight.tolist() == [[1, 2], [3, 4]]


def test_assigning_goes_through_the_right_inverse_also_for_a_buffer():
    layer = parametrize.register_parametrization(nn.BatchNorm1d(2), "running_var", Scaled(4))
    assert layer.running_var.tolist() == [1, 1]
    layer.running_var = rg.tensor([4.0, 8.0])
    assert layer.get_buffer("parametrizations.running_var.original").tolist() == [1, 2]
    with pytest.raises(ValueError, match="is parametrized"):
        layer.running_var = nn.Parameter(rg.ones(2))


def test_a_parametrization_that_changes_the_shape_is_refused_unless_unsafe():
    layer = nn.Linear(2, 3)
    with pytest.raises(ValueError, match="unsafe=True"):
        parametrize.register_parametrization(layer, "weight", nn.Flatten(0))
    assert list(layer.state_dict()) == ["weight", "bias"]
    parametrize.register_parametrization(layer, "weight", nn.Flatten(0), unsafe=True)
    assert layer.weight.shape == (6,)


@modes
def test_cached_computes_once_and_a_plan_follows_the_parametrizations_state(wrap):
    layer = nn.Linear(1, 1, bias=False)
    parametrize.register_parametrization(layer, "weight", scaled := Scaled(1.0))
    layer.weight = rg.ones(1, 1)

    @wrap
    def thrice(x):
        with parametrize.cached():
            return layer(layer(x)) * layer.weight

    for scaled.factor in (2.0, 3.0, 4.0):
        before = scaled.calls
        assert thrice(rg.ones(1)).item() == scaled.factor**3
        assert scaled.calls == before + 1
