"""The default dtype decides wherever no tensor does."""

import math

import pytest

import replaygrad as rg

MAKERS = {
    "tensor": lambda: rg.tensor([1 / 3]),
    "Tensor": lambda: rg.Tensor([1 / 3]),
    "full": lambda: rg.full((1,), 1 / 3),
    "ones": lambda: rg.ones(1) / 3,
    "linspace": lambda: rg.linspace(0, 1, 4)[1:2],
    "arange": lambda: rg.arange(1 / 3, 1),
    "quotient": lambda: rg.arange(1, 2) / 3,
    "product": lambda: rg.arange(1, 2) * (1 / 3),
    "layer": lambda: rg.nn.init.constant_(rg.nn.Linear(1, 1).bias, 1 / 3),
    "distribution": lambda: rg.distributions.Normal(1 / 3, 1.0).mean,
}


@pytest.fixture
def doubles():
    rg.set_default_dtype(rg.float64)
    yield
    rg.set_default_dtype(rg.float32)


@pytest.mark.parametrize("name", MAKERS)
def test_new_floats_have_the_full_default_precision(name, doubles):
    made = MAKERS[name]()
    assert (made.dtype, made.item()) == (rg.float64, 1 / 3)


def test_a_change_selects_another_plan(doubles):
    third = rg.compile(lambda x: x / 3)
    assert third(rg.arange(2)).dtype is rg.float64
    rg.set_default_dtype(rg.float32)
    assert third(rg.arange(2)).dtype is rg.float32


def test_only_a_float_can_be_the_default():
    with pytest.raises(TypeError, match="float32 or float64"):
        rg.set_default_dtype(rg.int64)


def test_a_python_base_keeps_full_precision_in_a_gradient():
    x = rg.zeros((), dtype=rg.float64, requires_grad=True)
    (2.0**x).backward()
    assert x.grad.item() == pytest.approx(math.log(2), abs=1e-15)
