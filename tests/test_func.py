"""The function transforms: compiled as eager, against plain formulas, and what they refuse."""

import numpy as np
import pytest

import replaygrad as rg
from func_programs import PROGRAMS, assert_same, detached, mlp, normal, two_calls
from replaygrad import func, nn
from replaygrad.autograd import functional


def close(found, expected):
    assert_same(found.detach().numpy(), np.asarray(expected), 1e-12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_equals_eager(name):
    assert_same(two_calls(rg, name, rg.compile), two_calls(rg, name))


def test_derivatives_of_a_quadratic_form():
    a, x = normal(rg, 3, 3), normal(rg, 3)
    both = (a + a.T).numpy()

    def form(x):
        return x @ a @ x

    close(func.grad(form)(x), both @ x.numpy())
    close(func.hessian(form)(x), both)
    close(func.jacfwd(lambda x: a @ x)(x), a.numpy())
    close(functional.hvp(form, x, x)[1], both @ x.numpy())
    close(func.linearize(func.grad(form), x)[1](a[0]), both @ a[0].numpy())


def test_a_shared_weight_gets_its_gradient_from_one_product():
    model, x = mlp(rg, 16, 16, 1), normal(rg, 100, 16)

    def gradients(forward):
        step = rg.compile(lambda: rg.autograd.grad(forward(x).square().sum(), model[0].weight))
        return step()[0], step.explain()

    (found, listing), (expected, _) = gradients(rg.vmap(model)), gradients(model)
    close(found, expected.numpy())
    assert "100, 16, 16" not in listing


@pytest.mark.parametrize("wrap", [lambda function: function, rg.compile])
@pytest.mark.parametrize(
    "draw",
    [
        lambda x: rg.rand(3),
        lambda x: rg.randn_like(x),
        lambda x: rg.randint(1 << 30, (3,)),
        lambda x: rg.randperm(40),
        lambda x: rg.empty(5).uniform_(),
        lambda x: nn.functional.dropout(x),
        lambda x: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=0.5),
    ],
)
def test_examples_draw_the_same_or_their_own_numbers(wrap, draw):
    def distinct(outer, inner, **more):
        rg.manual_seed(0)
        twice = rg.vmap(lambda x: (draw(x), draw(x)), randomness=inner, **more)
        draws = rg.stack(wrap(rg.vmap(twice, randomness=outer))(rg.ones(2, 3, 9, 9)))
        return len(np.unique(draws.numpy().reshape(12, -1), axis=0))

    assert distinct("different", "different") == 12
    assert distinct("same", "different") == 6
    assert distinct("different", "same") == distinct("different", "same", chunk_size=2) == 4
    with pytest.raises(ValueError, match="randomness='different'"):
        distinct("same", "error")


def test_different_draws_are_those_of_a_loop():
    rg.manual_seed(1)
    expected = rg.stack([rg.rand(3) for _ in range(5)])
    rg.manual_seed(1)
    found = rg.vmap(lambda x: rg.rand(3), randomness="different")(rg.ones(4))
    assert rg.cat([found, rg.rand(1, 3)]).equal(expected)


def test_a_tensor_made_inside_takes_each_examples_values():
    def filled(x, weight):
        out = rg.zeros(3, dtype=rg.float64) + weight
        view = out[1:]
        out[0] = x.sum()
        view.mul_(x)
        out[2] = weight * weight
        return out

    x, weight = normal(rg, 4, 2).requires_grad_(), normal(rg).requires_grad_()
    found = rg.vmap(filled, (0, None))(x, weight)
    expected = rg.stack([filled(row, weight) for row in x])
    close(found, expected.detach().numpy())
    grads = (rg.autograd.grad(each.sin().sum(), (x, weight)) for each in (found, expected))
    for ours, looped in zip(*grads, strict=True):
        close(ours, looped.numpy())


def test_a_write_into_an_example_reaches_the_batch():
    x = rg.zeros(2, 5)
    rg.vmap(lambda column, value: column.add_(value), (1, 0), chunk_size=2)(x, rg.arange(5.0))
    assert x.tolist() == [[0, 1, 2, 3, 4]] * 2


