"""The suites that time models beside the peers: training steps, the sweep, and inference."""

import dataclasses
import statistics
import sys
from collections.abc import Sequence

import report
from contenders import (
    JAX,
    JAX_SCAN,
    OURS,
    OURS_EAGER,
    TORCH,
    TORCH_COMPILE,
    Contender,
    entries,
)
from layers import Conv2d, Linear, Pool2d, Tanh
from measurement import Bench, Timings, best_forms, fastest_peer
from report import Section
from workloads import NAMED, SWEEP, WORKLOADS, Workload

INFERENCE_WORKLOADS = ("cnn", "regression", "mnist_mlp")
INFERENCE_BATCHES = (1, 256)

_SPEED_UP = (
    "A speed-up is over the fastest peer that is called once a step, and one under 1 is a loss. "
    "NHWC marks a peer that was faster with channels last."
)


def training(bench: Bench) -> Section:
    """A training step of each named workload, in every framework and mode."""
    contenders = bench.settings.among(OURS, OURS_EAGER, TORCH, TORCH_COMPILE, JAX, JAX_SCAN)
    names = bench.settings.chosen(WORKLOADS, NAMED)
    results = {}
    peaks = {WORKLOADS[name].dtype: 0.0 for name in names if OURS in contenders}
    for name in names:
        results[name] = _measure(bench, name, WORKLOADS[name], contenders)
        # On a shared machine one reading can be half of the peak, which would flatter the shares.
        for dtype, best in peaks.items():
            peaks[dtype] = max(best, bench.ask_runner(OURS, "measure_peak", dtype))
    steps = []
    for name, timings in results.items():
        workload, share = WORKLOADS[name], ""
        if OURS in timings:
            share = f"{workload.flops() / timings[OURS].median / 1e9 / peaks[workload.dtype]:.1%}"
        times = report.step_times(timings, contenders)
        steps.append([f"`{name}`", *times, report.speed_up(timings), share])
    others = [
        [
            f"`{name}`",
            report.ratio(timings, OURS, JAX_SCAN),
            report.ratio(timings, OURS_EAGER, TORCH),
        ]
        for name, timings in results.items()
    ]
    others_header = ["speed-up", "compiled over `lax.scan`", "eager over PyTorch eager"]
    blocks = [
        report.table(["µs a step", *report.titles(contenders), "speed-up", "share of peak"], steps),
        *([report.table(others_header, others)] if any(any(row[1:]) for row in others) else []),
        report.conditions(
            bench,
            *(
                f"The best FMA peak in {dtype} was {peak:,.0f} GFLOP/s."
                for dtype, peak in peaks.items()
            ),
            _SPEED_UP,
            "jvp marks one that was faster with all derivatives of `pinn` in forward mode;",
            "torch.compile has no double backward, and gets them from `torch.func`. Convolutions",
            "are not run inside `lax.scan`, where they are far slower than outside it.",
        ),
    ]
    return Section(blocks, results, details=blocks[1:-1])


def sweep(bench: Bench) -> Section:
    """A training step of each of the random MLPs and CNNs."""
    contenders = bench.settings.among(OURS, TORCH, TORCH_COMPILE, JAX)
    rows, ratios = [], {}
    for name in bench.settings.chosen(SWEEP):
        workload = SWEEP[name]
        timings = _measure(bench, name, workload, contenders)
        model = [_outline(workload), str(workload.batch_size)]
        times = report.step_times(timings, contenders)
        rows.append([f"`{name}`", *model, *times, report.speed_up(timings)])
        if OURS in timings:
            ratios[name] = fastest_peer(timings).median / timings[OURS].median
    header = ["µs a step", "model", "batch", *report.titles(contenders), "speed-up"]
    legend = "16c5/2 is a convolution to 16 channels with a 5 by 5 filter and stride 2."
    blocks = [report.table(header, rows), report.paragraph(_SPEED_UP, legend)]
    if ratios:
        worst = min(ratios, key=ratios.__getitem__)
        blocks.append(
            f"Over {len(ratios)} random MLPs and CNNs, the geometric mean of the speed-ups is "
            f"**{statistics.geometric_mean(ratios.values()):.2f}**, and the least is "
            f"**{ratios[worst]:.2f}**, on {_outline(SWEEP[worst])} "
            f"with a batch of {SWEEP[worst].batch_size}."
        )
    return Section([*blocks, report.conditions(bench)], details=blocks[:2])


def inference(bench: Bench) -> Section:
    """A forward pass, NumPy in and NumPy out."""
    contenders = bench.settings.among(OURS, TORCH, TORCH_COMPILE, JAX)
    rows = []
    for name in bench.settings.chosen(INFERENCE_WORKLOADS):
        for size in INFERENCE_BATCHES:
            workload = dataclasses.replace(NAMED[name], batch_size=size, batch_count=20)
            timings = _measure(bench, f"{name}, batch {size}", workload, contenders, inference=True)
            times = report.step_times(timings, contenders)
            rows.append([f"`{name}`", str(size), *times, report.speed_up(timings)])
    table = report.table(["µs a call", "batch", *report.titles(contenders), "speed-up"], rows)
    modes = "PyTorch runs in `inference_mode`; torch.compile and JAX take the weights as constants."
    return Section([table, report.conditions(bench, _SPEED_UP, modes)])


def _measure(
    bench: Bench,
    name: str,
    workload: Workload,
    contenders: Sequence[Contender],
    inference: bool = False,
) -> Timings:
    print(f"  {name}", file=sys.stderr)
    return best_forms(bench.time([e for c in contenders for e in entries(c, workload, inference)]))


def _outline(workload: Workload) -> str:
    parts = [report.shape(workload.input_shape)]
    for layer in workload.layers:
        match layer:
            case Conv2d(outputs=outputs, size=size, stride=stride):
                parts.append(f"{outputs}c{size}" + (f"/{stride}" if stride > 1 else ""))
            case Pool2d(kind):
                parts.append(kind)
            case Linear(outputs=outputs):
                parts.append(str(outputs))
    return f"{' → '.join(parts)}, {'tanh' if workload.has(Tanh) else 'ReLU'}"
