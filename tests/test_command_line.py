"""`python -m replaygrad`, run outside the checkout."""

import os
import re
import subprocess
import sys

import pytest

import replaygrad as rg


@pytest.fixture
def run(tmp_path):
    def run(*words, **settings):
        command, env = [sys.executable, "-m", "replaygrad", *words], os.environ | settings
        return subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, env=env)

    return run


def test_the_demo_learns_and_leaves_no_files(run, tmp_path):
    finished = run("demo")
    assert (finished.returncode, finished.stderr) == (0, "")
    losses = [float(loss) for loss in re.findall(r"loss ([\d.]+)", finished.stdout)]
    assert losses[-1] < losses[0] / 10
    assert float(re.search(r"test accuracy: ([\d.]+)%", finished.stdout)[1]) >= 99
    assert re.search(r"step time: median [\d.]+ ms", finished.stdout)
    assert not list(tmp_path.iterdir())


def test_info_tells_what_is_in_use(run):
    finished = run("info", REPLAYGRAD_ISA="portable", REPLAYGRAD_NUM_THREADS="1")
    assert (finished.returncode, finished.stderr) == (0, "")
    version, _, instructions, unit, threads, gpu = finished.stdout.splitlines()
    assert version == f"replaygrad {rg.__version__}"
    assert (instructions, threads) == ("instruction set: portable", "threads: 1")
    assert unit.startswith("matrix unit: ")
    assert gpu.startswith(f"GPU: {rg.gpu.info().name if rg.gpu.is_available() else 'none'} (")


@pytest.mark.parametrize("name", ["REPLAYGRAD_GPU_TUNING", "REPLAYGRAD_BATCH_MAX", "WGPU_BACKEND"])
def test_info_names_a_bad_setting_of_the_gpu(run, name):
    finished = run("info", **{name: "typo"})
    assert (finished.returncode, finished.stderr) == (0, "")
    assert name in finished.stdout.splitlines()[-1]


def test_without_a_gpu_both_commands_give_the_reason(run):
    found = re.search(r"GPU: none \((.+)\)", run("info", REPLAYGRAD_GPU_SOFTWARE="0").stdout)
    if found is None:
        pytest.skip("this machine has a GPU")
    finished = run("demo", "--device", "gpu", REPLAYGRAD_GPU_SOFTWARE="0")
    assert (finished.returncode, finished.stdout) == (1, "")
    assert finished.stderr.splitlines()[-1] == f"error: {found[1]}"


@pytest.mark.parametrize("words", [(), ("train",), ("demo", "--device", "tpu")])
def test_no_command_or_a_wrong_one_gives_the_usage(run, words):
    finished = run(*words)
    assert (finished.returncode, finished.stdout) == (2, "")
    assert finished.stderr.startswith("usage: python -m replaygrad")
