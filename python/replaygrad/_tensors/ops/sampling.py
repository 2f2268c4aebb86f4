"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Unpack

from ... import _core
from ..._base.devices import CPU, GPU, device
from ..._base.dtypes import DTYPES, bool_, float32, float64, int64
from ..._base.shapes import broadcast, integer, integers, plain
from ..convert import operand
from ..generators import Generator, stream, windows
from .conversion import is_on_gpu
from .creation import (
    Options,
    chosen_device,
    chosen_dtype,
    new_shape,
    options_like,
    with_options,
    zeros,
)
from .elementwise import where
from .ordering import searchsorted
from .reductions import count_nonzero
from .slabs import has_slabs, slabs

if TYPE_CHECKING:
    from ..._base.dtypes import dtype
    from ..tensor import Tensor, TensorLike

# A uniform float32 is one of this many numbers, evenly spaced. They are its ticks.
_TICKS = 2**24
_EXACT_UP_TO = {bool_: 1, float32: 2**24, float64: 2**53}
# A shorter permutation comes from a sort. That is slower, but a seed then shuffles the usual data
# sets as it does in every release.
_SHUFFLED_FROM = 1 << 16


def _float_code(op: str, kind: dtype) -> int:
    if not kind.is_floating_point:
        raise TypeError(f"{op} draws floats, not {kind}; use float32 or float64")
    return kind._code


def _fill(
    tensor: Tensor, generator: Generator | None, draw: Callable[..., Tensor], *settings: Any
) -> Tensor:
    """Writes `draw(tensor, generator, *settings)` into the tensor, a large one slab by slab. Each
    draw must have its shape, to which the tensors among the settings broadcast."""
    shape = tensor._shape
    if not has_slabs(shape):
        return tensor.copy_(draw(tensor, generator, *settings))
    is_plain = all(isinstance(it, int | float | _core.TensorBase) for it in settings)
    is_tracked = _core.is_grad_enabled() and any(
        getattr(it, "requires_grad", False) for it in (tensor, *settings)
    )
    if is_on_gpu(tensor) or is_tracked or not is_plain:
        return tensor.copy_(draw(tensor, generator, *settings))
    # A clone keeps its numbers while the tensor is written, and costs nothing if that is another.
    kept = [it.clone() if getattr(it, "ndim", 0) else it for it in settings]
    starts = (part.start * math.prod(shape[1:]) for part in slabs(shape))
    for window, part in zip(windows(generator, starts, tensor.numel()), slabs(shape), strict=True):
        own = (it.expand(shape)[part] if getattr(it, "ndim", 0) else it for it in kept)
        tensor[part] = draw(tensor[part], window, *own)
    return tensor


def _is_drawn_in_slabs(shape: Sequence[int], place: device) -> bool:
    return place is CPU and has_slabs(shape)


def _normals(like: Tensor, generator: Generator | None) -> Tensor:
    return stream(generator).normal(like._shape, _float_code("randn", like.dtype), like._device)


def _uniforms_between(like: Tensor, generator: Generator | None, low: float, high: float) -> Tensor:
    return rand_like(like, generator=generator) * (high - low) + low


def _normals_about(
    like: Tensor, generator: Generator | None, mean: TensorLike, std: TensorLike
) -> Tensor:
    return randn_like(like, generator=generator) * std + mean


