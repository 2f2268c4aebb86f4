"""Times every eager op at a large size beside eager PyTorch, forward and with its backward pass.

Run it on Linux, with nothing else on the machine. It exits with an error if any results differ, or
if a row takes twice as long as PyTorch's.
"""

import argparse
import dataclasses
import math
import os
import re
import statistics
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np

import processes
import report
from contenders import OURS_EAGER, TORCH
from op_rows import ROWS, Row
from op_timing import MALLOC_SETTINGS, Measurement, Method, Sample, Seeds

# The ratio of times that no row may reach.
BOUND = 2
# A call this short is Python's overhead, whatever the size of its tensors. Views are such calls.
OVERHEAD_SECONDS = 100e-6
# Memory is marked from BOUND times PyTorch's and this much more, which is several huge pages.
SPARE_BYTES = 8 << 20
# A timing at the bound is taken this many times in both libraries, and each keeps its best.
ATTEMPTS = 3
# For each element, relative to itself plus the root mean square. PyTorch sums in float32.
TOLERANCE = 2e-3
# For the mean and the deviation of random results, relative to the deviation.
RANDOM_TOLERANCE = 0.25

HEADER = (
    *("op", "forward ms", "PyTorch", "ratio", "with backward", "PyTorch", "ratio"),
    *("peak MB", "PyTorch", "note"),
)


class RowError(Exception):
    """A library refused a row, or the two gave different results."""


@dataclass(frozen=True)
class Pair:
    """One timing in both libraries."""

    ours: Measurement
    peer: Measurement

    @property
    def ratio(self) -> float:
        """Our time as a multiple of PyTorch's."""
        return self.ours.seconds / self.peer.seconds

    @property
    def counts(self) -> bool:
        """Whether either library does more than the overhead of a call."""
        return max(self.ours.seconds, self.peer.seconds) >= OVERHEAD_SECONDS

    @property
    def is_slow(self) -> bool:
        """Whether it reaches the bound."""
        return self.counts and self.ratio >= BOUND

    @property
    def is_large(self) -> bool:
        """Whether we hold far more memory."""
        return self.ours.peak_bytes >= BOUND * self.peer.peak_bytes + SPARE_BYTES


def difference(ours: Sequence[Sample], peer: Sequence[Sample], random: bool) -> str | None:
    """Says how two libraries' results differ, if they do."""
    types = [[(sample.shape, sample.dtype) for sample in side] for side in (ours, peer)]
    if types[0] != types[1]:
        return f"the results are {types[0]}, not {types[1]}"
    for index, (own, reference) in enumerate(zip(ours, peer, strict=True)):
        got, expected = np.array(own.elements), np.array(reference.elements)
        if random:
            got, expected = (np.array([it.mean(), it.std()]) for it in (got, expected))
            allowed = RANDOM_TOLERANCE * expected[1]
        elif reference.dtype.startswith("float"):
            allowed = TOLERANCE * (np.abs(expected) + np.sqrt(np.mean(expected**2)))
        else:
            allowed = 0
        for place in np.flatnonzero(~(np.abs(got - expected) <= allowed)):
            return f"tensor {index} has {got[place]:g} for {expected[place]:g}"
    return None


def measure(workers: Sequence[processes.Worker], row: Row, method: Method, seeds: Seeds) -> Pair:
    """Measures a row in both libraries, with a backward pass if there are `seeds`."""

    def ask(worker: processes.Worker, title: str) -> Measurement:
        reply: Measurement | str = worker.ask("measure_op", row, method, seeds)
        if isinstance(reply, str):
            raise RowError(f"{title}: {reply}")
        return reply

    def attempt() -> list[Measurement]:
        return list(map(ask, workers, report.titles([OURS_EAGER, TORCH])))

    def faster(first: Measurement, second: Measurement) -> Measurement:
        return dataclasses.replace(first, seconds=min(first.seconds, second.seconds))

    pair = Pair(*attempt())
    if found := difference(pair.ours.samples, pair.peer.samples, row.random):
        raise RowError(f"{'backward' if seeds else 'forward'}: {found}")
    for _ in range(ATTEMPTS - 1):
        # No noise explains a ratio far past the bound.
        if pair.is_slow and pair.ratio < 2 * BOUND and not row.exempt:
            pair = Pair(*map(faster, (pair.ours, pair.peer), attempt()))
    return pair


def cells(row: Row, pairs: Sequence[Pair]) -> list[str]:
    """Returns a row's line of the table. Its memory is that of the last timing."""
    times = [
        text
        for it in pairs
        for text in (
            f"{it.ours.seconds * 1e3:.3f}",
            f"{it.peer.seconds * 1e3:.3f}",
            f"{it.ratio:.2f}",
        )
    ]
    peaks = [f"{side.peak_bytes / 1e6:.0f}" for side in (pairs[-1].ours, pairs[-1].peer)]
    notes = {
        "exempt": row.exempt,
        "slow": any(pair.is_slow for pair in pairs),
        "large": pairs[-1].is_large,
    }
    note = ", ".join(name for name, holds in notes.items() if holds)
    return [_quoted(row), *times, *[""] * (6 - len(times)), *peaks, note]


