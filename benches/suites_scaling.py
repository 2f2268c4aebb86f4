"""The suites that time replaygrad against itself: by threads, instruction set, batch and depth."""

import dataclasses

import report
from contenders import OURS, Contender, Entry
from layers import Conv2d, Layer, Linear, ReLU, Shape
from measurement import Bench
from report import Section
from workloads import WORKLOADS, Workload

_DEPTH = 3


def threads(bench: Bench) -> Section:
    """A step on two threads against one."""
    if bench.settings.threads < 2:
        return Section(["Two threads against one was not measured: the run had only one."])
    one = dataclasses.replace(OURS, title="one thread", threads=1)
    return _compare(bench, one, dataclasses.replace(OURS, title="two threads", threads=2))


def instruction_sets(bench: Bench) -> Section:
    """A step with AVX2 against one with AVX-512."""
    best = bench.ask_runner(OURS, "instruction_set")
    if best != "avx512":
        reason = f"AVX2 against AVX-512 was not measured: the best instruction set here is {best}."
        return Section([reason, report.conditions(bench, timed=False)])
    wide = dataclasses.replace(OURS, title="AVX-512")
    return _compare(bench, wide, dataclasses.replace(OURS, title="AVX2", instruction_set="avx2"))


def scaling(bench: Bench) -> Section:
    """The arena and the time of a step with ten times the batch, and ten times the depth."""
    pairs = {}
    for name in bench.settings.chosen(WORKLOADS, ("cnn", "mnist_mlp")):
        small = dataclasses.replace(WORKLOADS[name], batch_count=20)
        large = dataclasses.replace(small, batch_size=10 * small.batch_size)
        pairs[f"`{name}`, batch {small.batch_size} → {large.batch_size}"] = small, large
    for title, layer, shape in (
        ("dense layers of width 128", Linear(128, 128), (128,)),
        ("convolutions of 16 channels", Conv2d(16, 16), (16, 14, 14)),
    ):
        shallow, deep = _stack(layer, shape, _DEPTH), _stack(layer, shape, 10 * _DEPTH)
        pairs[f"{_DEPTH} → {10 * _DEPTH} {title}"] = shallow, deep
    rows = []
    for title, pair in pairs.items():
        before, after = bench.time([Entry(OURS, workload) for workload in pair], compare=False)
        least, most = (bench.ask_runner(OURS, "arena_bytes", workload) for workload in pair)
        arena = [f"{least:,} → {most:,}", f"{most / least:.2f}"]
        times = f"{report.step_time(before)} → {report.step_time(after)}"
        rows.append([title, *arena, times, f"{after.median / before.median:.2f}"])
    header = ["ten times", "arena bytes", "growth", "µs a step", "growth"]
    return Section([report.table(header, rows), report.conditions(bench)])


def _stack(layer: Layer, shape: Shape, depth: int) -> Workload:
    return Workload(shape, ((layer, ReLU()) * depth)[:-1], "mse_loss", batch_count=20)


def _compare(bench: Bench, base: Contender, other: Contender) -> Section:
    rows = []
    for name in bench.settings.chosen(WORKLOADS, ["cnn"]):
        pair = bench.time([Entry(contender, WORKLOADS[name]) for contender in (base, other)])
        ratio = pair[0].median / pair[1].median
        rows.append([f"`{name}`", *map(report.step_time, pair), f"{ratio:.2f}"])
    header = ["µs a step", base.title, other.title, f"speed of {other.title} over {base.title}"]
    return Section([report.table(header, rows), report.conditions(bench)])
