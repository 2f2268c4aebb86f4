"""`benches/gpu_check.py` shows what it found, withholds what it must, and outlives its children."""

import dataclasses
import importlib.util
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest

BENCHES = Path(__file__).parents[1] / "benches"
sys.path.append(str(BENCHES))

import gpu_check  # noqa: E402
import gpu_results  # noqa: E402
import gpu_run  # noqa: E402
import gpu_stages  # noqa: E402
import gpu_tables  # noqa: E402
import gpu_tests  # noqa: E402
from contenders import Contender, Entry  # noqa: E402
from gpu_race import ROUNDS, race  # noqa: E402
from gpu_results import Cell, Results  # noqa: E402
from gpu_run import Budget, Pool, Run, Seat  # noqa: E402
from processes import DeadlineError  # noqa: E402
from workloads import NAMED  # noqa: E402

EMPTY_PAGE = "Before.\n<!-- benches:gpu-check -->stale<!-- /benches:gpu-check -->\nAfter.\n"
# A framework whose contenders do what their titles say.
FAKE_RUNNER = """
import os, time

process_id, sleep = os.getpid, time.sleep

def prepare(entry, threads):
    if entry.contender.title == "raises":
        raise MemoryError("the card is full")
    if entry.contender.title == "aborts":
        os._exit(7)
    return lambda x, y: 2.0 if entry.contender.title == "wrong" else 1.0
"""


def results_on(kind):
    adapter = {
        "name": "Card 9",
        "kind": kind,
        "api": "vulkan",
        "driver": "1.2",
        "limits": {
            "buffer_bytes": 1 << 30,
        },
    }
    return Results("Some CPU", adapter)


def timed(title, microseconds, form=""):
    return Cell(title, form, "agrees", seconds=[microseconds * 1e-6])


def made_up(kind):
    results = results_on(kind)
    jax = Cell("JAX jit", status="absent", reason="No module named 'jax'")
    results.absent = {jax.contender: jax.reason}
    results.races["small"] = {
        "cnn": [
            timed("replaygrad GPU", 200),
            timed("replaygrad CPU", 900),
            timed("PyTorch eager", 800),
            timed("PyTorch eager", 600, "NHWC"),
            timed("CUDA graphs", 100),
            jax,
        ],
        "pinn": [
            Cell("replaygrad GPU", status="differs", reason="the loss is off"),
            timed("replaygrad CPU", 900),
            timed("PyTorch eager", 800),
            Cell("CUDA graphs", status="failed", reason="the step cannot be captured"),
            jax,
        ],
    }
    results.races["matmul"] = {"square": [timed("replaygrad GPU", 1000)]}
    results.races["sweep"] = {"cnn": [timed("default", 200), timed("tile=4", 160)]}
    results.counters["cnn"] = dict.fromkeys(gpu_tables._COUNTERS, 31)
    results.tests = gpu_results.Tests(5, 3, 1, {"test_a.py::test_b": "assert 1 == 2"})
    results.remaining = {"small": ["resnet"], "medium": []}
    return results


def rows_of(text):
    lines = [line.strip("|").split("|") for line in text.splitlines() if line.startswith("|")]
    return [[cell.strip() for cell in line] for line in lines]


def command(*arguments, **variables):
    return subprocess.run(
        [sys.executable, BENCHES / "gpu_check.py", *arguments],
        env={**os.environ, **variables},
        capture_output=True,
        encoding="utf-8",
    )


@pytest.fixture
def page(tmp_path):
    (tmp_path / "page.md").write_text(EMPTY_PAGE)
    return tmp_path / "page.md"


