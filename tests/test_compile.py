"""Arguments, results, effects and plans of compiled functions, against their eager twins."""

import copy
import gc
import math
import weakref
from collections import namedtuple

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

Pair = namedtuple("Pair", "left right")


def data(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def assert_close(found, expected):
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=1e-12, atol=1e-14)


def test_results_are_snapshots():
    total = rg.compile(lambda x: x.sum())
    results = [total(np.full(2, value)) for value in (1.0, 2.0, 3.0)]
    assert [result.item() for result in results] == [2, 4, 6]
    state = rg.zeros(1)
    bump = rg.compile(lambda: state.add_(1))
    assert [result.item() for result in [bump(), bump(), bump()]] == [1, 2, 3]


def test_arguments_and_results_may_be_nested():
    @rg.compile
    def function(batch, *, scale):
        return {"sum": batch["x"] + batch["pair"].left, "rest": [Pair(scale * 2, None), "text", 3]}

    for value in (1.0, 2.0):
        result = function({"x": np.full(1, value), "pair": Pair(rg.ones(1), 5)}, scale=value)
        assert result["sum"].item() == value + 1
        assert result["rest"] == [Pair(2 * value, None), "text", 3]
    assert function.stats().traces == 1


def test_repeated_keyword_and_nested_calls():
    inner = rg.compile(lambda a, b: a - 2 * b)
    outer = rg.compile(lambda a, b: inner(b=b, a=a) + 1)
    x, y = rg.tensor(1.0), rg.tensor(5.0)
    results = [inner(x, x), inner(x, y), inner(b=x, a=y), outer(x, x), outer(x, y)]
    assert [result.item() for result in results] == [-1, -9, 3, 0, -8]


def test_a_method_uses_each_instances_weights():
    class Net(nn.Linear):
        @rg.compile
        def predict(self, x):
            return self(x)

    nets, x = [Net(3, 2).double(), Net(3, 2).double()], data(4, 3)
    for net in nets * 2:
        assert_close(net.predict(x), net(x))
    assert Net.predict.stats().traces == 2


@pytest.mark.parametrize(
    ("function", "traces"),
    [
        (lambda x, c: x * c, 1),
        (lambda x, c: x * (1 - c) ** 2 / 3 + abs(-c), 1),
        (lambda x, c: x.clamp(max=c) + rg.full((3,), c) + rg.tensor(c), 1),
        (lambda x, c: x * c if c else x, 2),
        (lambda x, c: x if c > 0.3 else -x, 2),
        (lambda x, c: x * math.sqrt(c), 1),
        (lambda x, c: x * float(np.exp(c)), 1),
        (lambda x, c: x * float(np.interp(c, [0, 1], [1, 2])), 3),
        (lambda x, c: x * float(str(c)), 3),
        (lambda x, c: x * copy.deepcopy(c), 1),
        (lambda x, c: x * max(c, 0.25), 1),
    ],
)
@pytest.mark.parametrize("dtype", [rg.float32, rg.float64])
def test_a_float_is_an_input_until_python_reads_it(function, traces, dtype):
    compiled, x = rg.compile(function), rg.tensor([1, 0, 2], dtype=dtype)
    for value in (0.5, 1 / 3, 0.0, 0.5):
        found, expected = compiled(x, value), function(x, value)
        assert found.dtype is expected.dtype
        tolerance = 1e-6 if dtype is rg.float32 else 1e-14
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=tolerance)
    assert compiled.stats().traces == traces


def test_plain_values_select_a_plan():
    compiled = rg.compile(lambda x, value: x * len(repr(value)))
    values = [1, True, "1", None, 100]
    assert [compiled(np.ones(1), value).item() for value in values * 2] == [1, 4, 3, 4, 3] * 2
    assert compiled.stats().traces == 5


