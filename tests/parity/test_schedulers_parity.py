"""Every scheduler against PyTorch's."""

import numpy as np
import pytest
import torch

import replaygrad as rg
from schedules import SCHEDULES, ScheduledRun


# PyTorch's own SequentialLR trips this warning when it starts a chain.
@pytest.mark.filterwarnings("ignore:Detected call of `lr_scheduler.step")
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("optimizer", ["SGD", "AdamW"])
@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_rates_and_weights_match_for_50_steps(schedule, optimizer, wrap):
    run = ScheduledRun(rg, schedule, optimizer, wrap)
    expected = ScheduledRun(torch, schedule, optimizer).train(range(50))
    np.testing.assert_allclose(run.train(range(50)), expected, rtol=1e-12, atol=1e-16)
    assert wrap is not rg.compile or run.step.stats().traces == 1


@pytest.mark.parametrize("schedule", ["step", "exponential", "warm-up", "cosine", "polynomial"])
def test_a_rate_set_by_hand_carries_on_alike(schedule):
    def rows(library):
        run = ScheduledRun(library, schedule)
        run.train(range(3))
        run.optimizer.param_groups[0]["lr"] = 0.2
        return run.train(range(30))

    np.testing.assert_allclose(rows(rg), rows(torch), rtol=1e-12, atol=1e-16)


@pytest.mark.parametrize("schedule", ["restarts", "longer restarts"])
def test_restarts_take_a_fraction_of_an_epoch(schedule):
    def rates(library):
        scheduler = ScheduledRun(library, schedule).scheduler
        return [scheduler.step(epoch / 4) or scheduler.get_last_lr() for epoch in range(130)]

    np.testing.assert_allclose(rates(rg), rates(torch), rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("StepLR", [3]),
        ("MultiStepLR", [[3, 5]]),
        ("ConstantLR", [0.5, 3]),
        ("ExponentialLR", [0.5]),
        ("LinearLR", []),
        ("CosineAnnealingLR", [9]),
        ("CosineAnnealingWarmRestarts", [4]),
        ("LambdaLR", [lambda epoch: 0.5**epoch]),
    ],
)
def test_last_epoch_starts_part_way(name, args):
    def rows(library):
        run = ScheduledRun(library, "exponential")
        make = getattr(library.optim.lr_scheduler, name)
        run.scheduler = make(run.optimizer, *args, last_epoch=2)
        return run.train(range(10))

    np.testing.assert_allclose(rows(rg), rows(torch), rtol=1e-12, atol=1e-16)
