"""Shows the results of `gpu_check.py`, whole or partial, as Markdown."""

import statistics
from collections.abc import Iterable, Sequence

import report
from contenders import OURS_CPU, OURS_GPU, TORCH_GPU
from gpu_results import Cell, Results, Tests
from gpu_stages import DEFAULT_TUNING, PEERS
from products import PRODUCTS

REFUSAL = (
    "This adapter imitates a GPU on the CPU, so no speed is kept, printed or written. The run was "
    "shortened, and any peers computed on the CPU."
)
# The first heading of each race's table, and the seconds in its unit.
_UNITS = {
    "small": ("µs a step", 1e-6),
    "medium": ("ms a step", 1e-3),
    "matmul": ("µs a call", 1e-6),
}
_COUNTERS = "dispatches", "submissions", "uploaded_bytes", "downloaded_bytes"
_METHOD = (
    "Everything is float32, `regression` too, with TF32 off. A step takes its batch from NumPy, "
    "and ends when its loss is read and the GPU is idle. A product has its operands on the device, "
    "and is waited for. A ratio is the speed of replaygrad on the GPU over the other's, so one "
    "under 1 is a loss. A contender has a time only if its first results agree with another's. "
    "NHWC and jvp mark a peer that was faster with channels last or in forward mode. The medium "
    "models are not written for JAX, and products are not captured as graphs."
)


def section(results: Results) -> report.Section:
    """Returns all that a run found. Its details are for whoever mends or tunes the kernels."""
    blocks = [REFUSAL] if results.is_software else []
    for stage in _UNITS:
        if results.races.get(stage):
            blocks += _race(results, stage)
    details = [_sweep(results), _counters(results), *_failed_tests(results.tests)]
    blocks += [_conditions(results), _tests(results.tests), _notes(results, _UNITS), _cut(results)]
    details.append(_notes(results, ["sweep"]))
    return report.Section([block for block in blocks + details if block], details=details)


def obstacle_to_publishing(results: Results) -> str | None:
    """Says why these results must not replace a page's table, if they must not."""
    if results.is_software:
        return "a software adapter says nothing about the speed of a GPU"
    rows = (row for stage in _UNITS for row in results.races.get(stage, {}).values())
    if not any(OURS_GPU.title in _medians(row) for row in rows):
        return "no race has a time for replaygrad on the GPU"
    return None


def adapter(results: Results) -> str:
    """Names the adapter and its driver."""
    return "{name} ({kind}, {api}, driver {driver})".format(**results.adapter)


def _best(row: Sequence[Cell]) -> dict[str, Cell]:
    """Returns each contender's fastest form, or else its first."""
    timed = sorted((it for it in row if it.seconds), key=lambda it: -statistics.median(it.seconds))
    first = {it.contender: next(c for c in row if c.contender == it.contender) for it in row}
    return first | {cell.contender: cell for cell in timed}


def _medians(row: Sequence[Cell]) -> dict[str, float]:
    return {title: statistics.median(it.seconds) for title, it in _best(row).items() if it.seconds}


def _ratio(medians: dict[str, float], ours: str, other: str) -> str:
    return f"{medians[other] / medians[ours]:.2f}" if {ours, other} <= medians.keys() else ""


def _race(results: Results, stage: str) -> list[str]:
    """Returns a race's table, and the mean of its ratios if it has any."""
    rows, (heading, unit), ours = results.races[stage], _UNITS[stage], OURS_GPU.title
    titles = list(dict.fromkeys(cell.contender for row in rows.values() for cell in row))
    if results.is_software:
        statuses = [
            [f"`{case}`", *(_best(row)[title].status for title in titles)]
            for case, row in rows.items()
        ]
        return [report.table([stage, *titles], statuses)]
    lines, ratios = [], []
    for case, row in rows.items():
        best, medians = _best(row), _medians(row)
        peers, speed_up = [peer.title for peer in PEERS if peer.title in medians], ""
        if peers and ours in medians:
            fastest = min(peers, key=medians.__getitem__)
            ratios.append(medians[fastest] / medians[ours])
            speed_up = f"{ratios[-1]:.2f} over {fastest}"
        label, last = f"`{case}`", str(results.counters.get(case, {}).get("dispatches", ""))
        if product := PRODUCTS.get(case):
            label += f" {report.shape((product.m, product.k, product.n))}"
            last = f"{product.flops() / medians[ours] / 1e9:,.1f}" if ours in medians else ""
        others = (_ratio(medians, ours, other.title) for other in (TORCH_GPU, OURS_CPU))
        lines.append([label, *(_time(best[it], unit) for it in titles), speed_up, *others, last])
    header = [heading, *titles, "over the fastest peer", "over eager", "over our CPU"]
    blocks = [report.table([*header, "GFLOP/s" if stage == "matmul" else "dispatches"], lines)]
    if ratios:
        blocks.append(
            f"Over the fastest peer, the geometric mean of {len(ratios)} of these {len(lines)} "
            f"rows is **{statistics.geometric_mean(ratios):.2f}**."
        )
    return blocks


