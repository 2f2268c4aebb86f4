"""Tensors of evenly spaced numbers, and identity matrices."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ... import _core
from ..._base.devices import CPU
from ..._base.dtypes import dtype, float32, float64, int64
from ..._base.shapes import integer
from .conversion import is_on_gpu
from .creation import Options, chosen_device, chosen_dtype, with_options, zeros
from .slabs import slabs

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..tensor import Tensor, TensorLike


def constant(array: NDArray[Any]) -> Tensor:
    """Returns a tensor of an array that nothing else holds."""
    # As a memoryview it is a plain constant to a trace, which would guard an array's contents.
    return _core.to_tensor(array.data)


def positions(count: int) -> Tensor:
    """Returns the integers from 0 up to `count`."""
    return _core.ramps([(0, 1, 0, count)], int64._code)


def _number(op: str, value: Any) -> float:
    number = (
        value.item() if isinstance(value, np.generic | np.ndarray | _core.TensorBase) else value
    )
    if not isinstance(number, int | float):
        raise TypeError(f"{op} takes numbers, not {type(value).__name__}")
    return number if isinstance(number, int) else float(number)


def arange(
    start: float | None = None,
    end: float | None = None,
    step: float = 1,
    **options: Unpack[Options],
) -> Tensor:
    """Returns the numbers from `start` up to but not including `end`, `step` apart, in one
    dimension. A single number is the end. The dtype is int64 if all three are integers."""
    given = (0, start) if end is None else (0 if start is None else start, end)
    first, last, stride = numbers = [_number("arange", value) for value in (*given, step)]
    if not all(map(math.isfinite, numbers)) or not stride or (last - first) * stride < 0:
        raise ValueError(f"arange: steps of {stride} do not lead from {first} to {last}")
    if all(isinstance(number, int) for number in numbers):
        kind, count = chosen_dtype("arange", options, int64), int(-((first - last) // stride))
    else:
        kind, count = chosen_dtype("arange", options), math.ceil(min((last - first) / stride, 1e19))
        first, stride = float(first), float(stride)
    count = integer("arange", "the length", count)
    if not _core.is_tracing() and all(isinstance(n, float) or abs(n) < 1 << 63 for n in numbers):
        return with_options(_core.ramps([(first, stride, 0, count)], kind._code), options)
    # A trace keeps the bare positions, by which an export knows a range that grows with its input.
    values = positions(count).double() if isinstance(stride, float) else positions(count)
    if (first, stride) != (0, 1):
        values = values * stride + first
    return with_options(values.to(kind), options)


def _are_numbers(start: TensorLike, end: TensorLike) -> bool:
    return type(start) in (int, float) and type(end) in (int, float) and not _core.is_tracing()


def _spaced_numbers(start: Any, end: Any, count: int, part: slice, kind: dtype) -> Tensor:
    """Returns a part of what `_spaced` gives, in one pass."""
    step, last = (float(end) - float(start)) / max(count - 1, 1), count - 1
    middle = min(max((count + 1) // 2, part.start), part.stop)
    halves = [
        (float(start), step, part.start, middle),
        (float(end), step, middle - last, part.stop - last),
    ]
    return _core.ramps(halves, kind._code)


def _spaced(op: str, start: TensorLike, end: TensorLike, steps: int) -> Tensor:
    count = integer(op, "steps", steps, 0)
    kind = float32 if is_on_gpu(start) or is_on_gpu(end) else float64
    first, last = (_core.cast(bound, kind._code).detach() for bound in (start, end))
    if first.ndim or last.ndim:
        raise ValueError(f"{op}: start and end must be single numbers")
    index, step = positions(count).to(kind), (last - first) / max(count - 1, 1)
    # Each half counts from its own end, so that both ends are exact.
    return (first + step * index).where(index < count / 2, last - step * (count - 1 - index))


def linspace(start: TensorLike, end: TensorLike, steps: int, **options: Unpack[Options]) -> Tensor:
    """Returns `steps` evenly spaced numbers from `start` to `end`, both included."""
    kind = chosen_dtype("linspace", options)
    if _are_numbers(start, end):
        count = integer("linspace", "steps", steps, 0)
        return with_options(_spaced_numbers(start, end, count, slice(0, count), kind), options)
    return with_options(_spaced("linspace", start, end, steps).to(kind), options)


def logspace(
    start: TensorLike, end: TensorLike, steps: int, base: float = 10, **options: Unpack[Options]
) -> Tensor:
    """Returns `base` to the powers that `linspace` gives."""
    kind = chosen_dtype("logspace", options)
    if not _are_numbers(start, end) or type(base) not in (int, float):
        return with_options((base ** _spaced("logspace", start, end, steps)).to(kind), options)
    count = integer("logspace", "steps", steps, 0)
    powers = zeros(count, dtype=kind)
    for part in slabs([count]):
        powers[part] = base ** _spaced_numbers(start, end, count, part, float64)
    return with_options(powers, options)


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """Returns a matrix of shape (n, m), or (n, n), with ones on the diagonal."""
    rows, columns = integer("eye", "n", n, 0), integer("eye", "m", n if m is None else m, 0)
    if not _core.is_tracing() and chosen_device(options) is CPU:
        matrix = zeros(rows, columns, dtype=chosen_dtype("eye", options))
        return with_options(matrix.fill_diagonal_(1), options)
    ones = positions(rows).unsqueeze(1).eq(positions(columns))
    return with_options(ones.to(chosen_dtype("eye", options)), options)
