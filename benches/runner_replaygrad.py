"""Runs a workload in replaygrad, as a compiled `TrainStep` or eagerly."""

import replaygrad as rg
import sequential
from contenders import Entry, Train
from workloads import Array


def describe() -> str:
    """Names the version and the instruction set in use."""
    return f"replaygrad {rg.__version__} ({rg.cpu.instruction_set()})"


def measure_peak(dtype: str) -> float:
    """Returns the GFLOP/s of bare fused multiply-adds on the current threads."""
    return float(rg.cpu.measure_peak(getattr(rg, dtype)))


def prepare(entry: Entry, threads: int) -> Train:
    """Returns a step that has not yet been called."""
    rg.set_num_threads(threads)
    workload = entry.workload
    model = sequential.build(rg.nn, workload)
    model.load_state_dict(workload.initial_weights())
    loss_fn = getattr(rg.nn.functional, workload.loss)
    optimizer = rg.optim.Adam(
        model.parameters(), lr=workload.learning_rate, weight_decay=workload.weight_decay
    )

    if entry.contender.compiled:
        step = rg.TrainStep(model, loss_fn, optimizer)
        return lambda x, y: float(step(x, y))

    def eager_step(x: Array, y: Array) -> float:
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return eager_step
