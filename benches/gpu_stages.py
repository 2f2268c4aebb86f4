"""The stages of `gpu_check.py` that measure, and their cases, the most valuable first."""

import dataclasses
import sys
from collections.abc import Iterator, Sequence

import suites_medium
from contenders import (
    JAX_GPU,
    OURS_CPU,
    OURS_GPU,
    TORCH_GPU,
    TORCH_GRAPHS,
    AnyEntry,
    Contender,
    ProductEntry,
    entries,
)
from families import RECURRENT, TRAINED
from gpu_race import CHANGING_SHAPES, race
from gpu_results import reason, write_atomically
from gpu_run import Run, Seat
from processes import WorkerError
from products import PRODUCTS
from workloads import NAMED

_GIB = 2**30
SMALL = list(dict.fromkeys(["mnist_mlp", "cnn", "transformer", *NAMED]))
# The recurrent ones take the most dispatches, and so may take the most time.
MEDIUM = sorted(TRAINED, key=lambda name: name in RECURRENT)
MATMUL = sorted(PRODUCTS, key=lambda it: (PRODUCTS[it].bytes() > _GIB, -PRODUCTS[it].flops()))
CASES = [*SMALL, *MEDIUM, *MATMUL]
RACES = {"small": SMALL, "medium": MEDIUM, "matmul": MATMUL}
PEERS = TORCH_GPU, TORCH_GRAPHS, JAX_GPU
DEFAULT_TUNING = "default"

_DEFAULT_CASES = {
    **RACES,
    "profile": [name for name in (*SMALL, *MEDIUM) if name != CHANGING_SHAPES],
    "sweep": ["mnist_mlp", "square", "transformer", "cnn", "layer-gradient", "projection", "gpt"],
}
_SOFTWARE_CASES = {
    "small": ["mnist_mlp", "regression"],
    "medium": ["wide_mlp"],
    "matmul": ["layer", "heads-pairs"],
    "profile": ["mnist_mlp", "cnn", "transformer"],
    "sweep": ["mnist_mlp", "scores"],
}


def plan(stage: str, chosen: Sequence[str], is_software: bool) -> list[str]:
    """Returns a stage's cases: those of the chosen ones that it can take, or else its own."""
    if chosen:
        return [name for name in dict.fromkeys(chosen) if name in RACES.get(stage, CASES)]
    return list((_SOFTWARE_CASES if is_software else _DEFAULT_CASES)[stage])


def contenders(run: Run) -> list[Contender]:
    """Returns the columns of a race. Beside a software adapter, the peers compute on the CPU."""
    device = "cpu" if run.results.is_software else "gpu"
    return [OURS_GPU, OURS_CPU, *(dataclasses.replace(peer, device=device) for peer in PEERS)]


def introduce(run: Run, present: Sequence[Contender]) -> None:
    """Starts contenders side by side, and records each one's version or why it is absent."""
    results, asked = run.results, []
    for contender in present:
        try:
            run.pool.request(Seat(contender), "runner", "describe_device", contender)
            asked.append(contender)
        except WorkerError as error:
            results.absent[contender.title] = reason(error)
    for contender in asked:
        try:
            device = run.pool.reply(Seat(contender))
            version = run.pool.ask(Seat(contender), "runner", "describe")
            results.versions[contender.title] = f"{version} on {device}"
        except WorkerError as error:
            results.absent[contender.title] = reason(error)
        run.save()


def races(run: Run, stage: str) -> None:
    """Races all contenders on each case of a stage."""
    for case in _cases_in_time(run, stage):
        race(run, stage, case, _entries(case, contenders(run)))


def profiles(run: Run, stage: str) -> None:
    """Counts what one step of each case asks of the GPU, and writes profiles.txt."""
    run.pool.close(but=[OURS_GPU])
    results = run.results
    if results.is_software:
        texts = [
            "A software adapter has no times to show. These are the instructions of each step."
        ]
    elif results.adapter["has_timestamps"]:
        texts = ["The times are from the GPU's timestamps."]
    else:
        texts = ["This adapter has no timestamps, so each time includes a round trip to it."]
    for case in _cases_in_time(run, stage):
        (entry,) = _entries(case, [OURS_GPU])
        try:
            counts, timed, untimed = run.pool.ask(Seat(OURS_GPU), "inspect", entry, "profile_gpu")
        except WorkerError as error:
            results.unprofiled[case] = reason(error)
            continue
        results.counters[case] = counts
        texts += [f"## {case}", untimed if results.is_software else timed]
        write_atomically(run.folder / "profiles.txt", "\n\n".join(texts) + "\n")


def sweep(run: Run, stage: str) -> None:
    """Races the default sizes of the kernels against each change of one size.

    A process reads its sizes once, so each change has its own. The CPU checks their results.
    """
    default = dataclasses.replace(OURS_GPU, title=DEFAULT_TUNING, tuning="")
    run.pool.close()
    if run.budget.is_spent:
        return
    try:
        sizes = run.pool.ask(Seat(default), "runner", "tuned_sizes")
    except WorkerError as error:
        run.results.absent["the sweep"] = reason(error)
        return
    columns = [default, OURS_CPU]
    for name, usual, allowed in sizes:
        changes = [f"{name}={value}" for value in allowed if value != usual]
        for change in changes[: 1 if run.results.is_software else None]:
            columns.append(dataclasses.replace(OURS_GPU, title=change, tuning=change))
    for case in _cases_in_time(run, stage):
        race(run, stage, case, _entries(case, columns))


def _cases_in_time(run: Run, stage: str) -> Iterator[str]:
    """Yields cases until the stage's time is spent, and strikes off each when it is done."""
    remaining = run.results.remaining[stage]
    while remaining and not run.budget.is_spent:
        print(f"  {remaining[0]}", file=sys.stderr)
        yield remaining[0]
        del remaining[0]
        run.save()


def _entries(case: str, columns: Sequence[Contender]) -> Sequence[AnyEntry]:
    if case in PRODUCTS:
        return [ProductEntry(it, PRODUCTS[case]) for it in columns if not it.graphed]
    if case in TRAINED:
        return suites_medium.forms(case, [it for it in columns if it.framework != "jax"])
    workload = dataclasses.replace(NAMED[case], dtype="float32")
    found = (entry for contender in columns for entry in entries(contender, workload))
    # On a GPU, XLA chooses the layout of a convolution itself.
    return [it for it in found if not (it.channels_last and it.contender.framework == "jax")]
