"""Runs a workload in PyTorch with fused Adam, eagerly or under `torch.compile`, or a product."""

from collections.abc import Callable
from typing import Any

import torch

import families
import multiplication
import sequential
from contenders import Entry, FamilyEntry, Predict, Train
from layers import Array, Burgers
from products import Product

inference_mode = torch.inference_mode


def describe() -> str:
    """Names the version and the instruction set in use."""
    return f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability().lower()})"


def prepare(entry: Entry, threads: int) -> Train:
    """Returns a step that has not yet been called."""
    _configure(threads)
    workload = entry.workload
    model = sequential.build(torch, workload)
    predict = _forward(entry, model)
    loss_fn = sequential.loss_function(torch, workload)
    optimizer = torch.optim.Adam(
        model.parameters(),
        lr=workload.learning_rate,
        weight_decay=workload.weight_decay,
        fused=True,
    )
    return _step(entry, lambda x, y: loss_fn(predict(x), y), optimizer)


def _step(
    entry: Entry | FamilyEntry, loss_of: Any, optimizer: Any
) -> Callable[[Array, Array], float]:
    forward = _compiled(entry, loss_of)
    if not entry.contender.is_exact:
        forward = torch.autocast("cpu", dtype=torch.bfloat16)(forward)

    def step(x: Array, y: Array) -> float:
        optimizer.zero_grad()
        loss = forward(torch.from_numpy(x), torch.from_numpy(y))
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return step


def prepare_inference(entry: Entry, threads: int) -> Predict:
    """Returns a forward pass that has not yet been called."""
    _configure(threads)
    model = sequential.build(torch, entry.workload).eval()
    forward = _compiled(entry, _forward(entry, model))
    return lambda x: forward(torch.from_numpy(x)).numpy()


def prepare_product(product: Product, threads: int) -> multiplication.Multiply:
    """Returns an eager call of the product."""
    _configure(threads)
    return multiplication.bind(product, torch.from_numpy, multiplication.operation(product))


def prepare_family(entry: FamilyEntry, threads: int) -> Any:
    """Returns a call of a medium model that has not yet been made."""
    _configure(threads)
    family = families.build(torch, entry.name, entry.rows)
    predict = _in_format(entry, family.model)
    if entry.rows:
        forward = _compiled(entry, predict)
        return lambda: forward(torch.from_numpy(family.batches[0][0])).numpy()
    optimizer = torch.optim.Adam(family.model.parameters(), lr=families.LEARNING_RATE, fused=True)
    step = _step(entry, lambda x, y: family.loss(predict(x), y), optimizer)
    return families.trainer(family, lambda: step)


def _configure(threads: int) -> None:
    # Adam's moments decay into slow subnormal numbers once a unit dies. JAX flushes them by
    # default. This comes first so that the pool's threads inherit it.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)


def _forward(entry: Entry, model: Any) -> Any:
    first = entry.workload.layers[0]
    if isinstance(first, Burgers) and entry.contender.compiled:
        # torch.compile has no double backward, but it can trace `torch.func`.
        return lambda points: _burgers(entry, first, model[0].body, points)
    return _in_format(entry, model)


def _in_format(entry: Entry | FamilyEntry, model: Any) -> Any:
    if entry.channels_last:
        model.to(memory_format=torch.channels_last)
        return lambda x: model(x.to(memory_format=torch.channels_last))
    return model


def _burgers(entry: Entry, layer: Burgers, solution: Any, points: Any) -> Any:
    # One mode throughout: with `jvp` over `vjp`, PyTorch 2.13's compiled backward fails.
    def total_slope(points: Any) -> Any:
        u, pull_back = torch.func.vjp(solution, points)
        (slopes,) = pull_back(torch.ones_like(u))
        return slopes[:, 0].sum(), (u, slopes)

    if entry.forward_mode:
        along_x, along_t = (row.expand_as(points).contiguous() for row in torch.eye(2).to(points))
        (u, u_x), (_, u_xx) = torch.func.jvp(
            lambda points: torch.func.jvp(solution, (points,), (along_x,)), (points,), (along_x,)
        )
        u_t = torch.func.jvp(solution, (points,), (along_t,))[1]
    else:
        curvatures, (u, slopes) = torch.func.grad(total_slope, has_aux=True)(points)
        u_x, u_t, u_xx = slopes[:, :1], slopes[:, 1:], curvatures[:, :1]
    return u_t + u * u_x - layer.viscosity * u_xx


def _compiled(entry: Entry | FamilyEntry, function: Callable[..., Any]) -> Any:
    if not entry.contender.compiled:
        return function
    # What this process compiled before would add guards, and count towards a limit.
    torch.compiler.reset()
    # Freezing treats the weights as constants, to be packed once. It is read before tracing too.
    from torch._inductor import config

    config.freezing = entry.inference if isinstance(entry, Entry) else bool(entry.rows)
    return torch.compile(function, fullgraph=True, dynamic=False)
