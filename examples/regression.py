"""Fits a float64 network to a smooth function, and times its eager and compiled steps."""

import argparse
import statistics
import time

import numpy as np
from numpy.typing import NDArray

import replaygrad as rg
import training
from replaygrad import nn, optim
from replaygrad.nn import functional as F

# Inputs, (N, 4), and their targets, (N, 1).
Split = tuple[NDArray[np.float64], NDArray[np.float64]]


def generate(rows: int, rng: np.random.Generator) -> Split:
    """Samples sin(x1) + cos(x2) + x3^2 - x4/2 uniformly on ±3, ±3, ±2 and ±1."""
    bounds = np.array([3.0, 3.0, 2.0, 1.0])
    inputs = rng.uniform(-bounds, bounds, (rows, len(bounds)))
    x1, x2, x3, x4 = inputs.T
    return inputs, (np.sin(x1) + np.cos(x2) + x3**2 - x4 / 2)[:, np.newaxis]


def build_model() -> nn.Module:
    """Returns a float64 network from (N, 4) to (N, 1)."""
    return nn.Sequential(
        nn.Linear(4, 64),
        nn.ReLU(),
        nn.Linear(64, 32),
        nn.ReLU(),
        nn.Linear(32, 16),
        nn.ReLU(),
        nn.Linear(16, 1),
    ).double()


def r_squared(model: nn.Module, split: Split) -> float:
    """Returns the share of the targets' variance that the model explains."""
    inputs, targets = split
    with rg.no_grad():
        return float(1 - F.mse_loss(model(inputs), targets).item() / targets.var())


def time_eager_steps(split: Split) -> list[float]:
    """Trains a model of its own for one epoch, op by op, and returns the seconds of each step."""
    model = build_model()
    optimizer = optim.Adam(model.parameters(), lr=training.LEARNING_RATE)
    seconds = []
    for x, y in rg.batches(*split, batch_size=training.BATCH_SIZE):
        start = time.perf_counter()
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        loss.item()
        seconds.append(time.perf_counter() - start)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    training.add_options(parser, epochs=30)
    options = parser.parse_args()

    rng = np.random.default_rng(options.seed)
    train, test = generate(5000, rng), generate(1000, rng)

    rg.manual_seed(options.seed)
    model = build_model()
    optimizer = optim.Adam(model.parameters(), lr=training.LEARNING_RATE)
    step = rg.TrainStep(model, F.mse_loss, optimizer)
    seconds = training.train(step, train, epochs=options.epochs, seed=options.seed)
    print(f"\ntest R^2: {r_squared(model, test):.5f}")

    columns = {
        "eager (median)": statistics.median(time_eager_steps(train)),
        "first (traces)": seconds[0],
        "replayed (median)": statistics.median(seconds[1:]),
    }
    print("\nstep time in microseconds:")
    print("".join(f"{title:>20}" for title in columns))
    print("".join(f"{value * 1e6:>20,.1f}" for value in columns.values()))
    training.print_plan(step)


if __name__ == "__main__":
    main()
