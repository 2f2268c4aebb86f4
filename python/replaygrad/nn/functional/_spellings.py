"""PyTorch's other spellings of a call: activations in place, and the older names of resizing."""

from collections.abc import Sequence

from ..._base.publishing import publish
from ..._tensors.tensor import Tensor, TensorLike
from ._activation import celu, elu, hardtanh, leaky_relu, relu, selu
from ._activation import threshold as _threshold
from ._noise import rrelu
from ._resizing import interpolate
from ._windows import Sizes


def relu_(input: Tensor) -> Tensor:
    """The in-place form of `relu`."""
    return relu(input, True)


def selu_(input: Tensor) -> Tensor:
    """The in-place form of `selu`."""
    return selu(input, True)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """The in-place form of `elu`."""
    return elu(input, alpha, True)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """The in-place form of `celu`."""
    return celu(input, alpha, True)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """The in-place form of `leaky_relu`."""
    return leaky_relu(input, negative_slope, True)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """The in-place form of `hardtanh`."""
    return hardtanh(input, min_val, max_val, True)


def threshold_(input: Tensor, threshold: float, value: float) -> Tensor:
    """The in-place form of `threshold`."""
    return _threshold(input, threshold, value, True)


def rrelu_(
    input: Tensor, lower: float = 1.0 / 8, upper: float = 1.0 / 3, training: bool = False
) -> Tensor:
    """The in-place form of `rrelu`."""
    return rrelu(input, lower, upper, training, True)


def upsample(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Tensor:
    """The older name of `interpolate`, which resizes the dimensions after (N, C)."""
    return interpolate(input, size, scale_factor, mode, align_corners)


def upsample_nearest(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
) -> Tensor:
    """The older name of `interpolate` in the mode "nearest"."""
    return interpolate(input, size, scale_factor, "nearest")


def upsample_bilinear(
    input: TensorLike,
    size: Sizes | None = None,
    scale_factor: float | Sequence[float] | None = None,
) -> Tensor:
    """The older name of `interpolate` for (N, C, H, W), "bilinear" and with the corners aligned."""
    return interpolate(input, size, scale_factor, "bilinear", True)


publish("replaygrad.nn.functional", celu_, elu_, hardtanh_, leaky_relu_, relu_, rrelu_, selu_)
publish("replaygrad.nn.functional", threshold_, upsample, upsample_bilinear, upsample_nearest)
