"""What a compiled function is given: views on the GPU, and arrays that it may or may not upload."""

import numpy as np
import pytest

import replaygrad as rg
from replaygrad import nn


def test_slices_of_resident_data_train_as_on_the_cpu_in_one_submission_each():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(24, 4)).astype("float32"), rng.integers(3, size=24)
    losses = {}
    for device in ("cpu", "gpu"):
        rg.manual_seed(0)
        model = nn.Linear(4, 3).to(device)
        step = rg.TrainStep(model, nn.functional.cross_entropy, rg.optim.SGD(model.parameters()))
        rows, labels = rg.tensor(x, device=device), rg.tensor(y, device=device)
        before = rg.gpu.counters()
        losses[device] = [step(rows[at : at + 8], labels[at : at + 8]).item() for at in (0, 8, 16)]
    # The compile takes one more, to see that the plan's constants have arrived.
    assert (rg.gpu.counters() - before).submissions == 3 + 1
    np.testing.assert_allclose(losses["gpu"], losses["cpu"], 1e-5)


def test_a_view_is_read_and_written_where_it_starts():
    data = rg.arange(6.0, device="gpu")
    double = rg.compile(lambda x: x * 2)
    assert [double(element).item() for element in data] == [0, 2, 4, 6, 8, 10]
    rg.compile(lambda x: x.mul_(10))(data[4:])
    assert data.tolist() == [0, 1, 2, 3, 40, 50]
    leaf = rg.zeros(2, device="gpu", requires_grad=True)
    leaf.grad = data[2:4]
    assert rg.compile(lambda: leaf.grad + 1)().tolist() == [3, 4]


def test_an_array_that_feeds_the_gpu_is_there_from_the_start():
    layer = nn.Linear(3, 2, device="gpu")
    flat, _ = rg.compile(lambda x: (x.float().flatten(1).relu(), layer(x.flatten(1))))(
        np.ones((2, 1, 3))
    )
    assert flat.device.type == "gpu"


def test_arithmetic_on_doubles_keeps_its_precision_as_in_eager_mode():
    weight, times = rg.ones(2, device="gpu"), np.array([1.7e9 + 1, 1.7e9 + 5])
    assert rg.compile(lambda t: weight * (t - t[0]))(times).tolist() == [0, 4]


def test_an_array_that_never_meets_the_gpu_stays_as_it_is():
    weight = rg.ones(2, device="gpu")
    function = rg.compile(lambda x, ids: (weight * x, ids + 1))
    product, ids = function(np.ones(2, "float32"), np.array([1 << 40]))
    assert (product.device.type, ids.device.type, ids.item()) == ("gpu", "cpu", (1 << 40) + 1)


@pytest.mark.parametrize("after_a_device_error", [False, True])
def test_an_interrupt_in_the_second_trace_is_not_lost(after_a_device_error):
    weight = rg.ones(3, device="gpu")

    def function(x):
        if x.device.type == "gpu":
            if after_a_device_error:
                with pytest.raises(rg.DeviceError):
                    rg.ones(3).mul(x)
            raise KeyboardInterrupt
        return weight * x

    with pytest.raises(KeyboardInterrupt):
        rg.compile(function)(np.ones(3, "float32"))


def test_an_in_place_op_does_not_pull_a_result_to_the_host():
    layer, hidden = nn.Linear(3, 3, device="gpu"), nn.Flatten()(np.ones((4, 3)))
    with pytest.raises(rg.DeviceError, match="use the out-of-place op"):
        hidden += layer(hidden)
