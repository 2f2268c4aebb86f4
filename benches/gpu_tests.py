"""The stage of `gpu_check.py` that runs the GPU tests, and records each outcome as it comes."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gpu_results import Tests
from gpu_run import Run
from processes import EXIT_SECONDS, available_cpus

_RECORDER = Path(__file__).resolve().with_name("pytest_recorder.py")
_TESTS = _RECORDER.parent.parent / "tests" / "gpu"
# All of them take minutes on a software adapter, where `make test` runs them.
_SOFTWARE_TESTS = _TESTS / "test_gpu_submissions.py"
# Each process has a device of its own, and its share of the GPU's memory.
_MOST_PROCESSES = 8
_POLL_SECONDS = 0.5
# Those with which pytest says that all tests passed, or that some failed.
_USUAL_STATUSES = 0, 1


def run_tests(run: Run, paths: Sequence[Path]) -> None:
    """Runs these tests, or else the GPU's, until they end or the stage's time is spent."""
    if importlib.util.find_spec("pytest") is None:
        problem = "pytest is not installed; install it, with pytest-xdist for speed"
        run.results.tests = Tests(problem=problem)
        return
    paths = paths or [_SOFTWARE_TESTS if run.results.is_software else _TESTS]
    options = ["-q", "--tb=short", "--continue-on-collection-errors", "-p", "no:cacheprovider"]
    if importlib.util.find_spec("xdist"):
        options += ["-n", str(min(len(available_cpus()), _MOST_PROCESSES))]
    with tempfile.NamedTemporaryFile() as events, (run.folder / "tests.log").open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, _RECORDER, events.name, *options, *paths],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env={**os.environ, "REPLAYGRAD_REQUIRE_GPU": "1", "PYTHONUNBUFFERED": "1"},
            start_new_session=True,
        )
        try:
            _follow(run, process, Path(events.name))
        finally:
            # The group has the processes of xdist, and those that tests started.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            with suppress(subprocess.TimeoutExpired):
                process.wait(EXIT_SECONDS)


def _follow(run: Run, process: subprocess.Popen[bytes], events: Path) -> None:
    while True:
        status = process.poll()
        tests = run.results.tests = _tally(events.read_text(encoding="utf-8"))
        if status is None:
            tests.problem = "pytest was stopped before its end"
        elif status not in _USUAL_STATUSES or (status and not tests.failed):
            tests.problem = f"pytest ended with status {status}; see tests.log"
            tests.failed |= dict.fromkeys(tests.running, tests.problem)
        run.save()
        if status is not None or run.budget.is_spent:
            return
        time.sleep(_POLL_SECONDS)


def _tally(events: str) -> Tests:
    tests, outcomes = Tests(), {}
    # What follows the last newline is still being written.
    for kind, name, detail in map(json.loads, events.split("\n")[:-1]):
        if kind == "collected":
            tests.collected = detail
        elif kind == "failed":
            tests.failed.setdefault(name, detail)
        else:
            outcomes[name] = kind
    # A test that passes can still fail in its teardown.
    outcomes = {name: kind for name, kind in outcomes.items() if name not in tests.failed}
    kinds = list(outcomes.values())
    tests.passed, tests.skipped = kinds.count("passed"), kinds.count("skipped")
    tests.running = [name for name, kind in outcomes.items() if kind == "started"]
    return tests
