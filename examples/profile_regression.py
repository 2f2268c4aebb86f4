"""Profiles a step of the regression example, eager beside compiled."""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterable

import numpy as np

import regression
import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.nn import functional as F

STEPS = 300
PARTS = ("clear gradients", "forward", "loss", "backward", "optimizer")


class Step:
    """A model and its optimizer."""

    def __init__(self) -> None:
        rg.manual_seed(0)
        self.model = regression.build_model()
        self.optimizer = optim.Adam(self.model.parameters(), lr=training.LEARNING_RATE)

    def run(self, x: rg.Tensor, y: rg.Tensor, lap: Callable[[], None] = lambda: None) -> rg.Tensor:
        """Trains on one batch, and calls `lap` after each of the parts."""
        self.optimizer.zero_grad()
        lap()
        prediction = self.model(x)
        lap()
        loss = F.mse_loss(prediction, y)
        lap()
        loss.backward()
        lap()
        self.optimizer.step()
        lap()
        return loss


def eager_parts(step: Step, batch: tuple[rg.Tensor, rg.Tensor]) -> dict[str, float]:
    """Returns the median seconds of each part of an eager step, with its Python code."""
    laps = []
    for _ in range(STEPS):
        times = [time.perf_counter()]
        step.run(*batch, lambda times=times: times.append(time.perf_counter()))  # type: ignore[misc]
        laps.append([end - start for start, end in itertools.pairwise(times)])
    return dict(zip(PARTS, map(statistics.median, zip(*laps, strict=True)), strict=True))


def profiled(call: Callable[[], object]) -> rg.profile:
    """Returns the profile of `STEPS` warm calls."""
    for _ in range(3):
        call()
    with rg.profile() as profile:
        for _ in range(STEPS):
            call()
    return profile


def print_row(title: str, cells: Iterable[float | str]) -> None:
    print(
        f"{title:24}" + "".join(f"{c:>18}" if isinstance(c, str) else f"{c:18.2f}" for c in cells)
    )


def print_gradients(model: nn.Module) -> None:
    print_row("\ngradient".ljust(25), ["shape", "bytes", "norm"])
    for name, parameter in model.named_parameters():
        if (grad := parameter.grad) is not None:
            print_row(
                name, [str(tuple(grad.shape)), f"{grad.numpy().nbytes:,}", grad.norm().item()]
            )


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    inputs, targets = regression.generate(training.BATCH_SIZE, np.random.default_rng(0))
    batch = rg.tensor(inputs), rg.tensor(targets)
    eager, other = Step(), Step()
    # An audit would add a trace to the profile.
    compiled = rg.compile(other.run, check=False)
    profiles = [profiled(lambda: eager.run(*batch)), profiled(lambda: compiled(*batch))]
    whole = eager_parts(eager, batch)

    print_row("microseconds a step", ["eager, in all", "eager kernels", "compiled kernels"])
    for part in PARTS:
        # Clearing gradients runs no kernel, and a plan does not do it at all.
        timings = [profile.phases.get(part) for profile in profiles]
        kernels = [timing.seconds / STEPS if timing else 0.0 for timing in timings]
        print_row(part, [seconds * 1e6 for seconds in (whole[part], *kernels)])

    print_row("\na step".ljust(25), ["eager", "compiled"])
    print_row("microseconds, profiled", [p.seconds / STEPS * 1e6 for p in profiles])
    print_row("kernels", [sum(t.calls for t in p.phases.values()) / STEPS for p in profiles])
    print_row("buffers allocated", [p.allocations / STEPS for p in profiles])
    print_row("buffers from the pool", [p.reuses / STEPS for p in profiles])
    print_gradients(other.model)


if __name__ == "__main__":
    main()
