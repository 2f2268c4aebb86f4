"""The program of a benchmark process: it trains one entry, and times it on request.

It reads a pickled (entry, threads) from stdin, then pickled (method, arguments) calls to its
`Stopwatch`, and writes a pickled reply to each.
"""

import importlib
import itertools
import math
import os
import pickle
import sys
import time

from contenders import Entry

# The part of a round that is not timed: it refills the caches and wakes the thread pool.
WARM_UP_SHARE = 0.2


class Stopwatch:
    """Feeds rotating batches to one entry. Results are built-in types, so any Python reads them."""

    def __init__(self, entry: Entry, threads: int) -> None:
        self._runner = importlib.import_module(f"runner_{entry.contender.framework}")
        self._train = self._runner.prepare(entry, threads)
        inputs, targets = entry.workload.batches()
        if entry.contender.once_a_step:
            self._calls = itertools.cycle(list(zip(inputs, targets, strict=True)))
            self._steps_a_call = 1
        else:
            self._calls = itertools.cycle([(inputs, targets)])
            self._steps_a_call = len(inputs)

    def describe(self) -> str:
        """Names the framework's version."""
        return str(self._runner.describe())

    def measure_peak(self, dtype: str) -> float:
        """Returns the GFLOP/s of bare fused multiply-adds. Only replaygrad can measure it."""
        return float(self._runner.measure_peak(dtype))

    def start(self, steps: int) -> tuple[float, list[float]]:
        """Returns the seconds of the first call, and the losses of the first steps."""
        seconds, losses = self._call()
        while len(losses) < steps:
            losses += self._call()[1]
        return seconds, losses[:steps]

    def time_round(self, seconds: float) -> list[float]:
        """Trains for about this long, and returns the seconds a step of each warm call."""
        self._time_calls(seconds * WARM_UP_SHARE)
        return self._time_calls(seconds * (1 - WARM_UP_SHARE))

    def _time_calls(self, seconds: float) -> list[float]:
        deadline = time.perf_counter() + seconds
        samples: list[float] = []
        while not samples or time.perf_counter() < deadline:
            samples.append(self._call()[0] / self._steps_a_call)
        return samples

    def _call(self) -> tuple[float, list[float]]:
        x, y = next(self._calls)
        start = time.perf_counter()
        result = self._train(x, y)
        seconds = time.perf_counter() - start
        losses = result if isinstance(result, list) else [result]
        if not all(map(math.isfinite, losses)):
            raise FloatingPointError(f"a loss is not finite: {result}")
        return seconds, losses


def main() -> None:
    # Replies get a descriptor of their own, so that a framework that prints cannot garble them.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    stopwatch = Stopwatch(*pickle.load(sys.stdin.buffer))
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        pickle.dump(getattr(stopwatch, method)(*arguments), replies)
        replies.flush()


if __name__ == "__main__":
    main()
