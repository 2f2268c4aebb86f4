"""What a compiled function does to Python's state: on each call, and whole or not at all."""

import cProfile
import functools
import gc
import io
import itertools
import logging
import math
import os
import signal
import sys
import threading
import time
import weakref
from collections import deque
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F

X = rg.ones(2)


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0
        self.register_buffer("mean", rg.full((2,), 7.0))

    def forward(self, x):
        self.calls += 1
        self.mean = 0.5 * self.mean + 0.5 * x
        self.last = x / math.sqrt(self.calls)
        return self.last


def test_a_counter_and_a_rebound_buffer_need_one_trace():
    model = Counting()
    compiled = rg.compile(model)
    for calls in range(1, 30):
        assert compiled(X) is model.last
        assert (model.calls, type(model.calls)) == (calls, int)
        np.testing.assert_allclose(model.last.numpy(), calls**-0.5, rtol=1e-6)
        np.testing.assert_allclose(model.state_dict()["mean"].numpy(), 1 + 6 / 2**calls)
    assert compiled.stats().traces == 1


def test_each_outcome_of_a_branch_has_one_plan():
    state = SimpleNamespace(calls=0)

    @rg.compile
    def function(x):
        state.calls += 1
        return x * state.calls if state.calls % 5 == 0 else x

    assert [function(X)[0].item() for _ in range(20)] == [
        n if n % 5 == 0 else 1 for n in range(1, 21)
    ]
    assert function.stats().traces == 2


def test_a_number_that_changes_outside_is_traced_once_more():
    cfg = SimpleNamespace(step=0)
    compiled = rg.compile(lambda x: x * 0.5**cfg.step)
    for cfg.step in range(20):
        assert compiled(X)[0].item() == 0.5**cfg.step
    assert compiled.stats().traces == 2


def test_a_division_by_a_float_argument_raises_at_zero():
    compiled = rg.compile(lambda x, c: x * (1 / c))
    assert compiled(X, 4.0).tolist() == [0.25] * 2
    with pytest.raises(ZeroDivisionError):
        compiled(X, 0.0)


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt, None])
def test_a_trace_that_fails_leaves_nothing(error):
    model, table, items = Counting(), {"a": 1, "b": 2, "c": 3}, [1, 2]

    def function(x):
        model(x)
        model.extra, table["d"] = nn.ReLU(), table.pop("a")
        model.eval()
        items.append(x)
        items.reverse()
        if error:
            raise error
        return x if x.sum() > 0 else -x

    with pytest.raises(error or rg.TraceError):
        rg.compile(function)(X)
    assert (model.calls, model.training, model.mean.tolist()) == (0, True, [7, 7])
    assert not hasattr(model, "last") and not list(model.children())
    assert (list(table.items()), items) == ([("a", 1), ("b", 2), ("c", 3)], [1, 2])


def test_a_replay_that_raises_applies_no_effect():
    log = SimpleNamespace(calls=0, losses=[])

    @rg.compile
    def function(x, labels):
        log.calls += 1
        log.losses.append(F.cross_entropy(x, labels).item())

    function(rg.zeros(1, 2), rg.tensor([1]))
    with pytest.raises(IndexError):
        function(rg.zeros(1, 2), rg.tensor([2]))
    assert (log.calls, log.losses) == (1, [pytest.approx(math.log(2))])


def test_what_another_thread_adds_meanwhile_stays():
    pending, log, added = deque([1, 2]), [], []

    def feed():
        if not added:
            pending.append(3), log.append("theirs"), added.append(True)

    @rg.compile
    def function(x):
        log.append(x.sum().item())
        first = pending.popleft()
        worker = threading.Thread(target=feed)
        worker.start(), worker.join()
        return x * first

    assert function(X).tolist() == [1, 1]
    assert (list(pending), log) == ([2, 3], ["theirs", 2.0])


