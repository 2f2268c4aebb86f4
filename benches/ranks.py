"""Times one-thread ranks against one one-thread process: mpiexec -n 2 python benches/ranks.py."""

import argparse
import dataclasses
import itertools
import math
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

from mpi4py import MPI

import replaygrad as rg
import report
import runner_replaygrad
from measurement import STEPS, TOLERANCES
from replaygrad.distributed import DataParallelStep
from workloads import NAMED, Workload

COMM = MPI.COMM_WORLD
# The rows of the joined batch, which give each model a range of step times.
BATCH_SIZES = {
    "regression": (32, 128, 512, 2048),
    "mnist_mlp": (32, 128, 512, 2048),
    "cnn": (8, 32, 128),
    "transformer": (4, 16, 64),
}


class Row(NamedTuple):
    """The seconds of a step in each round, for one process and for the ranks."""

    name: str
    batch_size: int
    weights: int
    alone: list[float]
    together: list[float]

    def cells(self) -> list[str]:
        """Returns the row of the table."""
        times = [statistics.median(rounds) for rounds in (self.alone, self.together)]
        ratios = [one / all_ for one, all_ in zip(self.alone, self.together, strict=True)]
        return [
            f"`{self.name}`",
            *(f"{number:,.0f}" for number in (self.weights, self.batch_size)),
            *(f"{seconds * 1e6:,.0f}" for seconds in times),
            f"{times[0] / times[1]:.2f}",
            f"{min(ratios):.2f} to {max(ratios):.2f}",
        ]


def trainer(step: Callable[..., rg.Tensor], workload: Workload, own: slice) -> Callable[[], float]:
    """Returns a function that takes a step on its `own` rows of the next batch."""
    inputs, targets = (array[:, own].copy() for array in workload.batches())
    batches = itertools.cycle(zip(inputs, targets, strict=True))
    return lambda: float(step(*next(batches)))


def seconds_per_step(train: Callable[[], float], steps: int) -> float:
    """Returns the mean time of some steps."""
    start = time.perf_counter()
    for _ in range(steps):
        train()
    return (time.perf_counter() - start) / steps


def on_first_rank(work: Callable[[], float]) -> float:
    """Returns what rank 0 gets. The others sleep meanwhile, as MPI's spinning would slow it."""
    result = work() if COMM.rank == 0 else 0.0
    arrival = COMM.Ibarrier()
    while not arrival.Test():
        time.sleep(0.002)
    return float(COMM.bcast(result))


def measure(name: str, batch_size: int, rounds: int, round_seconds: float) -> Row:
    """Checks that the ranks train as one process does, and times both by turns."""
    workload = dataclasses.replace(NAMED[name], batch_size=batch_size, batch_count=4)
    single, parts = (runner_replaygrad.build_step(workload) for _ in range(2))
    # The loss of a sequence model is wrapped in a lambda, and has no padding.
    is_wrapped = parts.loss_fn is not getattr(rg.nn.functional, workload.loss)
    shared = DataParallelStep(
        parts.model, parts.loss_fn, parts.optimizer, denominator="rows" if is_wrapped else None
    )
    alone = trainer(single, workload, slice(None))
    together = trainer(shared, workload, slice(COMM.rank, None, COMM.size))
    for tolerance in TOLERANCES[workload.dtype]:
        expected, found = on_first_rank(alone), together()
        if not math.isclose(found, expected, rel_tol=tolerance):
            sys.exit(f"error: on {name} the ranks have the loss {found}, one process {expected}")

    steps = math.ceil(round_seconds / on_first_rank(lambda: seconds_per_step(alone, 3)))
    row = Row(name, batch_size, sum(p.numel() for p in single.model.parameters()), [], [])
    for _ in range(rounds):
        row.alone.append(on_first_rank(lambda: seconds_per_step(alone, steps)))
        row.together.append(COMM.allreduce(seconds_per_step(together, steps), MPI.MAX))
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round of two small cases")
    options = parser.parse_args()
    if COMM.size < 2:
        parser.error("start it on two ranks or more: mpiexec -n 2 python benches/ranks.py")
    rg.set_num_threads(1)
    cases = [(name, size) for name, sizes in BATCH_SIZES.items() for size in sizes]
    rounds, seconds = 5, 0.15
    if options.quick:
        cases, rounds, seconds = [("regression", 32), ("transformer", 2)], 1, 0.001
    rows = [measure(name, size, rounds, seconds) for name, size in cases]
    if COMM.rank:
        return
    header = ["model", "weights", "batch", "one process, µs", f"{COMM.size} ranks, µs", "speed-up"]
    print(report.table([*header, "by round"], [row.cells() for row in rows]))
    library = " ".join(MPI.Get_library_version().splitlines()[0].split(",")[0].split())
    conditions = report.paragraph(
        f"replaygrad {rg.__version__}; {library}; one thread in each process, and the same joined",
        f"batch. A time is the median of {rounds} alternating rounds of {seconds} s. The losses of",
        f"the first {STEPS} steps agreed.",
    )
    print(f"\n{conditions}")


if __name__ == "__main__":
    main()
