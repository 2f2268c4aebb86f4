"""Settings in the environment take effect, or stop the import with their name."""

import os
import subprocess
import sys

import pytest

SCRIPT = "import replaygrad as rg; print(rg.cpu.instruction_set(), rg.get_num_threads())"


def run(**settings):
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("REPLAYGRAD_", "OMP_"))}
    command = [sys.executable, "-c", SCRIPT]
    return subprocess.run(command, env=kept | settings, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("settings", "threads"),
    [
        ({"OMP_NUM_THREADS": "3"}, "3"),
        ({"OMP_NUM_THREADS": "3", "REPLAYGRAD_NUM_THREADS": "5"}, "5"),
    ],
)
def test_settings_take_effect(settings, threads):
    assert run(REPLAYGRAD_ISA="portable", **settings).stdout.split() == ["portable", threads]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("REPLAYGRAD_ISA", "sse"),
        ("REPLAYGRAD_KERNELS", "fast"),
        ("REPLAYGRAD_NUM_THREADS", "0"),
        ("REPLAYGRAD_NUM_THREADS", "many"),
    ],
)
def test_wrong_setting_is_named(name, value):
    error = run(**{name: value}).stderr.splitlines()[-1]
    assert error.startswith("ValueError") and name in error and value in error
