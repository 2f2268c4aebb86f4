"""Measures entries side by side: checks that they compute the same results, then times them."""

import math
import statistics
import sys
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

import processes
from contenders import AnyEntry, Contender, Entry, FamilyEntry, title
from layers import BatchNorm2d
from workloads import WORKLOADS, Workload

# The relative tolerance for the loss of each of the first steps. In float32, rounding grows from
# step to step: PyTorch's own two layouts drift 2e-3 apart.
TOLERANCES = {"float32": [1e-5] * 3 + [1e-2] * 17, "float64": [1e-10] * 20}
# With BatchNorm it grows sooner: on `resnet` those two layouts are 7e-5 apart at the third step.
BATCH_NORM_TOLERANCES = [1e-5] + [5e-4] * 2 + [1e-2] * 17
# With operands of 8 bits, even the first loss differs from that of float32.
ROUNDED_TOLERANCES = [1e-2] * 3 + [1e-1] * 17
# That for each element of a prediction or a product, relative to the largest.
OUTPUT_TOLERANCES = {"float32": 2e-5, "float64": 1e-12}
STEPS = len(TOLERANCES["float32"])


class DisagreementError(Exception):
    """Two entries computed different results, so their times cannot be compared."""


@dataclass(frozen=True)
class Settings:
    """What all suites of a run share. At least one contender is a peer called once a step."""

    contenders: Sequence[Contender]
    threads: int
    rounds: int
    round_seconds: float
    peer_python: str
    # The names that were asked for, if any, in place of each suite's own.
    workloads: Sequence[str] = ()
    products: Sequence[str] = ()

    def among(self, *contenders: Contender) -> list[Contender]:
        """Those of these contenders that were chosen."""
        return [contender for contender in contenders if contender in self.contenders]

    def chosen(self, names: Iterable[str], default: Iterable[str] = ()) -> list[str]:
        """Those of a suite's workloads that were asked for, or else its default ones, or all."""
        wanted = self.workloads or list(default)
        return [name for name in names if not wanted or name in wanted]


@dataclass(frozen=True)
class Timing:
    """An entry's median seconds a step in each round."""

    entry: AnyEntry
    rounds: Sequence[float]

    @property
    def median(self) -> float:
        """The median of the rounds."""
        return statistics.median(self.rounds)


Timings = dict[Contender, Timing]


class Bench(ExitStack):
    """The processes of a suite, of which only one runs at any moment.

    They serve one workload after another, as a peer takes seconds to start. `close()` ends them,
    and the next request gets a fresh one.
    """

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.versions: dict[str, None] = {}
        # Why each peer that has no time for some workload was left out.
        self.left_out: list[str] = []
        self._workers: dict[tuple[Contender, int], processes.Worker] = {}

    def worker(self, contender: Contender, slot: int = 0, cold: bool = False) -> processes.Worker:
        """Returns one of a contender's processes. A cold one starts with no compiled code."""
        key = contender, slot
        if key not in self._workers:
            python = self.settings.peer_python if contender.is_peer else sys.executable
            threads = contender.threads or self.settings.threads
            worker = self.enter_context(processes.spawn(contender, python, threads, cold))
            self._workers[key] = worker
            self.callback(self._workers.pop, key)
            self.versions[worker.ask("runner", "describe")] = None
        return self._workers[key]

    def ask_runner(self, contender: Contender, function: str, *arguments: object) -> Any:
        """Calls a function of a contender's runner, in its process."""
        return self.worker(contender).ask("runner", function, *arguments)

    def time(self, entries: Sequence[AnyEntry], compare: bool = True) -> list[Timing]:
        """Times entries in alternating rounds. With `compare`, their results must agree first."""
        workers, results = {}, {}
        for index, entry in enumerate(entries):
            slot = sum(earlier.contender == entry.contender for earlier in entries[:index])
            workers[entry] = self.worker(entry.contender, slot)
            results[entry] = start(workers[entry], entry)[1]
        if compare:
            drifted = check_agreement(results, peers_may_drift=True)
            self.left_out += drifted.values()
            entries = [entry for entry in entries if entry not in drifted]
        medians: dict[AnyEntry, list[float]] = {entry: [] for entry in entries}
        for index in range(self.settings.rounds):
            # Back and forth, so that a drift in the machine's speed favours no one.
            for entry in reversed(entries) if index % 2 else entries:
                samples = workers[entry].ask("time_round", self.settings.round_seconds)
                medians[entry].append(statistics.median(samples))
        return [Timing(entry, rounds) for entry, rounds in medians.items()]

    def alone(self, entry: Entry, cold: bool = False) -> processes.Worker:
        """Ends all processes, and returns a fresh one for an entry."""
        self.close()
        return self.worker(entry.contender, cold=cold)