def _quoted(row: Row) -> str:
    return "`" + row.code.replace("|", r"\|") + "`"


def summary(measured: dict[Row, list[Pair]]) -> list[str]:
    """Returns the geometric means, and a table of the rows that reach a bound."""
    bound = {row: pairs for row, pairs in measured.items() if not row.exempt}
    sentences = []
    for index, name in enumerate(("forward", "with backward")):
        pairs = [found[index] for found in bound.values() if index < len(found)]
        if ratios := [pair.ratio for pair in pairs if pair.counts]:
            sentences.append(
                f"Over {len(ratios)} rows {name}, the geometric mean of our time over PyTorch's is "
                f"{statistics.geometric_mean(ratios):.2f}, and "
                f"{sum(pair.is_slow for pair in pairs)} take {BOUND} times as long or more."
            )
    sentences.append(
        f"These leave out {len(measured) - len(bound)} exempt rows, and timings in which both "
        f"libraries take under {OVERHEAD_SECONDS * 1e6:.0f} µs."
    )
    marked = [row for row, it in bound.items() if it[-1].is_large or any(p.is_slow for p in it)]
    marked.sort(key=lambda row: -max(pair.ratio * pair.counts for pair in bound[row]))
    tables = [report.table(HEADER, [cells(row, bound[row]) for row in marked])] if marked else []
    return [report.paragraph(*sentences), *tables]


def parse_options() -> tuple[list[Row], Method, str]:
    """Returns the chosen rows, how to measure them, and PyTorch's interpreter."""
    cpus = len(processes.available_cpus())
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "patterns",
        nargs="*",
        type=re.compile,
        metavar="REGEX",
        help="run only the rows whose code has one of these (default: all)",
    )
    parser.add_argument(
        "--side", type=int, default=2000, help="of the square operands (default: %(default)s)"
    )
    parser.add_argument(
        "--threads", type=int, default=cpus, help="for both libraries (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds", type=float, default=0.02, help="for each timing (default: %(default)s)"
    )
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count CPU time and not wall time; with --threads 1, this suits a busy machine",
    )
    parser.add_argument(
        "--peer-python",
        default=sys.executable,
        metavar="PATH",
        help="the interpreter that has PyTorch (default: this one)",
    )
    options = parser.parse_args()
    if not 1 <= options.threads <= cpus:
        parser.error(f"--threads must be from 1 to {cpus}, the number of CPUs available")
    if options.side < 128 or not 0 <= options.seconds < math.inf:
        parser.error("--side must be at least 128, and --seconds finite and not negative")
    rows = [row for row in ROWS if any(it.search(row.code) for it in options.patterns)]
    if options.patterns and not rows:
        parser.error("no row matches; they are in benches/op_rows/")
    method = Method(options.side, options.threads, options.seconds, options.cpu_time)
    return rows or ROWS, method, options.peer_python


def main() -> None:
    """Prints each row as it is measured, and then the summary."""
    rows, method, peer_python = parse_options()
    measured: dict[Row, list[Pair]] = {}
    widths = [max(len(_quoted(row)) for row in rows), *(max(len(it), 7) for it in HEADER[1:])]

    def show(line: Sequence[str]) -> None:
        print(f"| {' | '.join(map(str.ljust, line, widths))} |", flush=True)

    os.environ["GLIBC_TUNABLES"] = MALLOC_SETTINGS
    with ExitStack() as stack:
        workers = [
            stack.enter_context(processes.spawn(contender, python, method.threads, cold=False))
            for contender, python in ((OURS_EAGER, sys.executable), (TORCH, peer_python))
        ]
        versions = ", ".join(worker.ask("runner", "describe") for worker in workers)
        show(HEADER)
        show(["-" * width for width in widths])
        for row in rows:
            try:
                pairs = [measure(workers, row, method, [])]
                if seeds := pairs[0].peer.seeds:
                    pairs.append(measure(workers, row, method, seeds))
            except RowError as error:
                print(f"error: {row.code}: {error}", file=sys.stderr)
                continue
            measured[row] = pairs
            show(cells(row, pairs))
    conditions = report.paragraph(
        f"{report.cpu_name()}; threads: {method.threads}; {versions}; side: {method.side}.",
        f"A time is the least {'CPU' if method.cpu_time else 'wall'} time of a call in a fresh",
        "process that keeps freed memory, and a peak is what its first call adds to the resident",
        "set, backward included.",
    )
    print("", conditions, *summary(measured), sep="\n\n")
    slow = sum(not row.exempt and any(p.is_slow for p in it) for row, it in measured.items())
    if slow or len(measured) < len(rows):
        sys.exit(f"error: {slow} rows are slow, and {len(rows) - len(measured)} have no figures")


if __name__ == "__main__":
    try:
        main()
    except processes.WorkerError as error:
        sys.exit(f"error: {error}")
