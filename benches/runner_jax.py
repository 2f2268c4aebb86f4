"""Runs a workload in JAX with donated state, as one jitted step or as a `lax.scan` of steps."""

from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
import optax

import jax_model
import multiplication
from contenders import Contender, Entry, Predict, ProductEntry, Train, synchronized
from jax_model import Arrays
from layers import Array

# The weights, the running statistics and the optimizer's moments.
State = tuple[Arrays, Arrays, Any]

_LOSSES = {
    "cross_entropy": optax.softmax_cross_entropy_with_integer_labels,
    "mse_loss": optax.squared_error,
}

# JAX records nothing for gradients unless it is asked for them.
inference_mode = nullcontext


def describe() -> str:
    """Names the versions in use."""
    return f"JAX {jax.__version__} with Optax {optax.__version__}"


def describe_device(contender: Contender) -> str:
    """Names the device that a contender computes on, or raises if there is none."""
    device = jax.devices()[0]
    if contender.device == "gpu" and device.platform == "cpu":
        raise RuntimeError("JAX finds no GPU")
    return str(device.device_kind)


def prepare(entry: Entry, threads: int) -> Train:
    """Returns a step, or a loop of steps, that has not yet been called.

    JAX has no call that sets its threads: it follows the process's affinity and environment.
    """
    workload = entry.workload
    _configure(entry.contender, workload.dtype)
    optimizer = optax.adam(workload.learning_rate)
    if workload.weight_decay:
        optimizer = optax.chain(optax.add_decayed_weights(workload.weight_decay), optimizer)

    def batch_loss(weights: Arrays, statistics: Arrays, x: Any, y: Any) -> Any:
        forward = jax_model.Forward(entry, weights, statistics)
        return _LOSSES[workload.loss](forward(x), y).mean(), forward.statistics

    def update(state: State, batch: tuple[Any, Any]) -> tuple[State, Any]:
        weights, statistics, moments = state
        differentiate = jax.value_and_grad(batch_loss, has_aux=True)
        (loss, statistics), gradients = differentiate(weights, statistics, *batch)
        changes, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, changes), statistics, moments), loss

    weights, statistics = jax_model.initial_weights(entry), jax_model.initial_statistics(entry)
    # A flat list crosses into a jitted function faster than Optax's nested tuples do.
    leaves, structure = jax.tree.flatten((weights, statistics, optimizer.init(weights)))

    def advance(leaves: list[Any], x: Any, y: Any) -> tuple[list[Any], Any]:
        state = jax.tree.unflatten(structure, leaves)
        if entry.contender.once_a_step:
            state, loss = update(state, (x, y))
        else:
            state, loss = jax.lax.scan(update, state, (x, y))
        return jax.tree.leaves(state), loss

    jitted = jax.jit(advance, donate_argnums=0)

    def train(x: Array, y: Array) -> float | list[float]:
        nonlocal leaves
        leaves, loss = jitted(leaves, x, y)
        result: float | list[float] = np.asarray(loss).tolist()
        return result

    # The results of one jitted call are ready together.
    wait = (lambda: leaves[0].block_until_ready()) if entry.contender.device == "gpu" else None
    return synchronized(train, wait)


def prepare_inference(entry: Entry, threads: int) -> Predict:
    """Returns a jitted forward pass, with the weights as constants, that has not been called."""
    _configure(entry.contender, entry.workload.dtype)
    weights = jax_model.initial_weights(entry)
    forward = jax.jit(lambda x: jax_model.Forward(entry, weights, {})(x))
    return lambda x: np.asarray(forward(x))


def prepare_product(entry: ProductEntry, threads: int) -> multiplication.Multiply:
    """Returns a jitted call of the product, which waits for its result."""
    _configure(entry.contender, "float32")
    product = entry.product
    jitted = jax.jit(multiplication.operation(product))
    multiply = multiplication.bind(product, jax.device_put, jitted)
    if product.heads > 1 and not product.batched:
        return lambda: [head.block_until_ready() for head in multiply()]
    return lambda: multiply().block_until_ready()


def _configure(contender: Contender, dtype: str) -> None:
    if contender.device == "gpu":
        # The default there is TF32.
        jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_enable_x64", dtype == "float64")
    # Every result is read at once, so handing the call to another thread would only add a wait.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
