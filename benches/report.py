"""Formats the results of a run as Markdown."""

import platform
from collections.abc import Callable, Sequence
from pathlib import Path

from contenders import OURS
from measurement import Result, Settings, Timing


def render(results: dict[str, Result], settings: Settings) -> str:
    """Returns the conditions of the run, and tables of the step and first-step times."""
    versions = dict.fromkeys(text for result in results.values() for text in result.versions)
    peaks = {r.workload.dtype: r.peak_gflops for r in results.values() if r.peak_gflops}
    titles = [contender.title for contender in settings.contenders]

    def cells(result: Result, show: Callable[[Timing], str]) -> list[str]:
        return [show(result.timings[c]) if c in result.timings else "" for c in settings.contenders]

    steps = [
        [f"`{name}`", *cells(result, _step_time), _speed_up(result), _share(result)]
        for name, result in results.items()
    ]
    first_steps = [
        [f"`{name}`", *cells(result, lambda timing: f"{timing.first_call * 1e3:,.1f}")]
        for name, result in results.items()
    ]
    lines = [
        f"- CPU: {_cpu_name()}",
        f"- Threads: {settings.threads}",
        f"- Versions: {', '.join(versions)}",
        *(f"- Measured FMA peak, {dtype}: {peak:,.0f} GFLOP/s" for dtype, peak in peaks.items()),
        f"- Alternating rounds: {settings.rounds} of {settings.round_seconds:g} s",
        "",
        *_table(["µs a step", *titles, "speed-up", "share of peak"], steps),
        "",
        "A time is the median of the rounds' medians, ± half their range; NHWC marks a peer that",
        "was faster with channels last. The speed-up is replaygrad's over the fastest peer that is",
        "called once a step, which `lax.scan` is not. Convolutions are not run inside `lax.scan`,",
        "where they are far slower than outside it.",
        "",
        *_table(["ms for the first step", *titles], first_steps),
        "",
        "A first step includes tracing and compiling. That of `lax.scan` is its whole first loop.",
    ]
    return "\n".join(lines)


def _step_time(timing: Timing) -> str:
    microseconds = timing.median * 1e6
    digits = 1 if microseconds < 100 else 0
    spread = (max(timing.rounds) - min(timing.rounds)) / 2 / timing.median
    layout = " NHWC" if timing.entry.channels_last else ""
    return f"{microseconds:,.{digits}f} ±{spread:.0%}{layout}"


def _speed_up(result: Result) -> str:
    if OURS not in result.timings:
        return ""
    peers = [timing for c, timing in result.timings.items() if c.is_peer and c.once_a_step]
    fastest = min(peers, key=lambda timing: timing.median)
    return (
        f"{fastest.median / result.timings[OURS].median:.2f} over {fastest.entry.contender.title}"
    )


def _share(result: Result) -> str:
    if result.peak_gflops is None:
        return ""
    gflops = result.workload.flops() / result.timings[OURS].median / 1e9
    return f"{gflops / result.peak_gflops:.1%}"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return [f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (header, rule, *rows)]


def _cpu_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
