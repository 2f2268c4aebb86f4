"""`autograd.grad` and `backward`, and the checks against finite differences."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import autograd, nn

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def leaf(*values):
    return rg.tensor(values or (1.0, 2.0), dtype=rg.float64, requires_grad=True)


@modes
@pytest.mark.parametrize("dtype", [rg.float32, rg.float64])
def test_second_derivative_of_a_fourth_power_by_grad(wrap, dtype):
    def second(x):
        (first,) = autograd.grad((x.requires_grad_() ** 4).sum(), x, create_graph=True)
        return autograd.grad(first, x, rg.ones_like(x))[0]

    found = wrap(lambda x: second(x.detach()))(rg.tensor([0.5, 1.5, 2.5], dtype=dtype))
    assert (found.tolist(), found.dtype, found.requires_grad) == ([3, 27, 75], dtype, False)


@modes
@pytest.mark.parametrize("place", ["constant", "argument", "rate"])
def test_a_third_has_full_precision_in_a_float64_step(wrap, place):
    weight = leaf(0.0)
    optimizer = rg.optim.SGD([weight], lr=1 / 3 if place == "rate" else 1.0)

    def step(third):
        factor = {"constant": 1 / 3, "argument": third, "rate": 1}[place]
        (weight * factor).sum().backward()
        optimizer.step()

    wrap(step)(1 / 3)
    assert weight.item() == -1 / 3


@modes
def test_several_outputs_and_inputs(wrap):
    def gradients(a, b):
        middle = a * b
        seeds = [np.array([1.0, 10.0]), None]
        return autograd.grad([middle * 2, a.square().sum()], iter([a, b, middle, a]), seeds)

    a, b = leaf(1.0, 2.0), leaf(3.0, 4.0)
    found = [each.tolist() for each in wrap(gradients)(a, b)]
    assert found == [[8, 84], [2, 40], [2, 20], [8, 84]]
    assert a.grad is None


@modes
def test_an_unused_input_raises_or_gives_none_or_zeros(wrap):
    def unused(**options):
        return wrap(lambda a, b: autograd.grad(a.sum(), [a, b], **options)[1])(leaf(), leaf())

    with pytest.raises(RuntimeError, match="input 1; pass allow_unused"):
        unused()
    assert unused(allow_unused=True) is None
    assert unused(materialize_grads=True).tolist() == [0, 0]


def test_the_graph_is_freed_unless_retained_or_extended():
    x = leaf()
    loss = (x * x).sum()
    autograd.grad(loss, x, retain_graph=True), autograd.grad(loss, x, create_graph=True)
    with rg.no_grad():
        assert autograd.grad(loss, x)[0].tolist() == [2, 4]
    with pytest.raises(RuntimeError, match="retain_graph"):
        autograd.grad(loss, x)


@modes
def test_the_gradient_is_differentiable_by_its_seed(wrap):
    def product(x, seed):
        (first,) = autograd.grad(x**3, x, seed, create_graph=True)
        return autograd.grad(first.sum(), seed)[0]

    assert wrap(product)(leaf(), leaf()).tolist() == [3, 12]


@modes
@pytest.mark.parametrize("is_chosen", [False, True])
def test_backward_from_several_tensors_that_share_a_graph(wrap, is_chosen):
    a, b = leaf(1.0, 2.0), leaf(3.0, 4.0)

    def step():
        shared = a * b
        seeds = [None, rg.tensor([1.0, 10.0])]
        autograd.backward([shared.sum(), shared], seeds, inputs=[a, a] if is_chosen else None)

    step = wrap(step)
    step(), step()
    assert a.grad.tolist() == [12, 88]
    assert b.grad is None if is_chosen else b.grad.tolist() == [4, 44]


@pytest.mark.parametrize("inputs", [lambda x: None, lambda x: x])
def test_backward_may_create_a_graph(inputs):
    x = leaf()
    autograd.backward((x**3).sum(), create_graph=True, inputs=inputs(x))
    assert autograd.grad(x.grad.sum(), x)[0].tolist() == [6, 12]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda x: autograd.grad(x * 2, x), RuntimeError, "needs a gradient"),
        (lambda x: autograd.backward(x * 2), RuntimeError, "needs a gradient"),
        (lambda x: autograd.grad(x * 2, x, rg.ones(3)), ValueError, "shape"),
        (lambda x: autograd.backward(x * 2, rg.ones(3, 2)), ValueError, "shape"),
        (lambda x: autograd.grad(x * 2, x, [x, x]), ValueError, "2 gradients for 1"),
        (lambda x: autograd.grad(x.sum(), x.detach()), RuntimeError, "inputs does not require"),
        (lambda x: autograd.grad(x.sum().detach(), x), RuntimeError, "outputs does not require"),
        (lambda x: autograd.grad(x.sum(), []), ValueError, "empty"),
        (lambda x: autograd.grad(x.sum(), x.numpy()), TypeError, "ndarray"),
        (lambda x: autograd.grad(x.sum(), x, is_grads_batched=True), ValueError, "first dimension"),
        (lambda x: autograd.gradcheck(rg.sin, x.detach()), ValueError, "requires grad"),
    ],
)
def test_misuse_of_a_pass_is_refused(action, error, message):
    with pytest.raises(error, match=message):
        action(leaf())


def test_inference_mode_turns_tracking_off():
    with autograd.inference_mode():
        assert not (leaf() * 2).requires_grad
        with autograd.inference_mode(False):
            assert (leaf() * 2).requires_grad
    for decorate in (autograd.inference_mode, autograd.inference_mode()):
        assert not decorate(rg.is_grad_enabled)()
    assert rg.is_grad_enabled()


def test_gradcheck_accepts_right_gradients_and_restores_the_inputs():
    def function(a, power, b):
        return a.sin() * b**power, a > 0, b.detach(), (a * b).sum()

    a, b = leaf(0.3, 0.7), leaf(1.1)
    assert autograd.gradcheck(function, (a, 3, b))
    assert autograd.gradgradcheck(function, (a, 3, b))
    assert (a.tolist(), a.grad) == ([0.3, 0.7], None)


def test_gradcheck_moves_a_parameter_inside_its_module():
    layer = nn.Linear(2, 3).double()
    assert autograd.gradcheck(lambda _: layer(np.ones((1, 2))).tanh(), layer.weight)


@pytest.mark.parametrize(
    "function", [lambda x: x * x.detach(), lambda x: x.detach() * 2, lambda x: x * np.nan]
)
def test_gradcheck_finds_a_wrong_gradient(function):
    with pytest.raises(RuntimeError, match=r"output 0 at \[0\] by input 0 at \[0\]"):
        autograd.gradcheck(function, leaf())
    assert autograd.gradcheck(function, leaf(), raise_exception=False) is False


def test_gradgradcheck_finds_a_wrong_second_derivative():
    class Square(autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = 2 * x
            return x * x

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.slope

    assert autograd.gradcheck(Square.apply, leaf())
    for seed in (None, rg.ones(2)):
        assert not autograd.gradgradcheck(Square.apply, leaf(), seed, raise_exception=False)


def test_gradcheck_warns_of_float32():
    with pytest.warns(UserWarning, match="double"):
        autograd.gradcheck(lambda x: x * 0, rg.ones(2, requires_grad=True))


@pytest.mark.parametrize("leave", ["close", "throw"])
def test_a_decorated_generator_cleans_up_in_its_mode(leave):
    weight = rg.ones(2, requires_grad=True)

    @rg.no_grad()
    def swapped():
        weight.zero_()
        try:
            yield
        finally:
            weight.fill_(1)

    steps = swapped()
    next(steps)
    if leave == "close":
        steps.close()
    else:
        with pytest.raises(KeyError):
            steps.throw(KeyError())
    assert (weight.tolist(), rg.is_grad_enabled()) == ([1, 1], True)
