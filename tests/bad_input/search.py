"""Makes the calls in a child process, so that a crash, a hang or a changed setting stays there."""

import contextlib
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import replaygrad as rg

from . import targets

ORDINARY = (ValueError, TypeError, IndexError, MemoryError, RuntimeError, FloatingPointError)
# Python's own protocols ask for these, from the targets that match.
CONVENTIONAL = {
    KeyError: r"Dict\.(__getitem__|__delitem__|pop)$|lr_scheduler|SWALR",
    AttributeError: r"\.(__(get|set|del)attr__|get_(parameter|buffer|submodule))$",
    OSError: r"^rg\.(save|load|fit)$",
    BufferError: r"dlpack",
    OverflowError: r"Tensor\.__int__$",
}
_TRIES, _CPU_SECONDS, _ADDRESS_SPACE, _MEMORY = 400, 2, 4 << 30, 600 << 20


def _peak_bytes():
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # There `ru_maxrss` starts from the peak of the parent, which may be a large test run.
    with open("/proc/self/status") as status:
        return int(status.read().partition("VmHWM:")[2].split()[0]) << 10


def _outcome(call, log):
    """Returns what the call raised, if anything, and leaves it in the log in case it is fatal."""
    os.pwrite(log, f"{call}\n".encode(), 0)
    # Nothing handles this signal, so it ends the process even inside a kernel.
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    make = call.prepared()
    try:
        make()
    except BaseException as error:
        return error
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        if _peak_bytes() > _MEMORY:
            sys.exit("it fills the memory")
        rg.set_num_threads(1), rg.set_default_dtype(rg.float32), rg.set_grad_enabled(True)
        rg.set_float32_matmul_precision("highest")
    return None


def _is_fault(error, target):
    patterns = (pattern for kind, pattern in CONVENTIONAL.items() if isinstance(error, kind))
    if error is None or any(re.search(pattern, str(target)) for pattern in patterns):
        return False
    if str(error) == "int too large to convert to float":  # Python's own words are clear.
        return False
    return isinstance(error, RecursionError) or not isinstance(error, ORDINARY)


def _examine(target, rng, rounds, log):
    report = {"target": str(target), "valid": 0, "spoiled": 0, "accepted": 0, "faults": []}

    def works(call):
        error = _outcome(call, log)
        if _is_fault(error, target):
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{frame.filename.rpartition('replaygrad/')[2]}:{frame.lineno}"
            report["faults"].append([f"{type(error).__name__} at {place}", f"{call}: {error}"])
        return error is None

    parameters, valid = target.parameters(), []
    for attempt in range(_TRIES + rounds):
        if works(call := targets.drawn(target, parameters, rng)):
            valid.append(call)
        if not call.arguments or len(valid) > rounds // 8 or (valid and attempt > rounds):
            break
    report["valid"] = len(valid)
    for _ in range(rounds if call.arguments else 0):
        report["spoiled"] += 1
        report["accepted"] += works(targets.spoiled(rng.choice(valid or [call]), rng))
    return report


def chosen(pattern):
    return [target for target in targets.targets() if re.search(pattern, str(target))]


def work(seed, rounds, pattern, start):
    """The child's part: writes a line of JSON for each target from `start` on."""
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_AS, (_ADDRESS_SPACE, _ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    log, reports = os.open("call", os.O_WRONLY | os.O_CREAT), sys.stdout
    rg.save({}, "saved")
    for target in chosen(pattern)[start:]:
        rg.manual_seed(seed)
        with contextlib.redirect_stdout(sys.stderr):
            report = _examine(target, random.Random(f"{seed} {target}"), rounds, log)
        print(json.dumps(report), file=reports, flush=True)


def search(seed, rounds, pattern=""):
    """Yields a report on each target whose name matches, after `rounds` spoiled calls of it."""
    listed, done = chosen(pattern), 0
    paths = [str(Path(__file__).parents[1]), str(Path(rg.__file__).parents[1])]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths), "OMP_NUM_THREADS": "1"}
    while done < len(listed):
        script = f"from bad_input.search import work; work{seed, rounds, pattern, done}"
        with tempfile.TemporaryDirectory() as folder:
            child = subprocess.run(
                [sys.executable, "-c", script],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
            )
            reports = [json.loads(line) for line in child.stdout.splitlines()]
            if child.returncode:
                call = Path(folder, "call").read_text().partition("\n")[0]
                is_hang = child.returncode == -signal.SIGPROF
                cause = "a hang" if is_hang else f"exit {child.returncode}: {child.stderr[-200:]}"
                report = {"target": str(listed[done + len(reports)]), "faults": [[cause, call]]}
                reports.append({**report, "valid": 1, "spoiled": 0, "accepted": 0})
        done += len(reports)
        yield from reports
