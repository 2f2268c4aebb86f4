"""The suite that times matrix products beside NumPy, PyTorch and JAX."""

import os
import sys
from pathlib import Path

import report
from contenders import JAX, NUMPY, OURS_EAGER, TORCH, AnyEntry, ProductEntry
from measurement import Bench, Timing, best_forms, check_agreement, start
from products import PRODUCTS
from report import Section


def matmul(bench: Bench) -> Section:
    """Each product, on operands that are the framework's own arrays already."""
    frameworks = {"numpy", *(contender.framework for contender in bench.settings.contenders)}
    contenders = [c for c in (OURS_EAGER, NUMPY, TORCH, JAX) if c.framework in frameworks]
    bandwidth = bench.ask_runner(NUMPY, "measure_bandwidth", bench.settings.threads)
    rows, notes = [], []
    for name in bench.settings.products or PRODUCTS:
        print(f"  {name}", file=sys.stderr)
        product = PRODUCTS[name]
        entries: list[AnyEntry] = [ProductEntry(contender, product) for contender in contenders]
        # A copy in each process, and room for a framework that makes another.
        if (len(entries) + 1) * product.bytes() < free_bytes():
            timings = best_forms(bench.time(entries))
        else:
            timings = best_forms(_time_in_turn(bench, entries))
            notes.append(f"For want of memory, rounds did not alternate for {product.title}.")
        rates = ["", "", ""]
        if ours := timings.get(OURS_EAGER):
            gflops, rate = product.flops() / ours.median / 1e9, product.bytes() / ours.median / 1e9
            rates = [f"{gflops:,.1f}", f"{rate:,.1f}", f"{rate / bandwidth:.0%}"]
        shape = report.shape((product.m, product.k, product.n))
        times = report.step_times(timings, contenders)
        rows.append([product.title, shape, *times, report.speed_up(timings, OURS_EAGER), *rates])
    header = ["µs a call", "m, k, n", *report.titles(contenders), "speed-up"]
    conditions = report.conditions(
        bench,
        "A speed-up is over the fastest peer, and one under 1 is a loss. The last three columns",
        "are replaygrad's, and count each operand and the result once. The same threads read a",
        f"buffer of 2 GiB at {bandwidth:.1f} GB/s at best. Operands that fit in a cache, as the",
        "26 MB matrix of the projections can, may be read faster than that. Against ten pairs in",
        "`rg.matmul_batch`, which may differ in shape, the peers get stacked arrays.",
        *notes,
    )
    return Section(
        [report.table([*header, "GFLOP/s", "GB/s", "share of bandwidth"], rows), conditions]
    )


def _time_in_turn(bench: Bench, entries: list[AnyEntry]) -> list[Timing]:
    timings, results = [], {}
    for entry in entries:
        bench.close()
        results[entry] = start(bench.worker(entry.contender), entry)[1]
        timings += bench.time([entry])
    bench.close()
    check_agreement(results)
    return timings


def free_bytes() -> int:
    """Returns how much of the CPU's memory is unused, or holds only cached files."""
    meminfo = Path("/proc/meminfo")
    if meminfo.exists():
        return int(meminfo.read_text().partition("MemAvailable:")[2].split()[0]) * 1024
    # macOS tells only the total.
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
