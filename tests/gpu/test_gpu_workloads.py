"""The benchmarks' workloads train on the GPU, and its own benchmark runs. No time is judged."""

import dataclasses
import functools
import math
import sys

import pytest
from gpu_training_support import ROOT, counted, run_python

import replaygrad as rg

sys.path.append(str(ROOT / "benches"))

import gpu_step
import runner_replaygrad
from workloads import NAMED

# These two keep their batch size in every test, so that their shaders are compiled once. Their
# compiled steps have a longer test.
WHOLE = ("cnn", "mnist_mlp")


def workload_of(name):
    batch_size = NAMED[name].batch_size if name in WHOLE else 2
    return dataclasses.replace(NAMED[name], dtype="float32", batch_size=batch_size, batch_count=20)


@functools.cache
def batches_of(name):
    return list(zip(*workload_of(name).batches(), strict=True))


def step_on(device, name):
    step = runner_replaygrad.build_step(workload_of(name))
    step.model.to(device)
    return step


@pytest.mark.parametrize(
    ("name", "mode"),
    [(name, "eager") for name in NAMED]
    + [
        pytest.param(name, "compiled", marks=[pytest.mark.slow] * (name == "resnet"))
        for name in NAMED
        if name not in WHOLE
    ],
)
def test_a_workload_follows_the_cpu(name, mode):
    losses = []
    for device in ("cpu", "gpu"):
        step = step_on(device, name)
        run = step if mode == "compiled" else runner_replaygrad.eager_form(step)
        batches = [
            [rg.tensor(a, device=device) for a in batch]
            for batch in batches_of(name)[: 2 if name == "cnn" else 3]
        ]
        losses.append([run(*batch).item() for batch in batches])
        grads = [p.grad for p in step.model.parameters() if p.grad is not None]
        assert {grad.device.type for grad in grads} == {device}
    # The benchmarks' bounds: batch normalization lets rounding grow sooner.
    assert losses[1][0] == pytest.approx(losses[0][0], rel=1e-5)
    assert losses[1] == pytest.approx(losses[0], rel=5e-4 if name == "resnet" else 1e-5)


@pytest.mark.parametrize("name", WHOLE)
def test_twenty_steps_follow_the_cpu_in_one_submission_each(name):
    step, reference = step_on("gpu", name), step_on("cpu", name)
    rg.gpu.synchronize()
    for index, (x, y) in enumerate(batches_of(name)):
        before = rg.gpu.counters()
        loss = step(x, y).item()
        counts = rg.gpu.counters() - before
        assert loss == pytest.approx(reference(x, y).item(), rel=1e-5 if index < 3 else 1e-3)
        if index >= 1:
            assert (counts.submissions, counts.downloads) == (1, 1)
            # The loss and the status words of the checks. The least weight has 144 elements.
            assert counts.downloaded_bytes <= 128
            batch_bytes = 4 * (x.size + y.size)
            assert batch_bytes <= counts.uploaded_bytes <= batch_bytes + 256
        if index >= 3:
            assert (counts.pipelines, counts.bind_groups, counts.buffers) == (0, 0, 0)
    assert step.stats().traces == 1


@pytest.mark.parametrize(("name", "most"), [("mnist_mlp", 12), ("cnn", 29), ("transformer", 127)])
def test_a_step_takes_few_dispatches(name, most):
    step, (x, y) = step_on("gpu", name), batches_of(name)[0]
    step(x, y)
    assert counted(lambda: step(x, y)).dispatches <= most


# The transformer's state wanders among many buffers of one size, and so meets a few new orders.
@pytest.mark.parametrize(("name", "share"), [("mnist_mlp", 0), ("transformer", 0.25)])
def test_an_eager_loop_reuses_its_bind_groups(name, share):
    step = runner_replaygrad.eager_form(step_on("gpu", name))
    batch = [rg.tensor(a, device="gpu") for a in batches_of(name)[0]]
    counts = [counted(lambda: step(*batch).item()) for _ in range(25)]
    assert counts[-1].bind_groups <= share * counts[-1].dispatches


def test_the_benchmark_reports_each_arm():
    output = run_python(ROOT / "benches/gpu_step.py", "--rounds", 1, "--steps", 2)
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in output.splitlines()
        if line.startswith("|")
    )
    arms = {(row[0], row[1]): dict(zip(header, row, strict=True)) for row in rows}
    assert list(arms) == [(mode, cap) for mode in gpu_step.MODES for cap in gpu_step.CAPS]
    assert arms["compiled", "unlimited"]["submissions"] == "1"
    assert arms["compiled", "0"]["submissions"] == arms["compiled", "0"]["dispatches"]
    assert rg.gpu.info().name in " ".join(output.split())
    assert ("say nothing about a GPU" in output) == (rg.gpu.info().kind == "software")


@pytest.mark.parametrize(
    ("arm", "loss"),
    [(("eager", "16"), 1 + 1e-7), (("compiled", "0"), 1.001), (("compiled", "0"), math.nan)],
)
def test_the_benchmark_refuses_arms_that_differ(arm, loss):
    gpu_step.check_losses({("eager", "0"): [1.0], arm: [1.0]})
    with pytest.raises(gpu_step.CheckError, match=f"{arm[0]} at cap {arm[1]}"):
        gpu_step.check_losses({("eager", "0"): [1.0], arm: [loss]})


def test_an_example_trains_on_the_gpu():
    output = run_python(ROOT / "examples/mnist_mlp.py", "--device", "gpu", "--epochs", 1)
    expected = run_python(ROOT / "examples/mnist_mlp.py", "--epochs", 1)
    losses = [float(text.partition(": loss ")[2].partition(",")[0]) for text in (output, expected)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
