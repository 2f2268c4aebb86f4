"""Attention, the norms and the recurrent layers are one node each, and equal their eager forms."""

import re

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F


class SelfAttention(nn.MultiheadAttention):
    def forward(self, x):
        return super().forward(x, x, x, is_causal=True)


LAYERS = {
    "layer_norm": lambda: nn.LayerNorm(6),
    "rms_norm": lambda: nn.RMSNorm(6),
    "group_norm": lambda: nn.GroupNorm(2, 4),
    "batch_norm": lambda: nn.BatchNorm1d(4),
    "instance_norm": lambda: nn.InstanceNorm1d(4, affine=True),
    "attention": lambda: SelfAttention(6, 2, dropout=0.25),
    "rnn_tanh": lambda: nn.RNN(6, 5),
    "gru": lambda: nn.GRU(6, 5),
    "lstm": lambda: nn.LSTM(6, 5, proj_size=3),
}


def first(output):
    return output[0] if isinstance(output, tuple) else output


def batch():
    return rg.tensor(np.random.default_rng(0).standard_normal((3, 4, 6)))


def assert_same(found, expected):
    assert (found is None) == (expected is None)
    if found is not None:
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-9, atol=1e-10)


def decomposed(function):
    text = function.explain().partition("decomposed into other ops\n")[2].partition("traces")[0]
    return {name: int(count) for count, name in re.findall(r"(\d+) (\w+)", text)}


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_one_node_each_way(name):
    layer = LAYERS[name]().double()
    compiled = rg.compile(lambda x: first(layer(x)).sin().sum().backward())
    compiled(batch())
    ran = compiled.stats().instructions
    found = decomposed(compiled) or {key: ran[key] for key in ran if key.startswith(name[:3])}
    assert sorted(found.values()) == [1, 1]
    assert found[name] == 1


@pytest.mark.parametrize("name", LAYERS)
def test_a_compiled_layer_has_the_eager_second_derivatives_and_unused_inputs(name):
    layer = LAYERS[name]().double()

    def penalty(x):
        x = x.detach().requires_grad_()
        (slope,) = rg.autograd.grad(
            (first(layer(x)) * batch()[..., :1]).sum(), x, create_graph=True
        )
        return rg.autograd.grad(slope.square().sum(), [x, *layer.parameters()], allow_unused=True)

    compiled = rg.compile(penalty)
    rg.manual_seed(1)
    found, state = compiled(batch()), rg.get_rng_state()
    rg.manual_seed(1)
    for own, expected in zip(found, penalty(batch()), strict=True):
        assert_same(own, expected)
    assert rg.equal(state, rg.get_rng_state())


@pytest.mark.parametrize("name", ["attention", "lstm"])
def test_the_backward_pass_does_not_repeat_the_forward_pass(name):
    layer = LAYERS[name]().double()
    forward = rg.compile(lambda x: first(layer(x)).sum())
    both = rg.compile(lambda x: first(layer(x)).square().sum().backward())
    forward(batch())
    both(batch())

    def count(function, op):
        return len(re.findall(rf"\b{op}\b", function.explain().partition("\nplan\n")[0]))

    op = {"attention": "softmax", "lstm": "sigmoid"}[name]
    assert count(both, op) == count(forward, op) > 0


def test_a_composite_with_a_kernel_is_not_decomposed():
    model = nn.Linear(6, 1).double()
    step = rg.TrainStep(model, F.mse_loss, rg.optim.Adam(model.parameters()))
    step(batch(), batch()[..., :1])
    assert decomposed(step) == {}
    assert step.stats().instructions["adam"] == 2


def test_eps_and_the_scale_of_attention_are_inputs_of_the_plan():
    def function(x, number):
        return F.scaled_dot_product_attention(x, x, F.layer_norm(x, 6, eps=number), scale=number)

    compiled = rg.compile(function)
    for number in (0.1, 0.5, 2.0):
        np.testing.assert_allclose(compiled(batch(), number), function(batch(), number), atol=1e-12)
    assert compiled.stats().traces == 1


@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_an_input_may_be_written_after_its_norm(wrap):
    def gradient(x, writes):
        x = x.detach().requires_grad_()
        hidden = x * 2
        normalized = F.layer_norm(hidden, 6)
        hidden = hidden.add_(normalized) if writes else hidden + normalized
        return rg.autograd.grad(hidden.sin().sum(), x)[0]

    np.testing.assert_allclose(wrap(gradient)(batch(), True), gradient(batch(), False), atol=1e-12)


def test_values_get_no_gradient_from_a_loss_on_the_weights_of_attention():
    layer = nn.MultiheadAttention(6, 2, kdim=3, vdim=3).double()
    rg.compile(lambda x: layer(x, x[..., :3], x[..., 3:])[1].square().sum().backward())(batch())
    assert layer.v_proj_weight.grad is None
    assert layer.k_proj_weight.grad is not None


@pytest.mark.parametrize("through_data", [False, True])
@pytest.mark.parametrize("name", LAYERS)
def test_a_write_before_backward_has_the_same_outcome_compiled_and_eager(name, through_data):
    def outcome(wrap, place):
        rg.manual_seed(0)
        layer = LAYERS[name]().double()

        def gradients(x):
            x = x.detach().requires_grad_()
            written = [x * 2, *layer.parameters()]
            loss = first(layer(written[0])).sin().sum()
            with rg.no_grad():
                (written[place].data if through_data else written[place]).mul_(0.5).add_(0.1)
            return rg.autograd.grad(loss, [x, *layer.parameters()])

        try:
            return wrap(gradients)(batch())
        except RuntimeError as error:
            return "modified by an in-place" in str(error)

    for place in range(1 + len(list(LAYERS[name]().parameters()))):
        found, expected = outcome(rg.compile, place), outcome(lambda f: f, place)
        assert (found is True) == (expected is True)
        for pair in () if found is True else zip(found, expected, strict=True):
            assert_same(*pair)


def test_a_scale_may_be_learned_for_each_head():
    x, scale = batch(), rg.tensor([0.5, 1.0, 2.0]).double().reshape(3, 1, 1)
    expected = (x * scale @ x.mT).softmax(-1) @ x
    assert_same(F.scaled_dot_product_attention(x, x, x, scale=scale), expected)


def test_an_eps_of_none_is_named():
    with pytest.raises(TypeError, match="eps must be a number"):
        F.layer_norm(batch(), 6, eps=None)


def test_a_query_that_sees_no_key_gives_zeros_whatever_the_numbers():
    query, key, value = (rg.ones(3, 4) for _ in range(3))
    query[0], value[2] = float("nan"), float("inf")
    mask = rg.tensor([[False] * 3, [False] * 3, [True] * 3])
    output = F.scaled_dot_product_attention(query, key, value, mask)
    assert output.tolist() == [[0] * 4, [0] * 4, [float("inf")] * 4]


@pytest.mark.parametrize("level", [255.1, 12345.678, 1e6])
@pytest.mark.parametrize(
    "norm",
    [
        lambda x: F.layer_norm(x, (19, 41)),
        lambda x: F.group_norm(x, 2),
        F.instance_norm,
        lambda x: F.batch_norm(x, None, None, training=True),
    ],
)
def test_an_eager_norm_of_a_constant_is_zero(norm, level):
    assert not norm(rg.full((8, 4, 19, 41), level)).any()
