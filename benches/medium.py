"""Races the medium models of `families.py`, compiled and eager, against eager PyTorch.

Each contender has a process of its own, and they take turns. They start from the same weights, and
a contender whose first losses differ from PyTorch's stops the run.
"""

import argparse
import importlib
import json
import math
import os
import statistics
import subprocess
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from families import NAMES, Families

CONTENDERS = "compiled", "eager", "torch", "torch channels-last"
# The losses that are compared, and by how much they may differ.
_COMPARED, _TOLERANCE = 3, 2e-3


def _trainer(name: str, contender: str, threads: int) -> Callable[[], list[float]]:
    """Returns a function that trains on each of a family's batches, and returns the losses."""
    library: Any = importlib.import_module("torch" if "torch" in contender else "replaygrad")
    library.set_num_threads(threads)
    family = getattr(Families(library), name)()
    model, rng = family.model, np.random.RandomState(0)
    with library.no_grad():
        for weight in (weight for weight in model.parameters() if weight.ndim > 1):
            numbers = rng.uniform(-1, 1, tuple(weight.shape)) / math.sqrt(weight[0].numel())
            weight.copy_(library.tensor(numbers))
        for bias in (each for key, each in model.named_parameters() if "bias" in key):
            bias.zero_()
    batches = [(library.tensor(x), library.tensor(y)) for x, y in family.batches]
    if "channels-last" in contender:
        model.to(memory_format=library.channels_last)
    fused = {"fused": True} if "torch" in contender else {}
    optimizer = library.optim.Adam(model.parameters(), lr=1e-4, **fused)

    def eager(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = family.loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    def new_step() -> Any:
        return (
            library.TrainStep(model, family.loss, optimizer) if contender == "compiled" else eager
        )

    kept = new_step()

    def train() -> list[float]:
        step = kept if len(batches) == 1 else new_step()
        return [step(*batch).item() for batch in batches]

    return train


def _serve(name: str, contender: str, threads: int) -> None:
    """Prints the first losses, and then for each line of seconds the median time of a step."""
    warnings.simplefilter("ignore")
    train, losses = _trainer(name, contender, threads), list[float]()
    while len(losses) < _COMPARED:
        losses += train()
    print(json.dumps(losses[:_COMPARED]), flush=True)
    for line in sys.stdin:
        end, times = time.perf_counter() + float(line), list[float]()
        while not times or time.perf_counter() < end:
            start = time.perf_counter()
            steps = len(train())
            times.append((time.perf_counter() - start) / steps)
        # PyTorch's threads spin for a while, which must not fall into the next turn.
        time.sleep(0.03)
        print(statistics.median(times), flush=True)


def _race(name: str, options: argparse.Namespace) -> dict[str, float]:
    """Returns each contender's median seconds for a step."""
    has_images = name in ("mobilenet", "vgg", "unet")
    workers: dict[str, Any] = {}
    try:
        for contender in CONTENDERS[: 3 + has_images]:
            python = options.peer_python if "torch" in contender else sys.executable
            command = [
                python,
                __file__,
                name,
                f"--serve={contender}",
                f"--threads={options.threads}",
            ]
            workers[contender] = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
        losses = {key: json.loads(worker.stdout.readline()) for key, worker in workers.items()}
        for contender, own in losses.items():
            if not np.allclose(own, losses["torch"], _TOLERANCE, 0):
                sys.exit(f"{name}: {contender} has losses {own}, and PyTorch {losses['torch']}")
        times: dict[str, list[float]] = {contender: [] for contender in workers}
        for _ in range(options.rounds):
            for contender, worker in workers.items():
                print(options.seconds, file=worker.stdin, flush=True)
                times[contender].append(float(worker.stdout.readline()))
        return {contender: statistics.median(each) for contender, each in times.items()}
    finally:
        for worker in workers.values():
            worker.communicate()


def main() -> None:
    """Prints a table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="family", help=", ".join(NAMES))
    parser.add_argument("--peer-python", default=sys.executable, help="a Python that has PyTorch")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.3, help="of each contender's turn")
    parser.add_argument("--serve", choices=CONTENDERS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"{min(unknown)} is no family; choose from {', '.join(NAMES)}")
    if options.serve:
        return _serve(options.names[0], options.serve, options.threads)
    print("| family | PyTorch, ms | compiled, ms | speed-up | eager, ms | speed-up |")
    print("| --- | --- | --- | --- | --- | --- |")
    ratios = []
    for name in options.names or NAMES:
        times = _race(name, options)
        peer = min(seconds for contender, seconds in times.items() if "torch" in contender)
        ratios.append([peer / times[contender] for contender in CONTENDERS[:2]])
        cells = (f"{1e3 * times[key]:.1f} | {peer / times[key]:.2f}" for key in CONTENDERS[:2])
        print(f"| {name} | {1e3 * peer:.1f} | {' | '.join(cells)} |", flush=True)
    compiled, eager = map(statistics.geometric_mean, zip(*ratios, strict=True))
    print(f"| geometric mean | | | {compiled:.2f} | | {eager:.2f} |")


if __name__ == "__main__":
    main()
