"""Times the step of `mnist_mlp` on the GPU, at several caps on the dispatches of a submission."""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple

import replaygrad as rg
import report
import runner_replaygrad
from measurement import TOLERANCES
from workloads import NAMED

WORKLOAD = NAMED["mnist_mlp"]
CAPS = ("0", "16", "64", "unlimited")
MODES = ("eager", "compiled")
COUNTERS = (
    "dispatches",
    "submissions",
    "uploads",
    "uploaded_bytes",
    "downloads",
    "downloaded_bytes",
)


class CheckError(Exception):
    """An arm does not do the work that its time would be reported for."""


class Round(NamedTuple):
    """The seconds and the counters of one step, as means over a round."""

    seconds: float
    counts: list[float]


class Arm:
    """A model on the GPU with its batches, and the step that trains it."""

    def __init__(self, mode: str) -> None:
        compiled = runner_replaygrad.build_step(WORKLOAD)
        self._model = compiled.model.to("gpu")
        self._step = compiled if mode == "compiled" else runner_replaygrad.eager_form(compiled)
        self._batches = [
            (rg.tensor(x, device="gpu"), rg.tensor(y, device="gpu"))
            for x, y in zip(*WORKLOAD.batches(), strict=True)
        ]

    def losses(self, steps: int) -> list[float]:
        """Trains, and reads the loss of each step, as a loop that logs it does."""
        batches = (self._batches[index % len(self._batches)] for index in range(steps))
        return [self._step(*batch).item() for batch in batches]  # type: ignore[arg-type]

    def check_residency(self) -> None:
        """Raises unless the inputs, the weights and their gradients are on the GPU."""
        tensors: dict[str, rg.Tensor | None] = {}
        tensors["the input"], tensors["the target"] = self._batches[0]
        for name, parameter in self._model.named_parameters():
            tensors |= {name: parameter, f"the gradient of {name}": parameter.grad}
        for name, tensor in tensors.items():
            if tensor is None or tensor.device.type != "gpu":
                raise CheckError(f"{name} is not on the GPU")


# The arms of a worker. Each cap has a process, because the engine reads the cap once.
_arms: dict[str, Arm] = {}


def _set_cap(cap: str) -> None:
    os.environ["REPLAYGRAD_BATCH_MAX"] = cap


def _start(mode: str, steps: int) -> list[float]:
    arm = _arms[mode] = Arm(mode)
    losses = arm.losses(steps)
    arm.check_residency()
    return losses


def _time(mode: str, steps: int) -> Round:
    before, start = rg.gpu.counters(), time.perf_counter()
    _arms[mode].losses(steps)
    rg.gpu.synchronize()
    seconds, counts = time.perf_counter() - start, rg.gpu.counters() - before
    return Round(seconds / steps, [counts[name] / steps for name in COUNTERS])


def check_losses(losses: dict[tuple[str, str], list[float]]) -> None:
    """Raises unless the losses of each (mode, cap) are finite, and the same in all of them.

    A cap changes no arithmetic, so within a mode they must be equal. Fusion rounds differently, so
    between modes they must agree as those of two frameworks must.
    """
    first = next(iter(losses.values()))
    of_mode: dict[str, list[float]] = {}
    for (mode, cap), own in losses.items():
        if not all(map(math.isfinite, own)):
            raise CheckError(f"{mode} at cap {cap} has a loss that is not finite: {own}")
        steps = zip(own, first, TOLERANCES["float32"], strict=False)
        is_close = all(math.isclose(a, b, rel_tol=tolerance) for a, b, tolerance in steps)
        if not is_close or own != of_mode.setdefault(mode, own):
            raise CheckError(f"{mode} at cap {cap} has other losses than the arms before: {own}")


def measure(rounds: int, steps: int) -> dict[tuple[str, str], list[Round]]:
    """Checks every (mode, cap), which also warms it up, and then times them in turns."""
    arms = [(mode, cap) for mode in MODES for cap in CAPS]
    context = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        workers = {
            cap: stack.enter_context(ProcessPoolExecutor(1, context, _set_cap, (cap,)))
            for cap in CAPS
        }
        check_losses({(m, cap): workers[cap].submit(_start, m, steps).result() for m, cap in arms})
        found: dict[tuple[str, str], list[Round]] = {arm: [] for arm in arms}
        for index in range(rounds):
            # Back and forth, so that a drift in the machine's speed favours no arm.
            for mode, cap in reversed(arms) if index % 2 else arms:
                found[mode, cap].append(workers[cap].submit(_time, mode, steps).result())
    return found


def _cells(rounds: list[Round]) -> list[str]:
    seconds = [each.seconds for each in rounds]
    times = (f"{value * 1e6:,.0f}" for value in (min(seconds), statistics.median(seconds)))
    return [*times, *(f"{round(count, 2):,g}" for count in rounds[-1].counts)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5, help="default: %(default)s")
    parser.add_argument("--steps", type=int, default=20, help="in a round (default: %(default)s)")
    options = parser.parse_args()
    if min(options.rounds, options.steps) < 1:
        parser.error("--rounds and --steps must be 1 or more")
    try:
        adapter = rg.gpu.info()
        found = measure(options.rounds, options.steps)
    except (rg.DeviceError, CheckError) as error:
        sys.exit(f"error: {error}")

    header = ["mode", "cap", "best µs", "median µs", *(c.replace("_", " ") for c in COUNTERS)]
    print(report.table(header, [[*arm, *_cells(rounds)] for arm, rounds in found.items()]))
    caveat = "This adapter imitates a GPU on the CPU, so the times say nothing about a GPU."
    conditions = report.paragraph(
        f"{adapter.name} ({adapter.kind}, {adapter.api}); replaygrad {rg.__version__}.",
        f"Each figure is for one step of `mnist_mlp` at batch {WORKLOAD.batch_size}, with its loss",
        f"read, from {options.rounds} alternating rounds of {options.steps} steps. Inputs and",
        "gradients were on the GPU, and the losses were finite and the same in each arm.",
    )
    print(f"\n{conditions}" + (f"\n\n{caveat}" if adapter.kind == "software" else ""))


if __name__ == "__main__":
    main()
