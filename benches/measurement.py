"""Measures one workload: checks that all entries compute the same losses, then times them."""

import math
import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import processes
from contenders import OURS, Contender, Entry, entries
from workloads import Workload

# The relative tolerance for the loss of each of the first steps. In float32, rounding grows from
# step to step: PyTorch's own two layouts drift 2e-3 apart.
TOLERANCES = {"float32": [1e-5] * 3 + [1e-2] * 17, "float64": [1e-10] * 20}


class DisagreementError(Exception):
    """Two entries computed different losses, so their times cannot be compared."""


@dataclass(frozen=True)
class Settings:
    """What all workloads of a run share. At least one contender is a peer called once a step."""

    contenders: Sequence[Contender]
    threads: int
    rounds: int
    round_seconds: float
    peer_python: str


@dataclass(frozen=True)
class Timing:
    """The seconds of an entry's first call, and its median seconds a step in each round."""

    entry: Entry
    first_call: float
    rounds: Sequence[float]

    @property
    def median(self) -> float:
        return statistics.median(self.rounds)


@dataclass(frozen=True)
class Result:
    """Each contender's timing in its best layout, and the FMA peak if replaygrad ran."""

    workload: Workload
    timings: dict[Contender, Timing]
    peak_gflops: float | None
    versions: Sequence[str]


def measure(workload: Workload, settings: Settings) -> Result:
    """Times every contender on a workload, with only one process running at any moment."""
    tolerances = TOLERANCES[workload.dtype]
    with ExitStack() as stack:
        workers, first_calls, losses = [], {}, {}
        for entry in (each for c in settings.contenders for each in entries(c, workload)):
            print(f"  starting {entry.title}", file=sys.stderr)
            python = settings.peer_python if entry.contender.is_peer else sys.executable
            worker = stack.enter_context(processes.spawn(entry, python, settings.threads))
            first_calls[entry], losses[entry] = worker.ask("start", len(tolerances))
            workers.append(worker)
        check_agreement(losses, tolerances)

        print("  the losses agree; timing", file=sys.stderr)
        rounds = _time_rounds(workers, settings)
        timings = [Timing(entry, first_calls[entry], rounds[entry]) for entry in rounds]
        ours = next((worker for worker in workers if worker.entry.contender == OURS), None)
        return Result(
            workload,
            _best_layouts(timings),
            ours.ask("measure_peak", workload.dtype) if ours else None,
            [worker.ask("describe") for worker in workers],
        )


def check_agreement(losses: dict[Entry, list[float]], tolerances: Sequence[float]) -> None:
    """Raises unless every entry's losses are those of the first peer."""
    reference = next(entry for entry in losses if entry.contender.is_peer)
    for entry, own in losses.items():
        steps = zip(own, losses[reference], tolerances, strict=True)
        for step, (got, expected, tolerance) in enumerate(steps, start=1):
            if not math.isclose(got, expected, rel_tol=tolerance):
                raise DisagreementError(
                    f"the loss of step {step} is {got!r} in {entry.title} but {expected!r} "
                    f"in {reference.title} (relative tolerance {tolerance:g})"
                )


def _time_rounds(
    workers: Sequence[processes.Worker], settings: Settings
) -> dict[Entry, list[float]]:
    medians: dict[Entry, list[float]] = {worker.entry: [] for worker in workers}
    for index in range(settings.rounds):
        # Back and forth, so that a drift in the machine's speed favours no one.
        for worker in reversed(workers) if index % 2 else workers:
            samples = worker.ask("time_round", settings.round_seconds)
            medians[worker.entry].append(statistics.median(samples))
    return medians


def _best_layouts(timings: Sequence[Timing]) -> dict[Contender, Timing]:
    best: dict[Contender, Timing] = {}
    for timing in sorted(timings, key=lambda timing: timing.median):
        best.setdefault(timing.entry.contender, timing)
    return best
