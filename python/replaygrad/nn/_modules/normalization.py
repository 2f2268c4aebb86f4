"""Normalisation layers. Each keeps its input's shape."""

from collections.abc import Sequence
from typing import ClassVar

from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike, int64
from ..._base.shapes import integer, integers
from ..._tensors import ops
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .. import init
from .._parameter import Parameter, new_parameter
from .module import Module

__all__ = [
    "BatchNorm1d",
    "BatchNorm2d",
    "GroupNorm",
    "InstanceNorm1d",
    "InstanceNorm2d",
    "LayerNorm",
    "RMSNorm",
]


class _Norm(Module):
    """A layer that may scale by a weight and shift by a bias after it normalises."""

    weight: Parameter
    bias: Parameter

    def _add_parameters(
        self, shape: Sequence[int], device: DeviceLike | None, dtype: DTypeLike | None, **has: bool
    ) -> None:
        for name, is_there in has.items():
            self.register_parameter(name, new_parameter(shape, device, dtype) if is_there else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Sets the weight to ones and the bias to zeros."""
        for name, fill in (("weight", init.ones_), ("bias", init.zeros_)):
            if (parameter := getattr(self, name, None)) is not None:
                fill(parameter)


class _ChannelNorm(_Norm):
    """A layer that normalises each channel, and may keep running statistics."""

    # The shapes that it takes, by their number of dimensions.
    _inputs: ClassVar[dict[int, str]]
    # Older checkpoints, and many converted ones, lack the count.
    _optional_state = ("num_batches_tracked",)

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_features = size = integer(type(self).__name__, "num_features", num_features, 0)
        self.eps, self.momentum = eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        buffers = {
            "running_mean": ops.zeros(size, dtype=dtype, device=device),
            "running_var": ops.ones(size, dtype=dtype, device=device),
            "num_batches_tracked": ops.zeros((), dtype=int64, device=device),
        }
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer if track_running_stats else None)
        self._add_parameters([size], device, dtype, weight=affine, bias=affine and bias)

    def reset_running_stats(self) -> None:
        """Forgets the batches that it has seen."""
        if self.track_running_stats:
            self.running_mean.zero_()
            self.running_var.fill_(1)
            self.num_batches_tracked.zero_()

    def reset_parameters(self) -> None:
        """Forgets the running statistics, and sets the weight to ones and the bias to zeros."""
        self.reset_running_stats()
        super().reset_parameters()

    def _check_rank(self, input: TensorLike) -> int:
        shape = operand(input)._shape
        if len(shape) not in self._inputs:
            raise ValueError(
                f"{type(self).__name__}: expected an input {' or '.join(self._inputs.values())} "
                f"with C = {self.num_features}, got {shape}; reshape it, or use another layer"
            )
        return len(shape)

    def extra_repr(self) -> str:
        return (
            f"{self.num_features}, {self._settings('eps', 'momentum', 'affine')}, "
            f"bias={self.bias is not None}, {self._settings('track_running_stats')}"
        )


class _BatchNorm(_ChannelNorm):
    def forward(self, input: TensorLike) -> Tensor:
        self._check_rank(input)
        mean, variance, momentum = self.running_mean, self.running_var, self.momentum
        if self.training and not self.track_running_stats:
            mean = variance = None
        seen = self.num_batches_tracked if self.training and self.track_running_stats else None
        factor: float | Tensor = 0.0 if momentum is None else momentum
        if momentum is None and seen is not None:
            factor = 1 / (seen + 1).to(mean.dtype)
        measures = self.training or mean is None
        output = F.batch_norm(
            input, mean, variance, self.weight, self.bias, measures, factor, self.eps
        )
        # Last, so that a batch which is refused does not count.
        if seen is not None:
            seen.add_(1)
        return output


class BatchNorm1d(_BatchNorm):
    """Standardises each channel of (N, C) or (N, C, L), where C is `num_features`.

    Training uses the batch's statistics, and moves the running ones toward them by `momentum`;
    with `momentum=None` every batch counts the same. After `eval()` it uses the running ones.
    """

    _inputs: ClassVar = {2: "(N, C)", 3: "(N, C, L)"}


class BatchNorm2d(_BatchNorm):
    """As `BatchNorm1d`, for (N, C, H, W)."""

    _inputs: ClassVar = {4: "(N, C, H, W)"}


class _InstanceNorm(_ChannelNorm):
    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: TensorLike) -> Tensor:
        is_batch = self._check_rank(input) == max(self._inputs)
        rows = input if is_batch else ops.unsqueeze(input, 0)
        measures = self.training or not self.track_running_stats
        state = self.running_mean, self.running_var, self.weight, self.bias
        output = F.instance_norm(rows, *state, measures, self.momentum or 0.0, self.eps)
        return output if is_batch else output[0]


class InstanceNorm1d(_InstanceNorm):
    """Standardises each channel of each row of (N, C, L) or (C, L)."""

    _inputs: ClassVar = {3: "(N, C, L)", 2: "(C, L)"}


class InstanceNorm2d(_InstanceNorm):
    """Standardises each channel of each image of (N, C, H, W) or (C, H, W)."""

    _inputs: ClassVar = {4: "(N, C, H, W)", 3: "(C, H, W)"}


class GroupNorm(_Norm):
    """Standardises each of `num_groups` groups of channels, in each row of (N, C, ...)."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.num_groups = integer("GroupNorm", "num_groups", num_groups, 1)
        self.num_channels = size = integer("GroupNorm", "num_channels", num_channels, 0)
        if size % self.num_groups:
            raise ValueError(f"GroupNorm: num_groups={num_groups} must divide {size} channels")
        self.eps, self.affine = eps, affine
        self._add_parameters([size], device, dtype, weight=affine, bias=affine and bias)

    def forward(self, input: TensorLike) -> Tensor:
        return F.group_norm(input, self.num_groups, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        sizes = f"{self.num_groups}, {self.num_channels}"
        return f"{sizes}, {self._settings('eps', 'affine')}, bias={self.bias is not None}"


class LayerNorm(_Norm):
    """Standardises (..., *normalized_shape) over its last dimensions."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        shape = tuple(integers("LayerNorm", "normalized_shape", [normalized_shape], 0))
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        has_bias = elementwise_affine and bias
        self._add_parameters(shape, device, dtype, weight=elementwise_affine, bias=has_bias)

    def forward(self, input: TensorLike) -> Tensor:
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)

    def extra_repr(self) -> str:
        settings = self._settings("eps", "elementwise_affine")
        return f"{self.normalized_shape}, {settings}, bias={self.bias is not None}"


class RMSNorm(_Norm):
    """Divides (..., *normalized_shape) by the root mean square over its last dimensions."""

    def __init__(
        self,
        normalized_shape: int | Sequence[int],
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        shape = tuple(integers("RMSNorm", "normalized_shape", [normalized_shape], 0))
        self.normalized_shape, self.eps, self.elementwise_affine = shape, eps, elementwise_affine
        self._add_parameters(shape, device, dtype, weight=elementwise_affine)

    def forward(self, input: TensorLike) -> Tensor:
        return F.rms_norm(input, self.normalized_shape, self.weight, self.eps)

    def extra_repr(self) -> str:
        return f"{self.normalized_shape}, {self._settings('eps', 'elementwise_affine')}"
