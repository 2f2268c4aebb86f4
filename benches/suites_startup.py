"""The suites that need fresh processes: the first step, the import, and peak memory."""

import statistics
import subprocess
import sys
from collections.abc import Callable

import processes
import report
from contenders import JAX, OURS, OURS_EAGER, TORCH, TORCH_COMPILE, AnyEntry, Contender, entries
from measurement import Bench, check_agreement, start
from report import Section
from workloads import WORKLOADS, Workload

_FIRST_STEP_REPEATS = 3
# Enough for the allocators to settle.
_MEMORY_STEPS = 200
_IMPORTS = """
from time import perf_counter
start = perf_counter()
import numpy
middle = perf_counter()
import replaygrad
print(middle - start, perf_counter() - middle)
"""

Figures = dict[Contender, float]


def first_step(bench: Bench) -> Section:
    """The first step of a process: tracing, compiling and running."""

    def ratio(figures: Figures) -> str:
        return f"{figures[JAX] / figures[OURS]:.1f}" if {JAX, OURS} <= figures.keys() else ""

    table = _tabulate(bench, "ms for the first step", _first_steps, "sooner than JAX jit", ratio)
    method = (
        "A first step includes tracing and compiling, in a fresh process with empty compiler "
        f"caches. Each is the median of {min(bench.settings.rounds, _FIRST_STEP_REPEATS)} in the "
        "peer's best form, but torch.compile's is a single run."
    )
    return Section([table, report.conditions(bench, method, timed=False)])


def memory(bench: Bench) -> Section:
    """The peak resident memory of a training process."""

    def ratio(figures: Figures) -> str:
        leanest = min(figure for contender, figure in figures.items() if contender.is_peer)
        return f"{figures[OURS] / leanest:.1%}" if OURS in figures else ""

    table = _tabulate(bench, "peak MB", _peaks, "share of the leanest peer's", ratio)
    method = (
        f"Each is a fresh process after {_MEMORY_STEPS} steps, in the peer's leanest form, with "
        "Python, NumPy and the batches but without any compiler that it starts."
    )
    return Section([table, report.conditions(bench, method, timed=False)])


def import_time(bench: Bench) -> Section:
    """The time of `import replaygrad` after `import numpy`, against that of NumPy's own."""
    # This names the version, and reports a package that cannot be imported.
    bench.worker(OURS)
    environment = processes.environment(OURS, bench.settings.threads)
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    count = 3 * bench.settings.rounds
    command = [sys.executable, "-c", _IMPORTS]
    # The first run writes the bytecode, and is left out.
    runs = [subprocess.check_output(command, env=environment).split() for _ in range(count + 1)][1:]
    numpy, ours = (statistics.median(map(float, column)) for column in zip(*runs, strict=True))
    table = report.table(
        ["ms to import NumPy", "ms more to import replaygrad", "share of NumPy's"],
        [[f"{numpy * 1e3:.1f}", f"{ours * 1e3:.1f}", f"{ours / numpy:.0%}"]],
    )
    method = f"Each is the median of {count} fresh processes, with bytecode cached."
    return Section([table, report.conditions(bench, method, timed=False)])


def _tabulate(
    bench: Bench,
    unit: str,
    measure: Callable[[Bench, Workload, list[Contender]], Figures],
    ratio_title: str,
    ratio: Callable[[Figures], str],
) -> str:
    contenders = bench.settings.among(OURS, OURS_EAGER, TORCH, TORCH_COMPILE, JAX)
    rows = []
    for name in bench.settings.chosen(WORKLOADS, ["cnn"]):
        print(f"  {name}", file=sys.stderr)
        figures = measure(bench, WORKLOADS[name], contenders)
        rows.append([f"`{name}`", *(f"{figures[c]:,.1f}" for c in contenders), ratio(figures)])
    return report.table([unit, *report.titles(contenders), ratio_title], rows)


def _first_steps(bench: Bench, workload: Workload, contenders: list[Contender]) -> Figures:
    times: dict[AnyEntry, list[float]] = {}
    losses: dict[AnyEntry, list[float]] = {}
    for repeat in range(min(bench.settings.rounds, _FIRST_STEP_REPEATS)):
        for contender in contenders:
            forms = entries(contender, workload)
            if contender == TORCH_COMPILE:
                # Each costs many seconds, and no ratio depends on it.
                forms = [] if repeat else forms[:1]
            for entry in forms:
                seconds, losses[entry] = start(bench.alone(entry, cold=True), entry)
                times.setdefault(entry, []).append(seconds * 1e3)
    check_agreement(losses)
    return {
        contender: min(statistics.median(t) for e, t in times.items() if e.contender == contender)
        for contender in contenders
    }


def _peaks(bench: Bench, workload: Workload, contenders: list[Contender]) -> Figures:
    peaks: dict[Contender, list[float]] = {contender: [] for contender in contenders}
    losses: dict[AnyEntry, list[float]] = {}
    for entry in (each for contender in contenders for each in entries(contender, workload)):
        worker = bench.alone(entry)
        losses[entry] = start(worker, entry)[1]
        worker.ask("start", _MEMORY_STEPS - len(losses[entry]))
        peaks[entry.contender].append(worker.ask("peak_memory") / 1e6)
    check_agreement(losses)
    return {contender: min(figures) for contender, figures in peaks.items()}
