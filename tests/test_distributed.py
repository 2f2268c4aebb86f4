"""`DataParallelStep` on real MPI ranks. The cases that they run are in `rank_cases.py`."""

import importlib.util
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from replaygrad import nn, optim
from replaygrad.distributed import DataParallelStep

ROOT = Path(__file__).parent.parent
SCRIPT = ROOT / "tests/rank_cases.py"
CASES = re.findall(r"^def case_(\w+)", SCRIPT.read_text("utf-8"), re.M)
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
needs_mpi = pytest.mark.skipif(
    not (MPIEXEC and importlib.util.find_spec("mpi4py")), reason="needs mpi4py and mpiexec"
)
# Open MPI needs leave to run as root, and to start more ranks than there are cores.
SETTINGS = {
    "REPLAYGRAD_NUM_THREADS": "1",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def launch(ranks, *arguments):
    """Returns the exit status and the output. `ranks` is a count, or the matrix unit of each."""
    program = [sys.executable, *map(str, arguments)]
    if isinstance(ranks, int):
        groups = ["-n", str(ranks), *program]
    else:
        each = ([":", "-n", "1", "env", f"REPLAYGRAD_MATRIX_UNIT={u}", *program] for u in ranks)
        groups = [word for group in each for word in group][1:]
    with subprocess.Popen(
        [MPIEXEC, *groups],
        env=os.environ | SETTINGS,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        try:
            output = process.communicate(timeout=120)[0]
        except subprocess.TimeoutExpired:
            # Unlike a kill, this lets mpiexec end its ranks.
            process.terminate()
            output = process.communicate(timeout=30)[0] + "\nthe ranks hung"
    return process.returncode, output


def outcomes(ranks, names, new_folder):
    """Returns what went wrong in each case, or None. New ranks take over after a failure."""
    found = {}
    while rest := [name for name in names if name not in found]:
        folder = new_folder("ranks")
        _, output = launch(ranks, SCRIPT, folder, *rest)
        record = folder / "passed.json"
        passed = json.loads(record.read_text()) if record.exists() else []
        found |= dict.fromkeys(passed)
        if failed := rest[len(passed) :]:
            tracebacks = [path.read_text() for path in folder.glob("rank*.txt")]
            found |= dict.fromkeys(
                failed[:1] if tracebacks else failed, "\n".join([*tracebacks, output])
            )
    return found


@pytest.fixture(scope="module")
def two_ranks(tmp_path_factory):
    return outcomes(["emulated_amx"] * 2, CASES, tmp_path_factory.mktemp)


@needs_mpi
@pytest.mark.parametrize("case", CASES)
def test_on_two_ranks(two_ranks, case):
    assert two_ranks[case] is None, two_ranks[case]


@needs_mpi
def test_three_ranks_equal_one_process_and_raise_together(tmp_path_factory):
    names = ["sequence_targets_equal_one_process", "a_nan_on_one_rank_is_skipped_on_all"]
    names.append("an_error_in_one_optimizer_raises_on_all")
    assert outcomes(3, names, tmp_path_factory.mktemp) == dict.fromkeys(names)


@needs_mpi
def test_ranks_with_different_matrix_units(tmp_path_factory):
    names = ["unlike_units_are_refused_only_if_a_step_may_round"]
    assert outcomes(["emulated_amx", "none"], names, tmp_path_factory.mktemp) == dict.fromkeys(
        names
    )


@needs_mpi
def test_the_example_trains():
    status, output = launch(2, ROOT / "examples/data_parallel.py", "--epochs", 3)
    assert status == 0, output
    assert "ranks: 2" in output
    (accuracy,) = re.findall(r"test accuracy: ([\d.]+)%", output)
    assert float(accuracy) >= 90


@needs_mpi
def test_the_bench_prints_a_table():
    status, output = launch(2, ROOT / "benches/ranks.py", "--quick")
    assert status == 0, output
    assert "| speed-up" in output


def test_a_missing_mpi4py_names_the_fix(monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py", None)
    model = nn.Linear(2, 2)
    with pytest.raises(ImportError, match="pip install mpi4py mpich"):
        DataParallelStep(model, nn.MSELoss(), optim.SGD(model.parameters()))
