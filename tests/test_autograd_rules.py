"""When gradients are tracked, gathered and refused."""

import threading

import numpy as np
import pytest

import replaygrad as rg


def leaf(*values):
    return rg.tensor(values or (1.0, 2.0), dtype=rg.float64, requires_grad=True)


def test_gradients_accumulate_and_never_share_memory():
    a, b, seed = leaf(), leaf(), rg.ones(2, dtype=rg.float64)
    (a + b).backward(seed)
    held = a.grad
    (a * 2).sum().backward()
    assert (held.tolist(), b.grad.tolist(), seed.tolist()) == ([3, 3], [1, 1], [1, 1])
    a.grad.clamp_(max=2)
    assert a.grad.tolist() == [2, 2]


def test_graph_is_freed_unless_retained():
    x = leaf()
    loss = (x * x).sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()
    assert x.grad.tolist() == [4, 8]


@pytest.mark.parametrize(
    "write",
    [
        lambda x, y: x.add_(1),
        lambda x, y: y.mul_(2),
        lambda x, y: x[0].zero_(),
        lambda x, y: y.detach().zero_(),
    ],
    ids=["input", "output", "view", "detached"],
)
@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_changing_a_saved_tensor_is_an_error(wrap, write):
    source = leaf()

    def step():
        x = source * 2
        y = x.sin().exp()
        write(x, y)
        y.sum().backward()

    with pytest.raises(RuntimeError, match=r"in.place"):
        wrap(step)()
    assert source.grad is None


@pytest.mark.parametrize(
    ("action", "kind", "message"),
    [
        (lambda: leaf().add_(1), RuntimeError, "no_grad"),
        (lambda: leaf()[0].zero_(), RuntimeError, "no_grad"),
        (lambda: (leaf() * 2).requires_grad_(False), RuntimeError, "detach"),
        (lambda: rg.ones(()).backward(), RuntimeError, "require"),
        (lambda: (leaf() * 2).backward(), (RuntimeError, ValueError), r"\(2,\)"),
        (lambda: (leaf() * 2).backward(rg.ones(3)), ValueError, r"\(3,\)"),
        (lambda: setattr(leaf(), "grad", np.ones(3)), ValueError, "gradient"),
    ],
)
def test_misuse_is_refused(action, kind, message):
    with pytest.raises(kind, match=message):
        action()


def test_leaf_can_be_updated_outside_autograd():
    x = leaf()
    with rg.no_grad():
        x -= 1
    x.data.mul_(3)
    x.data[0] = 5
    (x * x).sum().backward()
    assert (x.is_leaf, x.tolist(), x.grad.tolist()) == (True, [5, 3], [10, 6])


@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_second_derivative_of_a_fourth_power(wrap):
    def second(x):
        (x**4).sum().backward(create_graph=True)
        first, x.grad = x.grad, None
        first.sum().backward()
        return x.grad

    assert wrap(second)(leaf(0.5, 1.5, 2.5)).tolist() == [3, 27, 75]


def test_long_chain_neither_differentiates_nor_frees_by_recursion():
    y = x = leaf(0.0)
    for _ in range(50_000):
        y = y + 1
    y.backward(retain_graph=True)
    del y
    assert x.grad.item() == 1


def test_mean_of_many_float32_ones_is_one():
    assert rg.ones(20_000_000, 2).mean(0).tolist() == [1, 1]


def test_grad_modes_nest_and_survive_an_exception():
    x = leaf()
    with pytest.raises(KeyError), rg.no_grad():
        with rg.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
        raise KeyError
    with rg.set_grad_enabled(False):
        assert not rg.is_grad_enabled()
    assert rg.is_grad_enabled()


@pytest.mark.parametrize(
    "decorate", [rg.no_grad, rg.no_grad(), lambda f: rg.set_grad_enabled(False)(f)]
)
def test_grad_modes_decorate_functions_and_generators(decorate):
    def modes():
        yield rg.is_grad_enabled()
        yield rg.is_grad_enabled()

    assert not decorate(rg.is_grad_enabled)()
    assert [(inside, rg.is_grad_enabled()) for inside in decorate(modes)()] == [(False, True)] * 2


def test_grad_mode_belongs_to_its_thread():
    seen = []
    with rg.no_grad():
        thread = threading.Thread(target=lambda: seen.append(rg.is_grad_enabled()))
        thread.start()
        thread.join()
    assert seen == [True]