def start(worker: processes.Worker, entry: AnyEntry) -> tuple[float, list[float]]:
    """Loads an entry, and returns the seconds of its first call and its first results."""
    print(f"    {title(entry)}", file=sys.stderr)
    worker.ask("load", entry)
    seconds, results = worker.ask("start", STEPS)
    return seconds, results


def check_agreement(
    results: dict[AnyEntry, list[float]], *, peers_may_drift: bool = False
) -> dict[AnyEntry, str]:
    """Raises unless every entry's results are those of the first peer, or else the first entry.

    With `peers_may_drift`, another peer may start from the same loss and then differ, as when
    rounding tips a ReLU the other way. Such entries are returned with the reason, to get no time.
    So is a peer under autocast that differs at any step.
    """
    drifted: dict[AnyEntry, str] = {}
    reference = max(results, key=lambda entry: (entry.contender.is_exact, entry.contender.is_peer))
    for entry, own in results.items():
        difference = compare(entry, own, results[reference])
        if not difference:
            continue
        may_drift = not entry.contender.is_exact or _starts_alike(entry, own, results[reference])
        if not (peers_may_drift and entry.contender.is_peer and may_drift):
            raise DisagreementError(f"{title(entry)} differs from {title(reference)}: {difference}")
        drifted[entry] = _left_out(entry, difference)
    return drifted


def compare(entry: AnyEntry, own: list[float], reference: list[float]) -> str | None:
    """Says how an entry's first results differ from a reference, if by more than rounding."""
    if not entry.contender.is_exact:
        return _compare_losses(own, reference, ROUNDED_TOLERANCES)
    if isinstance(entry, FamilyEntry) and not entry.rows:
        return _compare_losses(own, reference, BATCH_NORM_TOLERANCES)
    if not isinstance(entry, Entry):
        return _compare_outputs(own, reference, "float32")
    if entry.inference:
        return _compare_outputs(own, reference, entry.workload.dtype)
    return _compare_losses(own, reference, _tolerances(entry.workload))


def best_forms(timings: Iterable[Timing]) -> Timings:
    """Returns each contender's fastest timing."""
    best: Timings = {}
    for timing in sorted(timings, key=lambda timing: timing.median):
        best.setdefault(timing.entry.contender, timing)
    return best


def fastest_peer(timings: Timings) -> Timing:
    """Returns the timing of the fastest peer that is called once a step."""
    peers = (timing for c, timing in timings.items() if c.is_peer and c.once_a_step)
    return min(peers, key=lambda timing: timing.median)


def _starts_alike(entry: AnyEntry, own: list[float], reference: list[float]) -> bool:
    if not isinstance(entry, Entry) or entry.inference:
        return False
    return math.isclose(own[0], reference[0], rel_tol=TOLERANCES[entry.workload.dtype][0])


def _left_out(entry: AnyEntry, difference: str) -> str:
    workload = entry.workload if isinstance(entry, Entry) else None
    names = (name for name, each in WORKLOADS.items() if each is workload)
    name = entry.name if isinstance(entry, FamilyEntry) else next(names, "a variant")
    return f"On `{name}`, {title(entry)} has no time: {difference}."


def _tolerances(workload: Workload) -> list[float]:
    return BATCH_NORM_TOLERANCES if workload.has(BatchNorm2d) else TOLERANCES[workload.dtype]


def _compare_losses(
    own: list[float], reference: list[float], tolerances: list[float]
) -> str | None:
    steps = zip(own, reference, tolerances[: len(reference)], strict=True)
    for step, (got, expected, tolerance) in enumerate(steps, start=1):
        if not math.isclose(got, expected, rel_tol=tolerance):
            return (
                f"the loss of step {step} is {got!r}, not {expected!r} "
                f"(relative tolerance {tolerance:g})"
            )
    return None


def _compare_outputs(own: list[float], reference: list[float], dtype: str) -> str | None:
    if len(own) != len(reference):
        return f"the result has {len(own)} elements, not {len(reference)}"
    error = np.abs(np.subtract(own, reference)).max() / np.abs(reference).max()
    if error <= OUTPUT_TOLERANCES[dtype]:
        return None
    return f"an element is off by {error:.1e} of the largest (tolerance {OUTPUT_TOLERANCES[dtype]})"
