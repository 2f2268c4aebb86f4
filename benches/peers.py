"""Measures replaygrad beside PyTorch, JAX and NumPy, and prints Markdown tables.

Run it with nothing else on the machine. The peers need torch, jax, optax, onnxruntime, onnxscript
and, for torch.compile, a C++ compiler. They may live in another environment: see --peer-python.
"""

import argparse
import dataclasses
import importlib.util
import math
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple

import chart
import report
import suites_matmul
import suites_medium
import suites_models
import suites_precision
import suites_scaling
import suites_startup
from contenders import CONTENDERS
from families import INFERRED, TRAINED
from measurement import Bench, DisagreementError, Settings
from processes import WorkerError, available_cpus
from products import PRODUCTS
from workloads import SWEEP, WORKLOADS

PAGE = Path(__file__).resolve().parent.parent / "docs" / "performance.md"
CHART_NAME = "speed.svg"


class Suite(NamedTuple):
    """A measurement with tables of its own."""

    run: Callable[[Bench], report.Section]
    # A suite of many rows takes shorter turns.
    turn_share: float = 1
    # Those that --workloads can choose from.
    workloads: Collection[str] = WORKLOADS
    is_on_page: bool = True
    # Says why this machine cannot give its figures, if it cannot.
    obstacle: Callable[[Bench], str | None] = lambda _: None


SUITES = {
    "training": Suite(suites_models.training),
    "sweep": Suite(suites_models.sweep, 1 / 3, SWEEP),
    "medium": Suite(suites_medium.training, 1, TRAINED),
    "medium-inference": Suite(suites_medium.inference, 1, INFERRED),
    "precision": Suite(
        suites_precision.precision, 1, suites_precision.RACED, obstacle=suites_precision.obstacle
    ),
    "many-cores": Suite(suites_medium.many_cores, 1, suites_medium.SIMULATED),
    "inference": Suite(suites_models.inference, 1 / 3, suites_models.INFERENCE_WORKLOADS),
    "matmul": Suite(suites_matmul.matmul, 1 / 2),
    "threads": Suite(suites_scaling.threads),
    "isa": Suite(suites_scaling.instruction_sets, is_on_page=False),
    "scaling": Suite(suites_scaling.scaling, is_on_page=False),
    "first-step": Suite(suites_startup.first_step),
    "import": Suite(suites_startup.import_time),
    "memory": Suite(suites_startup.memory),
}


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of the command line."""
    cpus = len(available_cpus())
    parser = argparse.ArgumentParser(description=__doc__)
    for option, names, default, meaning in (
        ("--suites", [*SUITES, "all"], ["training", "first-step"], "training and first-step"),
        ("--workloads", [*WORKLOADS, *TRAINED, *INFERRED], [], "each suite's own"),
        ("--products", PRODUCTS, [], "all, in the matmul suite"),
        ("--frameworks", CONTENDERS, list(CONTENDERS), "all"),
    ):
        parser.add_argument(
            option,
            nargs="+",
            choices=list(names),
            default=default,
            metavar="NAME",
            help=f"any of %(choices)s (default: {meaning})",
        )
    parser.add_argument(
        "--rounds", type=int, default=7, help="turns for each framework (default: %(default)s)"
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=0.3,
        help="length of a turn, of which sweep, inference and matmul take a part "
        "(default: %(default)s)",
    )
    parser.add_argument(
        "--threads", type=int, default=cpus, help="for every framework (default: %(default)s)"
    )
    parser.add_argument(
        "--peer-python",
        default=sys.executable,
        metavar="PATH",
        help="the interpreter that has PyTorch and JAX (default: this one)",
    )
    parser.add_argument(
        "--write",
        nargs="?",
        const=PAGE,
        type=Path,
        metavar="PAGE",
        help="also put each suite's tables between <!-- benches:SUITE --> and "
        f"<!-- /benches:SUITE --> in this page, and training's chart in {CHART_NAME} beside it "
        "(default page: docs/performance.md)",
    )
    return parser


def parse_options() -> tuple[list[str], Settings, Path | None]:
    """Returns the names of the chosen suites, how to measure them, and the page to write."""
    cpus = len(available_cpus())
    parser = build_parser()
    options = parser.parse_args()

    contenders = [contender for name, contender in CONTENDERS.items() if name in options.frameworks]
    if not any(contender.is_peer and contender.once_a_step for contender in contenders):
        parser.error("--frameworks needs a peer that is called once a step, to compare with")
    if options.rounds < 1 or not 0 < options.seconds < math.inf:
        parser.error("--rounds and --seconds must be positive and finite")
    if not 1 <= options.threads <= cpus:
        parser.error(f"--threads must be from 1 to {cpus}, the number of CPUs available")
    suites = [name for name in SUITES if {name, "all"} & set(options.suites)]
    for name in suites:
        if options.workloads and not set(options.workloads) & set(SUITES[name].workloads):
            choices = ", ".join(SUITES[name].workloads)
            parser.error(f"the {name} suite needs --workloads to include one of {choices}")
    settings = Settings(
        contenders,
        options.threads,
        options.rounds,
        options.seconds,
        options.peer_python,
        list(dict.fromkeys(options.workloads)),
        list(dict.fromkeys(options.products)),
    )
    for name in list(suites):
        if obstacle := _obstacle_to_running(name, settings):
            if name in options.suites:
                parser.error(f"cannot run the {name} suite: {obstacle}")
            print(f"note: skipping the {name} suite: {obstacle}", file=sys.stderr)
            suites.remove(name)
    if options.write and (obstacle := _obstacle_to_writing(options.write, suites)):
        parser.error(f"cannot write {options.write}: {obstacle}")
    return suites, settings, options.write


def _obstacle_to_running(suite: str, settings: Settings) -> str | None:
    try:
        with Bench(settings) as bench:
            return SUITES[suite].obstacle(bench)
    except WorkerError as error:
        return str(error)


def _obstacle_to_writing(page: Path, suites: list[str]) -> str | None:
    """Finds before the measurements what would otherwise fail after them."""
    try:
        for name in (name for name in suites if SUITES[name].is_on_page):
            report.replace_section(page.read_text(encoding="utf-8"), name, "")
    except (OSError, UnicodeError, report.MarkerError) as error:
        return str(error)
    if "training" in suites and importlib.util.find_spec("matplotlib") is None:
        return "the chart needs matplotlib; install it"
    return None


def write(page: Path, suite: str, section: report.Section) -> None:
    """Replaces one suite's part of a page, and its chart if it has one."""
    section.write(page, suite)
    if section.charted:
        chart.draw(section.charted, page.with_name(CHART_NAME))


def main() -> None:
    """Runs each suite. One that fails prints no figures, and does not stop the others."""
    suites, settings, page = parse_options()
    failed = []
    for name in suites:
        print(name, file=sys.stderr)
        seconds = settings.round_seconds * SUITES[name].turn_share
        try:
            with Bench(dataclasses.replace(settings, round_seconds=seconds)) as bench:
                section = SUITES[name].run(bench)
        except (DisagreementError, WorkerError) as error:
            print(f"error: {name}: {error}", file=sys.stderr)
            failed.append(name)
            continue
        print(f"## {name}\n\n{section}\n", flush=True)
        if page and SUITES[name].is_on_page:
            write(page, name, section)
    if failed:
        sys.exit(f"error: no figures for {', '.join(failed)}")


if __name__ == "__main__":
    main()