@pytest.fixture
def new_run(tmp_path, monkeypatch):
    for name in "fake", "other":
        (tmp_path / f"runner_{name}.py").write_text(FAKE_RUNNER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("gpu_race.ROUND_SECONDS", 0.001)
    budget = Budget(100)
    pool = Pool(budget, 1, sys.executable)
    yield lambda kind="discrete": Run(budget, pool, results_on(kind), tmp_path)
    pool.close()


def race_fakes(run, **frameworks):
    """Returns the cells that the file has after a race of contenders with these titles."""
    workload = dataclasses.replace(NAMED["regression"], dtype="float32", batch_count=1)
    entries = [Entry(Contender(*named), workload) for named in frameworks.items()]
    race(run, "small", "regression", entries)
    saved = gpu_results.load(run.folder / "results.json")
    return {cell.contender: cell for cell in saved.races["small"]["regression"]}


def test_the_tables_have_the_best_form_the_ratios_and_each_gap():
    text = str(gpu_tables.section(made_up("discrete")))
    rows = rows_of(text)
    times = ["200 ±0%", "900 ±0%", "600 ±0% NHWC", "100 ±0%", "absent"]
    assert ["`cnn`", *times, "0.50 over CUDA graphs", "3.00", "4.50", "31"] in rows
    assert ["`pinn`", "differs", "900 ±0%", "800 ±0%", "failed", "absent", "", "", "", ""] in rows
    assert ["tile=4", "1.25"] in rows
    assert next(row for row in rows if "square" in row[0])[-1] == "2,147.5"
    for words in (
        "Card 9",
        "no results for JAX jit: No module named 'jax'",
        "`pinn`: CUDA graphs, failed: the step cannot be captured",
        "The small stage did not finish `resnet`",
        "3 passed, 1 failed",
        "test_a.py::test_b",
    ):
        assert words in " ".join(text.split())


def test_a_saved_run_is_shown_and_written_later(tmp_path, page):
    made_up("discrete").save(tmp_path / "results.json")
    assert gpu_results.load(tmp_path / "results.json") == made_up("discrete")
    done = command("--show", tmp_path / "results.json", "--write", page)
    assert done.returncode == 0, done.stderr
    text = page.read_text(encoding="utf-8")
    assert text.startswith("Before.\n") and text.endswith("-->\nAfter.\n") and "stale" not in text
    assert "Card 9" in text and "0.50 over CUDA graphs" in text
    assert "tile=4" in done.stdout and "tile=4" not in text


def test_times_from_a_software_adapter_are_not_shown_or_written(tmp_path, page):
    made_up("software").save(tmp_path / "results.json")
    done = command("--show", tmp_path / "results.json", "--write", page)
    assert done.returncode == 1 and "refusing to write" in done.stderr
    assert page.read_text() == EMPTY_PAGE
    assert gpu_tables.REFUSAL in done.stdout
    with_digits = [row for row in rows_of(done.stdout) if any(map(str.isdigit, "".join(row[1:])))]
    assert with_digits == [["`cnn`", "31", "31", "31", "31"]]


def test_a_run_without_times_does_not_replace_a_table():
    assert "no race has a time" in gpu_tables.obstacle_to_publishing(results_on("discrete"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--write", "results.json"], "needs one <!-- benches:gpu-check -->"),
        (["--out", "."], "has the results of another run"),
        (["--show", "results.json"], "not a results.json"),
        (["--seconds", "0"], "must be positive"),
    ],
)
def test_bad_options_are_refused_before_measuring(
    arguments, message, tmp_path, monkeypatch, capsys
):
    (tmp_path / "results.json").write_text("[]")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["gpu_check.py", *arguments])
    with pytest.raises(SystemExit) as stop:
        gpu_check.main()
    assert message in f"{stop.value} {capsys.readouterr().err}"


def test_a_contender_that_crashes_or_is_wrong_loses_only_its_own_time(new_run):
    run = new_run()
    cells = race_fakes(run, right="fake", same="other", wrong="fake", raises="fake", aborts="fake")
    assert {title: (cell.status, len(cell.seconds)) for title, cell in cells.items()} == {
        "right": ("agrees", ROUNDS),
        "same": ("agrees", ROUNDS),
        "wrong": ("differs", 0),
        "raises": ("failed", 0),
        "aborts": ("failed", 0),
    }
    assert cells["raises"].reason == "the card is full"
    assert cells["aborts"].reason == "aborts ended with status 7"
    assert race_fakes(run, right="fake")["right"].status == "unchecked"


def test_no_time_reaches_the_file_from_a_software_adapter(new_run):
    cells = race_fakes(new_run("software"), right="fake", same="other")
    assert [(cell.status, cell.seconds) for cell in cells.values()] == [("agrees", [])] * 2


