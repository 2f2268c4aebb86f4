"""Gradients through the results of compiled functions, against those of eager mode."""

import copy
import gc
import threading

import numpy as np
import pytest

import replaygrad as rg
from op_table import ROWS
from op_table.check import leaves, objective
from replaygrad import nn
from replaygrad.nn import functional as F
from test_random_graphs import OPS


class Attends(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(11, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, dropout=0.2, batch_first=True)

    def forward(self, tokens):
        return self.block(self.table(tokens))


class Recurs(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(3, 5, 2, batch_first=True, dropout=0.3)

    def forward(self, x):
        return self.lstm(x)[0][:, -1]


class TwoHeads(nn.Module):
    def __init__(self):
        super().__init__()
        self.trunk, self.first, self.second = nn.Linear(4, 6), nn.Linear(6, 3), nn.Linear(6, 1)

    def forward(self, x):
        hidden = self.trunk(x).tanh()
        return self.first(hidden), self.second(hidden)


def mlp():
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 2))


def cnn():
    stem = nn.Conv2d(2, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU6(), nn.MaxPool2d(2)
    return nn.Sequential(
        *stem, nn.Dropout(), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64, 3)
    )


MODELS = {
    "mlp": (mlp, lambda: rg.randn(5, 4)),
    "cnn": (cnn, lambda: rg.randn(3, 2, 6, 6)),
    "large cnn": (cnn, lambda: rg.randn(8, 2, 32, 32)),
    "attention": (Attends, lambda: rg.randint(11, (3, 7))),
    "lstm": (Recurs, lambda: rg.randn(4, 6, 3)),
}


def assert_same(found, expected):
    if isinstance(expected, list | tuple):
        assert len(found) == len(expected)
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif expected is None:
        assert found is None
    else:
        np.testing.assert_allclose(found.numpy(), expected.numpy(), rtol=2e-4, atol=2e-5)


def assert_as_eager(make, script):
    """Runs `script(model, wrap)` on twins, where `wrap` compiles or does nothing."""
    model, outcomes = make(), []
    for wrap in (rg.compile, lambda function: function):
        twin = copy.deepcopy(model)
        rg.manual_seed(1)
        results = script(twin, wrap)
        grads = [parameter.grad for parameter in twin.parameters()]
        outcomes.append([results, grads, list(twin.state_dict().values())])
    assert_same(*outcomes)


def train(name, device):
    make, batch = MODELS[name]

    def script(model, wrap):
        optimizer, forward = rg.optim.SGD(model.parameters(), lr=0.05), wrap(model)
        for _ in range(3):
            optimizer.zero_grad()
            first, second = forward(batch().to(device)), forward(batch().to(device))
            (first.sin().mean() + (first * second).mean()).backward()
            optimizer.step()
        return first, second

    assert_as_eager(lambda: make().to(device), script)


@pytest.mark.parametrize("name", MODELS)
def test_a_compiled_model_trains_with_two_calls_outstanding(name):
    train(name, "cpu")


@pytest.mark.parametrize("seed", range(150))
def test_a_random_program_has_the_gradients_of_eager_mode(seed):
    generator = np.random.default_rng(seed)
    program = [
        (OPS[generator.integers(len(OPS))], *generator.integers(place + 3, size=2).tolist())
        for place in range(generator.integers(3, 12))
    ]
    seeded = generator.integers(2, size=(3, 3)).tolist()

    def script(model, wrap):
        state, x = rg.randn(5, 5).double(), rg.randn(5, 5).double().requires_grad_()

        @wrap
        def function(x):
            values = [x, model.weight, state.clone()]
            for op, left, right in program:
                values.append(op(values[left], values[right]))
            state.copy_(values[-1].detach().tanh())
            return values[-3:]

        total, carried = model.bias.sum(), x
        for flags in seeded:
            results = function(carried)
            carried = results[-1].tanh()
            total = total + sum(y.sin().sum() for y, on in zip(results, flags, strict=True) if on)
        total.backward()
        return total, state, x.grad

    assert_as_eager(lambda: nn.Linear(5, 5).double(), script)


@pytest.mark.parametrize("name", ROWS)
def test_each_op_has_the_gradient_of_eager_mode(name):
    row, outcomes = ROWS[name], []
    for wrap in (rg.compile, lambda function: function):
        inputs = leaves(rg, row.arrays("float64"))
        result = wrap(lambda *given: row.function(rg, *given))(*inputs)
        if result.requires_grad:
            objective(rg, result).backward()
        outcomes.append([result, *(tensor.grad for tensor in inputs)])
    assert_same(*outcomes)


