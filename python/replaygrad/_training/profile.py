"""The profiler: where the time of eager and compiled steps goes."""

import json
import os
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Self

import numpy as np

from .. import _core
from .._base.publishing import publish, serializable
from .._base.shapes import integer
from .reports.table import table

_PHASES = ("forward", "loss", "backward", "optimizer")
# The characters of an instruction's label, and those of its name that long types cannot take.
_LONGEST_NAME = 72
_SHORTEST_NAME = 24


@serializable
class Timing(NamedTuple):
    """Runs of kernels, and their total time, arithmetic and memory traffic.

    `bytes` counts each operand once for each run: the least that must move.
    """

    calls: int
    seconds: float
    flops: int
    bytes: int

    @property
    def gflops(self) -> float:
        """Billions of arithmetic operations a second."""
        return self.flops / self.seconds / 1e9 if self.seconds else 0.0

    @property
    def gbps(self) -> float:
        """Gigabytes a second."""
        return self.bytes / self.seconds / 1e9 if self.seconds else 0.0


@serializable
class Instruction(NamedTuple):
    """One instruction of a plan, or one eager op on operands of one shape."""

    name: str
    kind: str
    phase: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    timing: Timing


def _sum(timings: Iterable[Timing]) -> Timing:
    return Timing(*map(sum, zip(Timing(0, 0.0, 0, 0), *timings, strict=True)))


def _label(instruction: Instruction) -> str:
    factors = instruction.kind == "matmul" or not instruction.outputs
    types = " ".join(instruction.inputs[:2] if factors else instruction.outputs[:1])
    room = max(_LONGEST_NAME - len(types), _SHORTEST_NAME)
    name = instruction.name
    return f"{name if len(name) <= room else name[: room - 3] + '...'} {types}"


class profile:
    """Times every kernel that this thread runs in the `with` block, eager or compiled.

    Afterwards `print(p)` shows the time by phase, by kind and by instruction. The same figures are
    in `phases` and `kinds`, which map names to timings, and in `instructions`, in the order of
    their first runs. A timing has `calls`, `seconds`, `flops`, `bytes`, `gflops` and `gbps`.
    `seconds` is the time of the whole block, so it includes Python, tracing and compiling.
    `allocations` and `reuses` count the buffers that the process took from the system and from its
    pool meanwhile, in the CPU's memory.

    On the GPU each pass is submitted alone and waited for, so a step is slower under a profile. Its
    time is that between the GPU's timestamps, or the round trip on an adapter that has none.
    """

    def __init__(self) -> None:
        self._instructions: list[Instruction] = []
        self.seconds = 0.0
        self.allocations = 0
        self.reuses = 0
        self._events = b""
        self._pool_before: tuple[int, int] | None = None

    def __enter__(self) -> Self:
        if _core.is_tracing():
            raise _core.TraceError(
                "a profile cannot start inside a compiled function, whose ops run later; put "
                "`with profile()` around the call"
            )
        _core.start_profile()
        self._pool_before = _core.pool_stats()[:2]
        return self

    def __exit__(self, *_: object) -> None:
        totals, self._events, self.seconds = _core.stop_profile()
        (allocations, reuses, _idle), before = _core.pool_stats(), self._pool_before or (0, 0)
        self.allocations, self.reuses = allocations - before[0], reuses - before[1]
        self._pool_before = None
        self._instructions = [
            Instruction(
                name,
                kind,
                phase,
                tuple(inputs),
                tuple(outputs),
                Timing(calls, seconds, calls * flops, calls * size),
            )
            for kind, name, phase, inputs, outputs, flops, size, calls, seconds in totals
        ]

    @property
    def instructions(self) -> list[Instruction]:
        """Each with its `name`, `kind`, `phase`, `inputs`, `outputs` and `timing`."""
        if self._pool_before is not None:
            raise ValueError("the profile is still running; read it after its `with` block")
        return self._instructions

    def _by(self, key: Callable[[Instruction], str]) -> dict[str, Timing]:
        groups: dict[str, list[Timing]] = {}
        for instruction in self.instructions:
            groups.setdefault(key(instruction), []).append(instruction.timing)
        return {name: _sum(timings) for name, timings in groups.items()}

    @property
    def phases(self) -> dict[str, Timing]:
        """The kernels of "forward", "loss", "backward" and "optimizer"."""
        found = self._by(lambda instruction: instruction.phase)
        return {phase: found.get(phase, _sum([])) for phase in _PHASES}

    @property
    def kinds(self) -> dict[str, Timing]:
        """The kernels of each kind, such as "matmul", the slowest first."""
        found = self._by(lambda instruction: instruction.kind)
        return dict(sorted(found.items(), key=lambda item: -item[1].seconds))

    def table(self, row_limit: int | None = 20) -> str:
        """Returns the three tables as text, with the `row_limit` slowest instructions, or all."""
        if row_limit is not None:
            row_limit = integer("table", "row_limit", row_limit, 0)
        total = _sum(self.phases.values())

        def section(
            heads: Sequence[str], rows: Iterable[tuple[list[str], Timing]], foot: str
        ) -> str:
            lines = [
                [
                    *names,
                    f"{timing.calls:,}",
                    f"{timing.seconds * 1e6:,.1f}",
                    f"{timing.seconds / (total.seconds or 1):.1%}",
                    f"{timing.seconds * 1e6 / (timing.calls or 1):,.2f}",
                    f"{timing.gflops:.1f}" if timing.flops else "",
                    f"{timing.gbps:.1f}",
                ]
                for names, timing in rows
            ]
            columns = ["calls", "us", "share", "us a call", "GFLOP/s", "GB/s"]
            return table([*heads, *columns], "<" * len(heads) + ">" * 6, lines, foot)

        slowest = sorted(self.instructions, key=lambda found: -found.timing.seconds)[:row_limit]
        sections = (
            section(
                ["phase"],
                (([name], timing) for name, timing in self.phases.items()),
                f"{total.seconds * 1e6:,.1f} us in kernels, and "
                f"{(self.seconds - total.seconds) * 1e6:,.1f} us outside them",
            ),
            section(
                ["kind"],
                (([name], timing) for name, timing in self.kinds.items()),
                f"{self.allocations:,} buffers allocated, and {self.reuses:,} reused from the pool",
            ),
            section(
                ["instruction", "phase"],
                (([_label(found), found.phase], found.timing) for found in slowest),
                f"{len(slowest)} of {len(self.instructions)} instructions",
            ),
        )
        return "\n\n".join(sections)

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes the runs of kernels as JSON that Perfetto and chrome://tracing show on a timeline.

        It holds the first million runs; `otherData` says how many there were.
        """
        runs = _sum(self.phases.values()).calls
        fixed = [
            {
                "name": found.name,
                "cat": found.phase,
                "ph": "X",
                "pid": os.getpid(),
                "tid": 0,
                "args": {
                    "inputs": found.inputs,
                    "outputs": found.outputs,
                    "flops": found.timing.flops // found.timing.calls,
                    "bytes": found.timing.bytes // found.timing.calls,
                },
            }
            for found in self.instructions
        ]
        events = [
            {**fixed[place], "ts": start / 1e3, "dur": duration / 1e3}
            for place, start, duration in np.frombuffer(self._events, "u8").reshape(-1, 3).tolist()
        ]
        with open(os.fspath(path), "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events, "otherData": {"runs": runs}}, file)


publish("replaygrad", profile)
