"""The suite that times "medium" beside our own float32, and beside PyTorch with and without its
autocast."""

import dataclasses
import statistics
import sys
from collections.abc import Mapping, Sequence

import report
import suites_medium
from contenders import OURS, OURS_MEDIUM, TORCH, TORCH_COMPILE, Contender, entries
from families import RECURRENT, TRAINED
from measurement import Bench, Timings, best_forms, fastest_peer
from report import Section
from workloads import SWEEP, WORKLOADS

RACED = *TRAINED, *WORKLOADS
# Products take nearly all of these steps.
_DENSE = "gpt", "vgg", "tabular_resnet"
# By unit: the least gain of those over float32, and the mean speed-up of the families over PyTorch.
_TARGETS = {"amx": (2.2, 3.0), "avx512_bf16": (1.4, 2.5)}
_LEAST_SPEED_UP, _LEAST_GAIN = 1.3, 0.97


def obstacle(bench: Bench) -> str | None:
    """Says why this machine's times would tell nothing of a matrix unit, if that is so."""
    unit, description = bench.ask_runner(OURS, "matrix_unit")
    if unit and "emulated" not in description:
        return None
    return f"it needs a real matrix unit, and that of this process is {description}"


def precision(bench: Bench) -> Section:
    """A training step of each family and each small workload. The sweep runs without the peers."""
    exact = bench.settings.among(TORCH, TORCH_COMPILE)
    peers = [*exact, *map(_under_autocast, exact)]
    results = {name: _measure(bench, name, peers) for name in bench.settings.chosen(RACED)}
    contenders = [OURS_MEDIUM, OURS, *peers]
    header = [*report.titles(contenders), "over our float32", "speed-up"]

    def tables(title: str, unit: float, names: Sequence[str]) -> list[str]:
        rows = [
            [f"`{name}`", *report.step_times(timings, contenders, unit), *_ratios(timings)]
            for name, timings in results.items()
            if name in names
        ]
        return [report.table([title, *header], rows)] if rows else []

    sweep = tables("µs a step", 1e-6, list(SWEEP))
    unit, description = bench.ask_runner(OURS, "matrix_unit")
    blocks = [
        *tables("ms a step", 1e-3, list(TRAINED)),
        *tables("µs a step", 1e-6, [name for name in WORKLOADS if name not in SWEEP]),
        *sweep,
        summary(results, unit),
        report.conditions(
            bench,
            f"The matrix unit is {description}.",
            "A speed-up is over the fastest form of PyTorch, in float32 or under its autocast.",
        ),
    ]
    return Section(blocks, details=sweep)


def summary(results: Mapping[str, Timings], unit: str) -> str:
    """Returns a table of the ratios that have targets, as far as their workloads ran."""
    gains = {name: it[OURS].median / it[OURS_MEDIUM].median for name, it in results.items()}
    speed_ups = {
        name: fastest_peer(it).median / it[OURS_MEDIUM].median
        for name, it in results.items()
        if name in TRAINED and _has_peer(it)
    }
    dense_gain, mean_speed_up = _TARGETS[unit]
    rows = [(f"`{n}`, over our float32", gains[n], dense_gain) for n in _DENSE if n in gains]
    if speed_ups:
        mean = statistics.geometric_mean(speed_ups.values())
        rows.append(
            (f"Geometric mean of {len(speed_ups)} families' speed-ups", mean, mean_speed_up)
        )
        rows.append(_least("Least speed-up of a family", speed_ups, _LEAST_SPEED_UP))
    rows.append(_least(f"Least of {len(gains)} workloads over our float32", gains, _LEAST_GAIN))
    cells = [[title, f"{found:.2f}", f"{target:g}"] for title, found, target in rows]
    return report.table(['"medium"', "measured", "target"], cells)


def _least(title: str, ratios: Mapping[str, float], target: float) -> tuple[str, float, float]:
    name = min(ratios, key=ratios.__getitem__)
    return f"{title} (`{name}`)", ratios[name], target


def _under_autocast(peer: Contender) -> Contender:
    return dataclasses.replace(peer, title=f"{peer.title}, autocast", precision="medium")


def _has_peer(timings: Timings) -> bool:
    return any(contender.is_peer for contender in timings)


def _ratios(timings: Timings) -> tuple[str, str]:
    speed_up = report.speed_up(timings, OURS_MEDIUM) if _has_peer(timings) else ""
    return report.ratio(timings, OURS_MEDIUM, OURS), speed_up


def _measure(bench: Bench, name: str, peers: Sequence[Contender]) -> Timings:
    if name in TRAINED:
        # torch.compile leaves recurrent layers to eager mode.
        able = [peer for peer in peers if not (peer.compiled and name in RECURRENT)]
        return suites_medium.measure(bench, name, [OURS, OURS_MEDIUM, *able])
    print(f"  {name}", file=sys.stderr)
    contenders = OURS, OURS_MEDIUM, *(() if name in SWEEP else peers)
    return best_forms(bench.time([e for c in contenders for e in entries(c, WORKLOADS[name])]))
