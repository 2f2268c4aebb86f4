"""What only large values get: Winograd's convolution, recomputation, and updates in place."""

import copy
import os
import re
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


def table_model(padding_idx=None, width=12):
    rg.manual_seed(0)
    table = nn.Embedding(20_000, width, padding_idx)
    return nn.Sequential(table, nn.Flatten(), nn.Linear(3 * width, 1))


def lookups(seed):
    rng = np.random.default_rng(seed)
    return rng.choice([0, 5, 19_999, *rng.integers(20_000, size=40)], (30, 3)), rg.ones(30, 1)


@pytest.mark.parametrize("padding_idx", [None, 5])
@pytest.mark.parametrize("width", [8, 13, 32])
@pytest.mark.parametrize("optimizer", [rg.optim.Adam, rg.optim.AdamW, rg.optim.SGD])
def test_a_large_table_trains_by_rows_as_it_does_whole(optimizer, width, padding_idx):
    models = [table_model(padding_idx, width) for _ in range(2)]
    compiled, eager = (optimizer(m.parameters(), lr=0.01, weight_decay=0.1) for m in models)
    step = rg.TrainStep(models[0], F.mse_loss, compiled)
    for seed in range(4):
        x, y = lookups(seed)
        step(x, y)
        eager.zero_grad()
        F.mse_loss(models[1](rg.tensor(x)), y).backward()
        eager.step()
        ours, theirs = (model[0].weight for model in models)
        np.testing.assert_allclose(ours.detach().numpy(), theirs.detach().numpy(), atol=2e-6)
        if seed % 2:
            ours.grad.mul_(2), theirs.grad.mul_(2)
            np.testing.assert_allclose(ours.grad.numpy(), theirs.grad.numpy(), atol=1e-7)
    assert (f"float32[91, {width}]" in step.explain()) == (optimizer is not rg.optim.SGD)


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_gradient_that_was_left_as_rows_accumulates(is_compiled):
    model, twin = table_model(), table_model()

    def backward(model, x, y):
        F.mse_loss(model(x), y).backward()

    compiled = rg.compile(backward)
    for _ in range(2):
        model.zero_grad(), twin.zero_grad()
        for seed in range(3):
            x, y = lookups(seed)
            (compiled if is_compiled or seed == 0 else backward)(model, rg.tensor(x), y)
            backward(twin, rg.tensor(x), y)
    np.testing.assert_allclose(model[0].weight.grad.numpy(), twin[0].weight.grad.numpy(), atol=1e-6)


def test_a_nan_in_the_rows_of_a_gradient_stops_the_step():
    model = table_model()
    before = model[0].weight.detach().clone()
    step = rg.TrainStep(
        model, lambda out, y: (out * 0).sqrt().sum(), rg.optim.Adam(model.parameters())
    )
    with pytest.raises(FloatingPointError, match=r"the gradient of 0\.weight"):
        step(*lookups(0))
    assert rg.equal(model[0].weight, before) and model[0].weight.grad is None


def trained(weight):
    def step():
        weight.grad = rg.ones_like(weight)
        optimizer.step()

    optimizer = rg.optim.Adam([weight], lr=0.5)
    return step


WRITES = {
    "in place": lambda weight: weight.detach().mul_(2),
    "one row": lambda weight: weight.detach()[3].zero_(),
    "by index": lambda weight: weight.detach().index_fill_(0, rg.tensor([1, 4]), 7),
    "through data": lambda weight: weight.data.add_(1),
    "new data": lambda weight: setattr(weight, "data", rg.randn_like(weight)),
    "eager update": lambda weight: trained(weight)(),
    "compiled update": lambda weight: rg.compile(trained(weight))(),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("is_convolution", [False, True])
def test_inference_sees_each_write_to_a_weight_that_it_keeps_packed(is_convolution, write):
    rg.manual_seed(0)
    layer = nn.Conv2d(32, 32, 3) if is_convolution else nn.Linear(300, 200)
    inputs = [rg.randn((n, 32, 9, 9) if is_convolution else (n, 300)) for n in (30, 40)]
    compiled = rg.compile(layer)
    for _ in range(3):
        with rg.no_grad():
            for x in inputs:
                expected = layer(x).numpy()
                atol = 1e-5 * np.abs(expected).max()
                np.testing.assert_allclose(compiled(x).numpy(), expected, atol=atol)
        WRITES[write](layer.weight)
    assert "is kept packed" in compiled.explain()


def test_a_weight_in_numpys_memory_is_read_anew_by_each_call():
    numbers, x = np.ones((300, 200), np.float32), rg.ones(30, 300)
    weight = rg.from_numpy(numbers)
    product = rg.compile(lambda x: x @ weight)
    assert product(x)[0, 0].item() == 300
    numbers *= 2
    assert product(x)[0, 0].item() == 600


@pytest.mark.parametrize("shape", [(1003, 130), (37, 30, 130)])
def test_dropout_inside_a_pipeline_draws_what_eager_mode_draws(shape):
    layers = nn.Linear(130, 130), nn.Dropout(0.3), nn.Linear(130, 130), nn.Dropout(0.5)
    model, x = nn.Sequential(*layers), rg.randn(shape)
    compiled, results = rg.compile(model), []
    for function in model, compiled:
        rg.manual_seed(1)
        with rg.no_grad():
            results.append(function(x).numpy())
    np.testing.assert_allclose(*results, atol=1e-5)
    assert len(re.findall(r"\d   random\(", compiled.explain())) == 2


def test_a_convolution_of_outliers_has_the_same_bits_on_any_threads():
    rg.manual_seed(0)
    x, weight, kept = rg.randn(4, 64, 16, 16), rg.randn(64, 64, 3, 3), rg.get_num_threads()
    x[0, 0, 0, 0], x[2, 5, 9, 3] = np.nan, -1e9
    results = []
    try:
        for threads in 1, 2, 8:
            rg.set_num_threads(threads)
            results.append(rg.compile(lambda x: F.conv2d(x, weight, padding=1))(x).numpy())
    finally:
        rg.set_num_threads(kept)
    assert np.isnan(results[0]).sum() == 4 * 64
    for result in results[1:]:
        np.testing.assert_array_equal(result, results[0])


@pytest.mark.parametrize("dimensions", [1, 2])
def test_a_causal_convolution_takes_nothing_from_the_future(dimensions):
    layer = (nn.Conv1d, nn.Conv2d)[dimensions - 1](128, 128, 3, dilation=2)
    x = rg.randn(4, 128, *[16] * (dimensions - 1), 200, requires_grad=True)
    changed = rg.cat([x[..., :101], x[..., 101:] * 9], -1)
    outputs = [layer(F.pad(each, (4, 0)))[..., :101] for each in (x, changed)]
    outputs[0].sum().backward()
    assert rg.equal(*outputs) and not x.grad[..., 101:].any()
