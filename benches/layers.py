"""Describes layers as data that every framework's runner reads.

Shapes omit the batch axis. They and the weights follow PyTorch's conventions, and a runner that
prefers others converts them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Shape = tuple[int, ...]
Generator = np.random.RandomState


@dataclass(frozen=True)
class Layer:
    """A layer with no weights that keeps its input's shape."""

    def output_shape(self, shape: Shape) -> Shape:
        """The shape that it makes of an input's."""
        return shape

    def initial_weights(self, rng: Generator) -> dict[str, Array]:
        """Its own trained weights by name, drawn as PyTorch would."""
        return {}

    def multiply_adds(self, shape: Shape) -> int:
        """Those of its own matrix products or convolutions, forward, for one sample."""
        return 0

    def branches(self) -> dict[str, tuple["Layer", ...]]:
        """The sequences of layers that it holds, each of which is given its input."""
        return {}


Layers = tuple[Layer, ...]


@dataclass(frozen=True)
class ReLU(Layer):
    """max(x, 0)."""


@dataclass(frozen=True)
class Tanh(Layer):
    """The hyperbolic tangent."""


@dataclass(frozen=True)
class GELU(Layer):
    """The exact form, with erf."""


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

    def initial_weights(self, rng: Generator) -> dict[str, Array]:
        return _uniform(rng, (self.outputs, self.inputs), bias=True)

    def multiply_adds(self, shape: Shape) -> int:
        return math.prod(shape) * self.outputs


@dataclass(frozen=True)
class Conv2d(Layer):
    """A convolution with a square filter."""

    inputs: int
    outputs: int
    size: int = 3
    stride: int = 1
    padding: int = 1
    bias: bool = True

    def output_shape(self, shape: Shape) -> Shape:
        sides = ((side + 2 * self.padding - self.size) // self.stride + 1 for side in shape[1:])
        return (self.outputs, *sides)

    def initial_weights(self, rng: Generator) -> dict[str, Array]:
        return _uniform(rng, (self.outputs, self.inputs, self.size, self.size), self.bias)

    def multiply_adds(self, shape: Shape) -> int:
        return math.prod(self.output_shape(shape)) * self.inputs * self.size**2


@dataclass(frozen=True)
class Pool2d(Layer):
    """Reduces each 2 by 2 tile of an image, and drops a last odd row or column."""

    kind: Literal["max", "average"]

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0], shape[1] // 2, shape[2] // 2)


@dataclass(frozen=True)
class GlobalAverage(Layer):
    """The mean of each channel of an image."""

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0], 1, 1)


@dataclass(frozen=True)
class Normalization(Layer):
    """A normalization with a scale and a shift for each feature."""

    features: int

    def initial_weights(self, rng: Generator) -> dict[str, Array]:
        return {"weight": np.ones(self.features), "bias": np.zeros(self.features)}


@dataclass(frozen=True)
class BatchNorm2d(Normalization):
    """Normalizes each channel over the batch, and keeps running statistics."""


@dataclass(frozen=True)
class LayerNorm(Normalization):
    """Normalizes the last axis."""


@dataclass(frozen=True)
class Embedding(Layer):
    """The sum of a learned vector for each token and one for its position."""

    vocabulary: int
    length: int
    width: int

    def output_shape(self, shape: Shape) -> Shape:
        return (*shape, self.width)

    def initial_weights(self, rng: Generator) -> dict[str, Array]:
        return {
            "tokens.weight": rng.standard_normal((self.vocabulary, self.width)),
            "positions": rng.standard_normal((self.length, self.width)),
        }


@dataclass(frozen=True)
class CausalAttention(Layer):
    """Attends to earlier tokens. Its input holds queries, keys and values side by side."""

    heads: int

    def output_shape(self, shape: Shape) -> Shape:
        return (shape[0], shape[1] // 3)

    def multiply_adds(self, shape: Shape) -> int:
        # Two products, of which only the triangle that the mask leaves is necessary.
        length, width = self.output_shape(shape)
        return length * (length + 1) * width


@dataclass(frozen=True)
class Residual(Layer):
    """body(x) + shortcut(x)."""

    body: Layers
    shortcut: Layers = ()

    def output_shape(self, shape: Shape) -> Shape:
        return output_shape(self.body, shape)

    def branches(self) -> dict[str, Layers]:
        return {"body": self.body, "shortcut": self.shortcut}


@dataclass(frozen=True)
class Burgers(Layer):
    """u_t + u u_x - viscosity u_xx at points (x, t), where u is the body."""

    body: Layers
    viscosity: float = 0.05

    def output_shape(self, shape: Shape) -> Shape:
        return (1,)

    def branches(self) -> dict[str, Layers]:
        return {"body": self.body}


def output_shape(layers: Layers, shape: Shape) -> Shape:
    """Returns the shape that a sequence of layers makes of an input's."""
    for layer in layers:
        shape = layer.output_shape(shape)
    return shape


def walk(layers: Layers, shape: Shape, prefix: str = "") -> Iterator[tuple[str, Layer, Shape]]:
    """Yields each layer, nested ones too, between its name in a state dict and its input shape."""
    for index, layer in enumerate(layers):
        yield f"{prefix}{index}", layer, shape
        for name, branch in layer.branches().items():
            yield from walk(branch, shape, f"{prefix}{index}.{name}.")
        shape = layer.output_shape(shape)


def _uniform(rng: Generator, shape: Shape, bias: bool) -> dict[str, Array]:
    bound = 1 / math.sqrt(math.prod(shape[1:]))
    shapes = {"weight": shape, "bias": shape[:1]} if bias else {"weight": shape}
    return {name: rng.uniform(-bound, bound, size) for name, size in shapes.items()}
