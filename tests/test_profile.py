"""The profiler counts what ran, sorts it into phases, and changes no result."""

import json
import threading

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

ROWS, INPUTS, HIDDEN, CLASSES = 6, 5, 7, 3
X = np.random.default_rng(0).normal(size=(ROWS, INPUTS)).astype("f")
Y = np.arange(ROWS) % CLASSES


class Descent(optim.Optimizer):
    def __init__(self, params):
        super().__init__(params, {})

    @rg.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter -= 0.1 * parameter.grad


def training_step(compiled, make_optimizer=optim.Adam):
    rg.manual_seed(0)
    model = nn.Sequential(nn.Linear(INPUTS, HIDDEN), nn.Tanh(), nn.Linear(HIDDEN, CLASSES))
    optimizer = make_optimizer(model.parameters())

    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return rg.compile(step) if compiled else step


@pytest.mark.parametrize("compiled", [False, True])
def test_products_are_counted_in_their_phases(compiled):
    step = training_step(compiled)
    step(X, Y)
    with rg.profile() as p:
        for _ in range(3):
            step(X, Y)
    first, second = 2 * ROWS * INPUTS * HIDDEN, 2 * ROWS * HIDDEN * CLASSES
    for phase, flops in [("forward", first + second), ("backward", first + 2 * second)]:
        found = [i for i in p.instructions if (i.kind, i.phase) == ("matmul", phase)]
        assert sum(i.timing.flops for i in found) == 3 * flops
    assert {i.phase for i in p.instructions if i.kind == "cross_entropy"} == {"loss"}
    assert {i.phase for i in p.instructions if i.kind == "adam"} == {"optimizer"}
    assert p.kinds["matmul"].calls == 3 * 5
    total = sum(timing.seconds for timing in p.phases.values())
    assert total == pytest.approx(sum(timing.seconds for timing in p.kinds.values()))
    assert 0 < total <= p.seconds


@pytest.mark.parametrize("compiled", [False, True])
def test_a_users_optimizer_has_the_optimizer_phase(compiled):
    step = training_step(compiled, Descent)
    with rg.profile() as p:
        step(X, Y)
    parameters = (INPUTS + 1) * HIDDEN + (HIDDEN + 1) * CLASSES
    assert p.phases["optimizer"].flops == 2 * parameters


def test_a_train_steps_loss_function_and_a_closure_have_their_own_phases():
    model = nn.Linear(INPUTS, 1)
    step = rg.TrainStep(model, lambda a, b: (a - b).abs().sum(), optim.SGD(model.parameters()))
    with rg.profile() as p:
        step(X, X[:, :1])
    assert {i.kind for i in p.instructions if i.phase == "forward"} == {"matmul"}
    assert p.phases["loss"].calls > 0
    for optimizer in optim.SGD(model.parameters()), optim.LBFGS(model.parameters(), max_iter=1):
        with rg.profile() as p:
            optimizer.step(lambda: model(X).exp().sum())
        assert {i.phase for i in p.instructions if i.name == "exp"} == {"forward"}


def test_a_replay_shows_every_instruction_of_its_plan():
    step = training_step(True)
    step(X, Y)
    with rg.profile() as p:
        step(X, Y)
    assert {kind: timing.calls for kind, timing in p.kinds.items()} == step.stats().instructions


def test_bytes_count_a_broadcast_operand_once():
    a, b = rg.ones(4, 8), rg.arange(8.0).expand(4, 8)
    with rg.profile() as p:
        a + b
    assert p.kinds["elementwise"][::2] == (1, 32)
    assert p.kinds["elementwise"].bytes == 4 * (32 + 8 + 32)


@pytest.mark.parametrize("compiled", [False, True])
def test_results_do_not_change(compiled):
    plain, watched = training_step(compiled), training_step(compiled)
    expected = [plain(X, Y).item() for _ in range(3)]
    with rg.profile():
        assert [watched(X, Y).item() for _ in range(3)] == expected


def test_the_report_and_the_trace_list_what_ran(tmp_path):
    step = training_step(True)
    step(X, Y)
    with rg.profile() as p:
        step(X, Y)
    for word in ("forward", "loss", "backward", "optimizer", "matmul", "GFLOP/s", "GB/s"):
        assert word in str(p)
    p.export_chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == [i.name for i in p.instructions]
    assert [event["ts"] for event in events] == sorted(event["ts"] for event in events)


def test_an_error_ends_the_profile_and_keeps_what_ran_before_it():
    step = training_step(True)
    step(X, Y)
    with pytest.raises(IndexError), rg.profile() as p:
        step(rg.tensor(X).exp().numpy(), Y + CLASSES)
    assert "adam" not in p.kinds
    assert "exp" in [i.name for i in p.instructions]
    with rg.profile() as empty:
        pass
    assert empty.instructions == []
    assert "0 of 0" in str(empty)


def test_other_threads_are_not_counted():
    x = rg.ones(3)
    with rg.profile() as p:
        thread = threading.Thread(target=x.exp)
        thread.start()
        thread.join()
    assert p.instructions == []


def test_misuse_is_named():
    with rg.profile() as p:
        with pytest.raises(ValueError, match="already being profiled"), rg.profile():
            pass
        with pytest.raises(ValueError, match="still running"):
            str(p)
    with pytest.raises(ValueError, match="row_limit"):
        p.table(-1)

    @rg.compile
    def inside(x):
        with rg.profile():
            return x + 1

    with pytest.raises(rg.TraceError, match="around the call"):
        inside(X)