def test_training_takes_one_trace_and_shows_its_backward_plan():
    model = rg.compile(mlp())
    optimizer = rg.optim.Adam(model.parameters())
    for _ in range(3):
        optimizer.zero_grad()
        model(np.ones((5, 4), np.float32)).sum().backward()
        optimizer.step()
    assert model.stats().traces == 1
    assert model.explain().count("backward graph") == 1


def test_arguments_of_every_kind_get_their_gradients():
    def script(model, wrap):
        leaf, other = rg.randn(4, 5, requires_grad=True), rg.randn(5, 4, requires_grad=True)
        function = wrap(lambda a, b, c, scale: model(a * b + c) * scale)
        for scale in (0.5, 2.0):
            function(leaf.T, other.exp(), other, scale).square().sum().backward()
        return leaf.grad, other.grad

    assert_as_eager(mlp, script)


def test_captured_results_and_views_get_their_gradients():
    def script(model, wrap):
        source = rg.randn(6, 4, requires_grad=True)
        computed, view = source.exp(), source[1:]
        view.register_hook(lambda grad: grad * 3)
        view.retain_grad()
        wrap(lambda: model(computed[1:] * view))().sum().backward()
        return source.grad, view.grad

    assert_as_eager(mlp, script)


def test_an_array_is_saved_as_it_was_at_the_call():
    def script(model, wrap):
        data = np.ones((5, 4), np.float32)
        result = wrap(model)(data)
        data *= 7
        result.sum().backward()

    assert_as_eager(mlp, script)


def test_calls_chain_through_time():
    def script(cell, wrap):
        step, state = wrap(cell), rg.zeros(2, 5)
        for x in rg.randn(20, 2, 3):
            state = step(x, state)
        state.sum().backward()

    assert_as_eager(lambda: nn.GRUCell(3, 5), script)


@pytest.mark.parametrize("heads", [[0], [1], [0, 1]])
def test_only_what_a_seeded_result_reaches_gets_a_gradient(heads):
    def script(model, wrap):
        results = wrap(model)(rg.randn(5, 4))
        sum(results[head].square().sum() for head in heads).backward()

    assert_as_eager(TwoHeads, script)


def test_an_unseeded_infinity_gives_no_nan():
    x = rg.zeros(3, requires_grad=True)
    rg.compile(lambda x: (x * 2, x.sqrt()))(x)[0].sum().backward()
    assert x.grad.tolist() == [2, 2, 2]


def test_results_that_share_nothing_are_freed_apart():
    def script(pair, wrap):
        optimizer = rg.optim.SGD(pair[0].parameters(), lr=0.1)
        first, second = wrap(lambda x: (pair[0](x).sum(), pair[1](x).sum()))(rg.randn(5, 4))
        first.backward()
        optimizer.step()
        second.backward()
        with pytest.raises(RuntimeError, match="freed"):
            first.backward()

    assert_as_eager(lambda: nn.ModuleList([mlp(), mlp()]), script)


def test_a_graph_is_freed_unless_it_is_retained():
    def script(model, wrap):
        first, second = wrap(model)(rg.randn(5, 4))
        first.sum().backward(retain_graph=True)
        rg.optim.SGD(model.first.parameters(), lr=0.1).step()
        second.sum().backward()
        with pytest.raises(RuntimeError, match="freed"):
            second.sum().backward()

    assert_as_eager(TwoHeads, script)


def test_grad_takes_only_what_it_is_asked_for():
    def script(model, wrap):
        x = rg.randn(5, 4, requires_grad=True)
        first, _ = wrap(model)(x)
        wanted = [x, model.trunk.bias, model.second.weight, first]
        return rg.autograd.grad(first.square().sum(), wanted, allow_unused=True)

    assert_as_eager(TwoHeads, script)


def test_a_hook_on_a_leaf_runs_once_on_the_whole_gradient():
    def script(model, wrap):
        seen, forward = [], wrap(model)
        model[0].weight.register_hook(lambda grad: seen.append(grad) or grad.clamp(-0.5, 0.5))
        (forward(rg.randn(5, 4)).sum() + forward(rg.randn(5, 4)).sum()).backward()
        return seen

    assert_as_eager(mlp, script)


