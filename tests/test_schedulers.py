"""Schedulers: resuming, their place beside a compiled step, and bad arguments."""

import json
import pickle

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.optim import lr_scheduler as lib
from schedules import SCHEDULES, ScheduledRun

each_schedule = pytest.mark.parametrize("schedule", SCHEDULES)


def optimizer(lr=1.0):
    return rg.optim.Adagrad([rg.nn.Parameter(rg.ones(1))], lr=lr)


def rates(scheduler, count):
    return [(scheduler.get_last_lr()[0], scheduler.step())[0] for _ in range(count)]


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (lambda o: lib.StepLR(o, 2, 0.5), [1, 1, 0.5, 0.5, 0.25]),
        (lambda o: lib.CosineAnnealingLR(o, 2), [1, 0.5, 0, 0.5, 1]),
        (lambda o: lib.LinearLR(o, 0.0, 1.0, 4), [0, 0.25, 0.5, 0.75, 1, 1]),
        (lambda o: lib.ConstantLR(o, 0.0, 2), [0, 0, 1, 1]),
        (
            lambda o: lib.SequentialLR(o, [lib.ConstantLR(o), chain_of_halves(o)], [2]),
            [1 / 3, 1 / 3, 1, 0.25, 0.0625],
        ),
        (
            lambda o: lib.SequentialLR(o, [lib.ConstantLR(o), sequence_of_halves(o)], [1]),
            [1 / 3, 1, 0.5, 1, 0.5, 0.25],
        ),
    ],
)
@pytest.mark.parametrize("kind", [int, float, rg.tensor])
def test_rates_follow_the_formula(make, expected, kind):
    found = rates(make(optimizer(kind(1.0))), len(expected))
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-15)


def chain_of_halves(o):
    return lib.ChainedScheduler([lib.ExponentialLR(o, 0.5), lib.ExponentialLR(o, 0.5)])


def sequence_of_halves(o):
    return lib.SequentialLR(o, [lib.ExponentialLR(o, 0.5), lib.ExponentialLR(o, 0.5)], [2])


def test_a_step_may_name_its_epoch():
    scheduler = lib.StepLR(optimizer(), 2, 0.5)
    scheduler.step(np.int64(5))
    assert rates(scheduler, 2) == [0.25, 0.125]


@each_schedule
@pytest.mark.parametrize("stop", [0, 7, 20])
def test_plain_state_resumes_bit_for_bit(schedule, stop):
    first, second = ScheduledRun(rg, schedule, "Adam"), ScheduledRun(rg, schedule, "Adam")
    first.train(range(stop))
    for weight, source in zip(second.weights, first.weights, strict=True):
        weight.data.copy_(source.detach())
    second.optimizer.load_state_dict(first.optimizer.state_dict())
    saved = first.scheduler.state_dict()
    expected = first.train(range(stop, 40))
    assert json.loads(json.dumps(saved)) == saved
    second.scheduler.load_state_dict(saved)
    assert second.train(range(stop, 40)) == expected


@each_schedule
@pytest.mark.parametrize("stop", [0, 3, 20])
@pytest.mark.parametrize("kind", ["SGD", "Adam"])
@pytest.mark.parametrize(
    "order", ["optimizer make scheduler", "make scheduler optimizer", "optimizer make both"]
)
def test_state_resumes_in_any_order_of_making_and_loading(schedule, stop, kind, order):
    first, second = ScheduledRun(rg, schedule, kind), ScheduledRun(rg, "plateau", kind)
    first.train(range(stop))
    # The scheduler's state does not know of a rate that was set by hand.
    first.optimizer.param_groups[1]["lr"] *= 0.7
    for weight, source in zip(second.weights, first.weights, strict=True):
        weight.data.copy_(source.detach())
    for action in order.split():
        if action == "make":
            second.scheduler = SCHEDULES[schedule](lib, second.optimizer)
        for part in {"make": [], "both": ["optimizer", "scheduler"]}.get(action, [action]):
            getattr(second, part).load_state_dict(getattr(first, part).state_dict())
    assert second.train(range(stop, 30)) == first.train(range(stop, 30))


@pytest.mark.parametrize("kind", [float, rg.tensor])
@pytest.mark.parametrize("direction", [iter, reversed])
def test_two_schedulers_resume_on_an_optimizer_that_was_loaded_first(kind, direction):
    def pair(o):
        return [lib.LinearLR(o, 0.25, total_iters=3), lib.ConstantLR(o, 0.5, 1)]

    old, new = optimizer(kind(1.0)), optimizer(kind(1.0))
    saved = pair(old)
    for scheduler in saved:
        scheduler.step()
    new.load_state_dict(old.state_dict())
    for scheduler, source in direction(list(zip(pair(new), saved, strict=True))):
        scheduler.load_state_dict(source.state_dict())
    assert float(new.param_groups[0]["lr"]) == 0.5


def test_loading_a_scheduler_leaves_the_rate_of_an_optimizer_that_was_not_loaded():
    used = optimizer(1.0)
    lib.StepLR(used, 10).step()
    scheduler = lib.LinearLR(used, 0.1)
    scheduler.load_state_dict(scheduler.state_dict())
    assert used.param_groups[0]["lr"] == 0.1


