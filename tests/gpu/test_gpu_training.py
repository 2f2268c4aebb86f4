"""Steps, `fit`, batches and reports with a model on the GPU."""

import random

import numpy as np
import pytest
from gpu_training_support import (
    X,
    Y,
    assert_close,
    bits_of,
    counted,
    eager,
    linear_step,
    state_of,
    stateful_step,
)

import replaygrad as rg
from replaygrad import nn
from replaygrad.nn import functional as F
from replaygrad.utils.data import DataLoader, TensorDataset

METRICS = {
    "accuracy": lambda output, y: (output.argmax(1) == y).float().mean(),
    "in_numpy": lambda output, y: np.mean(np.asarray(output).argmax(1) == np.asarray(y)),
}


def on(device, *arrays):
    return tuple(rg.tensor(array, device=device) for array in arrays)


@pytest.mark.parametrize("form", [eager, lambda step: step], ids=["eager", "compiled"])
def test_dropout_and_running_statistics_follow_the_cpu(form):
    def train(device):
        step = stateful_step(device)
        losses = [form(step)(X, Y).item() for _ in range(4)]
        return {"losses": losses, **state_of(step)}

    assert_close(train("gpu"), train("cpu"))


def test_dropout_draws_a_new_mask_on_the_device_in_each_replay():
    ones, drop = rg.ones(4096, device="gpu"), rg.compile(nn.Dropout(0.25))
    masks = [drop(ones)]
    counts = counted(lambda: masks.append(drop(ones)))
    assert counts.uploaded_bytes < 64 and counts.downloaded_bytes == 0
    first, second = (mask.numpy() != 0 for mask in masks)
    assert (first != second).any() and abs(second.mean() - 0.75) < 0.03


@pytest.mark.parametrize(
    ("x", "y", "error"),
    [(X, Y + 1, IndexError), (X, Y - 1, IndexError), (X * np.nan, Y, FloatingPointError)],
)
@pytest.mark.parametrize("warm_steps", [0, 2])
def test_a_refused_step_changes_nothing_and_says_what_the_cpu_says(x, y, error, warm_steps):
    messages, states = [], []
    for device in ("cpu", "gpu"):
        step = stateful_step(device)
        for _ in range(warm_steps):
            step(X, Y)
        before = bits_of(step)
        with pytest.raises(error) as raised:
            step(x, y)
        assert bits_of(step) == before
        messages.append(str(raised.value))
        step(X, Y)
        states.append(state_of(step))
    assert messages[0] == messages[1]
    assert_close(*states)


def test_an_eager_bad_label_raises_before_the_update():
    step = linear_step("gpu")
    before = bits_of(step)
    with pytest.raises(IndexError, match="3"):
        eager(step)(*on("gpu", X, Y + 1))
    assert bits_of(step) == before


def test_a_skipped_step_changes_nothing_and_returns_nan_beside_the_other_losses():
    step = stateful_step("gpu", on_nonfinite="skip")
    first, before = step(X, Y), bits_of(step)
    losses = rg.stack([first, step(X * np.inf, Y)])
    assert losses.isnan().tolist() == [False, True]
    assert step.skipped == 1 and bits_of(step) == before


def test_a_step_takes_arrays_of_float64_and_tensors_on_the_gpu_but_not_on_the_cpu():
    expected = linear_step("cpu")(X, Y).item()
    for batch in ((X.astype(np.float64), Y), on("gpu", X, Y), (X.tolist(), Y.tolist())):
        assert_close(linear_step("gpu")(*batch).item(), expected)
    with pytest.raises(rg.DeviceError, match=r"to\('gpu'\)"):
        linear_step("gpu")(*on("cpu", X, Y))


def test_a_model_that_cannot_move_stays_whole():
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(3, 2).double())
    with pytest.raises(rg.DeviceError, match="float64"):
        model.to("gpu")
    assert {p.device.type for p in model.parameters()} == {"cpu"}
    model.to("gpu", rg.float32)
    assert {(p.device.type, p.dtype) for p in model.parameters()} == {("gpu", rg.float32)}


FEEDS = {
    "arrays": lambda device: (X, Y),
    "resident tensors": lambda device: on(device, X, Y),
    "dataset on the cpu": lambda device: TensorDataset(*on("cpu", X, Y)),
    "resident dataset": lambda device: TensorDataset(*on(device, X, Y)),
}


@pytest.mark.parametrize("feed", FEEDS)
def test_fit_has_the_cpus_history_and_best_weights(feed):
    def train(device):
        step, data = stateful_step(device), FEEDS[feed](device)
        options = {"validation": data, "metrics": METRICS, "patience": 1, "min_delta": 10}
        history = rg.fit(step, data, epochs=5, batch_size=8, **options)
        assert history.stopped_early and history.epochs == 2
        return history | state_of(step)

    assert_close(train("gpu"), train("cpu"))


