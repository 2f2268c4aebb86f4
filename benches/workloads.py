"""Describes each training workload once, as data that every framework's runner reads.

Shapes and weights follow PyTorch's conventions. A runner that prefers others converts them.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    """A layer with no weights that keeps its input's shape. Shapes omit the batch axis."""

    def output_shape(self, shape: Shape) -> Shape:
        return shape

    def weight_shape(self) -> Shape | None:
        """(outputs, inputs, ...) if the layer has a weight. It then has a bias too."""
        return None


@dataclass(frozen=True)
class ReLU(Layer):
    """max(x, 0)."""


@dataclass(frozen=True)
class Flatten(Layer):
    """Joins all axes but the batch, channels first."""

    def output_shape(self, shape: Shape) -> Shape:
        return (math.prod(shape),)


@dataclass(frozen=True)
class Linear(Layer):
    """A fully connected layer."""

    inputs: int
    outputs: int

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape[:-1], self.outputs)

    def weight_shape(self) -> Shape:
        return (self.outputs, self.inputs)


@dataclass(frozen=True)
class Conv2d(Layer):
    """A convolution with a square filter."""

    inputs: int
    outputs: int
    size: int = 3
    stride: int = 1
    padding: int = 1

    def output_shape(self, shape: Shape) -> Shape:
        sides = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in shape[1:])
        return (self.outputs, *sides)

    def weight_shape(self) -> Shape:
        return (self.outputs, self.inputs, self.size, self.size)


@dataclass(frozen=True)
class Workload:
    """A model, its loss and its batches. A step is forward, loss, backward and an Adam update."""

    input_shape: Shape
    layers: tuple[Layer, ...]
    loss: Literal["cross_entropy", "mse_loss"]
    dtype: Literal["float32", "float64"] = "float32"
    batch_size: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    # How many batches rotate, and so how many steps one `lax.scan` call takes.
    batch_count: int = 100

    def shapes(self) -> list[Shape]:
        """The shape of each layer's input, and last that of the model's output."""
        shapes = [self.input_shape]
        for layer in self.layers:
            shapes.append(layer.output_shape(shapes[-1]))
        return shapes

    def has_convolutions(self) -> bool:
        """Whether the memory layout of images can matter."""
        return any(isinstance(layer, Conv2d) for layer in self.layers)

    def flops(self) -> int:
        """Floating-point operations in the matrix products and convolutions of one step."""
        multiply_adds = [
            self.batch_size * math.prod(output) * math.prod(weight[1:])
            for layer, output in zip(self.layers, self.shapes()[1:], strict=True)
            if (weight := layer.weight_shape())
        ]
        # Forward and two gradients for each layer, but nothing needs the gradient of the batch.
        return 2 * (3 * sum(multiply_adds) - multiply_adds[0])

    def initial_weights(self) -> dict[str, Array]:
        """The state dict of the layers in a `Sequential`, drawn from PyTorch's distribution."""
        rng = _generator(seed=0)
        weights = {}
        for index, layer in enumerate(self.layers):
            if shape := layer.weight_shape():
                bound = 1 / math.sqrt(math.prod(shape[1:]))
                for name, size in (("weight", shape), ("bias", shape[:1])):
                    weights[f"{index}.{name}"] = rng.uniform(-bound, bound, size).astype(self.dtype)
        return weights

    def batches(self) -> tuple[Array, Array]:
        """Random inputs and targets, each of shape (batch_count, batch_size, ...)."""
        rng = _generator(seed=1)
        leading = (self.batch_count, self.batch_size)
        output = self.shapes()[-1]
        inputs = rng.standard_normal((*leading, *self.input_shape)).astype(self.dtype)
        if self.loss == "cross_entropy":
            return inputs, rng.randint(output[-1], size=(*leading, *output[:-1]), dtype=np.int64)
        return inputs, rng.standard_normal((*leading, *output)).astype(self.dtype)


def _generator(seed: int) -> np.random.RandomState:
    # The peers may have another NumPy, and only this generator is the same in every version.
    return np.random.RandomState(seed)


def _dense(*widths: int) -> tuple[Layer, ...]:
    layers: list[Layer] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [Linear(inputs, outputs), ReLU()]
    return tuple(layers[:-1])


WORKLOADS = {
    "cnn": Workload(
        input_shape=(1, 28, 28),
        layers=(
            Conv2d(1, 16),
            ReLU(),
            Conv2d(16, 32, stride=2),
            ReLU(),
            Conv2d(32, 64, stride=2),
            ReLU(),
            Flatten(),
            *_dense(64 * 7 * 7, 128, 4),
        ),
        loss="cross_entropy",
        weight_decay=1e-4,
        batch_count=20,
    ),
    "regression": Workload(
        input_shape=(4,), layers=_dense(4, 64, 32, 16, 1), loss="mse_loss", dtype="float64"
    ),
    "mnist_mlp": Workload(
        input_shape=(1, 28, 28), layers=(Flatten(), *_dense(28 * 28, 128, 10)), loss="cross_entropy"
    ),
}