def test_a_child_that_hangs_is_killed_and_replaced(new_run, monkeypatch):
    pool, seat = new_run().pool, Seat(Contender("hangs", "fake"))
    first = pool.ask(seat, "runner", "process_id")
    with monkeypatch.context() as patch, pytest.raises(DeadlineError):
        patch.setattr(Budget, "deadline", lambda _: time.monotonic() + 0.1)
        pool.ask(seat, "runner", "sleep", 1000)
    assert pool.ask(seat, "runner", "process_id") != first
    with pytest.raises(ProcessLookupError):
        os.kill(first, 0)


def test_stages_share_what_is_left_and_no_deadline_passes_the_end(monkeypatch):
    now = 0
    monkeypatch.setattr(gpu_run.time, "monotonic", lambda: now)
    budget = Budget(300)
    budget.begin_stage(1 / 3)
    assert budget.deadline() == 45
    now = 99
    assert (budget.is_spent, budget.deadline()) == (False, 110)
    now = 100
    assert budget.is_spent
    budget.begin_stage(1)
    now = 290
    assert budget.deadline() == 300


def test_an_interrupted_stage_leaves_its_finished_cases_and_names_the_rest(new_run, monkeypatch):
    def finish_one(run, stage, case, entries):
        if case != "mnist_mlp":
            raise KeyboardInterrupt
        run.results.races[stage] = {case: [timed("replaygrad GPU", 50)]}

    monkeypatch.setattr(gpu_stages, "race", finish_one)
    run = new_run()
    run.results.remaining["small"] = ["mnist_mlp", "regression", "pinn"]
    with pytest.raises(KeyboardInterrupt):
        gpu_stages.races(run, "small")
    text = str(gpu_tables.section(gpu_results.load(run.folder / "results.json")))
    assert rows_of(text)[2][:2] == ["`mnist_mlp`", "50.0 ±0%"]
    assert "did not finish `regression`, `pinn`" in text


def test_failed_and_hanging_tests_are_recorded_by_name(new_run, tmp_path, monkeypatch):
    source = """
        import time, pytest
        def test_passes(): pass
        def test_fails(): assert 1 == 2
        def test_skips(): pytest.skip()
        def test_hangs(): time.sleep(1000)
        """
    (tmp_path / "test_some.py").write_text(textwrap.dedent(source))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name == "pytest")
    run, hanging = new_run(), ["test_some.py::test_hangs"]
    monkeypatch.setattr(
        Budget, "is_spent", property(lambda _: run.results.tests.running == hanging)
    )
    gpu_tests.run_tests(run, [tmp_path / "test_some.py"])
    tests = gpu_results.load(tmp_path / "results.json").tests
    assert (tests.collected, tests.passed, tests.skipped, tests.running) == (4, 1, 1, hanging)
    assert "1 == 2" in tests.failed["test_some.py::test_fails"] and "stopped" in tests.problem


def test_a_missing_pytest_is_named(new_run, monkeypatch):
    run = new_run()
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    gpu_tests.run_tests(run, [])
    assert "pytest is not installed" in str(gpu_tables.section(run.results))


def test_a_run_on_the_adapter_counts_dispatches_and_names_missing_peers(tmp_path, page):
    options = "--only", "small", "profile", "--cases", "regression", "--peer-python", "no-python"
    done = command(*options, "--out", tmp_path, "--write", page, REPLAYGRAD_GPU_SOFTWARE="1")
    if "cannot start the GPU" in done.stderr and os.environ.get("REPLAYGRAD_REQUIRE_GPU") != "1":
        pytest.skip(done.stderr)
    saved = json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))
    cells = saved["races"]["small"]["regression"]
    assert [cell["status"] for cell in cells] == ["agrees"] * 2 + ["absent"] * 3, done.stdout
    assert saved["counters"]["regression"]["dispatches"] > 0
    assert saved["counters"]["regression"]["pipelines"] == 0
    is_hardware = saved["adapter"]["kind"] != "software"
    assert (done.returncode == 0) == is_hardware
    assert (page.read_text(encoding="utf-8") != EMPTY_PAGE) == is_hardware
    assert any(cell["seconds"] for cell in cells) == is_hardware
    assert ("us in kernels" in (tmp_path / "profiles.txt").read_text("utf-8")) == is_hardware
