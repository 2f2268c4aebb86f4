"""Windows of `M` samples, for smoothing and for the design of filters.

A window is symmetric, or with `sym=False` periodic: the first `M` samples of one of `M + 1`. That
of a single sample is 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Unpack

from .._base.shapes import integer
from .._tensors.ops import deferred
from .._tensors.ops.creation import Options, chosen_dtype, ones, with_options
from .._tensors.ops.ranges import positions

if TYPE_CHECKING:
    from .._tensors.tensor import Tensor

__all__ = [
    "bartlett",
    "blackman",
    "cosine",
    "exponential",
    "gaussian",
    "general_cosine",
    "general_hamming",
    "hamming",
    "hann",
    "kaiser",
    "nuttall",
]


def _window(
    op: str, M: int, sym: bool, options: Options, shape: Callable[[Tensor, float], Tensor]
) -> Tensor:
    """`shape` takes each sample's distance from the centre, and that of the ends."""
    count, kind = integer(op, "M", M, 0), chosen_dtype(op, options)
    if not kind.is_floating_point:
        raise TypeError(f"{op}: a window holds float32 or float64, not {kind}")
    if count < 2:
        return ones(count, **options)
    half = (count - 1 if sym else count) / 2
    return with_options(shape(positions(count).double() - half, half).to(kind), options)


def _cosines(op: str, M: int, weights: Sequence[float], sym: bool, options: Options) -> Tensor:
    def shape(offset: Tensor, half: float) -> Tensor:
        waves = (a * (offset * (k * math.pi / half)).cos() for k, a in enumerate(weights))
        return sum(waves, offset * 0)

    return _window(op, M, sym, options, shape)


def _check_positive(op: str, name: str, value: float) -> None:
    if not value > 0:
        raise ValueError(f"{op}: {name} must be positive, not {value}")


def general_cosine(
    M: int, *, a: Sequence[float], sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Returns a sum of cosines (M,) around the centre, in which `a[k]` weighs that of k periods."""
    if not len(a):
        raise ValueError("general_cosine needs at least one coefficient in a")
    return _cosines("general_cosine", M, a, sym, options)


def general_hamming(
    M: int, *, alpha: float = 0.54, sym: bool = True, **options: Unpack[Options]
) -> Tensor:
    """Returns the window (M,) that is `alpha`, plus one period of a cosine times `1 - alpha`."""
    return _cosines("general_hamming", M, (alpha, 1 - alpha), sym, options)


def hamming(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns Hamming's window (M,), a raised cosine that ends at 0.08."""
    return _cosines("hamming", M, (0.54, 0.46), sym, options)


def hann(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns the Hann window (M,), a raised cosine that ends at 0."""
    return _cosines("hann", M, (0.5, 0.5), sym, options)


def blackman(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns Blackman's window (M,), of three cosine terms."""
    return _cosines("blackman", M, (0.42, 0.5, 0.08), sym, options)


def nuttall(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns Nuttall's window (M,), whose four cosine terms give the lowest side lobes."""
    return _cosines("nuttall", M, (0.3635819, 0.4891775, 0.1365995, 0.0106411), sym, options)


def bartlett(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns a triangle (M,) that ends at 0."""
    return _window("bartlett", M, sym, options, lambda offset, half: 1 - offset.abs() / half)


def cosine(M: int, *, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns one arch (M,) of a cosine, which reaches 0 half a sample beyond each end."""
    return _window("cosine", M, sym, options, lambda x, half: (x * math.pi / (2 * half + 1)).cos())


def gaussian(M: int, *, std: float = 1.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns a bell (M,) with its peak at 1, whose standard deviation is `std` samples."""
    _check_positive("gaussian", "std", std)
    return _window("gaussian", M, sym, options, lambda x, half: ((x / std).square() / -2).exp())


def exponential(
    M: int,
    *,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    **options: Unpack[Options],
) -> Tensor:
    """Returns a window (M,) that falls by a factor e for each `tau` samples from its centre. With
    `sym=False`, `center` may name another place for the peak."""
    _check_positive("exponential", "tau", tau)
    if sym and center is not None:
        raise ValueError("exponential: a symmetric window has its own center; pass sym=False")

    def shape(offset: Tensor, half: float) -> Tensor:
        return (-(offset if center is None else offset + half - center).abs() / tau).exp()

    return _window("exponential", M, sym, options, shape)


def kaiser(M: int, *, beta: float = 12.0, sym: bool = True, **options: Unpack[Options]) -> Tensor:
    """Returns Kaiser's window (M,), which a larger `beta` makes narrower."""
    if not beta >= 0:
        raise ValueError(f"kaiser: beta must not be negative, not {beta}")

    def shape(offset: Tensor, half: float) -> Tensor:
        heights = deferred.i0(beta * (1 - (offset / half).square()).sqrt())
        return heights / deferred.i0(offset.new_full((), beta))

    return _window("kaiser", M, sym, options, shape)
