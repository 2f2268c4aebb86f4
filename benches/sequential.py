"""Builds a workload's model from an `nn` module with PyTorch's API: ours, or PyTorch's own."""

from types import ModuleType
from typing import Any

from workloads import Conv2d, Flatten, Layer, Linear, ReLU, Workload


def build(nn: ModuleType, workload: Workload) -> Any:
    """Returns an `nn.Sequential` in the workload's dtype. The caller loads the weights."""
    model = nn.Sequential(*(_module(nn, layer) for layer in workload.layers))
    return model.double() if workload.dtype == "float64" else model


def _module(nn: ModuleType, layer: Layer) -> Any:
    match layer:
        case Conv2d(inputs, outputs, size, stride, padding):
            return nn.Conv2d(inputs, outputs, size, stride=stride, padding=padding)
        case Linear(inputs, outputs):
            return nn.Linear(inputs, outputs)
        case Flatten():
            return nn.Flatten()
        case ReLU():
            return nn.ReLU()
    raise NotImplementedError(f"no module for {layer}")
