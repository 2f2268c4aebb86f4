"""`TrainStep` against the same step written out and run eagerly."""

import copy
import math
import pickle

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F


def batch(seed=0, rows=8):
    generator = np.random.default_rng(seed)
    return generator.standard_normal((rows, 3)), generator.integers(4, size=rows)


def make_step(**options):
    rg.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 4)).double()
    return rg.TrainStep(model, F.cross_entropy, optim.Adam(model.parameters(), 0.1), **options)


def eager(step, x, y):
    step.optimizer.zero_grad()
    loss = step.loss_fn(step.model(x), y)
    loss.backward()
    if step.clip_norm:
        nn.utils.clip_grad_norm_(step.model.parameters(), step.clip_norm)
    step.optimizer.step()
    return loss


def state_of(step):
    states = step.model.state_dict(), *step.optimizer.state_dict()["state"].values()
    grads = [p.grad for p in step.model.parameters() if p.grad is not None]
    tensors = [tensor for state in states for tensor in state.values()] + grads
    return np.concatenate([tensor.numpy().ravel() for tensor in tensors])


def retune(step, index):
    step.optimizer.param_groups[0].update(lr=0.1 / (index + 1), betas=(0.9 - index / 10, 0.99))


def reload(step, index):
    donor = make_step()
    for seed in range(index % 3):
        eager(donor, *batch(seed))
    step.model.load_state_dict(donor.model.state_dict())
    step.optimizer.load_state_dict(donor.optimizer.state_dict())


@pytest.mark.parametrize(
    ("change", "traces"),
    [
        (lambda step, index: None, 1),
        (retune, 1),
        (reload, 1),
        (lambda step, index: step.model.train(index % 2 == 0), 2),
        (lambda step, index: step.model[0].requires_grad_(index < 2), 2),
        (lambda step, index: index == 2 and step.optimizer.state.clear(), 2),
        (lambda step, index: index == 2 and step.optimizer.state.pop(step.model[0].weight), 2),
    ],
)
@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_it_trains_as_eager_does(change, traces, clip_norm):
    step, twin = make_step(clip_norm=clip_norm), make_step(clip_norm=clip_norm)
    for index in range(5):
        change(step, index), change(twin, index)
        x, y = batch()[0], batch(index)[1]
        assert step(x, y).item() == pytest.approx(eager(twin, x, y).item(), rel=1e-12)
        np.testing.assert_allclose(state_of(step), state_of(twin), rtol=1e-9, atol=1e-14)
    assert step.stats().traces == traces


def test_the_last_short_batch_gets_its_own_plan():
    step, twin = make_step(), make_step()
    for x, y in rg.batches(*batch(rows=10_000), batch_size=256):
        step(x, y), eager(twin, x, y)
    np.testing.assert_allclose(state_of(step), state_of(twin), rtol=1e-9, atol=1e-14)
    assert (step.stats().traces, step.stats().replays) == (2, 40)


def test_the_model_may_change_dtype():
    step = make_step()
    step(*batch())
    step.model.float()
    assert step(*batch()).dtype is rg.float32
    assert step.optimizer.state[step.model[0].weight]["exp_avg"].dtype is rg.float32


X, Y = batch()


@pytest.mark.parametrize(
    "labels", [Y.astype(np.int32), Y.astype(np.uint8), Y.tolist(), tuple(Y.tolist()), np.eye(4)[Y]]
)
def test_labels_of_any_kind_give_one_loss(labels):
    assert make_step()(X, labels).item() == pytest.approx(make_step()(X, Y).item(), rel=1e-14)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((X, np.full(8, 4)), IndexError),
        ((X, np.full(8, -1)), IndexError),
        ((X[:, :2], Y), ValueError),
        ((X, Y[:7]), ValueError),
        ((X[:0], Y[:0]), ValueError),
        (([[1.0, 2.0, 3.0], [1.0]], [0, 1]), ValueError),
        ((X.astype(np.int64), Y), TypeError),
        ((X.astype(complex), Y), TypeError),
        ((X, Y.astype(str)), TypeError),
        ((X,), TypeError),
        ((X * math.nan, Y), FloatingPointError),
    ],
)
@pytest.mark.parametrize("earlier", [0, 3])
def test_a_bad_batch_changes_nothing(arguments, error, earlier):
    step, twin = make_step(), make_step()
    for seed in range(earlier):
        step(*batch(seed)), twin(*batch(seed))
    with pytest.raises(error):
        step(*arguments)
    np.testing.assert_array_equal(state_of(step), state_of(twin))
    assert [step(X, Y).item(), step(X, Y).item()] == [twin(X, Y).item(), twin(X, Y).item()]


def test_a_nonfinite_step_may_be_skipped():
    step = make_step(on_nonfinite="skip")
    step(X, Y)
    before = state_of(step)
    assert math.isnan(step(X * math.inf, Y).item())
    assert step.skipped == 1
    np.testing.assert_array_equal(state_of(step), before)


def test_a_nonfinite_gradient_is_named():
    model = nn.Linear(3, 1, bias=False)
    step = rg.TrainStep(model, lambda out, _: out.abs().sqrt().sum(), optim.SGD(model.parameters()))
    with pytest.raises(FloatingPointError, match="gradient of weight"):
        step(X * 0, Y)


class Tracker(nn.Linear):
    def __init__(self):
        super().__init__(3, 4)
        self.register_buffer("energy", rg.zeros(()))
        self.register_buffer("floor", rg.tensor(-math.inf))

    def forward(self, x):
        self.energy += x.square().sum()
        return super().forward(x.tanh()).maximum(self.floor)


@pytest.mark.parametrize("make", [Tracker, lambda: nn.Sequential(nn.BatchNorm1d(3), Tracker())])
def test_a_nonfinite_running_statistic_is_named_and_changes_nothing(make):
    model = make()
    step = rg.TrainStep(model, F.cross_entropy, optim.SGD(model.parameters()))
    step(X, Y)
    before = state_of(step)
    with pytest.raises(FloatingPointError, match=r"running statistic (energy|0.running_var)"):
        step(X * 1e25, Y)
    np.testing.assert_array_equal(state_of(step), before)


def test_all_arguments_but_the_last_go_to_the_model():
    class Difference(nn.Linear):
        def forward(self, a, b):
            return super().forward(a - b)

    model = Difference(3, 4).double()
    expected = F.cross_entropy(model(X, X[::-1]), Y).item()
    step = rg.TrainStep(model, F.cross_entropy, optim.SGD(model.parameters()))
    assert step(X, X[::-1], Y).item() == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("options", [{"clip_norm": 0}, {"on_nonfinite": "ignore"}])
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        make_step(**options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s))])
def test_a_copy_trains_on_its_own(duplicate):
    step = make_step(clip_norm=1.0)
    step(X, Y)
    twin = duplicate(step)
    assert [step(X, Y).item(), step(X, Y).item()] == [twin(X, Y).item(), twin(X, Y).item()]
