"""Integrals and derivatives of sampled functions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ... import _core
from ..._base.shapes import Dims, axes, existing_axis
from ..convert import is_weakly_typed, operand
from .conversion import floating
from .elementwise import mul
from .fusion import fused

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def _neighbours(tensor: Tensor, along: int) -> tuple[Tensor, Tensor]:
    """Returns all but the last, and all but the first, along a dimension."""
    count = max(tensor._shape[along] - 1, 0)
    return tensor.narrow(along, 0, count), tensor.narrow(along, tensor._shape[along] - count, count)


def _widths(op: str, points: Tensor, samples: Tensor, along: int) -> Tensor:
    """Returns the gaps between the points, in a shape that broadcasts with the samples."""
    if points.ndim == 1:
        if len(points) != samples._shape[along]:
            raise ValueError(
                f"{op}: dimension {along} of shape {samples._shape} needs a point for each sample, "
                f"not {len(points)}"
            )
        points = points._view([len(points)] + [1] * (samples.ndim - along - 1))
    points = points._view([1] * (samples.ndim - points.ndim) + list(points._shape))
    earlier, later = _neighbours(points, along)
    return later - earlier


@fused
def _trapezoids(earlier: Tensor, later: Tensor, widths: TensorLike) -> Tensor:
    return mul(earlier + later, widths) / 2


def _areas(op: str, y: TensorLike, x: TensorLike | None, dx: float | None, dim: int) -> Tensor:
    if x is not None and dx is not None:
        raise TypeError(f"{op} got both x and dx; give one of them")
    samples = operand(y)
    along = existing_axis(op, dim, samples._shape)
    widths = (1 if dx is None else dx) if x is None else _widths(op, operand(x), samples, along)
    return _trapezoids(*_neighbours(samples, along), widths)


def trapezoid(
    y: TensorLike, x: TensorLike | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """Integrates the samples `y` along `dim` by the trapezoidal rule. They lie `dx` apart, by
    default 1, or at the points `x`, which are a vector or broadcast with `y`."""
    samples = operand(y)
    along = existing_axis("trapezoid", dim, samples._shape)
    is_even = x is None and (dx is None or (isinstance(dx, int | float) and is_weakly_typed(dx)))
    if not is_even or samples._shape[along] < 2 or not samples.is_floating_point():
        return _areas("trapezoid", samples, x, dx, dim).sum(dim)
    # With one width, each inner sample counts once and each end half, which takes a single pass.
    inner = samples.narrow(along, 1, samples._shape[along] - 2).sum(along)
    total = inner + (samples.select(along, 0) + samples.select(along, -1)) / 2
    return total if dx is None else total * dx


trapz = trapezoid


def cumulative_trapezoid(
    y: TensorLike, x: TensorLike | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """As `trapezoid`, up to each sample after the first, so `dim` shrinks by 1."""
    return _areas("cumulative_trapezoid", y, x, dx, dim).cumsum(dim)


def _derivative(samples: Tensor, along: int, spacing: TensorLike, edge_order: int) -> Tensor:
    """Returns the slope at each sample of the parabola through it and its two neighbours."""
    extent, rank = samples._shape[along], operand(spacing).ndim
    if extent <= edge_order or rank > 1:
        raise ValueError(
            f"gradient needs more than {edge_order} samples along dimension {along} of shape "
            f"{samples._shape}, and a number or a vector as their spacing"
        )
    share: Tensor | float = 0.5
    if rank:
        spacing = _widths("gradient", operand(spacing), samples, along)
        before, after = _neighbours(spacing.to(samples.dtype), along)
        share = before / (before + after)
    slopes = samples.diff(1, along) / spacing
    left, right = _neighbours(slopes, along)
    first, last = slopes.narrow(along, 0, 1), slopes.narrow(along, -1, 1)
    bend = (right - left) * share
    if edge_order == 2:
        first = first - bend.narrow(along, 0, 1)
        last = last + (right - left - bend).narrow(along, -1, 1)
    return _core.cat([first, left + bend, last], along)


def gradient(
    input: TensorLike,
    *,
    spacing: float | Sequence[TensorLike] | None = 1,
    dim: Dims = None,
    edge_order: int = 1,
) -> tuple[Tensor, ...]:
    """Estimates the derivative of samples along each of `dim`, or of all dimensions, by central
    differences. Each result has the input's shape.

    `spacing` is one gap, or for each of those dimensions a gap or a vector of coordinates. The
    one-sided differences at the ends have the order `edge_order`, which is 1 or 2.
    """
    samples = floating(input)
    named = axes("gradient", dim, samples.ndim) if samples.ndim else []
    gap = 1 if spacing is None else spacing
    gaps = list(gap) if isinstance(gap, Sequence) else [gap] * len(named)
    if edge_order not in (1, 2) or not len(set(named)) == len(named) == len(gaps):
        raise ValueError(
            f"gradient takes distinct dimensions, a spacing for each, and edge_order 1 or 2, not "
            f"{named}, {len(gaps)} spacings and {edge_order!r}"
        )
    pairs = zip(named, gaps, strict=True)
    return tuple(_derivative(samples, along, each, edge_order) for along, each in pairs)