class Reversed(rg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return -grad * ctx.saved_tensors[0]


def test_inner_hooks_and_custom_rules_are_compiled():
    def script(model, wrap):
        def function(x):
            hidden = model(x)
            hidden.register_hook(lambda grad: grad.clamp(-0.1, 0.1))
            return Reversed.apply(hidden)

        wrap(function)(rg.randn(5, 4)).sum().backward()

    assert_as_eager(mlp, script)


class Injects(rg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 1

    @staticmethod
    def backward(ctx, grad):
        return rg.ones(3)


@pytest.mark.parametrize("seeded", range(3))
def test_a_rule_that_ignores_its_gradient_counts_only_if_it_is_reached(seeded):
    def function(x):
        hooked = x * 3
        hooked.register_hook(lambda grad: rg.full((3,), 5.0))
        return x * 2, Injects.apply(x), hooked + 1

    x = rg.ones(3, requires_grad=True)
    rg.compile(function)(x)[seeded].sum().backward()
    assert x.grad.tolist() == [[2, 1, 15][seeded]] * 3


def test_a_gradient_taken_inside_is_differentiated_outside():
    def script(model, wrap):
        def slope(x):
            x.requires_grad_()
            return rg.autograd.grad(model(x).sum(), x, create_graph=True)[0]

        x = rg.randn(5, 4)
        wrap(slope)(x).square().sum().backward()
        return x.grad

    assert_as_eager(mlp, script)


def test_results_keep_their_places_on_the_tape():
    def script(model, wrap):
        def function(x):
            noise = rg.randn(5, 4, requires_grad=True)
            result = model(x + noise)
            result.retain_grad()
            return noise, result, result, model[0].bias

        noise, result, again, bias = wrap(function)(rg.randn(5, 4))
        (result.sum() + again.square().sum() + bias.sum()).backward()
        assert noise.is_leaf
        return noise.grad, result.grad

    assert_as_eager(mlp, script)


@pytest.mark.parametrize("changed", ["weight", "argument"])
def test_a_saved_tensor_that_is_changed_in_place_fails_backward(changed):
    for model in (mlp(), rg.compile(mlp())):
        x = rg.randn(5, 4)
        result = model(x)
        with rg.no_grad():
            (x if changed == "argument" else list(model.parameters())[2]).add_(1)
        with pytest.raises(RuntimeError, match="modified by an in-place"):
            result.sum().backward()
        assert all(parameter.grad is None for parameter in model.parameters())


def test_writes_that_eager_mode_allows_do_not_fail_backward():
    def script(model, wrap):
        x = rg.randn(5, 4)
        result = wrap(lambda x: model(x.clone()))(x)
        x.zero_()
        model[2].weight.data.mul_(2)
        result.mul_(3).sum().backward()

    assert_as_eager(mlp, script)


def test_state_that_the_function_overwrites_is_saved_as_it_was():
    def script(model, wrap):
        scale = rg.ones(2)

        def function(x):
            result = model(x) * scale.clone()
            scale.add_(1)
            return result

        forward = wrap(function)
        (forward(rg.randn(5, 4)) + forward(rg.randn(5, 4))).sum().backward()

    assert_as_eager(mlp, script)


def test_a_second_derivative_is_refused():
    x = rg.randn(5, 4, requires_grad=True)
    with pytest.raises(rg.TraceError, match="second derivative"):
        rg.autograd.grad(rg.compile(mlp())(x).sum(), x, create_graph=True)


def test_a_gradient_that_partly_flows_inside_is_refused():
    def function(x):
        hidden = x.exp()
        return hidden, hidden.square().sum()

    hidden, total = rg.compile(function)(rg.randn(3, requires_grad=True))
    with pytest.raises(rg.TraceError, match="comes from another result"):
        rg.autograd.grad(total, hidden)
    hidden.retain_grad()
    with pytest.raises(rg.TraceError, match="comes from another result"):
        total.backward()


def _raises(grad):
    raise KeyError("no such gradient")


KEPT = rg.zeros(3)


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        (_raises, "no such gradient"),
        (KEPT.copy_, "writes into a tensor from outside"),
        (lambda grad: grad + rg.randn(3), "draws random numbers"),
        (lambda grad: grad * float(grad.sum()), "no value"),
    ],
)
def test_a_backward_pass_that_cannot_be_traced_fails_only_when_it_is_run(hook, message):
    def function(x):
        doubled = x * 2
        doubled.register_hook(hook)
        return doubled + 1

    result = rg.compile(function)(rg.ones(3, requires_grad=True))
    assert result.tolist() == [3, 3, 3]
    assert KEPT.tolist() == [0, 0, 0]
    with pytest.raises(rg.TraceError, match=message):
        result.sum().backward()


def test_a_result_whose_saved_value_was_written_spoils_no_other():
    def script(model, wrap):
        def function(x):
            hidden = model[0](x)
            figure = hidden.square().mean()
            return model[2](hidden.relu_()), figure

        result, figure = wrap(function)(rg.randn(5, 4))
        with pytest.raises(RuntimeError, match="modified by an in-place"):
            figure.backward()
        result.sum().backward()
        return figure

    assert_as_eager(mlp, script)


