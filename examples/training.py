"""The training loop of the examples, with its options and its account of the compiled step."""

import argparse
import statistics
import sys
import time
from typing import Any

from numpy.typing import NDArray
from tqdm import tqdm

import replaygrad as rg

BATCH_SIZE = 32
LEARNING_RATE = 1e-3


def add_options(parser: argparse.ArgumentParser, **counts: int) -> None:
    """Adds --seed, and --epochs or --steps with the given default."""
    meanings = {"epochs": "passes over the training set", "steps": "updates of the weights"}
    for name, default in counts.items():
        parser.add_argument(
            f"--{name}",
            type=positive_integer,
            default=default,
            help=f"{meanings[name]} (default: %(default)s)",
        )
    parser.add_argument(
        "--seed",
        type=natural_number,
        default=0,
        help="for the weights, the shuffling and generated data (default: %(default)s)",
    )


def add_device_option(parser: argparse.ArgumentParser) -> None:
    """Adds --device. Only the model needs moving: NumPy batches follow it."""
    parser.add_argument(
        "--device",
        type=usable_device,
        choices=["cpu", "gpu"],
        default="cpu",
        help="where to train (default: %(default)s)",
    )


def usable_device(name: str) -> str:
    """Parses --device, and says why if it asks for a GPU and there is none."""
    if name == "gpu":
        try:
            rg.gpu.info()
        except rg.DeviceError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
    return name


def positive_integer(text: str) -> int:
    """Parses an option that must be 1 or more."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def natural_number(text: str) -> int:
    """Parses an option that must be 0 or more."""
    if int(text) < 0:
        raise argparse.ArgumentTypeError(f"expected 0 or more, got {text}")
    return int(text)


def train(
    step: rg.TrainStep,
    data: tuple[NDArray[Any], NDArray[Any]],
    *,
    epochs: int,
    seed: int,
    batch_size: int = BATCH_SIZE,
) -> list[float]:
    """Trains on shuffled batches of (inputs, targets), and returns the seconds of each step."""
    batches = rg.batches(*data, batch_size=batch_size, shuffle=True, seed=seed)
    # The rate is an input of the plan, so changing it on every step costs no new trace.
    scheduler = rg.optim.lr_scheduler.CosineAnnealingLR(step.optimizer, epochs * len(batches))
    seconds = []
    for epoch in range(1, epochs + 1):
        title = f"epoch {epoch}/{epochs}"
        losses = []
        # disable=None hides the bar when stderr is not a terminal.
        for x, y in tqdm(batches, desc=title, unit="step", leave=False, disable=None):
            start = time.perf_counter()
            losses.append(step(x, y).item())
            seconds.append(time.perf_counter() - start)
            scheduler.step()
        print(f"{title}: loss {statistics.fmean(losses):.5f}", flush=True)
    return seconds


def printable(text: object) -> str:
    """Returns the user's text or path, with escapes for the characters that the console lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    return str(text).encode(encoding, "backslashreplace").decode(encoding)


def print_step_time(seconds: list[float]) -> None:
    """Prints the usual time of a step, and that of the first."""
    print(
        f"\nstep time: median {statistics.median(seconds) * 1e3:.2f} ms, "
        f"first {seconds[0] * 1e3:.2f} ms (with the trace)"
    )


def print_plan(step: rg.TrainStep) -> None:
    """Prints how often the step was traced, and how its latest plan reuses memory."""
    stats = step.stats()
    print(f"traces: {stats.traces} (one for each batch shape), replays: {stats.replays}")
    print(
        f"buffer reuse: {stats.allocations} temporaries share {stats.buffers} buffers, "
        f"{stats.arena_bytes / 1024:,.0f} KiB in place of {stats.unpooled_bytes / 1024:,.0f} KiB"
    )
