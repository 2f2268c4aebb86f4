"""Times PyTorch's own modules through `replaygrad.torch`, in turns with two baselines.

A whole step is compared with the same model in replaygrad's layers, and a loop that compiles only
the model with eager PyTorch. With `--first-step` it times the first step of torchvision's ResNet-18
against `torch.compile`, each in a new process with an empty cache.
"""

import argparse
import itertools
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

import families
import replaygrad as rg
import replaygrad.torch as rt
import sequential
from workloads import NAMED

# One timed call, which makes some steps and returns the last loss.
Run = Callable[[], float]
# The batches of one call. The BiLSTM's have as many lengths.
BATCHES = 5
# A turn lasts long enough for the other library's idle threads to fall asleep.
TURN_SECONDS = 0.1


def _parts(library: Any, name: str) -> tuple[Any, Any, Any, list[tuple[Any, Any]]]:
    """Returns a model, its loss, its optimizer and its batches."""
    if name in NAMED:
        workload = NAMED[name]
        model, rate = sequential.build(library, workload), workload.learning_rate
        loss_fn = sequential.loss_function(library, workload)
        batches = list(zip(*workload.batches(), strict=True))
    else:
        family, rate = families.build(library, name), families.LEARNING_RATE
        model, loss_fn, batches = family.model, family.loss, family.batches
    tensors = [(library.tensor(x), library.tensor(y)) for x, y in batches[:BATCHES]]
    return model, loss_fn, library.optim.Adam(model.parameters(), lr=rate, fused=True), tensors


def prepare(library: Any, name: str, of_model: Any, of_step: Any) -> tuple[Run, int]:
    """Returns a timed call and its number of steps. The last two compile, or are None."""
    model, loss_fn, optimizer, batches = _parts(library, name)
    forward = of_model(model) if of_model else model

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = loss_fn(forward(x), y)
        loss.backward()
        optimizer.step()
        return loss

    train = of_step(step) if of_step else step
    return lambda: [train(x, y).item() for x, y in batches][-1], len(batches)


def measure(name: str, seconds: float) -> list[float]:
    """Returns the least seconds of a step: in our layers, through the bridge, in eager PyTorch, and
    with only the model compiled."""
    ways = (
        (rg, None, rg.compile),
        (torch, None, rt.compile),
        (torch, None, None),
        (torch, rt.compile, None),
    )
    runs = [prepare(library, name, *compilers) for library, *compilers in ways]
    losses = [run() for run, _ in runs]
    np.testing.assert_allclose(losses, losses[2], rtol=1e-2)
    best, end = [math.inf] * len(runs), time.perf_counter() + seconds
    for turn in itertools.count():
        if turn >= 5 and time.perf_counter() > end:
            break
        for place, (run, steps) in enumerate(runs):
            stop, calls = time.perf_counter() + TURN_SECONDS, 0
            while (start := time.perf_counter()) < stop or calls < 3:
                run()
                best[place], calls = (
                    min(best[place], (time.perf_counter() - start) / steps),
                    calls + 1,
                )
    return best


def first_step(way: str) -> float:
    """Returns the seconds of the first step of a ResNet-18 on 16 images of 64 pixels a side."""
    import torchvision

    model = torchvision.models.resnet18(num_classes=10)
    optimizer = torch.optim.AdamW(model.parameters())
    x, y = torch.randn(16, 3, 64, 64), torch.randint(10, (16,))
    start = time.perf_counter()
    forward = torch.compile(model) if way == "torch" else model

    def step(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(forward(x), y)
        loss.backward()
        optimizer.step()
        return loss

    (step if way == "torch" else rt.compile(step))(x, y).item()
    return time.perf_counter() - start


def race_first_steps() -> None:
    """Prints the time of each first step, and their ratio."""
    times = []
    for way in ("torch", "replaygrad"):
        with tempfile.TemporaryDirectory() as cache:
            code = f"import bridge; print(bridge.first_step({way!r}))"
            environment = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache}
            command, folder = [sys.executable, "-c", code], os.path.dirname(__file__)
            times.append(float(subprocess.check_output(command, cwd=folder, env=environment)))
    print(
        f"torch.compile {times[0]:.1f} s, replaygrad.torch {times[1]:.2f} s: "
        f"{times[0] / times[1]:.0f} times"
    )


def main() -> None:
    """Prints a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*NAMED, *families.TRAINED])
    parser.add_argument("--seconds", type=float, default=4.0, help="for each row")
    parser.add_argument("--first-step", action="store_true")
    options = parser.parse_args()
    if options.first_step:
        return race_first_steps()
    # As in the other benchmarks: Adam's moments decay into slow subnormal numbers.
    torch.set_flush_denormal(True)
    print(
        "| Workload | Our layers, ms | Whole step, ms | Ratio | Eager PyTorch, ms | "
        "Whole step's speed-up | Compiled model's speed-up |"
    )
    print("| --- " * 7 + "|")
    gains = []
    for name in options.names:
        own, whole, eager, model = measure(name, options.seconds)
        gains += [eager / model] if name in families.TRAINED else []
        cells = f"{own * 1e3:.3f}", f"{whole * 1e3:.3f}", f"{whole / own:.2f}", f"{eager * 1e3:.3f}"
        print(
            f"| {name} | {' | '.join(cells)} | {eager / whole:.2f} | {eager / model:.2f} |",
            flush=True,
        )
    if gains:
        print(f"\nThe compiled model's geometric mean: {statistics.geometric_mean(gains):.2f}")


if __name__ == "__main__":
    main()