@pytest.mark.skipif(not hasattr(signal, "SIGUSR1"), reason="needs SIGUSR1")
def test_what_a_signal_handler_does_meanwhile_stays_and_is_not_repeated():
    model, seen = Counting(), []

    def handler(*_):
        model.eval()
        seen.append("signal")

    def function(x):
        os.kill(os.getpid(), signal.SIGUSR1)
        return model(x)

    earlier, compiled = signal.signal(signal.SIGUSR1, handler), rg.compile(function, check=False)
    try:
        compiled(X)
    finally:
        signal.signal(signal.SIGUSR1, earlier)
    assert not model.training and seen
    count = len(seen)
    compiled(X)
    assert len(seen) == count


def test_threads_lose_no_count():
    model = Counting()
    compiled = rg.compile(model)
    threads = [threading.Thread(target=lambda: [compiled(X) for _ in range(200)]) for _ in range(3)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    assert model.calls == 600


@dataclass
class Output:
    logits: rg.Tensor
    parts: list


def test_objects_are_made_anew_on_each_call_with_their_sharing():
    @rg.compile
    def function(x):
        output = Output(x * 2, [])
        output.parts += [output, output.logits, rg.distributions.Normal(x, 1.0), X]
        return output

    first, second = function(X + 0), function(X + 1)
    assert (first.logits.tolist(), second.parts[2].mean.tolist()) == ([2, 2], [2, 2])
    assert first.parts[0] is first and first.parts[1] is first.logits and first.parts[3] is X


def test_a_stored_argument_is_the_argument_itself():
    kept = {}
    compiled = rg.compile(lambda x, a, c: kept.update(x=x, a=a, twice=a * 2, c=c))
    for value in (1.0, 2.0):
        x, array = X * value, np.full(2, value, np.float32)
        compiled(x, array, value)
        assert kept["x"] is x and kept["a"] is array and kept["c"] == value
        assert type(kept["twice"]) is np.ndarray and kept["twice"].tolist() == [2 * value] * 2


def test_a_function_that_only_compiled_code_calls_is_followed():
    state = SimpleNamespace(scale=2.0, calls=0)

    class Key:
        def __lt__(self, other):
            state.calls += 1
            return state.scale < 0

    keys = [Key(), Key()]
    compiled = rg.compile(lambda x: x * (sorted(keys)[0] is keys[0]))
    assert [compiled(X)[0].item() for state.scale in (1.0, 2.0, -1.0)] == [1, 1, 0]
    assert state.calls == 3


def test_a_memoised_tensor_serves_every_trace():
    ramp = functools.cache(lambda size: rg.arange(size).float())
    compiled = rg.compile(lambda x: x * ramp(2).sum(), check=True)
    assert [compiled(rg.ones(size)).sum().item() for size in (1, 2, 2)] == [1, 2, 2]
    assert ramp(2).tolist() == [0, 1]


def test_messages_appear_once_for_a_trace_and_a_file_is_written_on_each_call(capsys, caplog):
    model, file = Counting(), io.StringIO()

    @rg.compile
    def function(x):
        print("traced")
        logging.getLogger("training").warning("call %d", model.calls)
        file.write("line\n")
        return model(x)

    for _ in range(20):
        function(X)
    assert (capsys.readouterr().out, caplog.messages) == ("traced\n", ["call 0"])
    assert (file.getvalue(), function.stats().traces) == ("line\n" * 20, 1)


@pytest.mark.parametrize("use", [print, bool, lambda v: f"{v:.2f}", lambda v: v > 1, math.floor])
def test_an_item_cannot_be_read_in_the_function(use):
    with pytest.raises(rg.TraceError, match=r"test_effects\.py"):
        rg.compile(lambda x: use(x.sum().item()))(X)


def test_lengths_and_shapes_read_no_contents():
    table, vocabulary = np.ones((4, 3)), {"a": 1}
    compiled = rg.compile(lambda x: x * table.shape[1] / len(table) / len(vocabulary))
    for value in range(3):
        table[:] = vocabulary["a"] = value
        assert compiled(X).tolist() == [0.75] * 2
    assert compiled.stats().traces == 1


def test_attributes_that_nothing_reads_cause_no_trace():
    model = nn.Sequential(nn.Linear(2, 2), Counting())
    compiled = rg.compile(model)
    for step in range(5):
        model.epoch = model[0].note = model[1].data = model[1].step = step
        with rg.no_grad():
            compiled(X)
    assert compiled.stats().traces == 1


def test_an_audit_names_the_value_that_changed():
    compiled = rg.compile(lambda x: x * (time.perf_counter() % 0.01))
    with pytest.raises(rg.TraceError, match=r"perf_counter\(\) at .*test_effects\.py:\d+ gave"):
        for _ in range(8):
            compiled(X)
    unchecked = rg.compile(lambda x: x * (time.perf_counter() % 0.01), check=False)
    assert len({unchecked(X)[0].item() for _ in range(20)}) == 1


def test_audits_grow_rare_and_are_not_counted():
    runs = itertools.count()
    # Only a trace runs this, since no hook sees what a cache wraps.
    count_run = functools.lru_cache(maxsize=0)(runs.__next__)
    compiled = rg.compile(lambda x: (count_run(), x + 1)[1])
    for _ in range(2000):
        compiled(X)
    assert (next(runs), compiled.stats().traces) == (6, 1)


def test_the_collector_stays_on_if_another_threads_trace_ends_as_this_one_starts(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(gc, "isenabled", lambda: False)
        rg.compile(Counting())(X)
    assert gc.isenabled()


def test_the_functions_are_left_as_they_were_and_nothing_is_kept():
    code, model = Counting.forward.__code__, Counting()
    rg.compile(model)(X)
    reference, model = weakref.ref(model), None
    gc.collect()
    assert Counting.forward.__code__ is code and reference() is None and gc.isenabled()


def test_a_debugger_and_a_profiler_see_the_users_lines():
    lines, model, earlier = set(), Counting(), sys.gettrace()

    def on_event(frame, event, argument):
        if event == "line" and frame.f_code.co_name == "forward":
            lines.add(frame.f_lineno - frame.f_code.co_firstlineno)
        return on_event

    sys.settrace(on_event)
    try:
        with cProfile.Profile():
            rg.compile(model)(X)
    finally:
        sys.settrace(earlier)
    assert (lines, model.calls) == ({1, 2, 3, 4}, 1)


def test_a_module_grows_as_its_twin_does():
    model = nn.Sequential(nn.ReLU())
    grow = rg.compile(lambda x: model.append(nn.Softplus())(x))
    expected = X.relu()
    for count in (2, 3, 4):
        expected = nn.functional.softplus(expected)
        np.testing.assert_allclose(grow(X).numpy(), expected.numpy(), rtol=1e-6)
        assert len({id(layer) for layer in model}) == count


def test_a_hook_with_effects_needs_the_backward_pass_inside():
    model, norms = nn.Linear(2, 1), []

    def forward(x):
        y = model(x)
        y.register_hook(lambda grad: norms.append(grad.sum().item()))
        return y.sum()

    loss = rg.compile(forward)(X)
    with pytest.raises(rg.TraceError, match=r"(?s)compile the whole step.*norms\.append"):
        loss.backward()
    rg.compile(lambda x: forward(x).backward())(X)
    assert norms == [1]


def test_a_rule_of_a_compiled_forward_reads_the_latest_setting():
    settings = SimpleNamespace(alpha=0.0)

    class Reverse(rg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x.clone()

        @staticmethod
        def backward(ctx, grad):
            return -settings.alpha * grad

    compiled = rg.compile(lambda x: Reverse.apply(x).sum())
    for settings.alpha in (0.5, 1.0, 2.0, 4.0):
        x = rg.ones(2, requires_grad=True)
        compiled(x).backward()
        assert x.grad.tolist() == [-settings.alpha] * 2
    assert compiled.stats().traces == 2
