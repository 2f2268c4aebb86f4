"""Runs a workload in replaygrad, as a compiled `TrainStep` or eagerly, and runs products."""

import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import families
import multiplication
import replaygrad as rg
import sequential
from contenders import Contender, Entry, FamilyEntry, Predict, ProductEntry, Train, synchronized
from layers import Array
from workloads import Workload

inference_mode = rg.no_grad
instruction_set = rg.cpu.instruction_set

# A plan's first run on the GPU is not linked, and its second compiles the linked shaders.
_SETTLING_CALLS = 2
_PROFILED_INSTRUCTIONS = 40


def describe() -> str:
    """Names the version and the instruction set in use."""
    return f"replaygrad {rg.__version__} ({rg.cpu.instruction_set()})"


def describe_device(contender: Contender) -> str:
    """Names the device that a contender computes on, or raises if there is none."""
    return rg.gpu.info().name if contender.device == "gpu" else "cpu"


def adapter() -> dict[str, Any]:
    """Returns `rg.gpu.info()` in built-in types."""
    info = rg.gpu.info()
    return {**info, "limits": dict(info.limits)}


def tuned_sizes() -> list[tuple[str, int, list[int]]]:
    """Returns the name of each size of the GPU's kernels, its default, and its allowed values."""
    return rg._core.gpu_tuned_sizes()


def profile_gpu(call: Callable[[], object]) -> tuple[dict[str, int], str, str]:
    """Returns the GPU's counters for one settled call, its profile, and a list of its instructions
    that has no times."""
    for _ in range(_SETTLING_CALLS):
        call()
    before = rg.gpu.counters()
    call()
    counts = dict(rg.gpu.counters() - before)
    # A profile may need shaders of its own, and the first use of a shader is slow.
    for _ in range(2):
        with rg.profile() as profile:
            call()
    lines = (f"{it.phase}: {it.name} {' '.join(it.outputs)}" for it in profile.instructions)
    return counts, profile.table(_PROFILED_INSTRUCTIONS), "\n".join(lines)


def matrix_unit() -> tuple[str | None, str]:
    """Returns the unit's name, and a description that tells whether it is emulated."""
    return rg.cpu.matrix_unit(), rg._core.describe_matrix_unit()


def measure_peak(dtype: str) -> float:
    """Returns the GFLOP/s of bare fused multiply-adds on the current threads, at best."""
    return max(rg.cpu.measure_peak(getattr(rg, dtype)) for _ in range(5))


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
    rg.set_float32_matmul_precision(entry.contender.precision)
    compiled = build_step(entry.workload)
    compiled.model.to(entry.contender.device)
    return _reading_loss(entry.contender, compiled)


def _reading_loss(contender: Contender, compiled: rg.TrainStep) -> Callable[[Array, Array], float]:
    step = compiled if contender.compiled else eager_form(compiled)
    return synchronized(lambda x, y: float(step(x, y)), _wait(contender))


def _wait(contender: Contender) -> Callable[[], None] | None:
    return rg.gpu.synchronize if contender.device == "gpu" else None


def arena_bytes(workload: Workload) -> int:
    """Returns the size of the arena of a workload's compiled step."""
    step = build_step(workload)
    step(*(array[0] for array in workload.batches()))
    return step.stats().arena_bytes


def prepare_inference(entry: Entry, threads: int) -> Predict:
    """Returns a compiled forward pass that has not yet been called."""
    rg.set_num_threads(threads)
    model = rg.compile(sequential.build(rg, entry.workload).eval())
    return lambda x: model(x).numpy()


def prepare_product(entry: ProductEntry, threads: int) -> multiplication.Multiply:
    """Returns an eager call of the product."""
    rg.set_num_threads(threads)
    return synchronized(_multiply(entry), _wait(entry.contender))


def _multiply(entry: ProductEntry) -> multiplication.Multiply:
    def place(array: Array) -> rg.Tensor:
        return rg.from_numpy(array).to(entry.contender.device)

    product = entry.product
    if not product.as_pairs:
        return multiplication.bind(product, place, multiplication.operation(product))
    heads = multiplication.head_operands(product, place)
    if product.transposed:
        return lambda: rg.matmul_batch([(a, b.T) for a, b in heads])
    return lambda: rg.matmul_batch(heads)


def _family_step(family: families.Family) -> Callable[[], rg.TrainStep]:
    optimizer = rg.optim.Adam(family.model.parameters(), lr=families.LEARNING_RATE)
    return lambda: rg.TrainStep(family.model, family.loss, optimizer)


def prepare_family(entry: FamilyEntry, threads: int) -> Any:
    """Returns a call of a medium model that has not yet been made."""
    rg.set_num_threads(threads)
    rg.set_float32_matmul_precision(entry.contender.precision)
    # Batches of changing length are traced often, by design.
    warnings.filterwarnings("ignore", "a compiled function has been traced")
    family = families.build(rg, entry.name, entry.rows)
    family.model.to(entry.contender.device)
    if entry.rows:
        model = rg.compile(family.model)
        return lambda: model(family.batches[0][0]).numpy()
    new_compiled = _family_step(family)
    return families.trainer(family, lambda: _reading_loss(entry.contender, new_compiled()))


def product_flops(name: str) -> float:
    """Returns the arithmetic of the products in a family's step, as the mean over its batches."""
    family = families.build(rg, name)
    step = _family_step(family)()
    with rg.profile() as profile:
        for batch in family.batches:
            step(*batch)
    products = "matmul", "conv2d", "attention", "lstm", "gru"
    flops = sum(it.flops for kind, it in profile.kinds.items() if kind.startswith(products))
    return flops / len(family.batches)


def task_times(name: str, threads: int, steps: int) -> tuple[float, list[list[float]]]:
    """Runs a family's step as for so many threads, but one task after another on this one. Returns
    the least seconds outside the tasks, and the least of each task of each fork and join."""
    kept, family = rg.get_num_threads(), families.build(rg, name)
    rg.set_num_threads(threads)
    step, serial, runs = _family_step(family)(), [], []
    step(*family.batches[0])
    for _ in range(steps):
        start = time.perf_counter()
        runs.append(rg._core.time_tasks(lambda: step(*family.batches[0])))
        serial.append(time.perf_counter() - start - sum(map(sum, runs[-1])))
    rg.set_num_threads(kept)
    return min(serial), [np.min(fork, 0).tolist() for fork in zip(*runs, strict=True)]
