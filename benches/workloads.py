"""Describes each training workload once: the six named ones, and a sweep of random shapes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from layers import (
    GELU,
    Array,
    BatchNorm2d,
    Burgers,
    CausalAttention,
    Conv2d,
    Embedding,
    Flatten,
    Generator,
    GlobalAverage,
    Layer,
    LayerNorm,
    Layers,
    Linear,
    Pool2d,
    ReLU,
    Residual,
    Shape,
    Tanh,
    output_shape,
    walk,
)

T = TypeVar("T")

# Larger draws are left out of the sweep, to keep a step of PyTorch's under about 60 ms on 2 cores.
SWEEP_MAX_FLOPS = 2e9
SWEEP_MAX_ACTIVATIONS = 5e6


@dataclass(frozen=True)
class Workload:
    """A model, its loss and its batches. A step is forward, loss, backward and an Adam update."""

    input_shape: Shape
    layers: Layers
    loss: Literal["cross_entropy", "mse_loss"]
    dtype: Literal["float32", "float64"] = "float32"
    batch_size: int = 32
    learning_rate: float = 1e-3
    weight_decay: float = 0.0
    # How many batches rotate, and so how many steps one `lax.scan` call takes.
    batch_count: int = 100

    def walk(self) -> Iterator[tuple[str, Layer, Shape]]:
        """Each layer, between its name in the state dict and the shape of its input."""
        return walk(self.layers, self.input_shape)

    def has(self, kind: type[Layer]) -> bool:
        """Whether any layer is of this kind."""
        return any(isinstance(layer, kind) for _, layer, _ in self.walk())

    def flops(self) -> int:
        """Floating-point operations in the necessary products and convolutions of one step."""
        first, *rest = (n for _, layer, shape in self.walk() if (n := layer.multiply_adds(shape)))
        # The cheapest way to a residual carries u, u_x, u_t and u_xx forward together. In the
        # first layer those derivatives are columns of the weight, and cost nothing.
        streams = 4 if self.has(Burgers) else 1
        # Forward and two gradients for each layer, but nothing needs the gradient of the batch.
        first_passes = 3 if self.has(Embedding) else 2
        return 2 * self.batch_size * (first_passes * first + 3 * streams * sum(rest))

    def initial_weights(self) -> dict[str, Array]:
        """The trained weights, named as in the state dict of the layers in a `Sequential`."""
        rng = generator(seed=0)
        return {
            f"{prefix}.{name}": array.astype(self.dtype)
            for prefix, layer, _ in self.walk()
            for name, array in layer.initial_weights(rng).items()
        }

    def batches(self) -> tuple[Array, Array]:
        """Random inputs and targets, each of shape (batch_count, batch_size, ...)."""
        rng = generator(seed=1)
        leading = (self.batch_count, self.batch_size)
        shape, output = (*leading, *self.input_shape), output_shape(self.layers, self.input_shape)
        inputs: Array
        if isinstance(self.layers[0], Embedding):
            inputs = rng.randint(self.layers[0].vocabulary, size=shape, dtype=np.int64)
        else:
            inputs = rng.standard_normal(shape).astype(self.dtype)
        if self.loss == "cross_entropy":
            return inputs, rng.randint(output[-1], size=(*leading, *output[:-1]), dtype=np.int64)
        if self.has(Burgers):
            # A smooth source term: noise would hide a wrong derivative from the comparison of
            # losses, and zero would be met by a constant.
            return inputs, np.sin(inputs[..., :1]) * np.cos(inputs[..., 1:]) / 2
        return inputs, rng.standard_normal((*leading, *output)).astype(self.dtype)


def generator(seed: int) -> Generator:
    """Returns the only generator that is the same in every NumPy, as the peers may have another."""
    return np.random.RandomState(seed)


def dense(*widths: int, activation: type[Layer] = ReLU) -> Layers:
    """Returns fully connected layers from each width to the next, with activations between."""
    layers: list[Layer] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [Linear(inputs, outputs), activation()]
    return tuple(layers[:-1])


def _normalized_conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> Layers:
    return Conv2d(inputs, outputs, size, stride, size // 2, bias=False), BatchNorm2d(outputs)


def _residual_block(inputs: int, outputs: int, stride: int) -> Layers:
    first = _normalized_conv(inputs, outputs, stride=stride)
    shortcut = _normalized_conv(inputs, outputs, 1, stride) if stride > 1 else ()
    return Residual((*first, ReLU(), *_normalized_conv(outputs, outputs)), shortcut), ReLU()


def _transformer_block(width: int, heads: int) -> Layers:
    attention = Linear(width, 3 * width), CausalAttention(heads), Linear(width, width)
    feed_forward = dense(width, 4 * width, width, activation=GELU)
    return Residual((LayerNorm(width), *attention)), Residual((LayerNorm(width), *feed_forward))


def _pick(rng: Generator, choices: Sequence[T]) -> T:
    return choices[rng.randint(len(choices))]


def _size(rng: Generator, least: int, most: int) -> int:
    """Draws evenly on a logarithmic scale."""
    return round(math.exp(rng.uniform(math.log(least), math.log(most))))


def _random_mlp(rng: Generator, batch_size: int) -> Workload:
    hidden = [_size(rng, 12, 600) for _ in range(rng.randint(1, 5))]
    inputs, outputs = _size(rng, 3, 800), _size(rng, 2, 40)
    layers = dense(inputs, *hidden, outputs, activation=_pick(rng, (ReLU, Tanh)))
    if rng.randint(2):
        return Workload((inputs,), layers, "mse_loss", batch_size=batch_size)
    return Workload((inputs,), layers, "cross_entropy", batch_size=batch_size)


def _random_cnn(rng: Generator, batch_size: int) -> Workload:
    side, activation = rng.randint(12, 41), _pick(rng, (ReLU, Tanh))
    image: Shape = (_pick(rng, (1, 3)), side, side)
    shape = image
    layers: Layers = ()
    for stage in range(1, rng.randint(2, 4) + 1):
        size, channels = _pick(rng, (3, 5)), _size(rng, 5 * stage, 24 * stage)
        pool = _pick(rng, ((Pool2d("max"),), (Pool2d("average"),), ()))
        conv = Conv2d(shape[0], channels, size, stride=1 if pool else 2, padding=size // 2)
        layers += (conv, activation(), *pool)
        shape = output_shape(layers, image)
    head = dense(math.prod(shape), _size(rng, 16, 200), _size(rng, 2, 40), activation=activation)
    layers += (Flatten(), *head)
    return Workload(image, layers, "cross_entropy", batch_size=batch_size, batch_count=20)


def _is_small(workload: Workload) -> bool:
    values = sum(math.prod(shape) for _, _, shape in workload.walk()) * workload.batch_size
    return workload.flops() <= SWEEP_MAX_FLOPS and values <= SWEEP_MAX_ACTIVATIONS


def _sweep(seed: int) -> Iterator[Workload]:
    """Ten MLPs and then ten CNNs. Batch sizes are set, so that each kind spans the range."""
    rng = generator(seed)
    for draw in (_random_mlp, _random_cnn):
        for batch_size in (1, 3, 8, 17, 32, 50, 100, 256, 500, 1024):
            yield next(filter(_is_small, (draw(rng, batch_size) for _ in itertools.count())))


NAMED = {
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
            *dense(64 * 7 * 7, 128, 4),
        ),
        loss="cross_entropy",
        weight_decay=1e-4,
        batch_count=20,
    ),
    "regression": Workload(
        input_shape=(4,), layers=dense(4, 64, 32, 16, 1), loss="mse_loss", dtype="float64"
    ),
    "mnist_mlp": Workload(
        input_shape=(1, 28, 28), layers=(Flatten(), *dense(28 * 28, 128, 10)), loss="cross_entropy"
    ),
    "resnet": Workload(
        input_shape=(3, 32, 32),
        layers=(
            *_normalized_conv(3, 16),
            ReLU(),
            *_residual_block(16, 16, stride=1),
            *_residual_block(16, 32, stride=2),
            *_residual_block(32, 64, stride=2),
            GlobalAverage(),
            Flatten(),
            Linear(64, 10),
        ),
        loss="cross_entropy",
        batch_size=64,
        batch_count=20,
    ),
    "transformer": Workload(
        input_shape=(64,),
        layers=(
            Embedding(vocabulary=96, length=64, width=64),
            *_transformer_block(64, heads=4) * 2,
            LayerNorm(64),
            Linear(64, 96),
        ),
        loss="cross_entropy",
        batch_size=16,
        batch_count=20,
    ),
    "pinn": Workload(
        input_shape=(2,),
        layers=(Burgers(dense(2, 32, 32, 32, 1, activation=Tanh)),),
        loss="mse_loss",
        batch_size=1024,
        batch_count=20,
    ),
}
SWEEP = {f"sweep-{number:02}": each for number, each in enumerate(_sweep(seed=0), start=1)}
WORKLOADS = NAMED | SWEEP