@pytest.mark.parametrize("is_set_first", [True, False])
def test_loading_a_scheduler_keeps_a_rate_that_was_set_by_hand(is_set_first):
    old, new = lib.LinearLR(optimizer(), 0.1), optimizer()
    new.load_state_dict(old.optimizer.state_dict())
    scheduler = None if is_set_first else lib.LinearLR(new, 0.1)
    new.param_groups[0]["lr"] = 3.0
    (scheduler or lib.LinearLR(new, 0.1)).load_state_dict(old.state_dict())
    assert new.param_groups[0]["lr"] == 3


def test_a_pickle_carries_on_alike():
    scheduler = sequence_of_halves(optimizer())
    scheduler.step()
    assert rates(pickle.loads(pickle.dumps(scheduler)), 4) == rates(scheduler, 4)


@pytest.mark.parametrize("donor", ["step", "three in sequence", "chain in sequence"])
def test_the_state_of_another_kind_is_refused_whole(donor):
    run, other = ScheduledRun(rg, "warm-up and cosine"), ScheduledRun(rg, donor)
    other.train(range(3))
    before = run.scheduler.state_dict()
    with pytest.raises(ValueError, match="saved"):
        run.scheduler.load_state_dict(other.scheduler.state_dict())
    assert run.scheduler.state_dict() == before


@each_schedule
def test_a_step_inside_a_compiled_function_is_made_by_each_call(schedule):
    run, twin = ScheduledRun(rg, schedule), ScheduledRun(rg, schedule)
    metric = [1.0] * schedule.startswith("plateau")

    def step(run):
        run.update()
        run.scheduler.step(*metric)

    compiled = rg.compile(lambda: step(run))
    for _ in range(12):
        compiled(), step(twin)
        assert run.scheduler.get_last_lr() == twin.scheduler.get_last_lr()
    for found, expected in zip(run.weights, twin.weights, strict=True):
        np.testing.assert_allclose(found.detach().numpy(), expected.detach().numpy(), rtol=1e-6)
    assert compiled.stats().traces <= 2


def test_a_compiled_function_reads_the_latest_rate_with_one_trace():
    scheduler = lib.ExponentialLR(optimizer(), 0.5)
    scale = rg.compile(lambda x: x * scheduler.get_last_lr()[0])
    assert [(scale(rg.ones(1)).item(), scheduler.step())[0] for _ in range(3)] == [1, 0.5, 0.25]
    assert scale.stats().traces == 1


def test_a_cycle_refuses_a_step_past_its_end():
    scheduler = lib.OneCycleLR(optimizer(), 1.0, 10, cycle_momentum=False)
    rates(scheduler, 10)
    with pytest.raises(ValueError, match="total_steps"):
        scheduler.step()
    assert scheduler.last_epoch == 10


def test_the_state_at_the_end_of_a_linear_cycle_loads():
    scheduler = lib.OneCycleLR(optimizer(), 1.0, 10, anneal_strategy="linear", cycle_momentum=False)
    rates(scheduler, 10)
    other = optimizer()
    other.load_state_dict(scheduler.optimizer.state_dict())
    assert other.param_groups[0]["lr"] == scheduler.get_last_lr()[0] < 0


def test_a_plateau_takes_a_tensor_and_follows_added_groups():
    scheduler = lib.ReduceLROnPlateau(optimizer(), factor=0.5, patience=0)
    scheduler.optimizer.add_param_group({"params": [rg.nn.Parameter(rg.ones(1))], "lr": 4.0})
    for metric in (1.0, np.nan, 0.5):
        scheduler.step(rg.tensor(metric, requires_grad=True))
    assert scheduler.get_last_lr() == [0.5, 2]


@pytest.mark.parametrize(
    ("make", "error"),
    [
        (lambda o: lib.StepLR(o.param_groups, 1), TypeError),
        (lambda o: lib.StepLR(o, 0), ValueError),
        (lambda o: lib.StepLR(o, "3"), TypeError),
        (lambda o: lib.StepLR(o, 3, last_epoch=4), KeyError),
        (lambda o: lib.LinearLR(o, 1.5), ValueError),
        (lambda o: lib.CosineAnnealingLR(o, 0), ValueError),
        (lambda o: lib.LambdaLR(o, 0.5), TypeError),
        (lambda o: lib.LambdaLR(o, [abs, abs]), ValueError),
        (lambda o: lib.OneCycleLR(o, 0.1, epochs=3), ValueError),
        (lambda o: lib.OneCycleLR(o, 0.1, 10), ValueError),
        (lambda o: lib.ReduceLROnPlateau(o, "least"), ValueError),
        (lambda o: lib.ReduceLROnPlateau(o, factor=1.0), ValueError),
        (lambda o: lib.SequentialLR(o, [lib.StepLR(o, 1)], [3]), ValueError),
        (lambda o: lib.SequentialLR(o, [lib.StepLR(optimizer(), 1)], []), ValueError),
        (lambda o: lib.ChainedScheduler([lib.ReduceLROnPlateau(o)]), ValueError),
    ],
)
def test_a_bad_schedule_is_refused(make, error):
    with pytest.raises(error, match=r"LR|Scheduler"):
        make(optimizer())
