"""A workload's model in JAX: its weights in the layout that runs fastest, and its forward pass."""

from typing import Any

import jax
import jax.numpy as jnp

import layers
from contenders import Entry

Arrays = dict[str, Any]

# PyTorch's defaults.
_EPSILON = 1e-5
_MOMENTUM = 0.1


def initial_weights(entry: Entry) -> Arrays:
    """Reorders PyTorch's weights once, so that no step pays for a transpose."""
    weights = entry.workload.initial_weights()
    image = None
    for prefix, layer, shape in entry.workload.walk():
        name = f"{prefix}.weight"
        match layer:
            case layers.Conv2d() if entry.channels_last:
                weights[name] = weights[name].transpose(2, 3, 1, 0)
            case layers.Flatten() if entry.channels_last:
                image = shape
            case layers.Linear(outputs=outputs):
                if image:
                    filters = weights[name].reshape(outputs, *image)
                    weights[name], image = filters.transpose(0, 2, 3, 1).reshape(outputs, -1), None
                weights[name] = weights[name].T
    return {name: jnp.array(array) for name, array in weights.items()}


def initial_statistics(entry: Entry) -> Arrays:
    """Returns the running mean and variance of each BatchNorm."""
    dtype = entry.workload.dtype
    return {
        name: (jnp.zeros(layer.features, dtype), jnp.ones(layer.features, dtype))
        for name, layer, _ in entry.workload.walk()
        if isinstance(layer, layers.BatchNorm2d)
    }


class Forward:
    """One forward pass in training mode, which leaves new running statistics in `statistics`."""

    def __init__(self, entry: Entry, weights: Arrays, statistics: Arrays) -> None:
        self.statistics = dict(statistics)
        self._entry = entry
        self._weights = weights
        self._image_axes = (1, 2) if entry.channels_last else (2, 3)

    def __call__(self, x: Any) -> Any:
        if self._entry.channels_last:
            x = x.transpose(0, 2, 3, 1)
        return self._sequence("", self._entry.workload.layers, x)

    def _sequence(self, prefix: str, sequence: layers.Layers, x: Any) -> Any:
        for index, layer in enumerate(sequence):
            x = self._layer(f"{prefix}{index}", layer, x)
        return x

    def _layer(self, name: str, layer: layers.Layer, x: Any) -> Any:
        weight: Any = self._weights.get(f"{name}.weight")
        bias: Any = self._weights.get(f"{name}.bias")
        match layer:
            case layers.Conv2d(stride=stride, padding=padding):
                axes = ("NHWC", "HWIO", "NHWC") if self._entry.channels_last else None
                x = jax.lax.conv_general_dilated(
                    x, weight, (stride, stride), [(padding, padding)] * 2, dimension_numbers=axes
                )
                return x + self._by_channel(bias) if layer.bias else x
            case layers.Linear():
                return x @ weight + bias
            case layers.Flatten():
                return x.reshape(len(x), -1)
            case layers.ReLU():
                return jax.nn.relu(x)
            case layers.Tanh():
                return jnp.tanh(x)
            case layers.GELU():
                return jax.nn.gelu(x, approximate=False)
            case layers.Pool2d(kind):
                return self._pool(kind, x)
            case layers.GlobalAverage():
                return x.mean(self._image_axes, keepdims=True)
            case layers.BatchNorm2d():
                return self._standardize(name, x) * self._by_channel(weight) + self._by_channel(
                    bias
                )
            case layers.LayerNorm():
                return jax.nn.standardize(x, epsilon=_EPSILON) * weight + bias
            case layers.Embedding():
                return (
                    self._weights[f"{name}.tokens.weight"][x] + self._weights[f"{name}.positions"]
                )
            case layers.CausalAttention(heads):
                return _attend(x, heads)
            case layers.Residual(body, shortcut):
                skipped = self._sequence(f"{name}.shortcut.", shortcut, x)
                return self._sequence(f"{name}.body.", body, x) + skipped
            case layers.Burgers():
                return self._burgers(name, layer, x)
        raise NotImplementedError(f"no JAX code for {layer}")

    def _by_channel(self, values: Any) -> Any:
        return values if self._entry.channels_last else values[:, None, None]

    def _pool(self, kind: str, x: Any) -> Any:
        # On a CPU the gradient of a reshape and a reduction is faster than `reduce_window`'s.
        first, second = self._image_axes
        rows, columns = x.shape[first] // 2, x.shape[second] // 2
        x = jax.lax.slice_in_dim(x, 0, 2 * rows, axis=first)
        x = jax.lax.slice_in_dim(x, 0, 2 * columns, axis=second)
        tiles = x.reshape(*x.shape[:first], rows, 2, columns, 2, *x.shape[second + 1 :])
        return (jnp.max if kind == "max" else jnp.mean)(tiles, (first + 1, first + 3))

    def _standardize(self, name: str, x: Any) -> Any:
        axes = (0, *self._image_axes)
        mean = x.mean(axes)
        variance = jnp.square(x).mean(axes) - jnp.square(mean)
        count = x.size // mean.size
        self.statistics[name] = tuple(
            old + _MOMENTUM * (new - old)
            for old, new in zip(
                self.statistics[name], (mean, variance * count / (count - 1)), strict=True
            )
        )
        return (x - self._by_channel(mean)) * self._by_channel(jax.lax.rsqrt(variance + _EPSILON))

    def _burgers(self, name: str, layer: layers.Burgers, points: Any) -> Any:
        def solution(points: Any) -> Any:
            return self._sequence(f"{name}.body.", layer.body, points)

        along_x, along_t = (jnp.zeros_like(points).at[:, axis].set(1) for axis in (0, 1))

        def with_slopes(points: Any) -> Any:
            if self._entry.forward_mode:
                u, u_x = jax.jvp(solution, (points,), (along_x,))
                return u_x, (u, jax.jvp(solution, (points,), (along_t,))[1])
            u, pull_back = jax.vjp(solution, points)
            (slopes,) = pull_back(jnp.ones_like(u))
            return slopes[:, :1], (u, slopes[:, 1:])

        u_x, u_xx, (u, u_t) = jax.jvp(with_slopes, (points,), (along_x,), has_aux=True)
        return u_t + u * u_x - layer.viscosity * u_xx


def _attend(x: Any, heads: int) -> Any:
    batch, length, _ = x.shape
    q, k, v = x.reshape(batch, length, 3, heads, -1).transpose(2, 0, 3, 1, 4)
    scores = q @ k.swapaxes(-1, -2) * q.shape[-1] ** -0.5
    shares = jax.nn.softmax(jnp.where(jnp.tri(length, dtype=bool), scores, -jnp.inf))
    return (shares @ v).swapaxes(1, 2).reshape(batch, length, -1)
