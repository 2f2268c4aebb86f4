"""When work is submitted, and what the cap on a submission's dispatches changes."""

import json
import math

import pytest
from gpu_training_support import X, Y, counted, eager, linear_step, run_script, stateful_step

import replaygrad as rg

OPS = 150
# The cap is read once, so each needs a process.
COUNT_SUBMISSIONS = f"""
    import json

    x = rg.ones(4, device="gpu")
    step = linear_step("gpu")
    step(X, Y)

    def chain():
        y = x
        for _ in range({OPS}):
            y = y + x
        assert y.tolist() == [{OPS} + 1] * 4

    counts = [dict(counted(run)) for run in (chain, lambda: step(X, Y).item())]
    print(json.dumps([*counts, step(X, Y).item()]))
"""


@pytest.mark.parametrize(
    ("setting", "eager_cap", "plan_cap"),
    [(None, 64, math.inf), ("0", 1, 1), ("16", 16, 16), ("unlimited", math.inf, math.inf)],
)
def test_the_cap_sets_the_submissions_and_changes_no_result(setting, eager_cap, plan_cap):
    chain, plan, loss = json.loads(run_script(COUNT_SUBMISSIONS, REPLAYGRAD_BATCH_MAX=setting))
    assert chain["dispatches"] == OPS
    # A read that finds the queue empty is a submission of its own.
    assert chain["submissions"] == OPS // eager_cap + 1
    assert plan["submissions"] == max(1, math.ceil(plan["dispatches"] / plan_cap))
    step = linear_step("gpu")
    assert loss == [step(X, Y).item() for _ in range(3)][-1]


def test_a_bad_cap_is_named():
    script = """
        try:
            (rg.ones(4, device="gpu") + 1).tolist()
        except ValueError as error:
            print(error)
    """
    assert 'REPLAYGRAD_BATCH_MAX is "-1"' in run_script(script, REPLAYGRAD_BATCH_MAX="-1")


def test_without_linking_a_step_has_more_dispatches_and_the_same_result():
    apart, linked = (
        json.loads(run_script(COUNT_SUBMISSIONS, REPLAYGRAD_GPU_TUNING=setting))
        for setting in ("merged=0", None)
    )
    assert apart[1]["dispatches"] > linked[1]["dispatches"]
    assert apart[2] == linked[2]


@pytest.mark.parametrize("setting", ["tile=3", "tiles=4", "tile"])
def test_a_bad_tuning_is_named(setting):
    script = """
        try:
            rg.ones(4, device="gpu")
        except ValueError as error:
            print(error)
    """
    message = run_script(script, REPLAYGRAD_GPU_TUNING=f"depth=8,{setting}")
    assert f'REPLAYGRAD_GPU_TUNING has "{setting}"' in message and "tile of [2, 4, 8]" in message


def test_eager_ops_wait_for_a_read_or_the_cap():
    x = rg.ones(4, device="gpu")
    assert counted(lambda: [x + x for _ in range(63)]).submissions == 0
    assert counted(lambda: [x + x for _ in range(64)]).submissions == 1
    assert counted(lambda: (x + x).tolist()).submissions == 1


def test_a_step_with_dropout_and_clipping_is_one_submission():
    step = stateful_step("gpu", clip_norm=0.1)
    step(X, Y)
    counts = counted(lambda: [step(X, Y).item() for _ in range(5)])
    assert (counts.submissions, counts.downloads) == (5, 5)


@pytest.mark.parametrize("form", [eager, lambda step: step], ids=["eager", "compiled"])
def test_memory_does_not_grow_over_many_steps(form):
    step = linear_step("gpu")

    def train(steps):
        for _ in range(steps):
            form(step)(X, Y).item()

    train(10)
    counts = counted(lambda: train(100))
    assert (counts.buffers, counts.pipelines) == (0, 0)
