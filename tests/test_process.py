"""Compiled steps among threads, forks and signals."""

import contextlib
import multiprocessing
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

X = np.random.default_rng(0).standard_normal((32, 3, 12, 12)).astype(np.float32)
Y = np.arange(32) % 4
pytestmark = pytest.mark.usefixtures("two_threads")


def make_step():
    rg.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(1600, 4))
    return rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters()))


def train(step, count=4):
    for _ in range(count):
        step(X, Y)
    return b"".join(parameter.numpy().tobytes() for parameter in step.model.parameters())


@contextlib.contextmanager
def repeating(action):
    done = threading.Event()

    def repeat():
        while not done.is_set():
            action()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(repeat)
        try:
            yield
        finally:
            done.set()
        future.result()


def test_one_thread_and_six_give_the_same_bits():
    rg.set_num_threads(1)
    expected = train(make_step())
    rg.set_num_threads(6)
    assert train(make_step()) == expected


def test_two_threads_on_two_steps():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(train, [make_step(), make_step()])) == [train(make_step())] * 2


def test_two_threads_on_one_step_take_turns():
    step = make_step()
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(train, [step, step]))
    assert train(step, 0) == train(make_step(), 8)


def test_labels_overwritten_during_a_replay_stay_in_bounds():
    step, labels = make_step(), Y.copy()
    step(X, labels)
    with repeating(lambda: (labels.fill(1 << 40), labels.fill(1))):
        for _ in range(20):
            with contextlib.suppress(IndexError, FloatingPointError):
                step(X, labels)
    assert np.isfinite(step(X, Y).item())


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_a_step_can_train():
    busy, expected = make_step(), train(make_step())

    def in_child():
        assert np.isfinite(busy(X, Y).item())
        assert train(make_step()) == expected

    with repeating(lambda: busy(X, Y)):
        for _ in range(3):
            child = multiprocessing.get_context("fork").Process(target=in_child)
            child.start()
            child.join(20)
            child.kill()
            assert child.exitcode == 0


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
def test_an_interrupt_falls_between_steps():
    step = make_step()
    train(step, 1)
    before = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            train(step, 1_000_000)
    finally:
        signal.signal(signal.SIGALRM, before)
    count = int(step.optimizer.state[step.model[0].weight]["step"])
    assert train(step, 0) == train(make_step(), count)
