"""Linear algebra of tensors on the GPU, which runs on the CPU. The op table has its results."""

import numpy as np
import pytest

import replaygrad as rg


@pytest.mark.parametrize("wrap", [lambda f: f, rg.compile], ids=["eager", "compiled"])
def test_a_singular_matrix_raises_and_the_step_changes_nothing(wrap):
    weight = rg.nn.Parameter(rg.eye(2, device="gpu"))
    optimizer = rg.optim.SGD([weight], 0.25)

    @wrap
    def step(mask):
        optimizer.zero_grad()
        rg.linalg.solve(weight * mask, np.ones(2)).sum().backward()
        optimizer.step()

    step(rg.eye(2, device="gpu"))
    with pytest.raises(rg.linalg.LinAlgError, match="singular"):
        step(rg.zeros(2, 2, device="gpu"))
    assert weight.tolist() == [[1.25, 0], [0, 1.25]]


def test_devices_cannot_be_mixed():
    with pytest.raises(rg.DeviceError, match="move one"):
        rg.linalg.solve(rg.eye(2, device="gpu"), rg.ones(2))
