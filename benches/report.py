"""Formats results as Markdown, and puts them into a page between marker comments."""

import platform
import re
import statistics
import textwrap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from contenders import OURS, Contender
from measurement import Bench, Timing, Timings, fastest_peer

_WIDTH = 100


class MarkerError(Exception):
    """A page does not say where a suite's tables go."""


@dataclass(frozen=True)
class Section:
    """What a suite found: tables and paragraphs, and by workload any timings to be charted.

    The blocks that are `details` are printed, but left off the page.
    """

    blocks: Sequence[str]
    charted: dict[str, Timings] = field(default_factory=dict)
    details: Sequence[str] = ()

    def __str__(self) -> str:
        return "\n\n".join(self.blocks)

    def write(self, page: Path, suite: str) -> None:
        """Replaces a suite's part of a page."""
        shown = Section([block for block in self.blocks if block not in self.details])
        text = replace_section(page.read_text(encoding="utf-8"), suite, str(shown))
        page.write_text(text, encoding="utf-8")


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Returns a table with its columns aligned."""
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    lines = (f"| {' | '.join(map(str.ljust, row, widths))} |" for row in (header, rule, *rows))
    return "\n".join(lines)


def paragraph(*sentences: str) -> str:
    """Joins sentences, and wraps them."""
    return textwrap.fill(" ".join(filter(None, sentences)), _WIDTH, break_on_hyphens=False)


def conditions(bench: Bench, *facts: str, timed: bool = True) -> str:
    """Says on what a suite ran, so that each table stands alone."""
    settings = bench.settings
    rounds = (
        f"A time is the median of {settings.rounds} alternating rounds of "
        f"{settings.round_seconds:.2g} s, ± half their range."
    )
    machine = f"{cpu_name()}; threads: {settings.threads}; {', '.join(bench.versions)}."
    return paragraph(machine, rounds if timed else "", *facts, *bench.left_out)


def titles(contenders: Iterable[Contender]) -> list[str]:
    """Returns the heading of each contender's column."""
    return [contender.title for contender in contenders]


def shape(sizes: Iterable[int]) -> str:
    """Returns sizes with multiplication signs between them."""
    return "\N{MULTIPLICATION SIGN}".join(map(str, sizes))


def step_time(timing: Timing, unit: float = 1e-6) -> str:
    """Returns the time in units of seconds, its spread, and the mark of the entry's form."""
    return f"{median_time(timing.rounds, unit)} {timing.entry.form}".strip()


def median_time(rounds: Sequence[float], unit: float) -> str:
    """Returns the median of some seconds in units, and half their range."""
    median = statistics.median(rounds)
    units = median / unit
    digits = 2 if units < 10 else 1 if units < 100 else 0
    return f"{units:,.{digits}f} ±{(max(rounds) - min(rounds)) / 2 / median:.0%}"


def step_times(timings: Timings, contenders: Iterable[Contender], unit: float = 1e-6) -> list[str]:
    """Returns a cell for each contender, which is empty if it did not run."""
    return [step_time(timings[c], unit) if c in timings else "" for c in contenders]


def ratio(timings: Timings, ours: Contender, peer: Contender) -> str:
    """Returns our speed as a multiple of one peer's, if both ran."""
    if ours not in timings or peer not in timings:
        return ""
    return f"{timings[peer].median / timings[ours].median:.2f}"


def speed_up(timings: Timings, ours: Contender = OURS) -> str:
    """Returns our speed as a multiple of the fastest peer's, and that peer's name."""
    if ours not in timings:
        return ""
    fastest = fastest_peer(timings)
    return f"{fastest.median / timings[ours].median:.2f} over {fastest.entry.contender.title}"


def replace_section(page: str, suite: str, text: str) -> str:
    """Returns the page with `text` in place of whatever is between a suite's markers."""
    opening, closing = f"<!-- benches:{suite} -->", f"<!-- /benches:{suite} -->"
    pattern = f"{re.escape(opening)}.*?{re.escape(closing)}"
    page, count = re.subn(pattern, lambda _: f"{opening}\n\n{text}\n\n{closing}", page, flags=re.S)
    if count != 1 or page.count(opening) != 1:
        raise MarkerError(f"it needs one {opening} and then one {closing}")
    return page


def cpu_name() -> str:
    """Returns the model of this machine's CPU."""
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
