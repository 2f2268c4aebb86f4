"""What only large values get: Winograd's convolution, recomputation, and updates in place."""

import copy
import os
import subprocess
import sys

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

MASKED_FILTER = """
import replaygrad as rg

x, weight = rg.randn(4, 64, 16, 16, requires_grad=True), rg.randn(64, 64, 3, 3)
weight[:, :, 2] = 0
convolve = rg.compile(lambda x: rg.nn.functional.conv2d(x, weight, padding=1))
convolve(x.detach())
rg.nn.functional.conv2d(x, weight, padding=1)[:, :, 7].sum().backward()
print("Winograd" in convolve.explain(), x.grad[:, :, 8:].abs().max().item())
"""


def test_winograd_can_be_turned_off_for_exact_zeros():
    def run(setting):
        environment = {**os.environ, "REPLAYGRAD_WINOGRAD": setting, "REPLAYGRAD_KERNELS": "tuned"}
        command = [sys.executable, "-c", MASKED_FILTER]
        return subprocess.run(command, env=environment, capture_output=True, text=True)

    assert run("0").stdout.split() == ["False", "0.0"]
    is_used, leak = run("1").stdout.split()
    assert is_used == "True" and float(leak) < 1e-4
    assert "unset it, or use 0, 1" in run("off").stderr


@pytest.mark.parametrize("norm", [lambda: nn.BatchNorm2d(32), lambda: nn.GroupNorm(4, 32)])
@pytest.mark.parametrize("activation", [nn.ReLU6, nn.GELU, nn.SiLU, nn.LeakyReLU])
def test_a_plan_with_large_activations_trains_as_eager_mode_does(norm, activation):
    rg.manual_seed(0)
    layers = [nn.Conv2d(32, 32, 3, padding=1, bias=False), norm(), activation(), nn.Dropout(0.2)]
    eager = nn.Sequential(*layers, *copy.deepcopy(layers)).double()
    compiled = copy.deepcopy(eager)
    x, y = (rg.randn(9, 32, 16, 17, dtype=rg.float64) for _ in range(2))
    step = rg.TrainStep(compiled, F.mse_loss, rg.optim.SGD(compiled.parameters(), lr=0.1))
    rg.manual_seed(1)
    step(x, y)
    rg.manual_seed(1)
    F.mse_loss(eager(x), y).backward()
    for ours, theirs in zip(compiled.parameters(), eager.parameters(), strict=True):
        np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-12)


def test_an_eager_update_of_a_large_weight_spares_what_shares_its_memory():
    weight = nn.Parameter(rg.ones(100, 100))
    optimizer = rg.optim.Adam([weight], lr=0.25, eps=0)
    for step in range(1, 5):
        weight.grad = rg.ones(100, 100)
        view, snapshot = weight.detach()[3], weight.detach().clone() if step % 2 else None
        loss = (weight * weight).sum() if step == 4 else None
        optimizer.step()
        np.testing.assert_allclose(view.numpy(), 1 - 0.25 * step, atol=1e-6)
        if snapshot is not None:
            np.testing.assert_allclose(snapshot.numpy(), 1.25 - 0.25 * step, atol=1e-6)
    with pytest.raises(RuntimeError, match=r"in.place"):
        loss.backward()


def test_a_pipeline_of_many_tasks_sums_all_its_partial_sums():
    rng = np.random.default_rng(0)
    x, weight = rng.normal(size=(1 << 16, 16)), rng.normal(size=(16, 16))
    total = rg.compile(lambda x: (x @ rg.tensor(weight)).tanh().sum(0))
    np.testing.assert_allclose(total(rg.tensor(x)).numpy(), np.tanh(x @ weight).sum(0), atol=1e-9)
    assert "in 64 tasks" in total.explain()
