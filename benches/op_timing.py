"""Measures one row of the op benchmark in one library: its times, its memory and its results."""

import ctypes
import gc
import importlib
import math
import os
import pickle
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from layers import Array, Shape
from op_rows import Row
from op_rows.inputs import array

# The most elements of one result that are compared, and the most results.
_SAMPLED_ELEMENTS, _SAMPLED_RESULTS = 4096, 8
# The calls that are timed after the first: at least, and at most.
_FEWEST_CALLS, _MOST_CALLS = 2, 50
# GLIBC_TUNABLES for both libraries. Page faults can be most of PyTorch's time, so `malloc` is to
# keep freed memory, merge it with no cache of small blocks between, and use huge pages.
MALLOC_SETTINGS = ":".join(
    f"glibc.malloc.{setting}"
    for setting in (
        "mmap_max=0",
        f"trim_threshold={1 << 40}",
        "tcache_count=0",
        "mxfast=0",
        "hugetlb=1",
    )
)

# The shape and dtype of each result that has a gradient.
Seeds = list[tuple[Shape, str]]


@dataclass(frozen=True)
class Method:
    """How each row is measured."""

    side: int
    threads: int
    # The time to spend on each of a row's two timings.
    seconds: float
    cpu_time: bool


@dataclass(frozen=True)
class Sample:
    """Evenly spaced elements of a result or a gradient."""

    shape: Shape
    dtype: str
    elements: list[float]


@dataclass(frozen=True)
class Measurement:
    """The least seconds of a call, and the most bytes that one held beside its operands."""

    seconds: float
    peak_bytes: int
    samples: list[Sample]
    # What a backward pass would start from.
    seeds: Seeds


class Trial:
    """A row's tensors in one library. With `seeds`, each call includes a backward pass."""

    def __init__(self, row: Row, library: ModuleType, side: int, seeds: Seeds) -> None:
        self._library = library
        self._function = row.function(library, side)
        self._names = row.operands()
        self._leaves = [library.tensor(array(name.removesuffix("_"), side)) for name in self._names]
        self._seeds = [library.tensor(_noise(shape, dtype, side)) for shape, dtype in seeds]
        for leaf in self._leaves if seeds else ():
            leaf.requires_grad_(leaf.is_floating_point())

    def operands(self) -> list[Any]:
        """Clears the gradients, and returns the arguments of one call."""
        for leaf in self._leaves:
            leaf.grad = None
        # A clone might put its copy off until it is written, and so into the time.
        return [
            leaf * True if name.endswith("_") else leaf
            for name, leaf in zip(self._names, self._leaves, strict=True)
        ]

    def call(self, operands: list[Any]) -> list[Any]:
        """Runs the row once, and returns its results."""
        result = self._function(*operands)
        is_many = isinstance(result, tuple | list) and hasattr(result[0], "shape")
        results = list(result) if is_many else [result]
        if self._seeds:
            self._library.autograd.backward(_tracked(results), self._seeds)
        return results

    def seeds(self) -> Seeds:
        """Makes the operands require gradients, and returns the results that then have one."""
        for leaf in self._leaves:
            leaf.requires_grad_(leaf.is_floating_point())
        results = _tracked(self.call(self.operands()))
        return [(tuple(it.shape), str(it.dtype).rpartition(".")[2]) for it in results]

    def gradients(self) -> list[Any]:
        """Returns those of the latest call. One that nothing reached is zero."""
        tracked = _tracked(self._leaves)
        return [self._library.zeros_like(x) if x.grad is None else x.grad for x in tracked]


def _noise(shape: Shape, dtype: str, side: int) -> Array:
    noise, count = array("noise", side), math.prod(shape)
    numbers = noise[:count] if count <= noise.size else np.resize(noise, count)
    return numbers.reshape(shape).astype(dtype, copy=False)


def _tracked(results: list[Any]) -> list[Any]:
    return [result for result in results if getattr(result, "requires_grad", False)]


def _sample(result: Any) -> Sample:
    numbers: Array = np.asarray(result.detach().numpy() if hasattr(result, "detach") else result)
    places = np.linspace(0, numbers.size - 1, min(numbers.size, _SAMPLED_ELEMENTS)).astype(int)
    return Sample(numbers.shape, numbers.dtype.name, numbers.flat[places].astype(float).tolist())


def _least_seconds(trial: Trial, method: Method) -> float:
    clock = time.process_time if method.cpu_time else time.perf_counter
    least, deadline = math.inf, clock() + method.seconds
    for calls in range(1, _MOST_CALLS + 1):
        operands = trial.operands()
        start = clock()
        results = trial.call(operands)
        least = min(least, clock() - start)
        del operands, results
        if calls >= _FEWEST_CALLS and clock() > deadline:
            break
    return least


def _resident(field: str) -> int:
    """Returns `VmRSS` or its peak `VmHWM` in bytes, less the code that has been paged in."""
    status = Path("/proc/self/status").read_text()
    total, code = (int(status.partition(f"{key}:")[2].split()[0]) for key in (field, "RssFile"))
    return (total - code) * 1024


def _measure(row: Row, library: ModuleType, method: Method, seeds: Seeds) -> Measurement:
    gc.disable()
    library.set_num_threads(method.threads)
    library.manual_seed(0)
    trial = Trial(row, library, method.side, seeds)
    operands = trial.operands()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
    before = _resident("VmRSS")
    results = trial.call(operands)
    peak = max(_resident("VmHWM") - before, 0)
    samples = [_sample(it) for it in (trial.gradients() if seeds else results[:_SAMPLED_RESULTS])]
    del operands, results
    seconds = _least_seconds(trial, method)
    return Measurement(seconds, peak, samples, seeds or (trial.seeds() if row.backward else []))


def _in_a_child(work: Callable[[], Measurement]) -> Measurement | str:
    """Returns the result of `work` in a fork of this process, or why there is none."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            with open(writing, "wb") as pipe:
                try:
                    pickle.dump(work(), pipe)
                except Exception as error:
                    pickle.dump(traceback.format_exception_only(error)[0].strip(), pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading, "rb") as pipe:
        reply = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    return pickle.loads(reply) if reply else f"the process ended with status {status}"


def measure(framework: str, row: Row, method: Method, seeds: Seeds) -> Measurement | str:
    """Measures a row, or returns its error. This process runs no op itself, so each row starts with
    no idle memory in the library's allocator, and with no thread that a fork would lose."""
    for name in ("noise", *row.operands()):
        array(name.removesuffix("_"), method.side)
    library = importlib.import_module(framework)
    if framework == "torch":
        # Its first backward pass from a given gradient would import this, in every row.
        importlib.import_module("torch.fx.experimental.symbolic_shapes")
    return _in_a_child(lambda: _measure(row, library, method, seeds))
