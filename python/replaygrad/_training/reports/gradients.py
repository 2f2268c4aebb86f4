"""`gradient_report`: the layers whose gradients explode or vanish."""

import dataclasses
import math
import numbers
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from ..._base.devices import GPU
from ..._base.publishing import publish, serializable
from ..._tensors.tensor import Tensor
from ...nn import Module
from .subject import module_of
from .table import table


@serializable
class LayerGradient(NamedTuple):
    """A row of a gradient report, for the parameters that a layer holds itself.

    `status` is "ok", "exploding", "vanishing", "frozen", or "no gradient" if backward did not reach
    the layer. The last two have no `gradient_norm`.
    """

    name: str
    kind: str
    gradient_norm: float | None
    weight_norm: float
    status: str


@dataclasses.dataclass(frozen=True, repr=False)
@serializable
class GradientReport:
    """What `gradient_report` returns. Print it, or read `exploding`, `vanishing` and `layers`."""

    layers: list[LayerGradient]

    @property
    def exploding(self) -> list[str]:
        """The names of the layers whose gradient is too large, infinite or NaN."""
        return [layer.name for layer in self.layers if layer.status == "exploding"]

    @property
    def vanishing(self) -> list[str]:
        """The names of the layers whose gradient is too small."""
        return [layer.name for layer in self.layers if layer.status == "vanishing"]

    def __repr__(self) -> str:
        rows = [
            (
                f"{layer.name} ({layer.kind})" if layer.name else layer.kind,
                "" if layer.gradient_norm is None else f"{layer.gradient_norm:.2e}",
                f"{layer.weight_norm:.2e}",
                layer.status,
            )
            for layer in self.layers
        ]
        problems = (
            ("exploding", self.exploding, "lower the learning rate, clip, or scale the data"),
            ("vanishing", self.vanishing, "look for saturated or dead units, or add normalization"),
        )
        foot = "\n".join(
            f"{status} in {', '.join(name or 'the model' for name in names)}: {fix}"
            for status, names, fix in problems
            if names
        )
        heads = "layer", "gradient norm", "weight norm", "status"
        return table(heads, "<>><", rows, foot or "no gradient explodes or vanishes")


def gradient_report(
    model: Module, *, vanish_below: float = 1e-6, explode_above: float = 1e3
) -> GradientReport:
    """Judges the gradients that the last `backward()` or step left, after any clipping.

    A layer's gradient vanishes if its Euclidean norm, over the layer's own parameters, is below
    `vanish_below`. It explodes if that is above `explode_above`, or is NaN.
    """
    module = module_of("gradient_report", model)
    are_numbers = all(isinstance(limit, numbers.Real) for limit in (vanish_below, explode_above))
    if not (are_numbers and 0 <= vanish_below <= explode_above):
        raise ValueError(
            "gradient_report needs numbers with 0 <= vanish_below <= explode_above, not "
            f"{vanish_below!r} and {explode_above!r}"
        )
    if all(parameter.grad is None for parameter in module.parameters()):
        raise ValueError(
            "gradient_report: no parameter has a gradient; call it after backward() or a step, and "
            "before zero_grad()"
        )
    layers = []
    for name, layer in module.named_modules():
        own = list(layer.parameters(recurse=False))
        grads = [p.grad for p in own if p.requires_grad and p.grad is not None]
        norm = _norm(grads) if grads else None
        if norm is None:
            status = "no gradient" if any(p.requires_grad for p in own) else "frozen"
        elif norm < vanish_below:
            status = "vanishing"
        else:
            status = "ok" if math.isfinite(norm) and norm <= explode_above else "exploding"
        if own:
            layers.append(LayerGradient(name, type(layer).__name__, norm, _norm(own), status))
    return GradientReport(layers)


def _norm(tensors: Iterable[Tensor]) -> float:
    with np.errstate(all="ignore"):
        return math.sqrt(sum(_sum_of_squares(tensor.detach()) for tensor in tensors))


def _sum_of_squares(tensor: Tensor) -> float:
    # In float64, where the squares of float32 numbers neither overflow nor vanish. The GPU has
    # none, so there the elements are first divided by the largest.
    if tensor.device != GPU:
        return float(np.square(tensor.numpy(), dtype=np.float64).sum())
    largest = float(tensor.abs().amax()) if tensor.numel() else 0.0
    if not 0 < largest < math.inf:
        return largest
    return largest**2 * float((tensor / largest).square().sum())


publish("replaygrad", gradient_report)
