"""Measures what makes long runs dependable: the cost of the guards, sharing the cores with other
processes, flat memory, and time that is linear in the length of a graph."""

import argparse
import itertools
import multiprocessing
import os
import statistics
import time
import timeit
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from threading import Barrier

import numpy as np

import replaygrad as rg
import runner_replaygrad
from workloads import WORKLOADS

SPAWN = multiprocessing.get_context("spawn")
# About a second of each on one thread.
SHARED_STEPS = {"cnn": 150, "mnist_mlp": 4_000, "regression": 30_000}


def guards() -> None:
    """Times the whole check of a call of `regression`, with a Python call to reach it."""
    step = runner_replaygrad.build_step(WORKLOADS["regression"])
    batch = [array[0] for array in WORKLOADS["regression"].batches()]
    step(*batch)
    check = step._entries[0].objection
    assert check(None, batch) is None

    def microseconds(call: Callable[[], object]) -> float:
        return statistics.median(timeit.repeat(call, number=2_000, repeat=25)) / 2_000 * 1e6

    cost, whole = microseconds(lambda: check(None, batch)), microseconds(lambda: step(*batch))
    print(f"guards of `regression`: {cost:.2f} µs a call, of {whole:.1f} µs")


def _train_beside_others(name: str, threads: int | None, start: Barrier) -> float:
    if threads is not None:
        rg.set_num_threads(threads)
    step = runner_replaygrad.build_step(WORKLOADS[name])
    batches = itertools.cycle(zip(*WORKLOADS[name].batches(), strict=True))
    step(*next(batches))
    start.wait()
    began = time.perf_counter()
    for batch in itertools.islice(batches, SHARED_STEPS[name]):
        float(step(*batch))
    return time.perf_counter() - began


def sharing() -> None:
    """Times two processes a core, with default threads and with one thread each."""
    count = 2 * rg.get_num_threads()

    def seconds(name: str, threads: int | None) -> float:
        with SPAWN.Manager() as manager, ProcessPoolExecutor(count, SPAWN) as pool:
            start = manager.Barrier(count)
            jobs = [pool.submit(_train_beside_others, name, threads, start) for _ in range(count)]
            return max(job.result() for job in jobs)

    for name in SHARED_STEPS:
        ratio = statistics.median(seconds(name, None) / seconds(name, 1) for _ in range(3))
        print(f"{count} processes of `{name}`, default threads against one each: {ratio:.2f}")


def _growth(kind: str, calls: int) -> float:
    """Returns the MiB by which peak memory grows after the first fifth of the calls."""
    warnings.simplefilter("ignore")
    step = runner_replaygrad.build_step(WORKLOADS["regression"])
    train = runner_replaygrad.eager_form(step) if kind == "eager steps" else step
    x, y = np.ones((calls, 4)), np.ones((calls, 1))
    # The largest shape comes first, so that only a leak can add to the peak.
    sizes = range(calls, 0, -1) if kind == "batch shapes" else itertools.repeat(32, calls)
    peaks = []
    for call, rows in enumerate(sizes, 1):
        float(train(x[:rows], y[:rows]))
        if call in (calls // 5, calls):
            peaks.append(
                int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0])
            )
    return (peaks[1] - peaks[0]) / 1024


def memory() -> None:
    """Follows the peak memory of long runs of `regression`, each in its own process, on Linux."""
    for kind, calls in (("replays", 10**6), ("eager steps", 10**5), ("batch shapes", 1_000)):
        with ProcessPoolExecutor(1, SPAWN) as pool:
            growth = pool.submit(_growth, kind, calls).result()
        print(f"growth over the last four fifths of {calls:,} {kind}: {growth:.1f} MiB")


def chain() -> None:
    """Times building, differentiating and dropping a chain of ops, eager and compiled."""

    def slope(start: rg.Tensor, length: int) -> None:
        x = start
        for _ in range(length):
            x = x.sin()
        x.sum().backward()

    def seconds(compiled: bool, length: int) -> float:
        def run() -> None:
            (rg.compile(slope) if compiled else slope)(rg.ones(4, requires_grad=True), length)

        return min(timeit.repeat(run, number=1, repeat=3))

    for compiled, mode in ((False, "eager"), (True, "compiled")):
        short, long = seconds(compiled, 10_000), seconds(compiled, 100_000)
        print(f"a chain of 100,000 ops, {mode}: {long:.2f} s, {long / short:.1f} times a tenth")


MEASURES = {measure.__name__: measure for measure in (guards, sharing, memory, chain)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=MEASURES, default=list(MEASURES))
    chosen = parser.parse_args().only
    print(f"{runner_replaygrad.describe()}, {rg.get_num_threads()} threads, {os.cpu_count()} cores")
    for name in chosen:
        MEASURES[name]()