@pytest.mark.parametrize(
    "array",
    [data(4, 4)[:, 1], data(4)[::-1], data(4).astype(">f8"), np.broadcast_to(1.5, 4)],
)
def test_any_layout_shares_one_plan(array):
    compiled = rg.compile(lambda x: x * 2)
    compiled(np.zeros(4))
    np.testing.assert_array_equal(compiled(array).numpy(), array * 2)
    assert compiled.stats().traces == 1


def test_masks_differ_then_repeat_and_match_eager():
    def mask():
        return rg.rand(64) < 0.5

    compiled, runs = rg.compile(mask), []
    for function in (compiled, compiled, mask):
        rg.manual_seed(1)
        runs.append([function().tolist(), function().tolist()])
    assert runs[0][0] != runs[0][1]
    assert runs[0] == runs[1] == runs[2]
    assert compiled.stats().traces == 1


def swap_rows(state, x):
    old = state[0].clone()
    state[0] = state[1]
    state[1] = old + x[0]


def write_through_a_view(state, x):
    view = state.T[1]
    view.mul_(x[0])
    state.add_(1)
    return view * 1


WRITES = [
    swap_rows,
    write_through_a_view,
    lambda state, x: state.__setitem__(x > 0, 0),
    lambda state, x: state.copy_(state.T + x),
    lambda state, x: state.data.sub_(x).view(-1)[::2].clamp_(-0.5, 0.5),
    lambda state, x: x.mul_(2) + state.add_(x),
    lambda state, x: x[0].zero_() + state,
]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("sharing", ["captured", "passed", "passed twice", "view of captured"])
def test_in_place_writes_match_eager(write, sharing):
    def run(wrap):
        state, seen = rg.tensor(data(3, 3)), []
        function = wrap(write if "passed" in sharing else lambda _, x: write(state, x))
        for seed in range(3):
            shared = {"passed twice": state, "view of captured": state[:]}
            x = shared.get(sharing, rg.tensor(data(3, 3, seed=seed)))
            result = function(state if "passed" in sharing else None, x)
            seen += [tensor.clone() for tensor in (state, x, result) if tensor is not None]
        return seen

    for found, expected in zip(run(rg.compile), run(lambda f: f), strict=True):
        assert_close(found, expected)


def test_gradients_accumulate_until_cleared():
    def run(wrap):
        rg.manual_seed(0)
        model, seen = nn.Linear(3, 2).double(), []
        optimizer = optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
        accumulate = wrap(lambda x: model(x).square().sum().backward())
        update = wrap(optimizer.step)
        for seed in range(9):
            x = rg.tensor(data(4, 3, seed=seed), requires_grad=True)
            accumulate(x)
            seen += [x.grad, model.weight.grad.clone(), model.weight.detach().clone()]
            if seed % 3 == 2:
                update()
                optimizer.zero_grad(set_to_none=seed == 2)
        return seen

    for found, expected in zip(run(rg.compile), run(lambda f: f), strict=True):
        assert_close(found, expected)


def test_second_derivative():
    @rg.compile
    def second(x):
        (x**4).sum().backward(create_graph=True)
        first, x.grad = x.grad, None
        first.sum().backward()
        return x.grad

    assert second(rg.tensor([0.5, 1.5, 2.5], requires_grad=True)).tolist() == [3, 27, 75]


def test_a_failed_call_leaves_buffers_and_the_random_state():
    total = rg.zeros(1, 4)

    @rg.compile
    def function(labels):
        return F.cross_entropy(total.add_(rg.rand(1, 4)), labels)

    function(np.array([3]))
    before = total.tolist(), rg.get_rng_state().tolist()
    with pytest.raises(IndexError):
        function(np.array([4]))
    assert (total.tolist(), rg.get_rng_state().tolist()) == before


