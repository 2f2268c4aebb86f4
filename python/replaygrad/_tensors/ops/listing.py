"""Lists of positions, of runs and of combinations, and the test of membership."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from ... import _core
from ..._base.dtypes import bool_, int64
from ..._base.shapes import check_size, integer, integers
from ..convert import operand
from .conversion import as_bool, colocated, converted
from .counting import as_asked, distinct_slices
from .creation import Options, chosen_dtype, with_options
from .elementwise import where
from .gathering import gather_slices, nonzero
from .ranges import constant, positions

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def argwhere(input: TensorLike) -> Tensor:
    """Returns the indices (count, rank) of the elements that are not zero, as `nonzero` does."""
    return nonzero(input)


def _coordinates(flat: Tensor, shape: Sequence[int]) -> list[Tensor]:
    return [flat // max(math.prod(shape[i + 1 :]), 1) % max(n, 1) for i, n in enumerate(shape)]


def nonzero_static(input: TensorLike, *, size: int, fill_value: int = -1) -> Tensor:
    """Returns the first `size` rows of `nonzero`, filled up with `fill_value` to (size, rank). That
    shape is fixed, so it compiles on any data."""
    truths, count = as_bool(input), integer("nonzero_static", "size", size, 0)
    fill = integer("nonzero_static", "fill_value", fill_value)
    if not truths.ndim or not truths.numel():
        return truths.new_full((count, truths.ndim), fill, dtype=int64)
    flat = _core.searchsorted(truths.flatten().cumsum(0), colocated(positions(count), truths), True)
    rows = _core.stack(_coordinates(flat, truths._shape), 1)
    return where((flat < truths.numel()).unsqueeze(1), rows, fill)


def unravel_index(indices: TensorLike, shape: int | Sequence[int]) -> tuple[Tensor, ...]:
    """Returns the coordinates in `shape` of flat positions: for each of its dimensions, a tensor in
    the shape of `indices`."""
    sizes = integers("unravel_index", "a size", [shape], 0)
    count = integer("unravel_index", "the number of elements", math.prod(sizes))
    return tuple(_coordinates(_core.checked_index("unravel_index", indices, count, True), sizes))


def _triangle(op: str, row: int, col: int, offset: int, options: Options) -> Tensor:
    rows, columns = integer(op, "row", row, 0), integer(op, "col", col, 0)
    shift = min(max(integer(op, "offset", offset), -rows), columns)
    check_size([rows, columns])
    find = np.tril_indices if op == "tril_indices" else np.triu_indices
    indices = np.stack(find(rows, shift, columns)) if rows * columns else np.zeros((2, 0), np.int64)
    kind = chosen_dtype(op, options, int64)
    return with_options(constant(np.ascontiguousarray(indices)).to(kind), options)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Returns the rows and the columns (2, count) that `tril` keeps of a (row, col) matrix."""
    return _triangle("tril_indices", row, col, offset, options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """Returns the rows and the columns (2, count) that `triu` keeps of a (row, col) matrix."""
    return _triangle("triu_indices", row, col, offset, options)


def combinations(input: TensorLike, r: int = 2, with_replacement: bool = False) -> Tensor:
    """Returns the choices (count, r) of `r` elements of a vector, in the order of `itertools`."""
    vector, width = operand(input), integer("combinations", "r", r, 0)
    if vector.ndim != 1:
        raise ValueError(f"combinations takes a vector, not shape {vector._shape}")
    if not width:
        return vector.new_zeros(0)
    pool = len(vector) + (width - 1 if with_replacement else 0)
    count = integer("combinations", "the number of choices", math.comb(pool, width))
    check_size([count, width])
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    listed = itertools.chain.from_iterable(choose(range(len(vector)), width) if count else ())
    places = constant(np.fromiter(listed, np.int64, count * width))
    return gather_slices(vector, 0, places)._reshape([count, width])._as_result()


def unique_consecutive(
    input: TensorLike,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """As `unique`, but it only merges equal neighbours, and sorts nothing. It compiles only if
    `input` is the same on every call."""
    tensor = operand(input)
    values, inverse, counts = distinct_slices(
        "unique_consecutive", tensor.flatten() if dim is None else tensor, dim or 0, False
    )
    inverse = inverse._reshape(tensor._shape)._as_result() if dim is None else inverse
    return as_asked([values, inverse, counts], return_inverse, return_counts)


def isin(
    elements: TensorLike,
    test_elements: TensorLike,
    *,
    assume_unique: bool = False,
    invert: bool = False,
) -> Tensor:
    """Returns where `elements` are among `test_elements`, or with `invert` where they are not.
    `assume_unique` is a hint, and changes nothing."""
    # As in a comparison, a number takes the dtype of the tensor beside it.
    given = elements, test_elements
    samples = [x if isinstance(x, int | float) else _sample(operand(x)) for x in given]
    kind = where(True, *samples).dtype
    sought, pool = (converted(x, int64 if kind is bool_ else kind).detach() for x in given)
    sought, pool = colocated(sought, pool), colocated(pool, sought).flatten().sort().values
    if not len(pool):
        return sought.new_full(sought._shape, bool(invert), dtype=bool_)
    places = _core.searchsorted(pool, sought.flatten(), False).clamp(max=len(pool) - 1)
    nearest = gather_slices(pool, 0, places)._reshape(sought._shape)
    return nearest.ne(sought) if invert else nearest.eq(sought)


def _sample(tensor: Tensor) -> Tensor:
    """Returns one element that promotes as the tensor does."""
    return tensor.new_zeros([1] * min(tensor.ndim, 1))
