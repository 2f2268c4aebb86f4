"""Layers that pad, resize and rearrange sequences and images."""

from collections.abc import Sequence
from typing import ClassVar

from ..._base.publishing import publish
from ..._base.shapes import repeated
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from ..functional._windows import Sizes
from .module import Module


class _Pad(Module):
    _dims: ClassVar[int]
    _mode: ClassVar[str] = "constant"
    value = 0.0

    def __init__(self, padding: Sizes) -> None:
        super().__init__()
        self.padding = tuple(
            repeated(type(self).__name__, "padding", padding, 2 * self._dims, -1 << 62)
        )

    def forward(self, input: TensorLike) -> Tensor:
        return F.pad(input, self.padding, self._mode, self.value)

    def extra_repr(self) -> str:
        return str(self.padding)


class ZeroPad1d(_Pad):
    """Pads (..., L) with zeros, by one size or by (left, right)."""

    _dims = 1


class ZeroPad2d(_Pad):
    """Pads (..., H, W) with zeros, by one size or by (left, right, top, bottom)."""

    _dims = 2


class ReflectionPad1d(_Pad):
    """Pads (..., L) with its mirror image, by one size or by (left, right)."""

    _dims, _mode = 1, "reflect"


class ReflectionPad2d(_Pad):
    """Pads (..., H, W) with its mirror image, by one size or by (left, right, top, bottom)."""

    _dims, _mode = 2, "reflect"


class ReplicationPad1d(_Pad):
    """Pads (..., L) by repeating its ends, by one size or by (left, right)."""

    _dims, _mode = 1, "replicate"


class ReplicationPad2d(_Pad):
    """Pads (..., H, W) by repeating its edges, by one size or by (left, right, top, bottom)."""

    _dims, _mode = 2, "replicate"


class CircularPad1d(_Pad):
    """Pads (N, C, L) or (C, L) with its other end, by one size or by (left, right)."""

    _dims, _mode = 1, "circular"


class CircularPad2d(_Pad):
    """Pads (N, C, H, W) or (C, H, W) with its opposite edges, by one size or by (left, right, top,
    bottom)."""

    _dims, _mode = 2, "circular"


class _ConstantPad(_Pad):
    def __init__(self, padding: Sizes, value: float) -> None:
        super().__init__(padding)
        self.value = value

    def extra_repr(self) -> str:
        return self._settings("padding", "value")


class ConstantPad1d(_ConstantPad):
    """Pads (..., L) with `value`, by one size or by (left, right)."""

    _dims = 1


class ConstantPad2d(_ConstantPad):
    """Pads (..., H, W) with `value`, by one size or by (left, right, top, bottom)."""

    _dims = 2


class Upsample(Module):
    """Resizes the dimensions after (N, C) to `size`, or by `scale_factor`, as `interpolate`."""

    def __init__(
        self,
        size: Sizes | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
        recompute_scale_factor: bool | None = None,
    ) -> None:
        super().__init__()
        self.size = size
        self.scale_factor = float(scale_factor) if isinstance(scale_factor, int) else scale_factor
        self.mode, self.align_corners = mode, align_corners
        self.recompute_scale_factor = recompute_scale_factor

    def forward(self, input: TensorLike) -> Tensor:
        options = self.mode, self.align_corners, self.recompute_scale_factor
        return F.interpolate(input, self.size, self.scale_factor, *options)

    def extra_repr(self) -> str:
        target = self._settings("size" if self.scale_factor is None else "scale_factor")
        return f"{target}, mode={self.mode!r}"


class UpsamplingNearest2d(Upsample):
    """Resizes (N, C, H, W) to `size`, or by `scale_factor`, from the nearest pixels."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "nearest")


class UpsamplingBilinear2d(Upsample):
    """Resizes (N, C, H, W) to `size`, or by `scale_factor`, bilinearly and with aligned corners."""

    def __init__(
        self, size: Sizes | None = None, scale_factor: float | Sequence[float] | None = None
    ) -> None:
        super().__init__(size, scale_factor, "bilinear", True)


class _Patches(Module):
    def __init__(
        self, kernel_size: Sizes, dilation: Sizes = 1, padding: Sizes = 0, stride: Sizes = 1
    ) -> None:
        super().__init__()
        self.kernel_size, self.dilation = kernel_size, dilation
        self.padding, self.stride = padding, stride

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "dilation", "padding", "stride")


class Unfold(_Patches):
    """Takes the L patches of (N, C, H, W) as columns, (N, C * kH * kW, L)."""

    def forward(self, input: TensorLike) -> Tensor:
        return F.unfold(input, self.kernel_size, self.dilation, self.padding, self.stride)


class Fold(_Patches):
    """Adds columns (N, C * kH * kW, L) back where `Unfold` took them: (N, C, *output_size)."""

    def __init__(
        self,
        output_size: Sizes,
        kernel_size: Sizes,
        dilation: Sizes = 1,
        padding: Sizes = 0,
        stride: Sizes = 1,
    ) -> None:
        super().__init__(kernel_size, dilation, padding, stride)
        self.output_size = output_size

    def forward(self, input: TensorLike) -> Tensor:
        windows = self.kernel_size, self.dilation, self.padding, self.stride
        return F.fold(input, self.output_size, *windows)

    def extra_repr(self) -> str:
        return f"output_size={self.output_size}, {super().extra_repr()}"


class PixelShuffle(Module):
    """Rearranges (..., C * r * r, H, W) as (..., C, H * r, W * r)."""

    def __init__(self, upscale_factor: int) -> None:
        super().__init__()
        self.upscale_factor = upscale_factor

    def forward(self, input: TensorLike) -> Tensor:
        return F.pixel_shuffle(input, self.upscale_factor)

    def extra_repr(self) -> str:
        return self._settings("upscale_factor")


class PixelUnshuffle(Module):
    """Rearranges (..., C, H * r, W * r) as (..., C * r * r, H, W)."""

    def __init__(self, downscale_factor: int) -> None:
        super().__init__()
        self.downscale_factor = downscale_factor

    def forward(self, input: TensorLike) -> Tensor:
        return F.pixel_unshuffle(input, self.downscale_factor)

    def extra_repr(self) -> str:
        return self._settings("downscale_factor")


publish(
    "replaygrad.nn",
    CircularPad1d,
    CircularPad2d,
    ConstantPad1d,
    ConstantPad2d,
    Fold,
    PixelShuffle,
    PixelUnshuffle,
    ReflectionPad1d,
    ReflectionPad2d,
    ReplicationPad1d,
    ReplicationPad2d,
    Unfold,
    Upsample,
    UpsamplingBilinear2d,
    UpsamplingNearest2d,
    ZeroPad1d,
    ZeroPad2d,
)
