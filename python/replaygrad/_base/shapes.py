"""Shapes and axes, as users write them."""

import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias, overload

import numpy as np

from .. import _core

Dims: TypeAlias = int | Sequence[int] | None

# Any size or step past this is refused by the engine; this keeps it within a machine word.
_LARGEST = 1 << 62
# Python objects are made one by one, so far more than these would slowly fill the memory.
MOST_PIECES, MOST_LAYERS = 10_000_000, 100_000


class Size(tuple[int, ...]):
    """The extent of each dimension of a tensor."""

    __slots__ = ()

    @overload
    def __getitem__(self, index: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, index: slice) -> "Size": ...
    def __getitem__(self, index: SupportsIndex | slice) -> "int | Size":
        if isinstance(index, slice):
            return Size(super().__getitem__(index))
        return super().__getitem__(index)

    def __add__(self, other: tuple[Any, ...]) -> "Size":
        return Size(super().__add__(other))

    def __radd__(self, other: tuple[Any, ...]) -> "Size":
        is_sizes = isinstance(other, tuple) and all(isinstance(size, int) for size in other)
        return Size((*other, *self)) if is_sizes else NotImplemented

    def numel(self) -> int:
        """Returns the number of elements."""
        return math.prod(self)


def integer(
    op: str, name: str, value: SupportsIndex, minimum: int = -_LARGEST, maximum: int = _LARGEST
) -> int:
    """Checks that an argument is an integer from `minimum` to `maximum`."""
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{op}: {name} must be an integer, not {value!r}") from None
    if number < minimum:
        raise ValueError(f"{op}: {name} must be at least {minimum}, not {number}")
    if number > maximum:
        raise ValueError(f"{op}: {name} is too large: {number}; the most is {maximum}")
    return number


def plain(value: Any) -> Any:
    """Turns a NumPy scalar into a Python number, whose arithmetic does not wrap or overflow."""
    return value.item() if isinstance(value, np.generic) else value


def check_size(shape: Sequence[int]) -> None:
    """Refuses a result that no tensor can hold, before any work goes into its parts."""
    _core.to_tensor(False)._expand(shape)


def integers(op: str, name: str, values: Sequence[Any], minimum: int = -_LARGEST) -> list[int]:
    """Reads integers that were given one by one, or as one sequence."""
    if len(values) == 1 and type(first := values[0]) is not int:
        is_sequence = isinstance(first, (tuple, list, Sequence)) or getattr(first, "ndim", 0) > 0
        values = first if is_sequence else values
    return [integer(op, name, value, minimum) for value in values]


def by_position_or_name(
    op: str, name: str, listed: Sequence[Any], named: dict[str, Any]
) -> Sequence[Any]:
    """Returns what `integers` reads, for `*listed` integers that may also come as one keyword."""
    if named and (listed or named.keys() != {name}):
        raise TypeError(f"{op} takes its {name} by position or as {name}=, and no other keyword")
    return [named[name]] if named else listed


def repeated(op: str, name: str, value: int | Sequence[int], count: int, minimum: int) -> list[int]:
    """Reads one integer for each of `count` spatial dimensions, or one for all of them."""
    numbers = integers(op, name, [value], minimum)
    if len(numbers) not in (1, count):
        raise ValueError(f"{op}: {name} must be one integer or {count} of them, not {value!r}")
    return numbers * (count // len(numbers))


def axis(op: str, dim: int, rank: int) -> int:
    """Returns a dimension counted from the start. A 0-d tensor takes 0 and -1."""
    count = max(rank, 1)
    number = integer(op, "a dimension", dim)
    if not -count <= number < count:
        raise IndexError(
            f"{op}: dimension {number} is out of range; expected one from {-count} to {count - 1}"
        )
    return number % count


def axes(op: str, dims: Dims, rank: int) -> list[int]:
    """Returns the dimensions that a reduction names: all of them for None or an empty sequence."""
    named = [] if dims is None else integers(op, "a dimension", [dims])
    return [axis(op, dim, rank) for dim in named] or list(range(rank))


def completed(op: str, sizes: Sequence[Any], old: Sequence[int]) -> list[int]:
    """Returns a new shape for the elements of `old`, with its -1, if it has one, worked out."""
    shape = integers(op, "a size", sizes, -1)
    if -1 not in shape:
        return shape
    known = math.prod(size for size in shape if size != -1)
    if shape.count(-1) > 1 or known == 0 or math.prod(old) % known:
        raise ValueError(
            f"{op}: the {math.prod(old)} elements of shape {tuple(old)} do not determine "
            f"a shape {tuple(shape)}; use one -1, and other sizes that divide that count"
        )
    shape[shape.index(-1)] = math.prod(old) // known
    return shape


def existing_axis(op: str, dim: int, shape: Sequence[int]) -> int:
    """As `axis`, for an op that has no meaning on a 0-d tensor."""
    if not shape:
        raise IndexError(f"{op}: a 0-d tensor has no dimensions; use unsqueeze(0) first")
    return axis(op, dim, len(shape))


def broadcast(
    op: str, shapes: Sequence[Sequence[int]], error: type[Exception] = ValueError
) -> list[int]:
    """Returns the shape that all of `shapes` broadcast to."""
    if len(shapes) == 1 or (len(shapes) == 2 and shapes[0] == shapes[1]):
        return list(shapes[0])
    joint = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        if len(others := set(sizes) - {1}) > 1:
            raise error(
                f"{op}: shapes {' and '.join(str(tuple(shape)) for shape in shapes)} do not "
                "broadcast; from the last dimension back, sizes must be equal or 1"
            )
        joint.append(max(others, default=1))
    return joint[::-1]
