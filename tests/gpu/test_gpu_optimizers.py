"""Optimizers, schedulers and clipping on the GPU follow the CPU."""

import copy
from functools import partial

import pytest
from gpu_training_support import X, Y, assert_close, counted, eager, linear_step, state_of

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

OPTIMIZERS = {
    "sgd": partial(optim.SGD, lr=0.1),
    "dampened": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.2, weight_decay=0.1),
    "nesterov": partial(optim.SGD, lr=0.1, momentum=0.9, nesterov=True, maximize=True),
    "adam": partial(optim.Adam, lr=0.1, weight_decay=0.1),
    "adamw": partial(optim.AdamW, lr=0.1, maximize=True),
    "amsgrad": partial(optim.AdamW, lr=0.1, amsgrad=True),
    "rmsprop": partial(optim.RMSprop, momentum=0.5, centered=True),
    "adagrad": partial(optim.Adagrad, lr=0.1, lr_decay=0.1, initial_accumulator_value=0.1),
    "adadelta": optim.Adadelta,
}
JOURNEY = ["cpu", "gpu", "gpu", "cpu", "gpu"]


@pytest.mark.parametrize("form", [eager, lambda step: step], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizers_state_follows_the_model_between_devices(name, form):
    def train(devices):
        step = linear_step(devices[0], OPTIMIZERS[name])
        for device in devices:
            step.model.to(device)
            form(step)(X, Y)
            moments = [x for x in step.optimizer.state[step.model.weight].values() if x.ndim]
            assert all(x.device.type == device for x in [step.model.weight.grad, *moments])
        return state_of(step)

    expected = train(["cpu"] * 5)
    assert_close(train(JOURNEY), expected)
    assert_close(train(["gpu"] * 5), expected)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_a_scheduled_step_is_one_submission_and_is_not_traced_again(name):
    states = []
    for device in ("cpu", "gpu"):
        step = linear_step(device, OPTIMIZERS[name])
        scheduler = optim.lr_scheduler.ExponentialLR(step.optimizer, 0.5)
        for index in range(4):
            counts = counted(lambda step=step: step(X, Y).item())
            assert not index or counts.submissions == (device == "gpu")
            scheduler.step()
        assert step.stats().traces == 1
        states.append(state_of(step))
    assert_close(*states)


@pytest.mark.parametrize("name", ["sgd", "adam", "amsgrad"])
@pytest.mark.parametrize("place", ["cpu", "gpu"])
def test_a_rate_may_be_a_tensor(name, place):
    step = linear_step("gpu", partial(OPTIMIZERS[name], lr=rg.tensor(0.1, device=place)))
    expected = linear_step("cpu", OPTIMIZERS[name])
    for each in (step, expected):
        each(X, Y)
        eager(each)(X, Y)
    assert_close(state_of(step), state_of(expected))


@pytest.mark.parametrize("search", [None, "strong_wolfe"])
def test_lbfgs_takes_its_history_between_devices(search):
    def train(devices):
        step = linear_step("cpu", partial(optim.LBFGS, lr=0.5, max_iter=1, line_search_fn=search))

        def closure():
            step.optimizer.zero_grad()
            loss = F.cross_entropy(step.model(X), Y)
            loss.backward()
            return loss

        losses = []
        for device in devices:
            step.model.to(device)
            losses.append(step.optimizer.step(closure).item())
        return losses

    assert_close(train(JOURNEY), train(["cpu"] * 5))


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize(
    "clip",
    [
        partial(nn.utils.clip_grad_norm_, max_norm=0.1, error_if_nonfinite=True),
        partial(nn.utils.clip_grad_norm_, max_norm=0.1, norm_type=3),
        partial(nn.utils.clip_grad_norm_, max_norm=0.1, norm_type="inf"),
        partial(nn.utils.clip_grad_value_, clip_value=0.05),
    ],
)
def test_clipping_gives_the_cpus_gradients(clip, compiled):
    def gradients(device):
        model = linear_step(device).model

        def run(x, y):
            F.cross_entropy(model(x), y).backward()
            return clip(model.parameters())

        norm = (rg.compile(run) if compiled else run)(X, Y)
        assert norm is None or norm.device.type == device
        return {"norm": 0 if norm is None else norm, "w": model.weight.grad, "b": model.bias.grad}

    assert_close(gradients("gpu"), gradients("cpu"))


def test_clipping_takes_gradients_from_both_devices():
    parameters = [nn.Parameter(rg.zeros(1, device=device)) for device in ("cpu", "gpu")]
    for parameter, size in zip(parameters, (3.0, 4.0), strict=True):
        parameter.grad = rg.full_like(parameter, size)
    assert_close(nn.utils.clip_grad_norm_(parameters, 1.0), 5)
    assert_close([parameter.grad.item() for parameter in parameters], [0.6, 0.8])


def test_a_copy_of_a_step_trains_on_the_gpu_by_itself():
    step = linear_step("gpu")
    step(X, Y)
    twin = copy.deepcopy(step)
    assert twin.model.weight.device.type == "gpu"
    assert [twin(X, Y).item() for _ in range(2)] == [step(X, Y).item() for _ in range(2)]
