"""Pooling layers. The stride defaults to the kernel size."""

from typing import Any

from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from ..functional._pooling import OutputSize
from ..functional._windows import Sizes
from .module import Module

__all__ = [
    "AdaptiveAvgPool1d",
    "AdaptiveAvgPool2d",
    "AdaptiveMaxPool1d",
    "AdaptiveMaxPool2d",
    "AvgPool1d",
    "AvgPool2d",
    "MaxPool1d",
    "MaxPool2d",
]


class _MaxPool(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding, self.dilation = padding, dilation
        self.return_indices, self.ceil_mode = return_indices, ceil_mode

    def _windows(self) -> tuple[Sizes, Sizes, Sizes, Sizes, bool]:
        return self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding", "dilation", "ceil_mode")


class MaxPool1d(_MaxPool):
    """The largest of each window of (N, C, L) or (C, L), and its place if `return_indices`."""

    def forward(self, input: TensorLike) -> Any:
        return F.max_pool1d(input, *self._windows(), self.return_indices)


class MaxPool2d(_MaxPool):
    """The largest of each window of (N, C, H, W) or (C, H, W), and its place `y * W + x` if
    `return_indices`."""

    def forward(self, input: TensorLike) -> Any:
        return F.max_pool2d(input, *self._windows(), self.return_indices)


class _AvgPool(Module):
    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__()
        self.kernel_size = self._stored(kernel_size)
        self.stride = self._stored(kernel_size if stride is None else stride)
        self.padding = self._stored(padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def _stored(self, sizes: Sizes) -> Sizes:
        return sizes

    def _windows(self) -> tuple[Sizes, Sizes, Sizes, bool, bool]:
        return self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding")


class AvgPool1d(_AvgPool):
    """The mean of each window of (N, C, L) or (C, L)."""

    def _stored(self, sizes: Sizes) -> Sizes:
        return (sizes,) if isinstance(sizes, int) else sizes

    def forward(self, input: TensorLike) -> Tensor:
        return F.avg_pool1d(input, *self._windows())


class AvgPool2d(_AvgPool):
    """The mean of each window of (N, C, H, W) or (C, H, W), or its sum over `divisor_override`."""

    def __init__(
        self,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding, ceil_mode, count_include_pad)
        self.divisor_override = divisor_override

    def forward(self, input: TensorLike) -> Tensor:
        return F.avg_pool2d(input, *self._windows(), self.divisor_override)


class _AdaptivePool(Module):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        self.output_size = output_size

    def extra_repr(self) -> str:
        return self._settings("output_size")


class AdaptiveAvgPool1d(_AdaptivePool):
    """Averages (N, C, L) or (C, L) down to the length `output_size`."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.adaptive_avg_pool1d(input, self.output_size)


class AdaptiveAvgPool2d(_AdaptivePool):
    """Averages (N, C, H, W) or (C, H, W) down to `output_size`, where None keeps a size."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.adaptive_avg_pool2d(input, self.output_size)


class _AdaptiveMaxPool(_AdaptivePool):
    def __init__(self, output_size: OutputSize, return_indices: bool = False) -> None:
        super().__init__(output_size)
        self.return_indices = return_indices


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Takes maxima of (N, C, L) or (C, L), down to the length `output_size`."""

    def forward(self, input: TensorLike) -> Any:
        return F.adaptive_max_pool1d(input, self.output_size, self.return_indices)


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Takes maxima of (N, C, H, W) or (C, H, W), down to `output_size`."""

    def forward(self, input: TensorLike) -> Any:
        return F.adaptive_max_pool2d(input, self.output_size, self.return_indices)
