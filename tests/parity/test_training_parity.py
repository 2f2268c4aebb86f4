"""From the same weights and batches, twenty training steps give PyTorch's losses."""

import dataclasses
import functools

import numpy as np
import pytest
import torch

import replaygrad as rg
import sequential
from workloads import WORKLOADS

STEPS = 20


def losses(lib, name, dtype, compiled=False):
    workload = dataclasses.replace(WORKLOADS[name], dtype=dtype, batch_count=STEPS)
    model = sequential.build(lib, workload)
    loss_fn = sequential.loss_function(lib, workload)
    optimizer = lib.optim.Adam(
        model.parameters(), lr=workload.learning_rate, weight_decay=workload.weight_decay
    )

    def eager(x, y):
        optimizer.zero_grad()
        loss = loss_fn(model(lib.tensor(x)), lib.tensor(y))
        loss.backward()
        optimizer.step()
        return loss

    step = rg.TrainStep(model, loss_fn, optimizer) if compiled else eager
    return np.array([step(x, y).item() for x, y in zip(*workload.batches(), strict=True)])


torch_losses = functools.cache(functools.partial(losses, torch))


@pytest.mark.parametrize("mode", ["eager", "compiled"])
@pytest.mark.parametrize(
    ("dtype", "first_three", "all_steps"), [("float64", 1e-10, 1e-10), ("float32", 1e-5, 1e-2)]
)
@pytest.mark.parametrize("name", ["cnn", "regression", "mnist_mlp", "transformer", "pinn"])
def test_losses_equal_pytorchs(name, dtype, first_three, all_steps, mode):
    errors = np.abs(losses(rg, name, dtype, mode == "compiled") / torch_losses(name, dtype) - 1)
    print(f"{name} {dtype} {mode}: first three {errors[:3].max():.1e}, all {errors.max():.1e}")
    assert errors[:3].max() <= first_three
    assert errors.max() <= all_steps
