"""Activation functions as modules. Each keeps its input's shape, unless it says otherwise."""

from collections.abc import Callable
from typing import ClassVar

from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike
from ..._base.shapes import integer
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .._parameter import new_parameter
from ..init import constant_
from .module import Module

__all__ = [
    "CELU",
    "ELU",
    "GELU",
    "GLU",
    "SELU",
    "Hardshrink",
    "Hardsigmoid",
    "Hardswish",
    "Hardtanh",
    "LeakyReLU",
    "LogSigmoid",
    "LogSoftmax",
    "Mish",
    "PReLU",
    "ReLU",
    "ReLU6",
    "SiLU",
    "Sigmoid",
    "Softmax",
    "Softmin",
    "Softplus",
    "Softshrink",
    "Softsign",
    "Tanh",
    "Tanhshrink",
    "Threshold",
]


class _Activation(Module):
    """Calls `_function` with the attributes that `_arguments` names."""

    _function: ClassVar[Callable[..., Tensor]]
    _arguments: ClassVar[tuple[str, ...]] = ()

    def forward(self, input: TensorLike) -> Tensor:
        return type(self)._function(input, *(getattr(self, name) for name in self._arguments))

    def extra_repr(self) -> str:
        return self._settings(*(n for n in self._arguments if n != "inplace" or self.inplace))


class _InPlace(_Activation):
    _arguments: ClassVar[tuple[str, ...]] = ("inplace",)

    def __init__(self, inplace: bool = False) -> None:
        super().__init__()
        self.inplace = inplace


class ReLU(_InPlace):
    """`max(x, 0)` of each element."""

    _function = F.relu


class ReLU6(_InPlace):
    """Limits each element to [0, 6]."""

    _function = F.relu6


class SELU(_InPlace):
    """The scaled ELU of self-normalising networks."""

    _function = F.selu


class SiLU(_InPlace):
    """`x * sigmoid(x)`, also called swish."""

    _function = F.silu


class Mish(_InPlace):
    """`x * tanh(softplus(x))`."""

    _function = F.mish


class Hardsigmoid(_InPlace):
    """`x / 6 + 1 / 2`, limited to [0, 1]."""

    _function = F.hardsigmoid


class Hardswish(_InPlace):
    """`x * hardsigmoid(x)`."""

    _function = F.hardswish


class LeakyReLU(_InPlace):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    _function, _arguments = F.leaky_relu, ("negative_slope", "inplace")

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.negative_slope = negative_slope


class _Exponential(_InPlace):
    _arguments = ("alpha", "inplace")

    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.alpha = alpha


class ELU(_Exponential):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    _function = F.elu


class CELU(_Exponential):
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""

    _function = F.celu


class Hardtanh(_InPlace):
    """Limits each element to [min_val, max_val]."""

    _function, _arguments = F.hardtanh, ("min_val", "max_val", "inplace")

    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.min_val, self.max_val = min_val, max_val


class Threshold(_InPlace):
    """`value` where `x` is at most `threshold`, and `x` elsewhere."""

    _function, _arguments = F.threshold, ("threshold", "value", "inplace")

    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(inplace)
        self.threshold, self.value = threshold, value


class Sigmoid(_Activation):
    """`1 / (1 + exp(-x))`."""

    _function = F.sigmoid


class LogSigmoid(_Activation):
    """`log(sigmoid(x))`, without its underflow."""

    _function = F.logsigmoid


class Tanh(_Activation):
    """The hyperbolic tangent."""

    _function = F.tanh


class Tanhshrink(_Activation):
    """`x - tanh(x)`."""

    _function = F.tanhshrink


class Softsign(_Activation):
    """`x / (1 + |x|)`."""

    _function = F.softsign


class GELU(_Activation):
    """`x * Φ(x)`, for the normal distribution's Φ or its "tanh" approximation."""

    _function, _arguments = F.gelu, ("approximate",)

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        self.approximate = approximate

    def extra_repr(self) -> str:
        return f"approximate={self.approximate!r}"


class Softplus(_Activation):
    """`log(1 + exp(beta * x)) / beta`, or `x` where `beta * x` is above `threshold`."""

    _function, _arguments = F.softplus, ("beta", "threshold")

    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__()
        self.beta, self.threshold = beta, threshold


class _Shrink(_Activation):
    _arguments = ("lambd",)

    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__()
        self.lambd = lambd

    def extra_repr(self) -> str:
        return str(self.lambd)


class Hardshrink(_Shrink):
    """Zero within `lambd` of zero, and `x` elsewhere."""

    _function = F.hardshrink


class Softshrink(_Shrink):
    """Moves each element toward zero by `lambd`, and no further than zero."""

    _function = F.softshrink


class _AlongDim(_Activation):
    _arguments = ("dim",)

    def __init__(self, dim: int | None = None) -> None:
        super().__init__()
        self.dim = dim


class Softmax(_AlongDim):
    """`exp(x)`, scaled to sum to 1 along `dim`."""

    _function = F.softmax


class Softmin(_AlongDim):
    """`exp(-x)`, scaled to sum to 1 along `dim`."""

    _function = F.softmin


class LogSoftmax(_AlongDim):
    """The logarithm of the softmax along `dim`, without its underflow."""

    _function = F.log_softmax


class GLU(_AlongDim):
    """The first half along `dim` times the sigmoid of the second half."""

    _function = F.glu

    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim)


class PReLU(Module):
    """A leaky ReLU of (N, C, ...) that learns its slope: one, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.num_parameters = integer("PReLU", "num_parameters", num_parameters, 1)
        self.init = init
        self.weight = new_parameter([self.num_parameters], device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sets every slope to `init`."""
        constant_(self.weight, self.init)

    def forward(self, input: TensorLike) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return self._settings("num_parameters")