def _time(cell: Cell, unit: float, suffix: str = "") -> str:
    if not cell.seconds:
        return "cut" if cell.status == "agrees" else cell.status
    return f"{report.median_time(cell.seconds, unit)}{suffix} {cell.form}".strip()


def _sweep(results: Results) -> str:
    rows = results.races.get("sweep")
    if not rows:
        return ""

    def text(row: Sequence[Cell], title: str) -> str:
        cell = _best(row)[title]
        if results.is_software:
            return cell.status
        if title == DEFAULT_TUNING:
            return _time(cell, 1e-6, " µs")
        return _ratio(_medians(row), title, DEFAULT_TUNING) or _time(cell, 1e-6, " µs")

    titles = [it.contender for it in next(iter(rows.values())) if it.contender != OURS_CPU.title]
    lines = [[title, *(text(row, title) for row in rows.values())] for title in titles]
    heading = "sweep" if results.is_software else "speed over the default's"
    return report.table([heading, *_quoted(rows)], lines)


def _counters(results: Results) -> str:
    lines = [
        [f"`{case}`", *(f"{counts[name]:,}" for name in _COUNTERS)]
        for case, counts in results.counters.items()
    ]
    header = ["one step", *(name.replace("_", " ") for name in _COUNTERS)]
    return report.table(header, lines) if lines else ""


def _conditions(results: Results) -> str:
    versions = ", ".join(dict.fromkeys(results.versions.values()))
    is_timed = bool(results.races) and not results.is_software
    return report.paragraph(
        f"{adapter(results)}; {results.machine}; {versions}.",
        *((results.method, _METHOD) if is_timed else ()),
        *(f"There are no results for {title}: {why}." for title, why in results.absent.items()),
    )


def _tests(tests: Tests | None) -> str:
    if tests is None:
        return ""
    counts = (
        f"Of {tests.collected:,} GPU tests, {tests.passed:,} passed, {len(tests.failed):,} failed "
        f"and {tests.skipped:,} were skipped."
    )
    problem = f"The tests are incomplete: {tests.problem}." if tests.problem else ""
    return report.paragraph(counts if tests.collected or tests.failed else "", problem)


def _failed_tests(tests: Tests | None) -> list[str]:
    if tests is None:
        return []
    named = ("Failed", list(tests.failed)), ("Did not end", tests.running)
    return ["\n".join(f"- {what}: `{name}`" for name in names) for what, names in named]


def _notes(results: Results, stages: Iterable[str]) -> str:
    """Says why cells have no time, with one line for all cases that share a reason."""
    cases: dict[str, list[str]] = {}
    for stage in stages:
        for case, row in results.races.get(stage, {}).items():
            for cell in (it for it in row if it.reason and it.status != "absent"):
                who = f"{cell.contender} {cell.form}".strip()
                cases.setdefault(f"{who}, {cell.status}: {cell.reason}", []).append(case)
    return "\n".join(f"- {', '.join(_quoted(names))}: {why}." for why, names in cases.items())


def _cut(results: Results) -> str:
    cut = [
        f"The {stage} stage did not finish {', '.join(_quoted(cases))}."
        for stage, cases in results.remaining.items()
        if cases
    ]
    unprofiled = (f"`{case}` has no profile: {why}." for case, why in results.unprofiled.items())
    return report.paragraph(*cut, *unprofiled)


def _quoted(names: Iterable[str]) -> list[str]:
    return [f"`{name}`" for name in names]