def rand(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Returns numbers of shape `size`, uniform in [0, 1)."""
    code = _float_code("rand", chosen_dtype("rand", options))
    shape, place = new_shape("rand", sizes, size), chosen_device(options)._code
    return with_options(stream(generator).uniform(shape, code, place), options)


def randn(
    *sizes: int | Sequence[int],
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Returns standard normal numbers of shape `size`."""
    code = _float_code("randn", chosen_dtype("randn", options))
    shape, place = new_shape("randn", sizes, size), chosen_device(options)
    if _is_drawn_in_slabs(shape, place):
        return with_options(_fill(zeros(shape, dtype=DTYPES[code]), generator, _normals), options)
    return with_options(stream(generator).normal(shape, code, place._code), options)


def uniform_(
    self: Tensor,
    low: float = 0,
    high: float = 1,
    /,
    *,
    to: float | None = None,
    generator: Generator | None = None,
) -> Tensor:
    """Fills the tensor with numbers uniform in [low, high), and returns it. `to` is the keyword
    for `high`."""
    low, high = plain(low), plain(high if to is None else to)
    if not low <= high:
        raise ValueError(f"uniform_: the lower bound {low} is above the upper bound {high}")
    return _fill(self, generator, _uniforms_between, low, high)


def normal_(
    self: Tensor, mean: float = 0, std: float = 1, *, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with normal numbers, and returns it."""
    if not std >= 0:
        raise ValueError(f"normal_: std must not be negative, but is {std}")
    return _fill(self, generator, _normals_about, mean, std)


def rand_like(
    input: TensorLike, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Returns numbers uniform in [0, 1), in the shape, dtype and device of `input`."""
    like = operand(input)
    return rand(like._shape, generator=generator, **options_like("rand_like", like, options))


def randn_like(
    input: TensorLike, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Returns standard normal numbers, in the shape, dtype and device of `input`."""
    like = operand(input)
    return randn(like._shape, generator=generator, **options_like("randn_like", like, options))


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
    return with_options((draws + first if first else draws).to(kind), options)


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
        low, high, like._shape, generator=generator, **options_like("randint_like", like, options)
    )


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Returns the integers from 0 up to `n`, in random order."""
    shape, draw = [integer("randperm", "n", n, 0)], stream(generator).integers
    kind = chosen_dtype("randperm", options, int64)
    if kind is float32 and shape[0] > _TICKS + 1:
        raise ValueError(f"randperm: float32 cannot hold each integer below {n}; use int64")
    if chosen_device(options) is GPU:
        # One key of 31 bits would often tie in a long list, and a stable sort keeps ties in order.
        first = draw(shape, 1 << 31, GPU._code).argsort()
        order = first.gather(0, draw(shape, 1 << 31, GPU._code).argsort())
    elif n >= _SHUFFLED_FROM:
        order = stream(generator).permutation(n)
    else:
        order = draw(shape, None, None).argsort()
    return with_options(order.to(kind), options)


def _dtype_probe(tensor: Tensor) -> Tensor:
    """Returns a view that promotes as the tensor does, and has no elements unless that is 0-d."""
    return tensor[(slice(0),) * tensor.ndim] if tensor.ndim else tensor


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
    centre, scale = operand(mean), operand(std)
    _core.require(scale >= 0, "normal: std must not be negative")
    shape = broadcast("normal", [centre._shape, scale._shape]) if size is None else size
    kind = chosen_dtype("normal", options, (_dtype_probe(centre) * 1.0 + _dtype_probe(scale)).dtype)
    is_given_on_gpu = is_on_gpu(centre) or is_on_gpu(scale)
    place = chosen_device(options, GPU if is_given_on_gpu else CPU)
    if size is None and _is_drawn_in_slabs(shape, place) and not is_given_on_gpu:
        given = (it.detach() if isinstance(it, _core.TensorBase) else it for it in (mean, std))
        return with_options(
            _fill(zeros(shape, dtype=kind), generator, _normals_about, *given), options
        )
    noise = randn(shape, dtype=kind, device=place, generator=generator)
    return with_options((noise * std + mean).detach().to(kind), {**options, "device": place})


def _gpu_words(shape: Sequence[int], generator: Generator | None) -> tuple[Tensor, Tensor]:
    """Returns two uniform float32 numbers for each float64 that the CPU would draw. The first has
    its leading bits."""
    words = rand(math.prod(shape), 2, dtype=float32, device=GPU, generator=generator)
    return words[:, 1].reshape(shape), words[:, 0].reshape(shape)


def _fine_draws(shape: Sequence[int], like: Tensor, generator: Generator | None) -> Tensor:
    """Returns uniform float64 numbers on the device of `like`. On the GPU they are float32 from 48
    random bits, so small ones still differ, and are never 0."""
    if not is_on_gpu(like):
        return rand(shape, dtype=float64, device=like.device, generator=generator)
    high, low = _gpu_words(shape, generator)
    return (high + low / _TICKS).clamp(0.5 / _TICKS**2, 1 - 1 / _TICKS)


def _check_probabilities(op: str, p: TensorLike) -> None:
    probs = operand(p)
    _core.require((probs >= 0) & (probs <= 1), f"{op}: probabilities must lie in [0, 1]")


def _bernoullis(like: Tensor, generator: Generator | None, p: TensorLike) -> Tensor:
    if like.is_floating_point():
        return (rand_like(like, generator=generator) < p).to(like.dtype)
    return (_fine_draws(like._shape, like, generator) < p).to(like.dtype)


def bernoulli(
    input: TensorLike, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Returns 1 with the probability in each element, or with `p`, and else 0, in the input's
    shape, dtype and device."""
    like = operand(input)
    probs = like if p is None else p
    _check_probabilities("bernoulli", probs)
    return _bernoullis(like, generator, probs)


def bernoulli_(self: Tensor, p: TensorLike = 0.5, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with 1 at probability `p`, and else 0, and returns it."""
    _check_probabilities("bernoulli_", p)
    return _fill(self, generator, _bernoullis, p)


def _exponentials(like: Tensor, generator: Generator | None, rate: float) -> Tensor:
    # Callers take logarithms, so no draw may be 0. Double precision makes that all but impossible.
    return (-_fine_draws(like._shape, like, generator)).log1p() / -rate


def exponential_(self: Tensor, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
    """Fills the tensor with exponential numbers of mean `1 / lambd`, and returns it."""
    _float_code("exponential_", self.dtype)
    _core.require(operand(lambd) > 0, "exponential_: lambd must be positive")
    return _fill(self, generator, _exponentials, lambd)


def _integers_between(like: Tensor, generator: Generator | None, low: int, high: int) -> Tensor:
    return randint_like(like, low, high, dtype=int64, generator=generator)


def random_(
    self: Tensor, *bounds: int, to: int | None = None, generator: Generator | None = None
) -> Tensor:
    """Fills the tensor with integers uniform in [0, high) or [low, high), and returns it. `to` is
    the keyword for `high`. With no bounds, they reach as far as the dtype holds every integer."""
    bounds = bounds if to is None else (*bounds, to)
    if len(bounds) > 2:
        raise TypeError("random_ takes (high), (low, high) or no bounds")
    if not bounds and self.dtype is int64:
        return self.copy_(stream(generator).integers(self._shape, (1 << 63) - 1, self._device))
    low, high = (0, *bounds)[-2:] if bounds else (0, _EXACT_UP_TO[self.dtype] + 1)
    return _fill(self, generator, _integers_between, low, high)


def _tick_bounds(weights: Tensor) -> Tensor:
    """Shares the ticks out among weights (..., n), and returns where each share ends. The running
    sum is in integers, so it never falls, and gives nothing to a weight of 0."""
    shares = weights / weights.sum(-1, True).clamp(min=1e-30)
    totals = (shares * 2**30).round().long().cumsum(-1).float()
    return (totals / totals[..., -1:].clamp(min=1) * _TICKS).round()


def _choices_in_float32(weights: Tensor, high: Tensor, low: Tensor) -> Tensor:
    """Returns the index of the weight in whose share of [0, 1) each draw lies.

    One float32 has too few ticks for millions of weights. So `high` picks one of about √n blocks,
    and its place within that block's ticks, refined by `low`, picks a weight of the block."""
    *rows, count = weights._shape
    axis, bits = len(rows), count.bit_length() // 2
    padding = weights.new_zeros(*rows, -count % (1 << bits))
    padded = _core.cat([weights / weights.amax(-1, True), padding], axis)
    blocks = padded.reshape(*rows, padded._shape[-1] >> bits, 1 << bits)
    ends, tick = _tick_bounds(blocks.sum(-1)), high * _TICKS
    block = searchsorted(ends, tick, right=True)
    start = where(block > 0, _core.gather(ends, axis, block - 1), 0)
    place = (tick - start + low) / (_core.gather(ends, axis, block) - start)
    ends, tick = _tick_bounds(blocks).flatten(-2), (place * _TICKS).clamp(max=_TICKS - 1)
    found = block * (1 << bits)
    for bit in reversed(range(bits)):
        further = found + (1 << bit)
        found = where(_core.gather(ends, axis, further - 1) <= tick, further, found)
    return found


def multinomial(
    input: TensorLike,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Draws indices (num_samples,) or (rows, num_samples) in proportion to the weights (n,) or
    (rows, n). An index of weight 0 is never drawn."""
    weights = operand(input).detach()
    count = integer("multinomial", "num_samples", num_samples, 1)
    if weights.ndim not in (1, 2) or not weights._shape[-1]:
        raise ValueError(f"multinomial takes weights (n,) or (rows, n), not {weights._shape}")
    needed = 1 if replacement else count
    _core.require(
        (weights.amin(-1) >= 0) & weights.amax(-1).isfinite(),
        "multinomial: weights must be finite and not negative",
    )
    _core.require(
        count_nonzero(weights, -1) >= needed,
        f"multinomial: each row needs at least {needed} positive weights"
        + ("; pass replacement=True to draw an index more than once" if needed > 1 else ""),
    )
    return draw_indices(weights, count, needed > 1, generator)


def draw_indices(
    weights: Tensor, count: int, are_distinct: bool = False, generator: Generator | None = None
) -> Tensor:
    """As `multinomial`, for weights that have been checked."""
    if weights.ndim == 1 or not has_slabs(weights._shape) or is_on_gpu(weights):
        return _choices(weights, count, are_distinct, generator)
    parts = list(slabs(weights._shape))
    per_row = weights._shape[1] if are_distinct else count
    sources = windows(generator, (part.start * per_row for part in parts), len(weights) * per_row)
    pairs = zip(sources, parts, strict=True)
    return _core.cat([_choices(weights[part], count, are_distinct, it) for it, part in pairs], 0)


def _choices(given: Tensor, count: int, are_distinct: bool, generator: Generator | None) -> Tensor:
    weights = given.to(float32 if is_on_gpu(given) else float64)
    if are_distinct:
        # The order in which exponential clocks of these rates ring.
        times = _exponentials(weights, generator, 1).log() - weights.log()
        return times.topk(count, largest=False).indices
    shape = (*weights._shape[:-1], count)
    if is_on_gpu(weights):
        return _choices_in_float32(weights, *_gpu_words(shape, generator))
    draws = _fine_draws(shape, weights, generator)
    totals = weights.cumsum(-1)
    return searchsorted(totals / totals[..., -1:], draws, right=True)
