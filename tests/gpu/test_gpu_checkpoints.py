"""Checkpoints move between devices."""

import io
from functools import partial

import numpy as np
import pytest
from gpu_training_support import X, Y, assert_close, bits_of, linear_step, state_of, stateful_step

import replaygrad as rg
from replaygrad import nn, optim
from replaygrad.nn import functional as F

# Its random state does not fit the GPU's integers.
LARGE_SEED = 1 << 40


def saved(obj):
    file = io.BytesIO()
    rg.save(obj, file)
    return file.getvalue()


def loaded(content, place=None):
    return rg.load(io.BytesIO(content), map_location=place)


def checkpoint_of(step):
    return saved([step.model.state_dict(), step.optimizer.state_dict(), rg.get_rng_state()])


def restore(step, checkpoint):
    step.model.load_state_dict(checkpoint[0])
    step.optimizer.load_state_dict(checkpoint[1])
    rg.set_rng_state(checkpoint[2])


def test_the_file_does_not_depend_on_the_device():
    step, moved = stateful_step("cpu"), stateful_step("gpu")
    step(X, Y)
    content = checkpoint_of(step)
    restore(moved, loaded(content))
    assert {tensor.device.type for tensor in moved.model.state_dict().values()} == {"gpu"}
    assert moved.optimizer.state[moved.model[0].weight]["exp_avg"].device.type == "gpu"
    assert checkpoint_of(moved) == content


@pytest.mark.parametrize("place", [None, "cpu", "gpu", rg.device("gpu")])
def test_tensors_load_on_map_location(place):
    weight = nn.Parameter(rg.tensor(X, device="gpu"))
    found = loaded(saved([weight, rg.tensor(Y), rg.tensor(Y > 0), rg.zeros(0), X]), place)
    assert {tensor.device for tensor in found[:4]} == {rg.device(place or "cpu")}
    assert type(found[0]) is nn.Parameter and found[0].is_leaf and found[0].requires_grad
    assert [x.tolist() for x in found[:3]] == [X.tolist(), Y.tolist(), (Y > 0).tolist()]
    assert type(found[4]) is np.ndarray


def test_a_tensor_loaded_on_the_cpu_does_not_mix_with_the_gpus():
    with pytest.raises(rg.DeviceError):
        loaded(saved(rg.ones(3))) + rg.ones(3, device="gpu")


@pytest.mark.parametrize("array", [np.ones(3), np.full(3, 1 << 40)])
def test_a_tensor_that_the_gpu_cannot_hold_is_named(array):
    with pytest.raises(rg.DeviceError, match=r"'wide'.*map_location"):
        loaded(saved({"wide": rg.tensor(array)}), "gpu")


@pytest.mark.parametrize("seed", [0, LARGE_SEED])
@pytest.mark.parametrize("place", ["cpu", "gpu"])
@pytest.mark.parametrize(("first", "second"), [("cpu", "gpu"), ("gpu", "cpu"), ("gpu", "gpu")])
def test_training_resumes_on_any_device(first, second, place, seed):
    step = stateful_step(first, seed)
    step(X, Y)
    content = checkpoint_of(step)
    step(X, Y)
    expected, bits = state_of(step), bits_of(step)
    resumed = stateful_step(second, seed=1)
    resumed(X, Y)
    restore(resumed, loaded(content, place))
    resumed(X, Y)
    assert resumed.stats().traces == 1
    assert_close(state_of(resumed), expected)
    assert first != second or bits_of(resumed) == bits


def test_float64_state_loads_into_a_model_on_the_gpu():
    source, step = linear_step("cpu"), linear_step("gpu")
    source.model.double()
    source(X, Y)
    restore(step, loaded(checkpoint_of(source)))
    assert_close(step(X, Y).item(), source(X, Y).item())
    assert_close(state_of(step), state_of(source))


def test_a_load_that_fails_changes_nothing():
    step = stateful_step("gpu")
    before = bits_of(step)
    state = {name: rg.ones_like(x, device="cpu") for name, x in step.model.state_dict().items()}
    with pytest.raises(rg.DeviceError, match="num_batches_tracked"):
        step.model.load_state_dict(state | {"1.num_batches_tracked": rg.tensor(1 << 40)})
    assert bits_of(step) == before


class Averaging(optim.Optimizer):
    """Keeps state of its own, as an optimizer written for PyTorch does."""

    def __init__(self, params):
        super().__init__(params, {"lr": rg.tensor(0.1)})
        for p in self.param_groups[0]["params"]:
            self.state[p].update(step=rg.tensor(0.0), total=rg.zeros_like(p))

    @rg.no_grad()
    def step(self, closure):
        rg.enable_grad()(closure)()
        (group,) = self.param_groups
        for p in group["params"]:
            state = self.state[p]
            p.sub_(group["lr"] * state["total"].add_(p.grad) / state["step"].add_(1))


@pytest.mark.parametrize("make", [Averaging, partial(optim.LBFGS, lr=0.5, max_iter=1)])
@pytest.mark.parametrize(("first", "second"), [("cpu", "gpu"), ("gpu", "cpu")])
def test_any_optimizers_state_goes_to_its_parameters(make, first, second):
    def advance(step):
        step.optimizer.zero_grad()

        def closure():
            loss = F.cross_entropy(step.model(X), Y)
            loss.backward()
            return loss

        step.optimizer.step(closure)
        return step.model.state_dict()

    step, resumed = linear_step(first, make), linear_step(second, make)
    advance(step)
    restore(resumed, loaded(checkpoint_of(step), first))
    assert_close(advance(resumed), advance(step))


@pytest.mark.parametrize(("first", "second"), [("cpu", "gpu"), ("gpu", "cpu"), ("gpu", "gpu")])
def test_fit_resumes_on_any_device(tmp_path, first, second):
    def fit(device, seed, epochs, **options):
        step = stateful_step(device, seed)
        scheduler = optim.lr_scheduler.ExponentialLR(step.optimizer, 0.5)
        options |= {"batch_size": 8, "scheduler": scheduler, "patience": 5, "validation": (X, Y)}
        return rg.fit(step, (X, Y), epochs=epochs, **options) | state_of(step), bits_of(step)

    expected, expected_bits = fit(first, LARGE_SEED, 4)
    fit(first, LARGE_SEED, 2, checkpoint=tmp_path / "run")
    found, bits = fit(second, 1, 4, checkpoint=tmp_path / "run", resume=True)
    assert_close(found, expected)
    assert first != second or bits == expected_bits
