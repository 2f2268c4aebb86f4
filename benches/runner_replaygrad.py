"""Runs a workload in replaygrad, as a compiled `TrainStep` or eagerly."""

from collections.abc import Callable

import replaygrad as rg
import sequential
from contenders import Entry, Train
from layers import Array
from workloads import Workload


def describe() -> str:
    """Names the version and the instruction set in use."""
    return f"replaygrad {rg.__version__} ({rg.cpu.instruction_set()})"


def measure_peak(dtype: str) -> float:
    """Returns the GFLOP/s of bare fused multiply-adds on the current threads."""
    return float(rg.cpu.measure_peak(getattr(rg, dtype)))


def build_step(workload: Workload) -> rg.TrainStep:
    """Returns the compiled step of a workload, with its initial weights."""
    model = sequential.build(rg, workload)
    optimizer = rg.optim.Adam(
        model.parameters(), lr=workload.learning_rate, weight_decay=workload.weight_decay
    )
    return rg.TrainStep(model, sequential.loss_function(rg, workload), optimizer)


def eager_form(step: rg.TrainStep) -> Callable[[Array, Array], rg.Tensor]:
    """Returns a function that trains the step's model eagerly."""
    model, loss_fn, optimizer = step.model, step.loss_fn, step.optimizer

    def eager_step(x: Array, y: Array) -> rg.Tensor:
        optimizer.zero_grad()
        loss = loss_fn(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return eager_step


def prepare(entry: Entry, threads: int) -> Train:
    """Returns a step that has not yet been called."""
    rg.set_num_threads(threads)
    compiled = build_step(entry.workload)
    step = compiled if entry.contender.compiled else eager_form(compiled)
    return lambda x, y: float(step(x, y))
