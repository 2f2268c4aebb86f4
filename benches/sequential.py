"""Builds a workload's model from a library with PyTorch's API: ours, or PyTorch itself."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import layers
from workloads import Workload


def build(lib: ModuleType, workload: Workload) -> Any:
    """Returns an `nn.Sequential` in the workload's dtype, with its initial weights."""
    model = _sequence(lib, workload.layers)
    if workload.dtype == "float64":
        model.double()
    weights = {name: lib.from_numpy(array) for name, array in workload.initial_weights().items()}
    model.load_state_dict({**model.state_dict(), **weights})
    return model


def loss_function(lib: ModuleType, workload: Workload) -> Callable[[Any, Any], Any]:
    """Returns the loss, as a function of the model's output and the target."""
    loss: Callable[[Any, Any], Any] = getattr(lib.nn.functional, workload.loss)
    if workload.has(layers.Embedding):
        return lambda logits, targets: loss(logits.flatten(0, 1), targets.flatten())
    return loss


def _sequence(lib: ModuleType, sequence: layers.Layers) -> Any:
    return lib.nn.Sequential(*(_module(lib, layer) for layer in sequence))


def _module(lib: ModuleType, layer: layers.Layer) -> Any:
    nn = lib.nn
    match layer:
        case layers.Conv2d(inputs, outputs, size, stride, padding, bias):
            return nn.Conv2d(inputs, outputs, size, stride=stride, padding=padding, bias=bias)
        case layers.Linear(inputs, outputs):
            return nn.Linear(inputs, outputs)
        case layers.Pool2d(kind):
            return nn.MaxPool2d(2) if kind == "max" else nn.AvgPool2d(2)
        case layers.GlobalAverage():
            return nn.AdaptiveAvgPool2d(1)
        case layers.Normalization(features):
            return getattr(nn, type(layer).__name__)(features)
        case layers.Flatten() | layers.ReLU() | layers.Tanh() | layers.GELU():
            return getattr(nn, type(layer).__name__)()
        case layers.Residual():
            return _residual(lib, layer)
        case layers.Embedding():
            return _embedding(lib, layer)
        case layers.CausalAttention():
            return _attention(lib, layer)
        case layers.Burgers():
            return _burgers(lib, layer)
    raise NotImplementedError(f"no module for {layer}")


def _residual(lib: ModuleType, layer: layers.Residual) -> Any:
    class Residual(lib.nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.body = _sequence(lib, layer.body)
            self.shortcut = _sequence(lib, layer.shortcut)

        def forward(self, x: Any) -> Any:
            return self.body(x) + self.shortcut(x)

    return Residual()


def _embedding(lib: ModuleType, layer: layers.Embedding) -> Any:
    class Embedding(lib.nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.tokens = lib.nn.Embedding(layer.vocabulary, layer.width)
            self.positions = lib.nn.Parameter(lib.zeros(layer.length, layer.width))

        def forward(self, codes: Any) -> Any:
            return self.tokens(codes) + self.positions

    return Embedding()


def _attention(lib: ModuleType, layer: layers.CausalAttention) -> Any:
    heads, attend = layer.heads, lib.nn.functional.scaled_dot_product_attention

    class CausalAttention(lib.nn.Module):  # type: ignore[name-defined,misc]
        def forward(self, x: Any) -> Any:
            batch, length, _ = x.shape
            q, k, v = (
                part.view(batch, length, heads, -1).transpose(1, 2) for part in x.chunk(3, dim=-1)
            )
            return attend(q, k, v, is_causal=True).transpose(1, 2).reshape(batch, length, -1)

    return CausalAttention()


def _burgers(lib: ModuleType, layer: layers.Burgers) -> Any:
    class Burgers(lib.nn.Module):  # type: ignore[name-defined,misc]
        def __init__(self) -> None:
            super().__init__()
            self.body = _sequence(lib, layer.body)

        def forward(self, points: Any) -> Any:
            points = lib.as_tensor(points).detach().requires_grad_()
            u = self.body(points)
            # Each u depends on its own point alone, so the gradient of the sum holds them all.
            (slopes,) = lib.autograd.grad(u.sum(), points, create_graph=True)
            u_x, u_t = slopes[:, :1], slopes[:, 1:]
            (curvatures,) = lib.autograd.grad(u_x.sum(), points, create_graph=True)
            return u_t + u * u_x - layer.viscosity * curvatures[:, :1]

    return Burgers()
