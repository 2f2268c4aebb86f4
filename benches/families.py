"""Medium models, written once for replaygrad and PyTorch, which share their API."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layers import Array, Shape


@dataclass(frozen=True)
class Family:
    """A model, its loss, and the batches that one timed call trains on."""

    model: Any
    loss: Any
    batches: list[tuple[Array, Array]]


def _floats(*shape: int) -> Array:
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(np.float32)


def _integers(below: int, *shape: int) -> Array:
    return np.random.RandomState(sum(shape)).randint(below, size=shape, dtype=np.int64)


class Families:
    """Each public method builds one family with the layers of `library`."""

    def __init__(self, library: Any) -> None:
        self._library, self._nn, self._F = library, library.nn, library.nn.functional

    def _module(self, forward: Callable[..., Any], **parts: Any) -> Any:
        """Returns a module whose forward pass is `forward(module, x)`."""
        module = type("Model", (self._nn.Module,), {"forward": forward})()
        for name, part in parts.items():
            setattr(module, name, part)
        return module

    def _residual(self, *layers: Any) -> Any:
        return self._module(lambda m, x: x + m.body(x), body=self._nn.Sequential(*layers))

    def _classifier(self, layers: list[Any], x: Array, classes: int, labels: Shape = ()) -> Family:
        batch = x, _integers(classes, *(labels or x.shape[:1]))
        return Family(self._nn.Sequential(*layers), self._F.cross_entropy, [batch])

    def _block(self, width: int, heads: int, is_causal: bool) -> list[Any]:
        nn = self._nn

        def attend(_: Any, x: Any) -> Any:
            parts = (part.unflatten(-1, (heads, -1)).transpose(1, 2) for part in x.chunk(3, -1))
            y = self._F.scaled_dot_product_attention(*parts, is_causal=is_causal)
            return y.transpose(1, 2).flatten(2)

        attention = nn.Linear(width, 3 * width), self._module(attend), nn.Linear(width, width)
        mlp = nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        return [self._residual(nn.LayerNorm(width), *part) for part in (attention, mlp)]

    def _decoder(self, width: int, heads: int, blocks: int, rows: int, tokens: int) -> Family:
        nn = self._nn
        positions = nn.Parameter(self._library.zeros(tokens, width))
        layers = [nn.Embedding(65, width), self._module(lambda m, x: x + m.at, at=positions)]
        for _ in range(blocks):
            layers += self._block(width, heads, is_causal=True)
        layers += [nn.LayerNorm(width), nn.Linear(width, 65), nn.Flatten(0, 1)]
        return self._classifier(layers, _integers(65, rows, tokens), 65, (rows * tokens,))

    def gpt(self) -> Family:
        return self._decoder(width=128, heads=4, blocks=4, rows=12, tokens=64)

    def long_attention(self) -> Family:
        return self._decoder(width=128, heads=4, blocks=1, rows=1, tokens=2048)

    def feature_transformer(self) -> Family:
        nn = self._nn
        layers = [nn.Linear(1, 32), *self._block(32, 4, False), *self._block(32, 4, False)]
        return self._classifier([*layers, nn.Flatten(), nn.Linear(640, 2)], _floats(256, 20, 1), 2)

    def _outputs(self, recurrent: Any) -> Any:
        return self._module(lambda m, x: m.recurrent(x)[0], recurrent=recurrent)

    def lstm(self) -> Family:
        nn = self._nn
        layers = [nn.Embedding(1000, 200), self._outputs(nn.LSTM(200, 200, 2))]
        layers += [nn.Linear(200, 1000), nn.Flatten(0, 1)]
        return self._classifier(layers, _integers(1000, 35, 20), 1000, (700,))

    def long_gru(self) -> Family:
        nn = self._nn
        layers = [
            self._outputs(nn.GRU(4, 48, batch_first=True)),
            self._module(lambda _, x: x[:, -1]),
        ]
        return self._classifier([*layers, nn.Linear(48, 5)], _floats(16, 700, 4), 5)

    def bilstm(self) -> Family:
        """Its 300 batches have 20 to 200 steps. A timed call starts with no plans."""
        nn = self._nn
        recurrent = self._outputs(nn.LSTM(32, 64, batch_first=True, bidirectional=True))
        mean = self._module(lambda _, x: x.mean(1))
        model = nn.Sequential(nn.Embedding(2000, 32), recurrent, mean, nn.Linear(128, 4))
        lengths = 20 + _integers(181, 300)
        batches = [(_integers(2000, 16, int(length)), _integers(4, 16)) for length in lengths]
        return Family(model, self._F.cross_entropy, batches)

    def _conv(self, inputs: int, outputs: int, size: int, *after: Any, **options: int) -> list[Any]:
        conv = self._nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **options)
        return [conv, self._nn.BatchNorm2d(outputs), *after]

    def _image_classifier(self, layers: list[Any], channels: int, rows: int) -> Family:
        head = [self._nn.AdaptiveAvgPool2d(1), self._nn.Flatten(), self._nn.Linear(channels, 10)]
        return self._classifier(layers + head, _floats(rows, 3, 32, 32), 10)

    def mobilenet(self) -> Family:
        relu6 = self._nn.ReLU6
        layers = self._conv(3, 16, 3, relu6())
        for inputs, outputs, stride in (16, 24, 2), (24, 24, 1), (24, 48, 2), (48, 48, 1):
            wide = 4 * inputs
            block = self._conv(inputs, wide, 1, relu6())
            block += self._conv(wide, wide, 3, relu6(), stride=stride, groups=wide)
            block += self._conv(wide, outputs, 1)
            layers += block if stride > 1 else [self._residual(*block)]
        return self._image_classifier(layers, 48, rows=32)

    def vgg(self) -> Family:
        nn, layers = self._nn, []
        for inputs, outputs in (3, 32), (32, 64), (64, 128), (128, 256):
            layers += self._conv(inputs, outputs, 3, nn.ReLU())
            layers += self._conv(outputs, outputs, 3, nn.ReLU(), nn.MaxPool2d(2))
        return self._image_classifier(layers, 256, rows=16)

    def unet(self) -> Family:
        nn = self._nn

        def block(inputs: int, outputs: int) -> Any:
            conv = nn.Conv2d(inputs, outputs, 3, padding=1)
            return nn.Sequential(conv, nn.GroupNorm(4, outputs), nn.SiLU())

        def forward(m: Any, x: Any) -> Any:
            inner = self._F.interpolate(m.inner(self._F.avg_pool2d(x, 2)), scale_factor=2)
            return m.up(self._library.cat([x, inner], 1))

        def level(width: int, *inner: Any) -> Any:
            body = nn.Sequential(block(width, 2 * width), *inner)
            return self._module(forward, inner=body, up=block(3 * width, width))

        model = nn.Sequential(block(3, 16), level(16, level(32)), nn.Conv2d(16, 3, 1))
        x = _floats(8, 3, 48, 48)
        return Family(model, self._F.mse_loss, [(x, np.sin(x))])

    def temporal_convolutions(self) -> Family:
        nn = self._nn
        convs = (nn.Conv1d(64, 64, 3, padding=2**i, dilation=2**i) for i in range(6))
        layers = [nn.Conv1d(8, 64, 1), *(self._residual(conv, nn.GELU()) for conv in convs)]
        layers += [self._module(lambda _, x: x.mean(2)), nn.Linear(64, 5)]
        return self._classifier(layers, _floats(16, 8, 256), 5)

    def tabular_resnet(self) -> Family:
        nn, layers = self._nn, [self._nn.Linear(54, 256)]
        for _ in range(4):
            block = nn.BatchNorm1d(256), nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256)
            layers.append(self._residual(*block))
        return self._classifier([*layers, nn.Linear(256, 7)], _floats(512, 54), 7)

    def recommender(self) -> Family:
        nn = self._nn

        def forward(m: Any, x: Any) -> Any:
            return self._library.cat([m.users(x[:, 0]), m.items(x[:, 1])], 1)

        tables = {name: nn.Embedding(100_000, 32) for name in ("users", "items")}
        layers = [self._module(forward, **tables), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2)]
        return self._classifier(layers, _integers(100_000, 1024, 2), 2)

    def wide_mlp(self) -> Family:
        nn = self._nn
        layers = [nn.Linear(784, 1000), nn.ReLU(), nn.Linear(1000, 500), nn.ReLU()]
        layers += [nn.Linear(500, 300), nn.ReLU(), nn.Linear(300, 10)]
        return self._classifier(layers, _floats(200, 784), 10)


NAMES = [name for name in vars(Families) if not name.startswith("_")]
