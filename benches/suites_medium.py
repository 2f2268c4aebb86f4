"""The suites of medium models: training, inference, and a simulation of many cores."""

import heapq
import statistics
import sys
from collections.abc import Sequence

import report
from contenders import ONNX_RUNTIME, OURS, OURS_EAGER, TORCH, TORCH_COMPILE, Contender, FamilyEntry
from families import INFERRED, ON_IMAGES, RECURRENT, TRAINED
from measurement import Bench, Timings, best_forms, fastest_peer
from report import Section

SIMULATED = "gpt", "vgg", "tabular_resnet"
_CORES = 2, 8, 16
_STEPS = 30
# What the simulation adds for each fork and join. Two threads of one chiplet take under 1 µs.
_JOIN_SECONDS = 2e-6


def training(bench: Bench) -> Section:
    """A training step of each family."""
    contenders = bench.settings.among(OURS, OURS_EAGER, TORCH, TORCH_COMPILE)
    rows, ratios, rates, peak = [], [], [], 0.0
    for name in bench.settings.chosen(TRAINED):
        # torch.compile leaves recurrent layers to eager mode.
        able = [c for c in contenders if c != TORCH_COMPILE or name not in RECURRENT]
        timings = measure(bench, name, able)
        times = report.step_times(timings, contenders, unit=1e-3)
        eager = report.ratio(timings, OURS_EAGER, TORCH)
        rows.append([f"`{name}`", TRAINED[name], *times, report.speed_up(timings), eager])
        if OURS in timings:
            ratios.append(fastest_peer(timings).median / timings[OURS].median)
            rates.append(bench.ask_runner(OURS, "product_flops", name) / timings[OURS].median / 1e9)
            peak = max(peak, bench.ask_runner(OURS, "measure_peak", "float32"))
    header = ["ms a step", "model", *report.titles(contenders), "speed-up", "eager over eager"]
    if rates:
        header.append("share of peak")
        rows = [[*row, f"{rate / peak:.0%}"] for row, rate in zip(rows, rates, strict=True)]
    blocks = [report.table(header, rows)]
    if ratios:
        mean = statistics.geometric_mean(ratios)
        blocks.append(
            f"The geometric mean of these {len(ratios)} speed-ups is **{mean:.2f}**. "
            f"The best FMA peak was {peak:,.0f} GFLOP/s."
        )
    return Section([*blocks, report.conditions(bench)])


def inference(bench: Bench) -> Section:
    """A forward pass, NumPy in and NumPy out."""
    contenders, rows = bench.settings.among(OURS, TORCH, TORCH_COMPILE, ONNX_RUNTIME), []
    for name in bench.settings.chosen(INFERRED):
        for size in 1, 32:
            timings = measure(bench, name, contenders, size)
            times = report.step_times(timings, contenders, unit=1e-3)
            ratios = report.ratio(timings, OURS, TORCH), report.speed_up(timings)
            rows.append([f"`{name}`", INFERRED[name], str(size), *times, *ratios])
    header = ["ms a call", "model", "batch", *report.titles(contenders), "over eager", "speed-up"]
    return Section([report.table(header, rows), report.conditions(bench)])


def many_cores(bench: Bench) -> Section:
    """A step on more cores than the machine may have, simulated from the times of its tasks."""
    rows = []
    for name in bench.settings.chosen(SIMULATED):
        times = []
        for cores in 1, *_CORES:
            serial, forks = bench.ask_runner(OURS, "task_times", name, cores, _STEPS)
            times.append(simulated(serial, forks, cores))
        rows.append([f"`{name}`", *(f"{times[0] / seconds:.1f}" for seconds in times[1:])])
    header = ["simulated speed over one core", *(f"{cores} cores" for cores in _CORES)]
    method = (
        "The step is planned for that many threads, and its tasks are timed in turn on one core.",
        "Each task then goes to the core that is free first, and each join adds",
        f"{_JOIN_SECONDS * 1e6:g} µs. Each time is the least of {_STEPS} steps. Traffic",
        "between cores and the limits of shared memory are left out, so real cores will gain less.",
    )
    return Section([report.table(header, rows), report.conditions(bench, *method, timed=False)])


def simulated(seconds: float, forks: Sequence[Sequence[float]], cores: int) -> float:
    """Returns the time of a step that takes `seconds` outside its tasks, if cores share those."""
    for tasks in forks:
        ends = [0.0] * cores
        for task in tasks:
            heapq.heapreplace(ends, ends[0] + task)
        seconds += max(ends) + _JOIN_SECONDS
    return seconds


def measure(
    bench: Bench, name: str, contenders: Sequence[Contender], rows: int | None = None
) -> Timings:
    """Times a family's step, or its forward pass on so many rows, in each contender's best form."""
    print(f"  {name}", file=sys.stderr)
    return best_forms(bench.time(forms(name, contenders, rows)))


def forms(name: str, contenders: Sequence[Contender], rows: int | None = None) -> list[FamilyEntry]:
    """Gives each contender an entry for each form of a family that could be its best."""
    entries = [FamilyEntry(contender, name, False, rows) for contender in contenders]
    if name in ON_IMAGES:
        entries += [FamilyEntry(c, name, True, rows) for c in contenders if c.framework == "torch"]
    return entries
