"""Times training with only `model = rg.compile(model)` against eager mode, in turns."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import families
import replaygrad as rg
import sequential
from workloads import NAMED

# One timed call, which returns its loss.
Step = Callable[[], float]
# Compiles a model, or leaves it as it is.
Wrap = Callable[[Any], Any]
EPISODE_STEPS = 100


def supervised(model: Any, loss_fn: Any, batches: list[Any], rate: float, wrap: Wrap) -> Step:
    """Returns a pass over the batches, whose loss, backward call and update are eager."""
    optimizer, forward = rg.optim.Adam(model.parameters(), lr=rate), wrap(model)
    tensors = [(rg.tensor(x), rg.tensor(y)) for x, y in batches]

    def step() -> float:
        for x, y in tensors:
            optimizer.zero_grad()
            loss = loss_fn(forward(x), y)
            loss.backward()
            optimizer.step()
        return float(loss.item())

    return step


def by_categorical(probs: rg.Tensor) -> tuple[int, rg.Tensor]:
    """Returns an action and its log-probability, as PyTorch's example finds them."""
    actions = rg.distributions.Categorical(probs)
    action = actions.sample()
    return int(action), actions.log_prob(action)


def by_indexing(probs: rg.Tensor) -> tuple[int, rg.Tensor]:
    """As `by_categorical`, in fewer eager ops."""
    action = int(rg.rand(()).item() > probs.tolist()[0][0])
    return action, probs[:, action].log()


CHOOSERS = {"reinforce": by_categorical, "reinforce_by_indexing": by_indexing}


def reinforce(choose: Callable[[rg.Tensor], tuple[int, rg.Tensor]], wrap: Wrap) -> Step:
    """Returns one episode of a policy gradient: a call for each action, and then one update."""
    nn = rg.nn
    layers = nn.Linear(4, 128), nn.Dropout(0.6), nn.ReLU(), nn.Linear(128, 2), nn.Softmax(1)
    model = nn.Sequential(*layers)
    optimizer, policy = rg.optim.Adam(model.parameters(), lr=1e-3), wrap(model)
    states = np.random.RandomState(0).standard_normal((EPISODE_STEPS, 1, 4)).astype(np.float32)
    returns = rg.linspace(1, -1, EPISODE_STEPS)

    def step() -> float:
        log_probs = [choose(policy(rg.from_numpy(state)))[1] for state in states]
        optimizer.zero_grad()
        loss = -(rg.cat(log_probs) * returns).sum()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def prepare(name: str, wrap: Wrap) -> Step:
    """Returns the timed call of a row."""
    rg.manual_seed(0)
    if name in CHOOSERS:
        return reinforce(CHOOSERS[name], wrap)
    if name in NAMED:
        workload = NAMED[name]
        model, loss_fn = sequential.build(rg, workload), sequential.loss_function(rg, workload)
        batches = list(zip(*workload.batches(), strict=True))[:5]
        return supervised(model, loss_fn, batches, workload.learning_rate, wrap)
    family = families.build(rg, name)
    return supervised(family.model, family.loss, family.batches[:5], families.LEARNING_RATE, wrap)


def measure(name: str, seconds: float) -> list[float]:
    """Returns the least seconds of a call, eager and compiled."""
    steps, losses = [], []
    for wrap in (lambda model: model, rg.compile):
        steps.append(prepare(name, wrap))
        losses.append(steps[-1]())
    np.testing.assert_allclose(losses[1], losses[0], rtol=1e-2)
    best, end, rounds = [float("inf")] * 2, time.perf_counter() + seconds, 0
    while rounds < 3 or time.perf_counter() < end:
        for place, step in enumerate(steps):
            start = time.perf_counter()
            step()
            best[place] = min(best[place], time.perf_counter() - start)
        rounds += 1
    return best


def main() -> None:
    """Prints a Markdown table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[*CHOOSERS, *NAMED, *families.TRAINED])
    parser.add_argument("--seconds", type=float, default=2.0, help="for each row")
    parser.add_argument("--threads", type=int, default=rg.get_num_threads())
    options = parser.parse_args()
    rg.set_num_threads(options.threads)
    print("| Workload | Eager, ms | Compiled model, ms | Speed-up |\n| --- | --- | --- | --- |")
    for name in options.names:
        eager, compiled = measure(name, options.seconds)
        row = f"| {name} | {eager * 1e3:.2f} | {compiled * 1e3:.2f} | {eager / compiled:.2f} |"
        print(row, flush=True)


if __name__ == "__main__":
    main()
