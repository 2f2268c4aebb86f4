"""Layers over neighbouring elements and channels, beyond the usual pooling."""

from ..._base.publishing import publish
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from ..functional._neighbours import channel_shuffle, local_response_norm, lp_pool1d, lp_pool2d
from ..functional._unpooling import max_unpool1d, max_unpool2d
from ..functional._windows import Sizes
from .module import Module


class _LPPool(Module):
    def __init__(
        self,
        norm_type: float,
        kernel_size: Sizes,
        stride: Sizes | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__()
        self.norm_type, self.kernel_size = norm_type, kernel_size
        self.stride, self.ceil_mode = stride, ceil_mode

    def extra_repr(self) -> str:
        return self._settings("norm_type", "kernel_size", "stride", "ceil_mode")


class LPPool1d(_LPPool):
    """The `norm_type`-norm of each window of (N, C, L) or (C, L)."""

    def forward(self, input: TensorLike) -> Tensor:
        return lp_pool1d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class LPPool2d(_LPPool):
    """The `norm_type`-norm of each window of (N, C, H, W) or (C, H, W)."""

    def forward(self, input: TensorLike) -> Tensor:
        return lp_pool2d(input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode)


class _MaxUnpool(Module):
    def __init__(self, kernel_size: Sizes, stride: Sizes | None = None, padding: Sizes = 0) -> None:
        super().__init__()
        self.kernel_size, self.stride = kernel_size, kernel_size if stride is None else stride
        self.padding = padding

    def extra_repr(self) -> str:
        return self._settings("kernel_size", "stride", "padding")


class MaxUnpool1d(_MaxUnpool):
    """Puts what `MaxPool1d` gave, (N, C, L) or (C, L), at its indices among zeros."""

    def forward(
        self, input: TensorLike, indices: TensorLike, output_size: Sizes | None = None
    ) -> Tensor:
        return max_unpool1d(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )


class MaxUnpool2d(_MaxUnpool):
    """Puts what `MaxPool2d` gave, (N, C, H, W) or (C, H, W), at its indices among zeros."""

    def forward(
        self, input: TensorLike, indices: TensorLike, output_size: Sizes | None = None
    ) -> Tensor:
        return max_unpool2d(
            input, indices, self.kernel_size, self.stride, self.padding, output_size
        )


class LocalResponseNorm(Module):
    """Divides (N, C, ...) by a power of the mean square of `size` neighbouring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k = size, alpha, beta, k

    def forward(self, input: TensorLike) -> Tensor:
        return local_response_norm(input, self.size, self.alpha, self.beta, self.k)

    def extra_repr(self) -> str:
        return f"{self.size}, {self._settings('alpha', 'beta', 'k')}"


class ChannelShuffle(Module):
    """Interleaves the channels of (N, C, ...), taken as `groups` runs."""

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, input: TensorLike) -> Tensor:
        return channel_shuffle(input, self.groups)

    def extra_repr(self) -> str:
        return self._settings("groups")


class Softmax2d(Module):
    """The softmax over the channels of each pixel of (N, C, H, W) or (C, H, W)."""

    def forward(self, input: TensorLike) -> Tensor:
        x = operand(input)
        if x.ndim not in (3, 4):
            raise ValueError(f"Softmax2d: expected (N, C, H, W) or (C, H, W), got {x._shape}")
        return x.softmax(-3)


publish("replaygrad.nn", ChannelShuffle, LocalResponseNorm, LPPool1d, LPPool2d)
publish("replaygrad.nn", MaxUnpool1d, MaxUnpool2d, Softmax2d)
