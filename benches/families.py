"""Medium models, written once for replaygrad and PyTorch, which share their API."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from layers import Array, Shape


@dataclass(frozen=True)
class Family:
    """A model, its loss, and the batches of one timed call."""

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

    def encoder(self, rows: int) -> Family:
        nn = self._nn

        def attend(m: Any, x: Any) -> Any:
            heads = (part(x).unflatten(-1, (12, -1)).transpose(1, 2) for part in m.parts)
            return self._F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2)

        layers = [nn.Embedding(30_522, 384), nn.LayerNorm(384)]
        for _ in range(6):
            parts = nn.ModuleList(nn.Linear(384, 384) for _ in range(3))
            attention = self._residual(self._module(attend, parts=parts), nn.Linear(384, 384))
            mlp = self._residual(nn.Linear(384, 1536), nn.GELU(), nn.Linear(1536, 384))
            layers += [attention, nn.LayerNorm(384), mlp, nn.LayerNorm(384)]
        layers.append(self._module(lambda _, x: x.mean(1)))
        return self._classifier(layers, _integers(30_522, rows, 128), 384)

    def resnet18(self, rows: int) -> Family:
        nn, inputs = self._nn, 64
        layers = self._conv(3, 64, 7, nn.ReLU(), nn.MaxPool2d(3, 2, 1), stride=2)
        for outputs in 64, 64, 128, 128, 256, 256, 512, 512:
            stride = outputs // inputs
            body = self._conv(inputs, outputs, 3, nn.ReLU(), stride=stride)
            body += self._conv(outputs, outputs, 3)
            skip = self._conv(inputs, outputs, 1, stride=stride) if stride > 1 else []
            parts = {"body": nn.Sequential(*body), "skip": nn.Sequential(*skip)}
            layers += [self._module(lambda m, x: m.body(x) + m.skip(x), **parts), nn.ReLU()]
            inputs = outputs
        layers += [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)]
        return self._classifier(layers, _floats(rows, 3, 224, 224), 1000)


LEARNING_RATE = 1e-4
TRAINED = {
    "gpt": "4 blocks of width 128; 12 rows of 64 tokens",
    "long_attention": "1 such block; 2,048 tokens",
    "feature_transformer": "2 blocks of width 32, heads of 8; 256 rows of 20",
    "lstm": "2 layers of 200, 1,000 words; 20 rows of 35",
    "long_gru": "48 wide; 16 rows of 700",
    "bilstm": "64 wide; 300 batches of 20 to 200 steps, with tracing",
    "mobilenet": "4 inverted residual blocks; 32 images",
    "vgg": "8 layers of 32 to 256 channels; 16 images",
    "unet": "GroupNorm, SiLU, 3 levels; 8 images",
    "temporal_convolutions": "6 dilated layers of 64; 16 rows of 256",
    "tabular_resnet": "4 blocks of 256 and 512; 512 rows",
    "recommender": "2 tables of 100,000 rows of 32; 1,024 rows",
    "wide_mlp": "784 → 1000 → 500 → 300 → 10; 200 rows",
}
INFERRED = {"encoder": "MiniLM's sizes; 128 tokens", "resnet18": "Images of 224 pixels a side"}
ON_IMAGES = "mobilenet", "vgg", "unet", "resnet18"
RECURRENT = "lstm", "long_gru", "bilstm"


def build(library: Any, name: str, rows: int | None = None) -> Family:
    """Returns a family with weights that are the same in every library. `rows` is for inference."""
    family: Family = getattr(Families(library), name)(*([rows] if rows else []))
    rng = np.random.RandomState(0)
    with library.no_grad():
        for key, weight in family.model.named_parameters():
            if weight.ndim > 1:
                numbers = rng.uniform(-1, 1, tuple(weight.shape)) / math.sqrt(weight[0].numel())
                weight.copy_(library.tensor(numbers))
            elif "bias" in key:
                weight.zero_()
    family.model.train(not rows)
    return family


def trainer(family: Family, new_step: Callable[[], Callable[[Array, Array], float]]) -> Any:
    """Returns a function that trains on each batch, and gives the losses. With several batches,
    each call makes a new step, so that it pays for the traces of all their shapes."""
    kept = new_step()

    def train() -> list[float]:
        step = kept if len(family.batches) == 1 else new_step()
        return [step(*batch) for batch in family.batches]

    return train
