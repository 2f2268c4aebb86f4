"""The GPU among threads, forks and exits, and when it is missing or full."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gpu_training_support import X, Y, eager, linear_step, run_script

import replaygrad as rg

WITHOUT_A_GPU = """
    import io

    assert not rg.gpu.is_available()
    step, file = linear_step("cpu"), io.BytesIO()
    rg.save(step.model.state_dict(), file)
    for attempt in (
        rg.gpu.info,
        lambda: rg.zeros(1, device="gpu"),
        lambda: step.model.to("gpu"),
        lambda: rg.load(io.BytesIO(file.getvalue()), "gpu"),
    ):
        try:
            attempt()
        except rg.DeviceError as error:
            print(error)
    assert step(X, Y).item() > 0
"""


def test_a_software_adapter_must_be_asked_for():
    if rg.gpu.info().kind != "software":
        assert run_script("print(rg.gpu.is_available())", REPLAYGRAD_GPU_SOFTWARE=None) == "True\n"
    else:
        output = run_script(WITHOUT_A_GPU, REPLAYGRAD_GPU_SOFTWARE=None)
        assert output.count("REPLAYGRAD_GPU_SOFTWARE=1") == 4


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere Vulkan is not the only way to a GPU")
def test_a_missing_driver_is_named(tmp_path):
    missing = str(tmp_path / "missing.json")
    output = run_script(WITHOUT_A_GPU, VK_ICD_FILENAMES=missing, VK_DRIVER_FILES=missing)
    assert output.count("no GPU adapter was found; install") == 4


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it reads the loaded libraries")
def test_the_gpu_starts_on_first_use():
    run_script("""
        is_started = lambda: "libvulkan" in Path("/proc/self/maps").read_text()
        linear_step("cpu")(X, Y)
        rg.device("gpu"), rg.gpu.synchronize()
        assert not any(rg.gpu.counters().values()) and not is_started()
        assert rg.gpu.is_available() and is_started()
    """)


def test_a_tensor_past_the_limit_is_refused_and_the_gpu_goes_on():
    elements = rg.gpu.info().limits.buffer_bytes // 4 + 1
    with pytest.raises(rg.DeviceError, match="out of GPU memory"):
        rg.zeros(elements, device="gpu")
    assert rg.ones(3, device="gpu").sum().item() == 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_the_child_of_a_fork_is_refused_the_gpu_and_ends_cleanly():
    output = run_script("""
        import gc, signal

        step, x = linear_step("gpu"), rg.ones(4, device="gpu")
        loss, queued = step(X, Y), x + x
        if not (child := os.fork()):
            signal.alarm(60)
            attempts = x.tolist, lambda: x + x, lambda: step(X, Y), lambda: rg.ones(1, device="gpu")
            for attempt in attempts:
                try:
                    attempt()
                except rg.DeviceError as error:
                    print(error)
            assert not rg.gpu.is_available() and linear_step("cpu")(X, Y).item() > 0
            del step, loss, queued, attempts, attempt
            gc.collect()
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        assert queued.tolist() == [2] * 4 and step(X, Y).item() < loss.item()
    """)
    assert output.count("forked") == 4


def test_a_process_ends_cleanly_with_work_in_flight():
    run_script("""
        import threading

        step, x = linear_step("gpu"), rg.ones(256, 256, device="gpu")
        has_stepped = threading.Event()

        def train():
            while True:
                step(X, Y)
                has_stepped.set()

        threading.Thread(target=train, daemon=True).start()
        has_stepped.wait()
        products = [x @ x for _ in range(4)]
        sums = [x + x for _ in range(70)]
    """)


@pytest.mark.parametrize("form", [eager, lambda step: step], ids=["eager", "compiled"])
def test_two_threads_on_two_steps(form):
    def train(step, x):
        return [form(step)(x, Y).item() for _ in range(20)]

    inputs = X, -2 * X
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(train, [linear_step("gpu") for _ in inputs], inputs))
    assert found == [train(linear_step("gpu"), x) for x in inputs]


def test_two_threads_on_one_step_take_turns():
    step, alone = linear_step("gpu"), linear_step("gpu")
    with ThreadPoolExecutor(2) as pool:
        losses = list(pool.map(lambda _: step(X, Y).item(), range(20)))
    assert sorted(losses) == sorted(alone(X, Y).item() for _ in range(20))
