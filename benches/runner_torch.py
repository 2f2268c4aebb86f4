"""Runs a workload in PyTorch with fused Adam, eagerly or under `torch.compile`."""

from typing import Any

import torch

import sequential
from contenders import Entry, Train
from layers import Array


def describe() -> str:
    """Names the version and the instruction set in use."""
    return f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability().lower()})"


def prepare(entry: Entry, threads: int) -> Train:
    """Returns a step that has not yet been called."""
    # Adam's moments decay into slow subnormal numbers once a unit dies. JAX flushes them by
    # default. This comes first so that the pool's threads inherit it.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    workload = entry.workload
    model = sequential.build(torch, workload)
    if entry.channels_last:
        model.to(memory_format=torch.channels_last)
    loss_fn = sequential.loss_function(torch, workload)
    optimizer = torch.optim.Adam(
        model.parameters(),
        lr=workload.learning_rate,
        weight_decay=workload.weight_decay,
        fused=True,
    )

    def batch_loss(x: torch.Tensor, y: torch.Tensor) -> Any:
        if entry.channels_last:
            x = x.to(memory_format=torch.channels_last)
        return loss_fn(model(x), y)

    forward = torch.compile(batch_loss, fullgraph=True) if entry.contender.compiled else batch_loss

    def step(x: Array, y: Array) -> float:
        optimizer.zero_grad()
        loss = forward(torch.from_numpy(x), torch.from_numpy(y))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step
