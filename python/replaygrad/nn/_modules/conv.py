"""Convolution layers."""

from collections.abc import Sequence

from ..._device import DeviceLike
from ..._dtypes import DTypeLike
from ..._shapes import integer, repeated
from ..._tensor import Tensor, TensorLike
from .. import functional as F
from .._parameter import Parameter, new_parameter
from ..functional._conv import padding_of
from .linear import reset_uniformly
from .module import Module

__all__ = ["Conv2d"]


class Conv2d(Module):
    """Convolves (N, in_channels, H, W) to (N, out_channels, H', W').

    The weight is (out_channels, in_channels / groups, kH, kW). `padding` may be "same" or "valid".
    """

    bias: Parameter | None

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int | Sequence[int],
        stride: int | Sequence[int] = 1,
        padding: str | int | Sequence[int] = 0,
        dilation: int | Sequence[int] = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__()
        self.in_channels = integer("Conv2d", "in_channels", in_channels, 1)
        self.out_channels = integer("Conv2d", "out_channels", out_channels, 1)
        self.groups = integer("Conv2d", "groups", groups, 1)
        if in_channels % groups or out_channels % groups:
            raise ValueError(
                f"Conv2d: groups={groups} must divide {in_channels} and {out_channels} channels"
            )
        if padding_mode != "zeros":
            raise ValueError(f"Conv2d: padding_mode must be 'zeros', not {padding_mode!r}")
        self.padding_mode = padding_mode
        self.kernel_size = tuple(repeated("Conv2d", "kernel_size", kernel_size, 2, 1))
        self.stride = tuple(repeated("Conv2d", "stride", stride, 2, 1))
        self.dilation = tuple(repeated("Conv2d", "dilation", dilation, 2, 1))
        pads = padding_of("Conv2d", padding, self.kernel_size, self.stride, self.dilation)
        self.padding = padding if isinstance(padding, str) else tuple(pad for pad, _ in pads)
        shape = (self.out_channels, self.in_channels // self.groups, *self.kernel_size)
        # In memory it is (kH, kW, in, out), which is how the kernels produce its gradient.
        self.weight = new_parameter(shape, device, dtype, (2, 3, 1, 0))
        self.register_parameter("bias", new_parameter(shape[:1], device, dtype) if bias else None)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draws the weight and the bias anew."""
        reset_uniformly(self.weight, self.bias)

    def forward(self, input: TensorLike) -> Tensor:
        return F.conv2d(
            input, self.weight, self.bias, self.stride, self.padding, self.dilation, self.groups
        )

    def extra_repr(self) -> str:
        defaults = {"padding": (0, 0), "dilation": (1, 1), "groups": 1}
        shown = [
            "kernel_size",
            "stride",
            *(k for k, v in defaults.items() if getattr(self, k) != v),
        ]
        settings = ", ".join(f"{name}={getattr(self, name)}" for name in shown)
        no_bias = ", bias=False" if self.bias is None else ""
        return f"{self.in_channels}, {self.out_channels}, {settings}{no_bias}"
