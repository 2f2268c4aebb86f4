"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from .. import _core
from .._convert import operand
from .._device import CPU, GPU
from .._dtypes import float32, float64, int64
from .._random import Generator, stream
from .._shapes import broadcast, integer, integers, plain
from .conversion import is_on_gpu
from .creation import Options, chosen_device, chosen_dtype, finished, inheriting, new_shape
from .ordering import searchsorted

if TYPE_CHECKING:
    from .._dtypes import dtype
    from .._tensor import Tensor, TensorLike

# Half the step between the uniform numbers of float32.
_LEAST_DRAW = 2.0**-25


def _float_code(op: str, kind: dtype) -> int:
    if not kind.is_floating_point:
        raise TypeError(f"{op} draws floats, not {kind}; use float32 or float64")
    return kind._code


def rand(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Returns numbers of shape `size`, uniform in [0, 1)."""
    code = _float_code("rand", chosen_dtype("rand", options))
    shape, place = new_shape("rand", sizes, size), chosen_device(options)._code
    return finished(stream(generator).uniform(shape, code, place), options)


def randn(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Returns standard normal numbers of shape `size`."""
    code = _float_code("randn", chosen_dtype("randn", options))
    shape, place = new_shape("randn", sizes, size), chosen_device(options)._code
    return finished(stream(generator).normal(shape, code, place), options)


def uniform_(
    self: Tensor, low: float = 0, high: float = 1, /, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with numbers uniform in [low, high), and returns it."""
    low, high = plain(low), plain(high)
    if not low <= high:
        raise ValueError(f"uniform_: the lower bound {low} is above the upper bound {high}")
    return self.copy_(rand_like(self, generator=generator) * (high - low) + low)


def normal_(
    self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with normal numbers, and returns it."""
    if not std >= 0:
        raise ValueError(f"normal_: std must not be negative, but is {std}")
    return self.copy_(randn_like(self, generator=generator) * std + mean)


def rand_like(
    input: TensorLike, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Returns numbers uniform in [0, 1), in the shape, dtype and device of `input`."""
    like = operand(input)
    return rand(like._shape, generator=generator, **inheriting("rand_like", like, options))


def randn_like(
    input: TensorLike, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Returns standard normal numbers, in the shape, dtype and device of `input`."""
    like = operand(input)
    return randn(like._shape, generator=generator, **inheriting("randn_like", like, options))


def randint(
    low: int | None = None,
    high: int | Sequence[int] | None = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Returns integers of shape `size`, uniform in [low, high). `low` may be left out, for 0."""
    given: list[Any] = [value for value in (low, high, size) if value is not None]
    if len(given) < 2 or not isinstance(given[-1], Sequence):
        raise TypeError("randint takes (high, size) or (low, high, size), with size as a tuple")
    first, last = (integer("randint", "a bound", bound) for bound in [0, *given][-3:-1])
    if first >= last:
        raise ValueError(f"randint: low {first} must be below high {last}")
    shape, kind = (
        integers("randint", "a size", given[-1:], 0),
        chosen_dtype("randint", options, int64),
    )
    if last - first >= 1 << 63:
        raise ValueError(f"randint: {first} to {last} is too wide; keep it under 2^63 integers")
    draws = stream(generator).integers(shape, last - first, chosen_device(options)._code)
    return finished((draws + first if first else draws).to(kind), options)


def randint_like(
    input: TensorLike,
    low: int | None = None,
    high: int | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """As `randint`, in the shape, dtype and device of `input`."""
    like = operand(input)
    return randint(
        low, high, like._shape, generator=generator, **inheriting("randint_like", like, options)
    )


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Returns the integers from 0 up to `n`, in random order."""
    shape, draw = [integer("randperm", "n", n, 0)], stream(generator).integers
    if chosen_device(options) is GPU:
        # One key of 31 bits would often tie in a long list, and a stable sort keeps ties in order.
        first = draw(shape, 1 << 31, GPU._code).argsort()
        order = first.gather(0, draw(shape, 1 << 31, GPU._code).argsort())
    else:
        order = draw(shape, None, None).argsort()
    return finished(order.to(chosen_dtype("randperm", options, int64)), options)


def normal(
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Returns normal numbers of shape `size`, or of the shape that `mean` and `std` broadcast to.
    No gradient flows through them."""
    centre, spread = operand(mean), operand(std)
    _core.require(spread >= 0, "normal: std must not be negative")
    shape = broadcast("normal", [centre._shape, spread._shape]) if size is None else size
    kind = chosen_dtype("normal", options, (centre * 1.0 + spread).dtype)
    is_given_on_gpu = is_on_gpu(centre) or is_on_gpu(spread)
    place = chosen_device(options, GPU if is_given_on_gpu else CPU)
    noise = randn(shape, dtype=kind, device=place, generator=generator)
    return finished((noise * std + mean).detach().to(kind), {**options, "device": place})


def _fine_draws(shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Returns uniform float64 numbers on the device of `like`; on the GPU, their first 24 bits."""
    if not is_on_gpu(like):
        return rand(shape, dtype=float64, device=like.device, generator=generator)
    # A float64 is made of two words of the stream, and the second holds its leading bits.
    words = rand(math.prod(shape), 2, dtype=float32, device=GPU, generator=generator)
    return words[:, 1].reshape(shape)


def _trials(op: str, like: Tensor, p: TensorLike, generator: Generator | None) -> Tensor:
    chance = operand(p)
    _core.require((chance >= 0) & (chance <= 1), f"{op}: probabilities must lie in [0, 1]")
    if like.is_floating_point():
        return (rand_like(like, generator=generator) < p).to(like.dtype)
    return (_fine_draws(like._shape, like, generator) < p).to(like.dtype)


def bernoulli(
    input: TensorLike, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Returns 1 with the probability in each element, or with `p`, and else 0, in the input's
    shape, dtype and device."""
    like = operand(input)
    return _trials("bernoulli", like, like if p is None else p, generator)


def bernoulli_(self: Tensor, p: TensorLike = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with 1 at probability `p`, and else 0, and returns it."""
    return self.copy_(_trials("bernoulli_", self, p, generator))


def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with exponential numbers of mean `1 / lambd`, and returns it."""
    _float_code("exponential_", self.dtype)
    _core.require(operand(lambd) > 0, "exponential_: lambd must be positive")
    # Callers take logarithms, so no draw may be 0. Double precision makes that all but impossible.
    draws = _fine_draws(self._shape, self, generator)
    draws = draws.clamp(min=_LEAST_DRAW) if is_on_gpu(self) else draws
    return self.copy_((-draws).log1p() / -lambd)


def random_(self: Tensor, *bounds: int, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with integers uniform in [0, high) or [low, high), and returns it."""
    if len(bounds) not in (1, 2):
        raise TypeError("random_ takes (high) or (low, high)")
    low, high = (0, *bounds)[-2:]
    return self.copy_(randint_like(self, low, high, dtype=int64, generator=generator))


def _shares_in_float32(weights: Tensor, draws: Tensor) -> Tensor:
    """Returns the index of the weight in whose share of [0, 1) each draw lies."""
    totals = (weights / weights.amax(-1, True)).cumsum(-1)
    found = searchsorted(totals, draws * totals[..., -1:], right=True)
    # Sums taken in parallel round differently, which can leave a sliver to a weight of 0, or past
    # the end. It goes to the positive weight before it.
    ranks = (weights > 0).cumsum(-1)
    rank = _core.gather(ranks, ranks.ndim - 1, found.clamp(max=ranks._shape[-1] - 1))
    return searchsorted(ranks, rank.clamp(min=1))


def multinomial(
    input: TensorLike,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draws indices (num_samples,) or (rows, num_samples) in proportion to the weights (n,) or
    (rows, n). An index of weight 0 is never drawn."""
    weights = operand(input).detach().to(float32 if is_on_gpu(input) else float64)
    count = integer("multinomial", "num_samples", num_samples, 1)
    if weights.ndim not in (1, 2) or not weights._shape[-1]:
        raise ValueError(f"multinomial takes weights (n,) or (rows, n), not {weights._shape}")
    needed = 1 if replacement else count
    _core.require(
        weights.isfinite() & (weights >= 0), "multinomial: weights must be finite and not negative"
    )
    _core.require(
        (weights > 0).sum(-1) >= needed,
        f"multinomial: each row needs at least {needed} positive weights"
        + ("; pass replacement=True to draw an index more than once" if needed > 1 else ""),
    )
    if needed > 1:
        # The order in which exponential clocks of these rates ring.
        times = exponential_(weights.clone(), generator=generator).log() - weights.log()
        return times.topk(count, largest=False).indices
    draws = _fine_draws((*weights._shape[:-1], count), weights, generator)
    if is_on_gpu(weights):
        return _shares_in_float32(weights, draws)
    totals = weights.cumsum(-1)
    return searchsorted(totals / totals[..., -1:], draws, right=True)
