"""Runs a workload in PyTorch with fused Adam, eagerly, under `torch.compile` or as a CUDA graph,
or runs a product."""

from collections.abc import Callable
from typing import Any

import torch

import families
import multiplication
import sequential
from contenders import Contender, Entry, FamilyEntry, Predict, ProductEntry, Train, synchronized
from cuda_graph import GraphedUpdate
from layers import Array, Burgers

inference_mode = torch.inference_mode


def describe() -> str:
    """Names the version and the instruction set in use."""
    return f"PyTorch {torch.__version__} ({torch.backends.cpu.get_cpu_capability().lower()})"


def describe_device(contender: Contender) -> str:
    """Names the device that a contender computes on, or raises if there is none."""
    device = _device(contender)
    return str(torch.cuda.get_device_name()) if device == "cuda" else device


def prepare(entry: Entry, threads: int) -> Train:
    """Returns a step that has not yet been called."""
    _configure(threads)
    workload = entry.workload
    model = sequential.build(torch, workload).to(_device(entry.contender))
    predict = _forward(entry, model)
    loss_fn = sequential.loss_function(torch, workload)
    optimizer = _adam(entry.contender, model, workload.learning_rate, workload.weight_decay)
    return _step(entry, lambda x, y: loss_fn(predict(x), y), optimizer)


def _adam(contender: Contender, model: Any, lr: float, weight_decay: float = 0) -> Any:
    return torch.optim.Adam(
        model.parameters(), lr, weight_decay=weight_decay, fused=True, capturable=contender.graphed
    )


def _step(
    entry: Entry | FamilyEntry, loss_of: Any, optimizer: Any
) -> Callable[[Array, Array], float]:
    forward = _compiled(entry, loss_of)
    if not entry.contender.is_exact:
        forward = torch.autocast("cpu", dtype=torch.bfloat16)(forward)

    def update(x: Any, y: Any) -> Any:
        optimizer.zero_grad()
        loss = forward(x, y)
        loss.backward()
        optimizer.step()
        return loss

    device = _device(entry.contender)
    # A graph copies each batch from the CPU into tensors of its own.
    graphed = entry.contender.graphed
    run, place = (GraphedUpdate(update), _placer("cpu")) if graphed else (update, _placer(device))
    return synchronized(lambda x, y: float(run(place(x), place(y)).item()), _wait(device))


def prepare_inference(entry: Entry, threads: int) -> Predict:
    """Returns a forward pass that has not yet been called."""
    _configure(threads)
    model = sequential.build(torch, entry.workload).eval()
    forward = _compiled(entry, _forward(entry, model))
    return lambda x: forward(torch.from_numpy(x)).numpy()


def prepare_product(entry: ProductEntry, threads: int) -> multiplication.Multiply:
    """Returns an eager call of the product."""
    _configure(threads)
    product, device = entry.product, _device(entry.contender)
    multiply = multiplication.bind(product, _placer(device), multiplication.operation(product))
    return synchronized(multiply, _wait(device))


def prepare_family(entry: FamilyEntry, threads: int) -> Any:
    """Returns a call of a medium model that has not yet been made."""
    _configure(threads)
    family = families.build(torch, entry.name, entry.rows)
    predict = _in_format(entry, family.model.to(_device(entry.contender)))
    if entry.rows:
        forward = _compiled(entry, predict)
        return lambda: forward(torch.from_numpy(family.batches[0][0])).numpy()
    optimizer = _adam(entry.contender, family.model, families.LEARNING_RATE)
    step = _step(entry, lambda x, y: family.loss(predict(x), y), optimizer)
    return families.trainer(family, lambda: step)


def _configure(threads: int) -> None:
    # Adam's moments decay into slow subnormal numbers once a unit dies. JAX flushes them by
    # default. This comes first so that the pool's threads inherit it.
    torch.set_flush_denormal(True)
    torch.set_num_threads(threads)
    # On CUDA: float32 in place of TF32, and the fastest convolution that a trial finds.
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True


def _device(contender: Contender) -> str:
    if contender.device == "gpu" and torch.cuda.is_available():
        return "cuda"
    if contender.graphed:
        raise RuntimeError("PyTorch has no CUDA device")
    if contender.device == "cpu":
        return "cpu"
    if torch.backends.mps.is_available():
        return "mps"
    raise RuntimeError("PyTorch finds neither CUDA nor MPS")


def _placer(device: str) -> Any:
    """Returns the function that makes a tensor on a device from an array."""
    if device == "cpu":
        return torch.from_numpy
    return lambda array: torch.from_numpy(array).to(device, non_blocking=device == "cuda")


def _wait(device: str) -> Any:
    if device == "cuda":
        # All work ends on this stream, and `torch.cuda.synchronize` takes longer in Python.
        return torch.cuda.current_stream().synchronize
    return torch.mps.synchronize if device == "mps" else None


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
