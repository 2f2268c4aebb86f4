"""Gradients through the results of compiled functions on the GPU, against those of eager mode."""

import numpy as np
import pytest

import replaygrad as rg
from test_compiled_backward import MODELS, TwoHeads, assert_as_eager, mlp, train


@pytest.mark.parametrize("name", [name for name in MODELS if name != "large cnn"])
def test_a_compiled_model_trains(name):
    train(name, "gpu")


def test_an_array_feeds_one_of_two_heads():
    def script(model, wrap):
        wrap(model)(np.ones((5, 4), np.float32))[1].sum().backward()

    assert_as_eager(lambda: TwoHeads().to("gpu"), script)


def test_a_gradient_crosses_between_the_devices():
    def script(model, wrap):
        x = rg.randn(5, 4, requires_grad=True)
        function = wrap(lambda x, scale: (model(x.exp().to("gpu")) * scale).cpu().tanh())
        function(x, 0.5).sum().backward()
        return x.grad

    assert_as_eager(lambda: mlp().to("gpu"), script)


def test_a_trace_reads_a_captured_mask():
    mask, x = rg.tensor([1.0, 0.0, 2.0]).to("gpu"), rg.arange(3.0).to("gpu")
    function = rg.compile(lambda x: x[mask > 0] * mask.sum().item())
    assert function(x).tolist() == [0, 6]
    mask.add_(1)
    assert function(x).tolist() == [0, 6, 12]