def test_stats_and_explain():
    model = nn.Sequential(nn.Linear(3, 8), nn.ReLU(), nn.Linear(8, 2))
    compiled = rg.compile(model)
    assert (compiled.stats().traces, compiled.explain()) == (0, "not traced yet")
    with rg.no_grad():
        for rows in (4, 4, 5, 4):
            compiled(data(rows, 3))
        model.eval()
        compiled(data(4, 3))
    stats, text = compiled.stats(), compiled.explain()
    assert (stats.traces, stats.replays) == (3, 5)
    assert sum(stats.instructions.values()) >= 2
    assert 0 < stats.buffers <= stats.allocations
    assert 0 < stats.arena_bytes <= stats.unpooled_bytes
    assert all(part in text for part in ("the first call", "input 0 is now", "training changed"))


def test_frequent_tracing_warns_once_and_the_cache_is_bounded():
    compiled = rg.compile(lambda x, count: x + count)
    with pytest.warns(UserWarning, match="argument 1 is now") as caught:
        assert [compiled(np.zeros(1), count).item() for count in range(140)] == list(range(140))
    assert [warning.filename for warning in caught] == [__file__]
    compiled(np.zeros(1), 139), compiled(np.zeros(1), 0)
    assert compiled.stats().traces == 141


def test_a_model_that_holds_its_step_is_collected():
    model = nn.Linear(3, 2)
    model.step = rg.TrainStep(model, F.mse_loss, optim.Adam(model.parameters()))
    model.step(data(4, 3), data(4, 2))
    references = weakref.ref(model), weakref.ref(model.step)
    del model
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_copy_of_a_compiled_module_has_its_own_weights():
    model, x = nn.Sequential(rg.compile(nn.Linear(3, 2).double())), data(4, 3)
    expected = model(x)
    twin = copy.deepcopy(model)
    model[0].weight.data.zero_()
    assert_close(twin(x), expected)


def test_new_contents_of_a_captured_tensor_and_a_scheduler_need_no_trace():
    weight, scale = nn.Parameter(rg.zeros(())), rg.ones(())
    optimizer = optim.SGD([weight], lr=1.0)
    scheduler = optim.lr_scheduler.ExponentialLR(optimizer, 0.5)

    @rg.compile
    def step():
        optimizer.zero_grad()
        (weight * scale).backward()
        optimizer.step()

    for value in (1.0, 4.0, 16.0):
        scale.fill_(value)
        step()
        scheduler.step()
    assert (weight.item(), step.stats().traces) == (-7, 1)


def test_the_cache_is_bounded_in_bytes(monkeypatch):
    monkeypatch.setattr("replaygrad._compile.compiled.MAX_HELD_BYTES", 200_000)
    compiled = rg.compile(lambda x, seed: x + data(10_000, seed=seed))
    for seed in (0, 1, 2, 1, 0):
        assert_close(compiled(np.zeros(1), seed), rg.tensor(data(10_000, seed=seed)))
    assert compiled.stats().traces == 4


def test_the_bound_counts_the_graphs_of_long_loops(monkeypatch):
    monkeypatch.setattr("replaygrad._compile.compiled.MAX_HELD_BYTES", 1 << 20)

    @rg.compile
    def powers(x, count):
        for _ in range(count):
            x = x @ x
        return x

    for count in (2, 3, 2, 1000, 1001, 1000, 1002, 1001):
        assert_close(powers(rg.eye(2), count), rg.eye(2))
    assert powers.stats().traces == 6


def test_other_side_effects_happen_only_while_tracing(capsys):
    compiled = rg.compile(lambda x: print("traced") or x + 1)
    assert [compiled(np.zeros(1)).item() for _ in range(3)] == [1, 1, 1]
    assert capsys.readouterr().out == "traced\n"


def test_a_python_constant_keeps_float64_precision():
    assert rg.compile(lambda x: x * (1 / 3))(np.ones(1)).item() == 1 / 3


def test_rewritten_negations_and_squares_keep_signed_zeros_and_range():
    x = rg.tensor([1.0, -1.0])
    assert rg.compile(lambda x: 1 / (-x).sum())(x).item() == float("inf")

    small = rg.tensor([1e-3], requires_grad=True)
    rg.compile(lambda seed: (small * small).backward(seed))(rg.tensor([3e38]))
    assert small.grad.item() == pytest.approx(6e35)
