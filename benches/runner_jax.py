"""Runs a workload in JAX with donated state, as one jitted step or as a `lax.scan` of steps."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from contenders import Entry, Train
from workloads import Array, Conv2d, Flatten, Linear, ReLU

Weights = dict[str, Any]
State = tuple[Weights, Any]

_LOSSES = {
    "cross_entropy": optax.softmax_cross_entropy_with_integer_labels,
    "mse_loss": optax.squared_error,
}


def describe() -> str:
    """Names the versions in use."""
    return f"JAX {jax.__version__} with Optax {optax.__version__}"


def prepare(entry: Entry, threads: int) -> Train:
    """Returns a step, or a loop of steps, that has not yet been called.

    JAX has no call that sets its threads: it follows the process's affinity and environment.
    """
    workload = entry.workload
    jax.config.update("jax_enable_x64", workload.dtype == "float64")
    # Every loss is read at once, so handing the call to another thread would only add a wait.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    optimizer = optax.adam(workload.learning_rate)
    if workload.weight_decay:
        optimizer = optax.chain(optax.add_decayed_weights(workload.weight_decay), optimizer)

    def batch_loss(weights: Weights, x: Any, y: Any) -> Any:
        return _LOSSES[workload.loss](_forward(entry, weights, x), y).mean()

    def update(state: State, batch: tuple[Any, Any]) -> tuple[State, Any]:
        weights, moments = state
        loss, gradients = jax.value_and_grad(batch_loss)(weights, *batch)
        changes, moments = optimizer.update(gradients, moments, weights)
        return (optax.apply_updates(weights, changes), moments), loss

    weights = _initial_weights(entry)
    # A flat list crosses into a jitted function faster than Optax's nested tuples do.
    leaves, structure = jax.tree.flatten((weights, optimizer.init(weights)))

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

    return train


def _initial_weights(entry: Entry) -> Weights:
    """Reorders PyTorch's weights once, so that no step pays for a transpose."""
    workload = entry.workload
    weights = workload.initial_weights()
    # The shape of the features before they were flattened.
    features = workload.input_shape
    for index, (layer, shape) in enumerate(
        zip(workload.layers, workload.shapes()[1:], strict=True)
    ):
        name = f"{index}.weight"
        if entry.channels_last and isinstance(layer, Conv2d):
            weights[name] = weights[name].transpose(2, 3, 1, 0)
        elif isinstance(layer, Linear):
            if entry.channels_last and len(features) == 3:
                images = weights[name].reshape(layer.outputs, *features)
                weights[name] = images.transpose(0, 2, 3, 1).reshape(layer.outputs, -1)
            weights[name] = weights[name].T
        if not isinstance(layer, Flatten | ReLU):
            features = shape
    return {name: jnp.array(array) for name, array in weights.items()}


def _forward(entry: Entry, weights: Weights, x: Any) -> Any:
    axes = ("NHWC", "HWIO", "NHWC") if entry.channels_last else ("NCHW", "OIHW", "NCHW")
    if entry.channels_last:
        x = x.transpose(0, 2, 3, 1)
    for index, layer in enumerate(entry.workload.layers):
        match layer:
            case Conv2d(stride=stride, padding=padding):
                weight, bias = weights[f"{index}.weight"], weights[f"{index}.bias"]
                x = jax.lax.conv_general_dilated(
                    x, weight, (stride, stride), [(padding, padding)] * 2, dimension_numbers=axes
                )
                x += bias if entry.channels_last else bias[:, None, None]
            case Linear():
                x = x @ weights[f"{index}.weight"] + weights[f"{index}.bias"]
            case Flatten():
                x = x.reshape(len(x), -1)
            case ReLU():
                x = jax.nn.relu(x)
            case _:
                raise NotImplementedError(f"no JAX code for {layer}")
    return x