def test_hooks_and_custom_rules_run_for_each_example_after_the_map_has_returned():
    class First(rg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x[0].clone()

        @staticmethod
        def backward(ctx, grad):
            whole = rg.zeros(2)
            whole[0] = grad
            return whole

    def function(x):
        y = x * 1
        y.register_hook(lambda grad: grad / grad.norm())
        return First.apply(y)

    x = rg.ones(3, 2, requires_grad=True)
    rg.vmap(function)(x).backward(rg.tensor([2.0, -3.0, 4.0]))
    assert x.grad.tolist() == [[1, 0], [-1, 0], [1, 0]]


def test_shared_tensors_can_be_read_and_large_ones_are_fused():
    def function(x, w):
        return nn.functional.gelu(x * w).softmax(0).square().sum() if w.sum() > 0 else x.sum()

    x, w = normal(rg, 2, 1 << 17), rg.ones(1 << 17, dtype=rg.float64)
    expected = rg.stack([func.grad(function, 1)(row, w) for row in x])
    close(rg.vmap(func.grad(function, 1), (0, None))(x, w), expected.numpy())


def test_a_compiled_function_runs_its_python_under_a_transform():
    cube, x = rg.compile(lambda x: (x**3).sum()), normal(rg, 4, 2)
    cube(x[0])
    close(rg.vmap(func.hessian(cube))(x), (6 * x).diag_embed().numpy())
    assert cube.stats().traces == 1


def test_a_plan_sees_a_change_behind_a_transform_from_outside():
    settings = {"scale": 2.0}
    step = rg.compile(rg.vmap(func.grad(lambda x: x * x * settings["scale"])))
    for settings["scale"] in (2.0, 3.0, 4.0):
        assert step(rg.ones(2)).tolist() == [2 * settings["scale"]] * 2


@pytest.mark.parametrize("transform", [func.grad, lambda f: rg.vmap(func.grad(f), (None, 0))])
def test_a_plan_sees_a_change_in_a_dict_that_a_transform_is_given(transform):
    weights, x = {"w": rg.ones(())}, rg.ones(1)
    slopes = transform(lambda weights, x: (weights["w"] ** 2 * x).sum())
    step = rg.compile(lambda x: slopes(weights, x)["w"])
    for value in range(4):
        weights["w"] = rg.tensor(float(value))
        assert step(x).item() == 2 * value


def test_an_example_on_numpys_memory_is_a_snapshot():
    def doubled(row, weight):
        return row.clone(), row.mul_(weight)

    x, weight = rg.from_numpy(np.ones((3, 2), "f")), rg.full((2,), 5.0, requires_grad=True)
    old, new = rg.vmap(doubled, (0, None))(x, weight)
    new.sum().backward()
    assert (old.unique().item(), x.unique().item(), weight.grad.tolist()) == (1, 5, [3, 3])


def test_the_librarys_own_no_grad_stops_no_tangent():
    layer = nn.utils.parametrizations.spectral_norm(nn.Linear(3, 2).double())
    slopes = func.jacfwd(layer)(normal(rg, 3))
    close(slopes, layer.eval().weight.detach().numpy())


def test_a_batch_may_be_empty_or_large():
    assert rg.vmap(nn.functional.conv2d)(rg.ones(0, 1, 3, 3), rg.ones(0, 2, 1, 2, 2)).shape == (
        0,
        2,
        2,
        2,
    )
    counts = rg.vmap(rg.poisson, randomness="different")(rg.full((2, 5000), 3.0))
    np.testing.assert_allclose(counts.mean(1).numpy(), 3, atol=0.15)


def test_functional_call_restores_the_module_and_hands_back_new_buffers():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(2, 2)
            self.register_buffer("calls", rg.zeros(()))

        def forward(self, x):
            self.calls = self.calls + 1
            return self.layer(x)

    model = Counting()
    before, buffers = dict(model.named_parameters()), {"calls": rg.tensor(5.0)}
    weights = {"layer.weight": rg.eye(2), "layer.bias": rg.ones(2)}
    assert func.functional_call(model, (weights, buffers), rg.ones(2)).tolist() == [2, 2]
    with pytest.raises(ValueError, match="last size"):
        func.functional_call(model, (weights, buffers), rg.ones(3))
    assert all(x is before[name] for name, x in model.named_parameters())
    assert (model.calls.item(), buffers["calls"].item()) == (0, 6)
    step = rg.compile(lambda x: func.functional_call(model, (weights, buffers), x))
    assert [step(rg.ones(2)).tolist() for _ in range(3)] == [[2, 2]] * 3
    assert (model.calls.item(), buffers["calls"].item()) == (0, 9)


def test_batch_norm_can_be_freed_of_its_buffers():
    model, x = nn.BatchNorm1d(2).double(), normal(rg, 3, 4, 2)
    with pytest.raises(ValueError, match="track_running_stats=False"):
        rg.vmap(model)(x)
    found = rg.vmap(func.replace_all_batch_norm_modules_(model))(x)
    close(found, rg.stack([model(each) for each in x]).detach().numpy())


class ByNumPy(rg.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x * 2

    @staticmethod
    def backward(ctx, grad):
        return rg.tensor(grad.numpy() * 2)


def escaped(x):
    kept = []
    rg.vmap(lambda row: kept.append(row) or row)(x)
    return kept[0]


def shared_gradient(x):
    weight = rg.ones(2, requires_grad=True)
    return rg.vmap(lambda row: rg.autograd.grad(row @ weight, weight))(x)


def normalized(x):
    with rg.no_grad():
        norm = x.norm()
    return x / norm


def batched_through_a_plan(x):
    leaf = x[0].clone().requires_grad_()
    return rg.autograd.grad(rg.compile(rg.sin)(leaf), leaf, x, is_grads_batched=True)


def with_weights(x, **changes):
    return func.functional_call(model := nn.Linear(2, 2), detached(model) | changes, x, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "text"),
    [
        (lambda x: rg.vmap(rg.add)(x, x.T), ValueError, r"sizes \[3, 2\]"),
        (lambda x: rg.vmap(rg.add, (0,))(x, x), ValueError, "arguments have 2"),
        (lambda x: rg.vmap(rg.add)(x, 2), ValueError, "is int, and no tensor"),
        (lambda x: rg.vmap(rg.neg, 2)(x), ValueError, "dimension 2 of a tensor that has 2"),
        (lambda x: rg.vmap(rg.neg, None)(x), ValueError, "needs a tensor to map"),
        (lambda x: rg.vmap(rg.neg, 0, None)(x), ValueError, "differs between the examples"),
        (lambda x: rg.vmap(lambda row: 1)(x), ValueError, "must return tensors, not int"),
        (lambda x: rg.vmap(rg.neg, randomness="any"), ValueError, "randomness is one of"),
        (lambda x: rg.vmap(lambda row: row @ x)(x), ValueError, r"shapes \(2,\) and \(3, 2\)"),
        (lambda x: rg.vmap(lambda row: row * row[0].item())(x), rg.TraceError, "use where"),
        (lambda x: rg.vmap(lambda row: row[row > 0])(x), rg.TraceError, "use where"),
        (lambda x: rg.vmap(lambda i: x[i])(rg.tensor([0, 3])), IndexError, "index 3 is out"),
        (lambda x: rg.vmap(x.add_)(x), ValueError, "that the examples share"),
        (lambda x: rg.compile(lambda: rg.vmap(x.add_)(x))(), ValueError, "that the examples share"),
        (lambda x: rg.vmap(rg.Tensor.backward)(x[0].requires_grad_()), RuntimeError, "func.grad"),
        (
            lambda x: rg.vmap(lambda row: x.clone().requires_grad_().data.add_(row))(x),
            ValueError,
            "examples share",
        ),
        (func.jacfwd(normalized), RuntimeError, "uses no_grad"),
        (rg.compile(func.hessian(normalized)), RuntimeError, "uses no_grad"),
        (func.jacfwd(rg.no_grad()(lambda x: x.sin())), RuntimeError, "uses no_grad"),
        (batched_through_a_plan, rg.TraceError, "use func.jacrev"),
        (lambda x: rg.vmap(rg.Tensor.add_)(x, x), ValueError, "shares its memory"),
        (
            lambda x: rg.vmap(lambda row: setattr(row, "data", row * 2))(x),
            ValueError,
            "cannot be replaced",
        ),
        (
            lambda x: functional.jacobian(lambda a, b: (-a, -b), (x, x), strict=True),
            RuntimeError,
            "strict=False",
        ),
        (shared_gradient, RuntimeError, "would be their sum"),
        (lambda x: escaped(x).numpy(), rg.TraceError, "no value outside"),
        (lambda x: rg.compile(rg.neg)(escaped(x)), rg.TraceError, "no value outside"),
        (lambda x: rg.compile(escaped(x).neg)(), rg.TraceError, "no value outside"),
        (lambda x: func.grad(rg.neg)(x), ValueError, r"not shape \(3, 2\)"),
        (lambda x: func.grad(rg.sum)(x.long()), TypeError, "one is a tensor of .*int64"),
        (lambda x: func.grad(rg.sum, 1)(x), ValueError, "has 1 positional"),
        (lambda x: func.grad(rg.sum, has_aux=True)(x), ValueError, r"\(result, aux\)"),
        (lambda x: func.jvp(rg.neg, x, x), TypeError, "must be tuples"),
        (lambda x: func.jvp(rg.neg, (x,), (x[0],)), ValueError, "must have those of the arguments"),
        (lambda x: func.jvp(ByNumPy.apply, (x,), (x,)), RuntimeError, "ByNumPy.backward"),
        (lambda x: func.vjp(rg.neg, x)[1]({"a": x}), ValueError, "nested as the results are"),
        (lambda x: functional.jacobian(lambda y: x, x, strict=True), RuntimeError, "strict=False"),
        (lambda x: functional.vjp(rg.neg, x), ValueError, "pass v"),
        (lambda x: functional.hessian(rg.neg, x), ValueError, "one element"),
        (lambda x: with_weights(x, gain=x), ValueError, r"\['gain'\] are unexpected"),
        (lambda x: func.stack_module_state([nn.ReLU(), nn.Tanh()]), ValueError, "one class"),
    ],
)
def test_a_wrong_use_is_refused_and_changes_nothing(call, error, text):
    x = rg.ones(3, 2)
    with pytest.raises(error, match=text):
        call(x)
    assert x.tolist() == [[1, 1]] * 3
    assert rg.rand(1).shape == (1,)
