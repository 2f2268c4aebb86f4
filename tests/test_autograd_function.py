"""Functions with a gradient of the user's own."""

import gc
import weakref

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import autograd
from replaygrad.autograd import Function
from replaygrad.autograd.function import once_differentiable

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
X = np.array([0.5, -1.5])


def leaf(values=X):
    return rg.tensor(values, requires_grad=True)


def custom(forward, backward):
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Custom", (Function,), methods).apply


class Exp(Function):
    @staticmethod
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(result)
        return result

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0]


class Power(Function):
    @staticmethod
    def forward(x, power=3):
        return x**power

    @staticmethod
    def setup_context(ctx, inputs, output):
        x, ctx.power = inputs
        ctx.save_for_backward(None, x)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.power * ctx.saved_tensors[1] ** (ctx.power - 1), None


class Pair(Function):
    """The product and the sum of two tensors, among other results."""

    @staticmethod
    def forward(ctx, a, label, b):
        ctx.save_for_backward(a, b)
        size = a.abs()
        ctx.mark_non_differentiable(size)
        return a * b, label, size, a > 0, a + b

    @staticmethod
    def backward(ctx, of_product, of_label, of_size, of_sign, of_sum):
        a, b = ctx.saved_tensors
        of_b = of_product * a + of_sum if ctx.needs_input_grad[2] else None
        return of_product * b + of_sum + of_size, None, of_b


class Reverse(Function):
    @staticmethod
    def forward(ctx, x, strength):
        ctx.strength = strength
        return x

    @staticmethod
    def backward(ctx, grad):
        return -ctx.strength * grad, None


class Recompute(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        is_twice = rg.is_grad_enabled()
        with rg.enable_grad():
            return autograd.grad(x.sin(), x, grad, create_graph=is_twice)


class ExpInPlace(Exp):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x.copy_(x.exp()))
        ctx.save_for_backward(x)
        return x


def changed_in_place(x):
    copy = x.clone()
    assert ExpInPlace.apply(copy) is copy
    return copy


@modes
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (Exp.apply, [np.exp(X)] * 3),
        (changed_in_place, [np.exp(X)] * 3),
        (Power.apply, [X**3, 3 * X**2, 6 * X]),
        (lambda x: Power.apply(x, power=2), [X**2, 2 * X, [2, 2]]),
        (lambda x: Pair.apply(x, "", x)[0], [X**2, 2 * X, [2, 2]]),
        (Recompute.apply, [np.sin(X), np.cos(X), -np.sin(X)]),
    ],
)
def test_value_and_two_derivatives(wrap, function, expected):
    def derivatives(x):
        value = function(x)
        (once,) = autograd.grad(value.sum(), x, retain_graph=True)
        (first,) = autograd.grad(value.sum(), x, create_graph=True)
        return value, first, autograd.grad(first.sum(), x)[0], once

    found = [each.numpy() for each in wrap(derivatives)(leaf())]
    np.testing.assert_allclose(found, [*expected, expected[1]], rtol=1e-14)


def test_several_results_of_mixed_kinds():
    inputs = leaf(), "label", leaf(np.array([[2.0], [3.0]]))
    product, label, size, sign, total = Pair.apply(*inputs)
    assert [each.requires_grad for each in (product, size, sign, total)] == [1, 0, 0, 1]
    assert label == "label"
    for function in (autograd.gradcheck, autograd.gradgradcheck):
        assert function(Pair.apply, (leaf(), "", leaf(X + 1)))
        assert function(Pair.apply, (leaf(), "", rg.tensor(X)))


@modes
def test_a_forward_may_return_its_input_and_take_a_changing_float(wrap):
    x = leaf()

    @wrap
    def step(strength):
        x.grad = None
        (Reverse.apply(x, strength) * 2 + x).sum().backward()

    for strength in (0.25, 3.0):
        step(strength)
        assert x.grad.tolist() == [1 - 2 * strength] * 2
    assert x.is_leaf
    assert wrap is not rg.compile or step.stats().traces == 1


def test_state_that_backward_reads_is_guarded():
    settings = {"scale": 2}
    function = custom(lambda ctx, x: x * 1, lambda ctx, grad: grad * settings["scale"])
    step = rg.compile(lambda x: autograd.grad(function(x).sum(), x)[0])
    assert step(leaf()).tolist() == [2, 2]
    settings["scale"] = 5
    assert step(leaf()).tolist() == [5, 5]


