"""Takes batches to the model's device, since the caller of `fit` has no loop in which to."""

from collections.abc import Iterable
from typing import Any

from ..._base.devices import GPU
from ..._base.dtypes import float32
from ..._base.pytree import flatten, unflatten
from ..._tensors.tensor import Tensor
from ...nn import Module


def on_device_of(model: Module, loader: Iterable[Any]) -> Iterable[Any]:
    """Returns the same batches, with their tensors on the GPU if all of the model is there."""
    is_on_gpu = {parameter.device for parameter in model.parameters()} == {GPU}
    return map(_uploaded, loader) if is_on_gpu else loader


def _uploaded(batch: Any) -> Any:
    leaves: list[Any] = []
    structure = flatten(batch, leaves)
    return unflatten(structure, map(_on_gpu, leaves))


def _on_gpu(leaf: Any) -> Any:
    # An array goes up with the step that takes it. A float64 tensor is narrowed as an array is.
    if not isinstance(leaf, Tensor):
        return leaf
    return leaf.to(GPU, float32 if leaf.is_floating_point() else None)
