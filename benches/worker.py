"""The program of a benchmark process: it holds one entry at a time, and times it on request.

It reads a pickled (framework, threads) from stdin, then pickled (method, arguments) calls to its
`Stopwatch`, and writes a pickled reply to each.

The module `runner_<framework>` defines `describe()` and, for the kinds of entry that it takes,
`prepare`, `prepare_inference` with the context manager `inference_mode`, `prepare_product`
and `prepare_family`. One that can use a GPU also defines `describe_device`.
"""

import gc
import importlib
import itertools
import math
import os
import pickle
import resource
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from contenders import AnyEntry, FamilyEntry, ProductEntry

# The part of a round that is not timed: it refills the caches and wakes the thread pool.
WARM_UP_SHARE = 0.2


class Stopwatch:
    """Feeds rotating batches to an entry. Results are built-in types, so any Python reads them."""

    _function: Callable[..., Any]
    _calls: Iterator[tuple[Any, ...]]

    def __init__(self, framework: str, threads: int) -> None:
        self._runner = importlib.import_module(f"runner_{framework}")
        self._framework, self._threads = framework, threads
        self._mode = ExitStack()
        self._trains = False

    def load(self, entry: AnyEntry) -> None:
        """Prepares an entry in place of the last one, without calling it."""
        self._mode.close()
        self._function, self._trains = tuple, False
        gc.collect()
        if isinstance(entry, ProductEntry):
            self._function = self._runner.prepare_product(entry, self._threads)
            self._calls = itertools.repeat(())
            return
        if isinstance(entry, FamilyEntry):
            self._function = self._runner.prepare_family(entry, self._threads)
            self._calls, self._trains = itertools.repeat(()), not entry.rows
            if entry.rows:
                self._mode.enter_context(self._runner.inference_mode())
            return
        inputs, targets = entry.workload.batches()
        if entry.inference:
            self._function = self._runner.prepare_inference(entry, self._threads)
            self._calls = itertools.cycle(zip(inputs))
            # Once, as a server would, so that no call pays for entering it.
            self._mode.enter_context(self._runner.inference_mode())
            return
        self._function, self._trains = self._runner.prepare(entry, self._threads), True
        if entry.contender.once_a_step:
            self._calls = itertools.cycle(zip(inputs, targets, strict=True))
        else:
            self._calls = itertools.repeat((inputs, targets))

    def runner(self, function: str, *arguments: object) -> object:
        """Calls a function of the framework's runner."""
        return getattr(self._runner, function)(*arguments)

    def measure_op(self, *arguments: Any) -> object:
        """Measures a row of the op benchmark, given the other arguments of `op_timing.measure`."""
        # Imported here, to stay out of the memory that other suites report.
        return importlib.import_module("op_timing").measure(self._framework, *arguments)

    def start(self, steps: int) -> tuple[float, list[float]]:
        """Returns the seconds of the first call, and the losses of the first steps. What does not
        train gives the elements of its first result instead."""
        seconds, result = self._call()
        if not self._trains:
            parts = result if isinstance(result, list | tuple) else [result]
            parts = [part.cpu() if hasattr(part, "cpu") else part for part in parts]
            return seconds, np.ravel([np.asarray(part) for part in parts]).tolist()
        while len(result) < steps:
            result += self._call()[1]
        return seconds, result[:steps]

    def first_results(self, entry: AnyEntry, steps: int) -> list[float]:
        """Loads and starts an entry in one request, so that the driver need not wait between."""
        self.load(entry)
        return self.start(steps)[1]

    def inspect(self, entry: AnyEntry, function: str) -> object:
        """Loads an entry, and gives a function of the runner a way to call it."""
        self.load(entry)
        return getattr(self._runner, function)(self._call)

    def time_round(self, seconds: float) -> list[float]:
        """Runs for about this long, and returns the seconds a step of each warm call."""
        self._time_calls(seconds * WARM_UP_SHARE)
        return self._time_calls(seconds * (1 - WARM_UP_SHARE))

    def peak_memory(self) -> int:
        """Returns the most bytes that this process has had resident."""
        status = Path("/proc/self/status")
        if status.exists():
            # Linux's `ru_maxrss` would include the peak of the process that started this one.
            return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    def _time_calls(self, seconds: float) -> list[float]:
        deadline = time.perf_counter() + seconds
        samples: list[float] = []
        while not samples or time.perf_counter() < deadline:
            elapsed, result = self._call()
            samples.append(elapsed / (len(result) if self._trains else 1))
        return samples

    def _call(self) -> tuple[float, Any]:
        function, arguments = self._function, next(self._calls)
        start = time.perf_counter()
        result = function(*arguments)
        seconds = time.perf_counter() - start
        if not self._trains:
            return seconds, result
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
