"""`register_hook` and `retain_grad`."""

import copy
import gc
import pickle
import weakref

import pytest

import replaygrad as rg
from replaygrad import autograd, nn

modes = pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])


def leaf():
    return rg.tensor([1.0, 2.0], requires_grad=True)


@modes
def test_hooks_run_in_order_on_the_sum_of_all_uses(wrap):
    x = leaf()

    def step():
        y = x * 2
        y.register_hook(lambda grad: grad**2)
        y.register_hook(lambda grad: None)
        y.register_hook(lambda grad: grad + 1)
        (y * 3 + y).sum().backward()

    wrap(step)()
    assert x.grad.tolist() == [2 * (4**2 + 1)] * 2


@modes
def test_a_retained_gradient_includes_that_of_views_and_adds_up(wrap):
    def step(x):
        y = x.detach().requires_grad_() * 2
        part = y[1:]
        y.retain_grad()
        part.retain_grad()
        loss = (part[0] * 5 + y).sum()
        loss.backward(retain_graph=True)
        loss.backward()
        return y.grad, part.grad

    assert [grad.tolist() for grad in wrap(step)(leaf())] == [[2, 22], [20]]


def test_grad_runs_the_hooks_on_its_way():
    x = leaf()
    x.retain_grad()
    y = x * 2
    assert not x.retains_grad and not y.retains_grad
    y.register_hook(lambda grad: -grad)
    assert autograd.grad(y.sum(), y)[0].tolist() == [-1, -1]
    assert autograd.grad(y.sum(), x)[0].tolist() == [-2, -2]
    assert x.grad is None


def test_a_hook_sees_the_gradient_of_the_value_before_a_later_write():
    seen, y = [], leaf() * 1
    y.register_hook(lambda grad: seen.append(grad.tolist()))
    y.retain_grad()
    y.mul_(3).sum().backward()
    assert seen == [[3, 3]] and y.grad.tolist() == [1, 1]


@modes
def test_a_step_follows_a_hook_that_comes_and_goes_on_its_parameter(wrap):
    x = leaf()
    step = wrap(lambda: (x * 4).sum().backward())

    def gradient():
        x.grad = None
        step()
        return x.grad.tolist()

    assert gradient() == [4, 4]
    with x.register_hook(lambda grad: grad.clamp(max=1)):
        assert gradient() == gradient() == [1, 1]
    assert gradient() == [4, 4]


def test_a_train_step_keeps_masked_weights_as_they_were():
    model = nn.Linear(2, 1)
    mask, before = rg.tensor([[1.0, 0.0]]), model.weight.detach().clone()
    model.weight.register_hook(lambda grad: grad * mask)
    step = rg.TrainStep(model, nn.MSELoss(), rg.optim.SGD(model.parameters(), 0.1))
    step(rg.ones(3, 2), rg.full((3, 1), 9.0))
    assert (model.weight != before).tolist() == [[True, False]]


def test_a_plan_follows_a_number_that_a_hook_reads():
    x, settings = leaf(), {"factor": 2}
    x.register_hook(lambda grad: grad * settings["factor"])
    step = rg.compile(lambda: autograd.grad(x.sum(), x)[0])
    assert step().tolist() == [2, 2]
    settings["factor"] = 7
    assert step().tolist() == [7, 7]


def test_a_compiled_function_takes_a_hook_that_changes_what_it_reads():
    class Ramp:
        count = 0

        def scale(self, grad):
            self.count += 1
            return grad * self.count

    x, ramp = leaf(), Ramp()
    x.register_hook(ramp.scale)
    step = rg.compile(lambda: x.sum().backward())
    for count in (1, 2, 3):
        x.grad = None
        step()
        assert (ramp.count, x.grad.tolist()) == (count, [count] * 2)


def test_a_gradient_is_retained_once_after_the_data_is_replaced():
    view = (leaf() * 1).view(2, 1)
    view.retain_grad()
    view.data = view.data.clone()
    view.sum().backward()
    assert view.grad.tolist() == [[1], [1]]


def test_a_traced_hook_collects_the_gradient_of_each_call():
    x, seen = leaf(), []
    x.register_hook(seen.append)
    step = rg.compile(lambda scale: (x * scale).sum().backward())
    step(2.0), step(3.0)
    assert [grad.tolist() for grad in seen] == [[2, 2], [3, 3]]


def test_a_compiled_function_may_not_change_the_hooks_of_an_outside_tensor():
    x = leaf()
    with pytest.raises(rg.TraceError, match="hook"):
        rg.compile(lambda: x.register_hook(abs) and None)()
    handle = x.register_hook(lambda grad: -grad)
    with pytest.raises(rg.TraceError, match="removes a hook"):
        rg.compile(lambda: handle.remove())()
    assert autograd.grad(x.sum(), x)[0].tolist() == [-1, -1]


@pytest.mark.parametrize("watch", [rg.Tensor.retain_grad, lambda it: it.register_hook(abs)])
def test_a_tensor_with_no_gradient_cannot_be_watched(watch):
    with pytest.raises(RuntimeError, match="does not require grad"):
        watch(rg.ones(2))


@pytest.mark.parametrize("hook", [lambda grad: grad[:1], lambda grad: grad.double()])
def test_a_hook_may_not_change_the_shape_or_the_dtype(hook):
    x = leaf()
    x.register_hook(hook)
    with pytest.raises((RuntimeError, ValueError, TypeError), match="hook"):
        x.sum().backward()


def test_the_error_of_a_hook_reaches_the_caller():
    x = leaf()
    x.register_hook(lambda grad: {}["missing"])
    with pytest.raises(KeyError, match="missing"):
        x.sum().backward()


@pytest.mark.parametrize("make", [leaf, lambda: leaf() * 2], ids=["leaf", "result"])
def test_a_hook_that_holds_its_tensor_is_collected(make):
    def cycle():
        x = make()
        x.register_hook(lambda grad: grad * x)
        return weakref.ref(x)

    alive = cycle()
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))])
def test_a_copy_has_no_hooks(copied):
    x = leaf()
    twin, handle = copied((x, x.register_hook(lambda grad: -grad)))
    handle.remove()
    assert [grad.tolist() for grad in autograd.grad((x + twin).sum(), (x, twin))] == [
        [-1, -1],
        [1, 1],
    ]
