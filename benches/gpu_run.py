"""One run of `gpu_check.py`: its time, its processes, and the folder of its results."""

import sys
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import processes
from contenders import Contender
from gpu_results import Results
from processes import DeadlineError, WorkerError

# One request may take this long, so that a process that hangs leaves time for the other cases.
_JOB_SECONDS = 45
# A case that is under way may pass its stage's end by this share of the run, as killing a peer
# would cost the next stage seconds to start another.
_GRACE_SHARE = 1 / 30


class Budget:
    """Shares out the seconds of a run. What one stage leaves goes to those after it."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = self.stage_end = time.monotonic() + seconds

    def begin_stage(self, share: float) -> None:
        """Gives a stage this share of the time that is left."""
        now = time.monotonic()
        self.stage_end = now + share * (self._end - now)

    @property
    def is_spent(self) -> bool:
        """Whether the stage must start nothing more."""
        return time.monotonic() >= self.stage_end

    def deadline(self) -> float:
        """Returns the `time.monotonic()` at which a job that starts now is killed."""
        own = time.monotonic() + max(_JOB_SECONDS, self._seconds / 10)
        return min(own, self.stage_end + _GRACE_SHARE * self._seconds, self._end)


class Seat(NamedTuple):
    """Names a process. Each form of a contender has its own, so that their rounds can alternate."""

    contender: Contender
    slot: int = 0


class Pool:
    """Processes that serve one case after another. One that fails is replaced on its next use."""

    def __init__(self, budget: Budget, threads: int, peer_python: str) -> None:
        self._budget, self._threads, self._peer_python = budget, threads, peer_python
        self._workers: dict[Seat, tuple[processes.Worker, ExitStack]] = {}
        self._deadlines: dict[Seat, float] = {}

    def open(self, seat: Seat) -> processes.Worker:
        """Returns a process, which may still be importing its framework."""
        if seat not in self._workers:
            python = self._peer_python if seat.contender.is_peer else sys.executable
            stack = ExitStack()
            spawned = processes.spawn(seat.contender, python, self._threads, cold=False)
            self._workers[seat] = stack.enter_context(spawned), stack
        return self._workers[seat][0]

    def request(self, seat: Seat, method: str, *arguments: object) -> None:
        """Starts a call to a process's `Stopwatch`, whose `reply` must then be read."""
        self._deadlines[seat] = self._budget.deadline()
        if self._deadlines[seat] <= time.monotonic():
            raise DeadlineError("its stage had no time left")
        self.open(seat).request(method, *arguments)

    def reply(self, seat: Seat) -> Any:
        """Returns the result of the call, or raises `WorkerError` by its deadline."""
        try:
            return self._workers[seat][0].reply(self._deadlines[seat])
        except WorkerError:
            self._workers.pop(seat)[1].close()
            raise

    def ask(self, seat: Seat, method: str, *arguments: object) -> Any:
        """Makes a call, and waits for its result."""
        self.request(seat, method, *arguments)
        return self.reply(seat)

    def close(self, but: Collection[Contender] = ()) -> None:
        """Ends the processes of all other contenders."""
        for seat in [seat for seat in self._workers if seat.contender not in but]:
            self._workers.pop(seat)[1].close()


@dataclass(frozen=True)
class Run:
    """What the stages share."""

    budget: Budget
    pool: Pool
    results: Results
    folder: Path

    def save(self) -> None:
        """Keeps what has been found so far."""
        self.results.save(self.folder / "results.json")
