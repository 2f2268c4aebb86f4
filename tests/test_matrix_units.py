"""Rounded products on each emulated unit and the CPU's own. The cases are in `unit_cases.py`."""

import functools
import importlib.util
import json
import os
import subprocess
import sys

import pytest

import unit_cases

# The empty name stands for no setting, which gives the CPU's own unit.
UNITS = "emulated_amx", "emulated_avx512_bf16", ""
NEEDS = {
    "an_onnx_file_is_that_of_exact_products": "onnx",
    "an_estimator_ignores_the_setting": "sklearn",
}
CASES = [name for name in unit_cases.CASES if importlib.util.find_spec(NEEDS.get(name, "numpy"))]
each_unit = pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit or "real")


def run(unit, *arguments):
    settings = {k: v for k, v in os.environ.items() if k != "REPLAYGRAD_MATRIX_UNIT"}
    settings |= {"REPLAYGRAD_MATRIX_UNIT": unit} if unit else {}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=settings, capture_output=True, text=True, timeout=300)


@functools.cache
def report(unit, *names):
    done = run(unit, unit_cases.__file__, *names)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def outcomes(unit):
    if not unit and report(unit)["unit"] is None:
        pytest.skip("this CPU has no matrix unit")
    return report(unit, "highest", *CASES)


def without_a_unit():
    return report("none", "highest", "high", "medium")


@each_unit
@pytest.mark.parametrize("case", CASES)
def test_on_a_unit(unit, case):
    assert outcomes(unit)[case] is None, outcomes(unit)[case]


@each_unit
def test_the_default_has_the_bits_of_a_cpu_with_no_unit(unit):
    assert outcomes(unit)["highest"]["digest"] == without_a_unit()["highest"]["digest"]


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_no_unit_gives_the_bits_of_float32_and_says_so(precision):
    found = without_a_unit()
    assert found["unit"] is None
    assert found[precision]["digest"] == found["highest"]["digest"]
    plan, _, section = found[precision]["explain"].partition("\nprecision")
    assert "bfloat16" not in plan and "matrix unit: none" in section


@pytest.mark.parametrize(
    ("unit", "words"),
    [
        ("emulated_amx", "amx (emulated)"),
        ("emulated_avx512_bf16", "avx512_bf16 (emulated)"),
        ("none", "none ("),
    ],
)
def test_info_names_the_unit(unit, words):
    assert f"\nmatrix unit: {words}" in run(unit, "-m", "replaygrad", "info").stdout


def test_an_unknown_unit_is_named():
    error = run("tpu", "-c", "import replaygrad as rg; rg.cpu.matrix_unit()").stderr.splitlines()[
        -1
    ]
    assert error.startswith("ValueError") and "REPLAYGRAD_MATRIX_UNIT" in error and "tpu" in error