def test_no_history_is_made_when_none_is_needed():
    with rg.no_grad():
        assert not Reverse.apply(leaf(), 1.0).requires_grad
    assert not Exp.apply(rg.tensor(X)).requires_grad


@pytest.mark.parametrize(("materializes", "expected"), [(True, [0, 0]), (False, None)])
def test_an_unused_result_gets_zeros_or_none(materializes, expected):
    seen = []

    def forward(ctx, x):
        ctx.set_materialize_grads(materializes)
        return x * 1, x * 2

    def backward(ctx, first, second):
        seen.append(None if first is None else first.tolist())
        return second

    custom(forward, backward)(leaf())[1].sum().backward()
    assert seen == [expected]


def test_a_graph_made_in_forward_can_be_walked_in_backward():
    def forward(ctx, x):
        with rg.enable_grad():
            inner = x.detach().requires_grad_()
            result = inner**3
        ctx.save_for_backward(inner, result)
        return result

    def backward(ctx, grad):
        return autograd.grad(ctx.saved_tensors[1], ctx.saved_tensors[0], grad)

    x = leaf()
    custom(forward, backward)(x).sum().backward()
    np.testing.assert_allclose(x.grad.numpy(), 3 * X**2, rtol=1e-15)


@modes
@pytest.mark.parametrize("saved", ["input", "output", "other"])
def test_a_write_to_a_saved_tensor_is_an_error(wrap, saved):
    def step(x):
        source, other = x * 1, rg.ones(2) * x.detach()

        def forward(ctx, x):
            result = x * 2
            ctx.save_for_backward({"input": x, "output": result, "other": other}[saved])
            return result

        result = custom(forward, lambda ctx, grad: grad * ctx.saved_tensors[0])(source)
        {"input": source, "output": result, "other": other}[saved].add_(1)
        result.sum().backward()

    with pytest.raises(RuntimeError, match="in-place"):
        wrap(step)(leaf())


@modes
@pytest.mark.parametrize("where", ["forward", "backward"])
def test_the_users_exception_comes_through(wrap, where):
    class OwnError(Exception):
        pass

    def fail(ctx, x):
        raise OwnError(where)

    function = custom(fail if where == "forward" else lambda ctx, x: x * 1, fail)
    with pytest.raises(OwnError, match=f"^{where}$") as caught:
        wrap(lambda x: function(x).sum().backward())(leaf())
    assert caught.traceback[-1].name == "fail"
    assert rg.is_grad_enabled()


@pytest.mark.parametrize(
    ("backward", "error", "message"),
    [
        (lambda ctx, grad: grad, RuntimeError, "1 gradients for 2 arguments"),
        (lambda ctx, grad: (grad, None, grad), RuntimeError, "3 gradients for 2 arguments"),
        (lambda ctx, grad: (grad, grad), RuntimeError, "argument 1, which is not a tensor"),
        (lambda ctx, grad: (rg.ones(3), None), ValueError, "shape"),
        (lambda ctx, grad: ("grad", None), TypeError, "str"),
    ],
)
def test_a_wrong_backward_is_named(backward, error, message):
    with pytest.raises(error, match=message):
        custom(lambda ctx, x, k: x * k, backward)(leaf(), 2).sum().backward()


def test_once_differentiable_refuses_a_second_derivative():
    x, function = leaf(), custom(Exp.forward, once_differentiable(Exp.backward))
    assert autograd.gradcheck(function, x)
    (first,) = autograd.grad(function(x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="once_differentiable"):
        (first + x).sum().backward()


@pytest.mark.parametrize("passes", ["none", "plain", "graph"])
def test_a_context_is_freed_with_its_result_and_needs_no_collector(passes):
    contexts = []

    def forward(ctx, x):
        contexts.append(weakref.ref(ctx))
        ctx.result = x.exp()
        ctx.save_for_backward(ctx.result, x, x * 2)
        return ctx.result

    x = leaf()
    gc.disable()
    try:
        result = custom(forward, Exp.backward)(x)
        if passes != "none":
            autograd.grad(result.sum(), x, create_graph=passes == "graph")
        assert contexts[0]() is not None
        del result
        assert contexts[0]() is None
    finally:
        gc.enable()