@pytest.mark.parametrize("feed", FEEDS)
def test_fit_foresees_a_last_batch_of_one_row(feed):
    with pytest.raises(ValueError, match="would have one row"):
        rg.fit(stateful_step("gpu"), FEEDS[feed]("gpu"), epochs=1, batch_size=7)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(
    "cut",
    [
        lambda x, y, shuffle: rg.batches(x, y, batch_size=3, shuffle=shuffle),
        lambda x, y, shuffle: DataLoader(TensorDataset(x, y), 3, shuffle),
        lambda x, y, shuffle: DataLoader(list(zip(x, y, strict=True)), 3, shuffle),
    ],
    ids=["batches", "table", "samples"],
)
def test_batches_of_resident_tensors_are_cut_on_the_gpu(cut, shuffle):
    expected, found, data = list(cut(*on("cpu", X, Y), shuffle)), [], on("gpu", X, Y)
    rg.manual_seed(0)
    assert counted(lambda: found.extend(cut(*data, shuffle))).downloads == 0
    assert {part.device.type for batch in found for part in batch} == {"gpu"}
    assert [[p.tolist() for p in b] for b in found] == [[p.tolist() for p in b] for b in expected]


def test_the_summary_is_the_cpus():
    expected = rg.summary(stateful_step("cpu").model, X)
    for example in (X, *on("gpu", X)):
        assert rg.summary(stateful_step("gpu").model, example) == expected


@pytest.mark.parametrize("size", [0.0, 1e-30, 1.0, 1e30, np.inf, np.nan])
def test_the_gradient_report_is_the_cpus_and_downloads_only_numbers(size):
    reports = []
    for device in ("cpu", "gpu"):
        model = linear_step(device).model
        model.weight.grad = rg.tensor(X[:3] * np.float32(size), device=device)
        counts = counted(lambda model=model: reports.extend(rg.gradient_report(model).layers))
        assert counts.downloaded_bytes == 4 * counts.downloads
    cpu, gpu = reports
    assert gpu.status == cpu.status
    np.testing.assert_allclose(gpu[2:4], cpu[2:4], rtol=1e-5)


def test_a_profile_lists_the_instructions_of_the_plan_and_changes_no_result():
    step, plain = linear_step("gpu"), linear_step("gpu")
    with rg.profile() as profile:
        loss = step(X, Y)
    assert loss.item() == plain(X, Y).item()
    assert all(timing.calls for timing in profile.phases.values())
    assert profile.kinds["matmul"].calls == step.stats().instructions["matmul"] == 2
    assert profile.kinds["matmul"].flops == 2 * 2 * 8 * 4 * 3
    assert "matmul" in step.explain() and "workgroups" in step.explain()


def test_guards_see_a_change_of_python_state():
    model, settings = linear_step("gpu").model, {"scale": 2}
    for check in (False, True):
        scaled = rg.compile(lambda x: model(x) * settings["scale"], check=check)
        for settings["scale"] in (2, 2, 3):
            assert_close(scaled(X).detach(), model(X).detach() * settings["scale"])
        assert check or scaled.stats().traces == 2


def test_side_effects_are_replayed_or_refused():
    model, calls = linear_step("gpu").model, 0

    def counting(x):
        nonlocal calls
        calls += 1
        return model(x)

    compiled = rg.compile(counting)
    for _ in range(5):
        compiled(X)
    assert (calls, compiled.stats().traces) == (5, 1)
    with pytest.raises(rg.TraceError, match="random"):
        rg.compile(lambda x: model(x) * random.random())(X)


@pytest.mark.parametrize(
    "prepare",
    [
        lambda x: x,
        lambda x: (x * rg.ones(4)).to("gpu"),
        lambda x: x * rg.ones(4, device=x.device.type) + rg.zeros(4, device="gpu"),
    ],
    ids=["anywhere", "only on the cpu", "only on the gpu"],
)
def test_a_function_sets_its_mode_in_each_call_wherever_its_array_can_lie(prepare):
    model = stateful_step("gpu").model
    predict = rg.compile(lambda x: model.eval()(prepare(x)).detach())
    for _ in range(2):
        model.train()
        found = predict(X)
        assert not model.training
        assert_close(found, model(X).detach())
    assert predict.stats().traces == 1


def test_a_checked_step_trains_as_an_unchecked_one():
    checked, plain = linear_step("gpu"), linear_step("gpu")
    run = rg.compile(eager(checked), check=True)
    assert_close([run(X, Y).item() for _ in range(3)], [plain(X, Y).item() for _ in range(3)])


def test_gradients_accumulate_over_replays():
    def gradient(device):
        model = linear_step(device).model
        accumulate = rg.compile(lambda x, y: F.cross_entropy(model(x), y).backward())
        for _ in range(3):
            accumulate(X, Y)
        return model.weight.grad

    assert_close(gradient("gpu"), gradient("cpu"))
