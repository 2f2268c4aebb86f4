"""Tests replaygrad on this machine's GPU, and races it against PyTorch, JAX and its own CPU.

It needs an installed replaygrad and no network, and ends within eight minutes. Run it with nothing
else on the machine. The results are saved after each measurement, so stopping it loses none. A
software adapter gets a short run that shows no speeds.
"""

import argparse
import math
import os
import signal
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import gpu_results
import gpu_stages
import gpu_tables
import report
from contenders import OURS_GPU
from gpu_race import ROUND_SECONDS, ROUNDS
from gpu_results import Results, Tests
from gpu_run import Budget, Pool, Run, Seat
from gpu_tests import run_tests
from processes import WorkerError, available_cpus

ROOT = Path(__file__).resolve().parent.parent
PAGE = ROOT / "docs" / "gpu.md"
MARKER = "gpu-check"
# The rest of eight minutes is for ending processes that are stuck in a driver.
SECONDS = 450
# The stages in their order, each with its weight in the sharing of the time.
STAGES = {"tests": 18, "small": 17, "medium": 27, "matmul": 11, "profile": 9, "sweep": 18}
# Settings that change what replaygrad's times mean.
_VARIABLES = "REPLAYGRAD_GPU_TUNING", "REPLAYGRAD_BATCH_MAX"


def parse_options() -> argparse.Namespace:
    """Reads the command line, and finds before the run what would otherwise fail after it."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=list(STAGES),
        default=list(STAGES),
        metavar="STAGE",
        help="any of %(choices)s, which then share all the time (default: all)",
    )
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=gpu_stages.CASES,
        default=[],
        metavar="NAME",
        help="any of %(choices)s (default: each stage's own)",
    )
    parser.add_argument(
        "--tests", nargs="+", type=Path, default=[], metavar="PATH", help="default: tests/gpu"
    )
    parser.add_argument(
        "--seconds", type=float, default=SECONDS, help="for the whole run (default: %(default)s)"
    )
    parser.add_argument(
        "--peer-python",
        default=sys.executable,
        metavar="PATH",
        help="the interpreter that has PyTorch, JAX and Optax (default: this one)",
    )
    parser.add_argument(
        "--out",
        type=Path,
        default=ROOT / "target" / "gpu-check" / time.strftime("%Y%m%d-%H%M%S"),
        metavar="FOLDER",
        help="for results.json, profiles.txt and tests.log (default: target/gpu-check/TIME)",
    )
    parser.add_argument(
        "--show",
        type=Path,
        metavar="JSON",
        help="measure nothing, and show an earlier results.json",
    )
    parser.add_argument(
        "--write",
        nargs="?",
        const=PAGE,
        type=Path,
        metavar="PAGE",
        help=f"also put the tables between <!-- benches:{MARKER} --> and "
        f"<!-- /benches:{MARKER} --> in this page (default page: docs/gpu.md)",
    )
    options = parser.parse_args()
    if not 0 < options.seconds < math.inf:
        parser.error("--seconds must be positive and finite")
    if options.write:
        try:
            report.replace_section(options.write.read_text(encoding="utf-8"), MARKER, "")
        except (OSError, UnicodeError, report.MarkerError) as error:
            parser.error(f"cannot write {options.write}: {error}")
    if not options.show:
        if (options.out / "results.json").exists():
            parser.error(f"{options.out} has the results of another run; choose another --out")
        try:
            options.out.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            parser.error(f"cannot make {options.out}: {error.strerror}; choose another --out")
    return options


def measure(options: argparse.Namespace) -> tuple[Results, bool]:
    """Returns the results of a run, and whether it was interrupted.

    Only child processes touch the GPU, so that a driver that hangs cannot hold this one.
    """
    budget, threads = Budget(options.seconds), len(available_cpus())
    pool = Pool(budget, threads, options.peer_python)
    settings = [f"{name}={os.environ[name]}" for name in _VARIABLES if os.environ.get(name)]
    machine = "; ".join([report.cpu_name(), f"threads: {threads}", *settings])
    method = (
        f"A time is the median of up to {ROUNDS} alternating rounds of {ROUND_SECONDS} s, "
        "± half their range."
    )
    try:
        adapter = pool.ask(Seat(OURS_GPU), "runner", "adapter")
        run = Run(budget, pool, Results(machine, adapter, method), options.out)
        try:
            _run_stages(run, [it for it in STAGES if it in options.only], options)
        except KeyboardInterrupt:
            return run.results, True
        finally:
            run.save()
        return run.results, False
    finally:
        pool.close()


def _run_stages(run: Run, stages: Sequence[str], options: argparse.Namespace) -> None:
    results = run.results
    for stage in stages:
        if stage == "tests":
            results.tests = Tests(problem="pytest was not started")
        else:
            results.remaining[stage] = gpu_stages.plan(stage, options.cases, results.is_software)
    run.save()
    stages = [stage for stage in stages if stage == "tests" or results.remaining[stage]]
    if not stages:
        sys.exit("error: none of these cases belongs to these stages; leave out --only or --cases")
    limits = ", ".join(f"{name}={value}" for name, value in results.adapter["limits"].items())
    print(f"{gpu_tables.adapter(results)}\n{limits}", file=sys.stderr)
    has_races = any(stage in gpu_stages.RACES for stage in stages)
    gpu_stages.introduce(run, gpu_stages.contenders(run) if has_races else [OURS_GPU])
    for title, words in (results.versions | results.absent).items():
        print(f"{title}: {words}", file=sys.stderr)
    for index, stage in enumerate(stages):
        print(stage, file=sys.stderr)
        run.budget.begin_stage(STAGES[stage] / sum(STAGES[later] for later in stages[index:]))
        start = time.monotonic()
        if stage == "tests":
            run_tests(run, options.tests)
        elif stage == "profile":
            gpu_stages.profiles(run, stage)
        elif stage == "sweep":
            gpu_stages.sweep(run, stage)
        else:
            gpu_stages.races(run, stage)
        if not results.is_software:
            results.stage_seconds[stage] = round(time.monotonic() - start, 1)
        run.save()


def has_failures(results: Results) -> bool:
    """Whether a test failed, or replaygrad crashed or was wrong. A peer's failure is not ours."""
    peers = report.titles(gpu_stages.PEERS)
    cells = (cell for rows in results.races.values() for row in rows.values() for cell in row)
    is_broken = any(
        it.status in ("failed", "differs") and it.contender not in peers for it in cells
    )
    return is_broken or bool(results.tests and results.tests.failed)


def main() -> None:
    """Measures or reads the results, shows them, and writes them if that is allowed."""
    options, errors = parse_options(), []
    if options.show:
        try:
            results = gpu_results.load(options.show)
        except (OSError, ValueError) as error:
            sys.exit(f"error: cannot read {options.show}: {error}")
    else:
        # As for Ctrl-C, the children are then ended and the results shown.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            results, is_interrupted = measure(options)
        except WorkerError as error:
            sys.exit(f"error: cannot start the GPU: {gpu_results.reason(error)}")
        print(f"The results are in {options.out}.", file=sys.stderr)
        if is_interrupted:
            errors.append("the run was interrupted; --show can write what it found")
            options.write = None
        if has_failures(results):
            errors.append("replaygrad failed where the results say so")
    section = gpu_tables.section(results)
    print(section, flush=True)
    if options.write:
        if obstacle := gpu_tables.obstacle_to_publishing(results):
            errors.append(f"refusing to write {options.write}: {obstacle}")
        else:
            section.write(options.write, MARKER)
    if errors:
        sys.exit("\n".join(f"error: {error}" for error in errors))


if __name__ == "__main__":
    main()
