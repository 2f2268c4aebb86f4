"""Random tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

from .. import _core
from .._convert import operand
from .._device import GPU
from .._dtypes import float64, int64
from .._random import Generator, stream
from .._shapes import broadcast, integer, integers, plain
from .creation import Options, chosen_device, chosen_dtype, finished, inheriting, new_shape
from .ordering import searchsorted

if TYPE_CHECKING:
    from .._dtypes import dtype
    from .._tensor import Tensor, TensorLike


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
    """Returns numbers uniform in [0, 1), in the shape and dtype of `input`."""
    like = operand(input)
    return rand(like._shape, generator=generator, **inheriting("rand_like", like, options))


def randn_like(
    input: TensorLike, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Returns standard normal numbers, in the shape and dtype of `input`."""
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
    """As `randint`, in the shape and dtype of `input`."""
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
    noise = randn(shape, dtype=kind, generator=generator)
    return finished((noise * std + mean).detach().to(kind), options)


def _trials(op: str, like: Tensor, p: TensorLike, generator: Generator | None) -> Tensor:
    chance = operand(p)
    _core.require((chance >= 0) & (chance <= 1), f"{op}: probabilities must lie in [0, 1]")
    kind = like.dtype if like.is_floating_point() else float64
    return (rand(like._shape, dtype=kind, generator=generator) < p).to(like.dtype)


def bernoulli(
    input: TensorLike, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Returns 1 with the probability in each element, or with `p`, and else 0, in the input's shape
    and dtype."""
    like = operand(input)
    return _trials("bernoulli", like, like if p is None else p, generator)


def bernoulli_(self: Tensor, p: TensorLike = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with 1 at probability `p`, and else 0, and returns it."""
    return self.copy_(_trials("bernoulli_", self, p, generator))


def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with exponential numbers of mean `1 / lambd`, and returns it."""
    _float_code("exponential_", self.dtype)
    _core.require(operand(lambd) > 0, "exponential_: lambd must be positive")
    # Double precision makes a draw of exactly 0, whose logarithm callers take, all but impossible.
    return self.copy_((-rand(self._shape, dtype=float64, generator=generator)).log1p() / -lambd)


def random_(self: Tensor, *bounds: int, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with integers uniform in [0, high) or [low, high), and returns it."""
    if len(bounds) not in (1, 2):
        raise TypeError("random_ takes (high) or (low, high)")
    low, high = (0, *bounds)[-2:]
    return self.copy_(randint(low, high, self._shape, generator=generator))


def multinomial(
    input: TensorLike,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draws indices (num_samples,) or (rows, num_samples) in proportion to the weights (n,) or
    (rows, n). An index of weight 0 is never drawn."""
    weights = operand(input).detach().double()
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
    totals = weights.cumsum(-1)
    draws = rand(*weights._shape[:-1], count, dtype=float64, generator=generator)
    return searchsorted(totals / totals[..., -1:], draws, right=True)
