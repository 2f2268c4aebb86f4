"""The dense layer, and the layers that only pass values on."""

from collections.abc import Sequence
from typing import Any

from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike
from ..._base.shapes import integer
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .. import init
from .._parameter import Parameter, new_parameter
from .module import Module

__all__ = ["Bilinear", "Flatten", "Identity", "Linear", "Unflatten"]


def reset_uniformly(weight: Tensor, bias: Tensor | None) -> None:
    """Draws a layer's weight and bias within ±1/√fan_in, as PyTorch does by default."""
    fan_in = weight.numel() // max(len(weight), 1)
    bound = fan_in**-0.5 if fan_in else 0.0
    for tensor in (weight, bias):
        if tensor is not None:
            init.uniform_(tensor, -bound, bound)


class Linear(Module):
    """Maps (..., in_features) to (..., out_features), by `x @ weight.T + bias`."""

    bias: Parameter | None

    def __init__(
        self,
        in_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.in_features = integer("Linear", "in_features", in_features, 0)
        self.out_features = integer("Linear", "out_features", out_features, 0)
        # The kernels load along the outputs, unless those are too few to fill a vector.
        order = (0, 1) if self.out_features < min(8, self.in_features) else (1, 0)
        self.weight = new_parameter((self.out_features, self.in_features), device, dtype, order)
        self.register_parameter(
            "bias", new_parameter((self.out_features,), device, dtype) if bias else None
        )
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias anew."""
        reset_uniformly(self.weight, self.bias)

    def forward(self, input: TensorLike) -> Tensor:
        return F.linear(input, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}"


class Bilinear(Module):
    """Maps (..., in1_features) and (..., in2_features) to (..., out_features), by `a @ W @ b`."""

    bias: Parameter | None

    def __init__(
        self,
        in1_features: int,
        in2_features: int,
        out_features: int,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.in1_features = integer("Bilinear", "in1_features", in1_features, 1)
        self.in2_features = integer("Bilinear", "in2_features", in2_features, 1)
        self.out_features = integer("Bilinear", "out_features", out_features, 1)
        shape = self.out_features, self.in1_features, self.in2_features
        self.weight = new_parameter(shape, device, dtype)
        self.register_parameter("bias", new_parameter(shape[:1], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias anew, within ±1/√in1_features."""
        for parameter in self.parameters(recurse=False):
            init.uniform_(parameter, -(self.in1_features**-0.5), self.in1_features**-0.5)

    def forward(self, input1: TensorLike, input2: TensorLike) -> Tensor:
        return F.bilinear(input1, input2, self.weight, self.bias)

    def extra_repr(self) -> str:
        sizes = self._settings("in1_features", "in2_features", "out_features")
        return f"{sizes}, bias={self.bias is not None}"


class Flatten(Module):
    """Merges the dimensions from `start_dim` to `end_dim`: by default, all but the first."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        super().__init__()
        self.start_dim = start_dim
        self.end_dim = end_dim

    def forward(self, input: TensorLike) -> Tensor:
        return ops.flatten(input, self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class Unflatten(Module):
    """Splits dimension `dim` into the shape `unflattened_size`, in which one size may be -1."""

    def __init__(self, dim: int, unflattened_size: Sequence[int]) -> None:
        super().__init__()
        self.dim = dim
        self.unflattened_size = unflattened_size

    def forward(self, input: TensorLike) -> Tensor:
        return operand(input).unflatten(self.dim, self.unflattened_size)

    def extra_repr(self) -> str:
        return self._settings("dim", "unflattened_size")


class Identity(Module):
    """Returns its input. It takes any arguments, so that it can stand in for another layer."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()

    def forward(self, input: Any) -> Any:
        return input
