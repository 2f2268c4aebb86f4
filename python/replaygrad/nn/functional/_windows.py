"""The geometry of a window that slides along one dimension."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from ..._base.shapes import repeated

# One integer for each spatial dimension, or one for all of them.
Sizes: TypeAlias = int | Sequence[int]


class Window(NamedTuple):
    """`count` windows of `taps` elements, over `size` elements with `padding` on each side."""

    size: int
    taps: int
    stride: int
    padding: int
    dilation: int
    count: int  # type: ignore[assignment]

    @property
    def overhang(self) -> int:
        """How far the last window reaches past the input."""
        end = (self.count - 1) * self.stride + (self.taps - 1) * self.dilation + 1
        return max(end - self.padding - self.size, 0)


def windows_over(
    op: str,
    sizes: Sequence[int],
    kernel_size: Sizes,
    stride: Sizes,
    padding: Sizes,
    dilation: Sizes,
    ceil_mode: bool = False,
) -> list[Window]:
    """Returns the windows along each dimension. `ceil_mode` keeps a last, partial one."""
    settings = zip(
        sizes,
        repeated(op, "kernel_size", kernel_size, len(sizes), 1),
        repeated(op, "stride", stride, len(sizes), 1),
        repeated(op, "padding", padding, len(sizes), 0),
        repeated(op, "dilation", dilation, len(sizes), 1),
        strict=True,
    )
    windows = []
    for size, taps, step, margin, spacing in settings:
        span = (taps - 1) * spacing + 1
        count = (size + 2 * margin - span + (step - 1 if ceil_mode else 0)) // step + 1
        if ceil_mode and (count - 1) * step >= size + margin:
            count -= 1
        if count < 1:
            raise ValueError(
                f"{op}: a window of {span} does not fit the size {tuple(sizes)} with padding "
                f"{margin}; use a larger input or a smaller kernel"
            )
        windows.append(Window(size, taps, step, margin, spacing, count))
    return windows
