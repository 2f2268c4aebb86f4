"""Races entries on one case, so that one that crashes, hangs or is wrong loses only its own
cell."""

import statistics
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from contenders import AnyEntry, FamilyEntry, ProductEntry, title
from gpu_results import Cell
from gpu_run import Run, Seat
from measurement import STEPS, compare
from processes import WorkerError
from suites_matmul import free_bytes

ROUNDS = 3
ROUND_SECONDS = 0.1
# The family whose batches differ in length.
CHANGING_SHAPES = "bilstm"
_SOFTWARE_STEPS = 4


@dataclass
class _Lane:
    """An entry that is in the race."""

    entry: AnyEntry
    seat: Seat
    cell: Cell
    first_results: list[float] = field(default_factory=list)

    @property
    def is_running(self) -> bool:
        return self.cell.status in ("cut", "agrees")


def race(run: Run, stage: str, case: str, entries: Sequence[AnyEntry]) -> None:
    """Records a cell for each entry. On a software adapter, their times are dropped."""
    lanes = []
    for index, entry in enumerate(entries):
        slot = sum(earlier.contender == entry.contender for earlier in entries[:index])
        cell = Cell(entry.contender.title, entry.form)
        if absence := run.results.absent.get(cell.contender):
            cell.status, cell.reason = "absent", absence
        elif obstacle := _obstacle(
            entry, len(entries), run.results.adapter["limits"]["buffer_bytes"]
        ):
            cell.status, cell.reason = "unable", obstacle
        lanes.append(_Lane(entry, Seat(entry.contender, slot), cell))
    run.results.races.setdefault(stage, {})[case] = [lane.cell for lane in lanes]
    _start(run, lanes)
    started = _running(lanes)
    for lane in started:
        _check(lane, started)
    run.save()
    _time(run, lanes)


def _obstacle(entry: AnyEntry, processes: int, buffer_bytes: int) -> str | None:
    if isinstance(entry, FamilyEntry) and entry.name == CHANGING_SHAPES and entry.contender.graphed:
        return "a graph has fixed shapes, and these batches differ in length"
    # Each process has the operands and their copy on a GPU, which may share the CPU's memory.
    if isinstance(entry, ProductEntry) and 2 * processes * entry.product.bytes() > free_bytes():
        return "too little memory is free"
    is_ours = entry.contender.device == "gpu" and not entry.contender.is_peer
    if isinstance(entry, ProductEntry) and is_ours:
        m, k, n = entry.product.m, entry.product.k, entry.product.n
        if 4 * entry.product.heads * max(m * k, k * n, m * n) > buffer_bytes:
            return "an operand is larger than a buffer of this adapter"
    return None


def _running(lanes: Sequence[_Lane]) -> list[_Lane]:
    return [lane for lane in lanes if lane.is_running]


@contextmanager
def _recording(run: Run, lane: _Lane) -> Iterator[None]:
    try:
        yield
    except WorkerError as error:
        lane.cell.fail(error)
    run.save()


def _start(run: Run, lanes: Sequence[_Lane]) -> None:
    """Gets each lane's first results. Ours compile their shaders side by side. Meanwhile the peers
    go one after another, because they choose kernels by timing them."""
    steps = _SOFTWARE_STEPS if run.results.is_software else STEPS
    for lane in _running(lanes):
        with _recording(run, lane):
            if lane.entry.contender.is_peer:
                run.pool.open(lane.seat)
            else:
                run.pool.request(lane.seat, "first_results", lane.entry, steps)
    for lane in sorted(_running(lanes), key=lambda lane: not lane.entry.contender.is_peer):
        with _recording(run, lane):
            if lane.entry.contender.is_peer:
                run.pool.request(lane.seat, "first_results", lane.entry, steps)
            lane.first_results = run.pool.reply(lane.seat)
            if not isinstance(lane.entry, ProductEntry):
                lane.cell.losses = lane.first_results


def _check(lane: _Lane, started: Sequence[_Lane]) -> None:
    """A lane must agree with one of another framework, or if none ran, with one on another device.

    No single lane is the reference, as it might be the one that is wrong.
    """
    own = lane.entry.contender
    others = [it for it in started if it.entry.contender.framework != own.framework]
    others = others or [it for it in started if it.entry.contender.device != own.device]
    if not others:
        lane.cell.status, lane.cell.reason = "unchecked", "nothing else ran to compare it with"
    elif any(not compare(lane.entry, lane.first_results, it.first_results) for it in others):
        lane.cell.status = "agrees"
    else:
        difference = compare(lane.entry, lane.first_results, others[0].first_results)
        lane.cell.status = "differs"
        lane.cell.reason = f"beside {title(others[0].entry)}, {difference}"


def _time(run: Run, lanes: Sequence[_Lane]) -> None:
    is_software = run.results.is_software
    for index in range(1 if is_software else ROUNDS):
        if index and run.budget.is_spent:
            return
        # Back and forth, so that a drift in the machine's speed favours no one.
        for lane in _running(lanes[::-1] if index % 2 else lanes):
            with _recording(run, lane):
                samples = run.pool.ask(lane.seat, "time_round", 0 if is_software else ROUND_SECONDS)
                if not is_software:
                    lane.cell.seconds.append(statistics.median(samples))
