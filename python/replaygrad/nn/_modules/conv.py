"""Convolution layers."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from ..._base.devices import DeviceLike
from ..._base.dtypes import DTypeLike
from ..._base.shapes import integer, integers, repeated
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from .. import functional as F
from .._parameter import Parameter, new_parameter
from ..functional._conv import padding_of, transposed_size
from ..functional._input import check_spatial, floats
from ..functional._windows import Sizes
from .linear import reset_uniformly
from .module import Module

__all__ = ["Conv1d", "Conv2d", "ConvTranspose1d", "ConvTranspose2d"]


class _Convolution(Module):
    """The settings and parameters of a convolution, whichever way it runs."""

    _dims: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    transposed = False
    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: str | Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        op, dims = type(self).__name__, self._dims
        self.in_channels = inputs = integer(op, "in_channels", in_channels, 1)
        self.out_channels = outputs = integer(op, "out_channels", out_channels, 1)
        self.groups = integer(op, "groups", groups, 1)
        if inputs % groups or outputs % groups:
            raise ValueError(f"{op}: groups={groups} must divide {inputs} and {outputs} channels")
        modes = ["zeros"] if self.transposed else ["zeros", "reflect", "replicate", "circular"]
        if padding_mode not in modes:
            raise ValueError(f"{op}: padding_mode must be one of {modes}, not {padding_mode!r}")
        self.padding_mode = padding_mode
        self.kernel_size = tuple(repeated(op, "kernel_size", kernel_size, dims, 1))
        self.stride = tuple(repeated(op, "stride", stride, dims, 1))
        self.dilation = tuple(repeated(op, "dilation", dilation, dims, 1))
        pads = padding_of(op, padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(pad for pad, _ in pads)
        self.output_padding = (0,) * dims
        first, second = (inputs, outputs) if self.transposed else (outputs, inputs)
        shape = (first, second // self.groups, *self.kernel_size)
        # In memory it is (kH, kW, in, out), which is how the kernels produce its gradient.
        self.weight = new_parameter(shape, device, dtype, (*range(2, 2 + dims), 1, 0))
        self.register_parameter("bias", new_parameter([outputs], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias anew."""
        reset_uniformly(self.weight, self.bias)

    def extra_repr(self) -> str:
        zeros, ones = (0,) * self._dims, (1,) * self._dims
        defaults = {"padding": zeros, "dilation": ones, "output_padding": zeros, "groups": 1}
        changed = (name for name, default in defaults.items() if getattr(self, name) != default)
        settings = self._settings("kernel_size", "stride", *changed)
        no_bias = ", bias=False" if self.bias is None else ""
        mode = "" if self.padding_mode == "zeros" else f", padding_mode={self.padding_mode}"
        return f"{self.in_channels}, {self.out_channels}, {settings}{no_bias}{mode}"


class _Conv(_Convolution):
    def forward(self, input: TensorLike) -> Tensor:
        padding: str | Sizes = self.padding
        if self.padding_mode != "zeros":
            op = type(self).__name__
            input = floats(op, input, self.weight)
            check_spatial(op, input, self._dims)
            pads = padding_of(op, padding, self.kernel_size, self.stride, self.dilation)
            sizes = [size for pair in reversed(pads) for size in pair]
            input, padding = F.pad(input, sizes, self.padding_mode), 0
        return type(self)._function(
            input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups
        )


class Conv1d(_Conv):
    """As `Conv2d`, from (N, in_channels, L) to (N, out_channels, L')."""

    _dims, _function = 1, F.conv1d


class Conv2d(_Conv):
    """Convolves (N, in_channels, H, W) to (N, out_channels, H', W'). N is optional.

    The weight is (out_channels, in_channels / groups, kH, kW). `padding` may be "same" or "valid",
    and `padding_mode` "zeros", "reflect", "replicate" or "circular".
    """

    _dims, _function = 2, F.conv2d


class _ConvTranspose(_Convolution):
    transposed = True
    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        op = type(self).__name__
        windows = kernel_size, stride, repeated(op, "padding", padding, self._dims, 0), dilation
        super().__init__(
            in_channels, out_channels, *windows, groups, bias, padding_mode, device, dtype
        )
        self.output_padding = tuple(repeated(op, "output_padding", output_padding, self._dims, 0))

    def _padding_for(self, x: Tensor, output_size: Sequence[int]) -> list[int]:
        op, dims = type(self).__name__, self._dims
        check_spatial(op, x, dims)
        wanted = integers(op, "output_size", [output_size])
        settings = self.kernel_size, self.stride, self.padding, self.dilation
        least = list(map(transposed_size, x._shape[-dims:], *settings))
        extras = [new - old for new, old in zip(wanted[-dims:], least, strict=False)]
        fits = all(0 <= extra < step for extra, step in zip(extras, self.stride, strict=False))
        if len(wanted) not in (dims, x.ndim) or not fits:
            most = [size + step - 1 for size, step in zip(least, self.stride, strict=True)]
            raise ValueError(
                f"{op}: the input {x._shape} cannot give output_size {wanted}; ask for one from "
                f"{least} to {most}"
            )
        return extras

    def forward(self, input: TensorLike, output_size: Sequence[int] | None = None) -> Tensor:
        extras: Sizes = self.output_padding
        if output_size is not None:
            extras = self._padding_for(operand(input), output_size)
        settings = self.stride, self.padding, extras, self.groups, self.dilation
        return type(self)._function(input, self.weight, self.bias, *settings)


class ConvTranspose1d(_ConvTranspose):
    """As `ConvTranspose2d`, from (N, in_channels, L) to (N, out_channels, L')."""

    _dims, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, from (N, in_channels, H, W) to (N, out_channels, H', W').

    The weight is (in_channels, out_channels / groups, kH, kW). A stride leaves a choice of output
    sizes, which `output_padding`, or `output_size` in the call, settles.
    """

    _dims, _function = 2, F.conv_transpose2d
