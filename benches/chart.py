"""Draws the step times of the training workloads, as an SVG for light and dark pages alike."""

import math
from pathlib import Path

from contenders import OURS, OURS_EAGER
from measurement import Timings

# The background is left clear, and each colour has a contrast of 3 or more on white and on black.
_TEXT = "#7d8590"
_PEER = "#8b949e"
_OURS = "#2f81f7"
_COLUMNS = 3
_STYLE = {
    # Fixed identifiers, so that equal times give equal files.
    "svg.hashsalt": "replaygrad",
    "svg.fonttype": "none",
    "font.family": "sans-serif",
    "font.size": 10,
    "text.color": _TEXT,
    "ytick.labelcolor": _TEXT,
}


def draw(results: dict[str, Timings], path: Path) -> None:
    """Writes a panel for each workload, with a bar for each contender called once a step."""
    # Imported here, as only a run that writes the docs needs it.
    import matplotlib.style
    from matplotlib.figure import Figure

    rows = math.ceil(len(results) / _COLUMNS)
    with matplotlib.style.context(["default", _STYLE]):
        figure = Figure(figsize=(9, 0.4 + 1.5 * rows), layout="constrained")
        figure.suptitle("Time of a training step: shorter is faster", fontsize=11)
        for index, (name, timings) in enumerate(results.items(), start=1):
            shown = [c for c in timings if c.once_a_step and c != OURS_EAGER]
            shown.sort(key=lambda contender: (contender.is_peer, contender.title))
            times = [timings[contender].median for contender in shown]
            axes = figure.add_subplot(rows, _COLUMNS, index, frameon=False)
            colours = [_OURS if contender == OURS else _PEER for contender in shown]
            bars = axes.barh([contender.title for contender in shown], times, color=colours)
            axes.bar_label(bars, list(map(_duration, times)), padding=3)
            axes.set_title(name, loc="left", fontsize=11, fontweight="bold")
            axes.set(xticks=[], xlim=(0, 1.5 * max(times)))
            axes.tick_params(length=0)
            axes.invert_yaxis()
        figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})


def _duration(seconds: float) -> str:
    return f"{seconds * 1e6:.0f} µs" if seconds < 1e-3 else f"{seconds * 1e3:.1f} ms"