def test_a_tensor_that_the_trace_adds_as_an_argument_gets_its_gradient():
    x, traced, passed = (rg.full((2,), value, requires_grad=True) for value in (2.0, 3.0, 4.0))

    def function(given):
        results = [given[0] * rg._core.add_tensor_argument(traced)]
        rg._core.prepare_backward(results)
        return results

    class Dispatcher(rg._core.Dispatcher):
        _lock = staticmethod(threading.RLock)

    def rebuild(tensors, state):
        return tensors[0], [(made.append, state)]

    plan, dispatcher, made = rg._core.trace([x], [], function), Dispatcher(), []
    parts = plan, (None, [x]), ([], []), ([], []), rebuild, None
    dispatcher._entries.append(rg._core.Entry(*parts, program=lambda _: ([passed], "effect")))
    dispatcher(x).sum().backward()
    assert (x.grad.tolist(), traced.grad, passed.grad.tolist()) == ([4, 4], None, [2, 2])
    assert made == ["effect"]


def test_a_backward_pass_that_was_traced_can_be_refused():
    def function(given):
        results = [given[0].exp()]
        rg._core.prepare_backward(results)
        rg._core.refuse_backward("a hook counts its calls")
        return results

    x = rg.zeros(2, requires_grad=True)
    plan = rg._core.trace([x], [], function)
    entry = rg._core.Entry(plan, (None, [x]), ([], []), ([], []), None, None)
    (result,) = rg._core.Dispatcher()._replay([entry], None, [x], [])
    assert result.tolist() == [1, 1]
    with pytest.raises(rg.TraceError, match="counts its calls"):
        result.sum().backward()


def test_saved_values_come_from_the_pool():
    model, x = rg.compile(mlp()), rg.randn(64, 4)
    counts = []
    for _ in range(6):
        model(x).sum().backward()
        counts.append(rg._core.pool_stats()[0])
    assert counts[3] == counts[5]


def test_the_result_of_a_whole_step_has_no_backward_pass():
    model = mlp()

    @rg.compile
    def step(x, y):
        loss = F.mse_loss(model(x), y)
        loss.backward(retain_graph=True)
        return loss

    with pytest.raises(rg.TraceError, match="ran backward"):
        step(rg.randn(5, 4), rg.randn(5, 2)).backward()


def test_numpy_still_takes_the_result_of_a_compiled_model():
    result = rg.compile(mlp())(rg.randn(5, 4))
    assert np.asarray(result.softmax(1)).shape == (5, 2)


def test_a_result_outlives_its_function():
    def script(model, wrap):
        result = wrap(model)(rg.randn(5, 4))
        gc.collect()
        result.sum().backward()

    assert_as_eager(mlp, script)


def test_grad_with_respect_to_captured_tensors_that_are_not_leaves():
    def script(model, wrap):
        x, t = (rg.randn(5, 2, requires_grad=True).exp() for _ in range(2))

        def slopes():
            total = model(rg.cat([x, t], 1)).sum()
            return rg.autograd.grad(total, [x, t, model[0].weight])

        function = wrap(slopes)
        return function(), function()

    assert_as_eager(mlp, script)


def test_grad_through_a_history_from_outside_is_refused_on_any_call():
    x = rg.randn(3, requires_grad=True).exp()
    slope = rg.compile(lambda other: rg.autograd.grad((x * other).sum(), x)[0])
    apart = rg.randn(3, requires_grad=True).exp()
    assert_same(slope(apart), apart)
    with pytest.raises(rg.TraceError, match="computed outside"):
        slope(x.sin())


def test_a_hook_inside_and_an_observer_outside_are_refused_together():
    def reverse(x):
        y = x * 2
        y.register_hook(lambda grad: -grad)
        return y

    x, compiled = rg.ones(2, requires_grad=True), rg.compile(reverse)
    compiled(x).sum().backward()
    assert x.grad.tolist() == [-2, -2]
    y = compiled(x)
    y.retain_grad()
    with pytest.raises(rg.TraceError, match="from a hook"):
        y.sum().backward()


def test_a_weight_that_trains_is_not_kept_packed():
    model = rg.nn.Sequential(rg.nn.Linear(784, 128), rg.nn.Linear(128, 512))
    compiled = rg.compile(model)
    model[0].requires_grad_(False)
    compiled(rg.ones(32, 784))
    assert compiled.explain().count("is kept packed") == 1
