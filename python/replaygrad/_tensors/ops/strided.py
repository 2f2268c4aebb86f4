"""NumPy arrays with gaps, such as `a[:, 0]`, as slices of the dense arrays that they lie in."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._base.addresses import address

if TYPE_CHECKING:
    from ..tensor import Tensor


def _dense_owner(array: NDArray[Any]) -> NDArray[Any] | None:
    """Returns the elements of the dense array that holds this one, as a vector."""
    owner: Any = array
    while owner is not None and not (isinstance(owner, np.ndarray) and owner.flags.forc):
        owner = getattr(owner, "base", None)
    if owner is None or owner.dtype != array.dtype:
        return None
    return np.asarray(owner).ravel("K")


def sliced(flat: Tensor, start: int, axes: list[tuple[int, int]]) -> Tensor | None:
    """Views the last dimension from `start`, as axes of these sizes and descending strides.

    Each axis but the last cuts it into rows as long as the stride. A column of a 3 x 4 matrix that
    starts at 2 has the one axis (3, 4). The last two columns have (3, 4) and (2, 1): three rows of
    4 from 0, and in each of those two elements from 2.
    """
    (size, stride), *inner = axes
    room, reach = flat._shape[-1], sum((n - 1) * step for n, step in inner)
    if not inner:
        return flat[..., start : start + (size - 1) * stride + 1 : stride]
    # Rows start earlier if the last would end past the room. Where even that is too little, as for
    # every other row of five, the array's own rows divide both the stride and the room.
    for length in (stride, math.gcd(stride, room)):
        count = (size - 1) * (stride // length) + 1
        first = min(start, room - count * length)
        if first >= 0 and start - first + reach < length:
            rows = flat[..., first : first + count * length].unflatten(-1, (count, length))
            return sliced(rows[..., :: stride // length, :], start - first, inner)
    return None


def read_only_view(array: NDArray[Any]) -> Tensor | None:
    """Returns a tensor that sees later changes of the array, or None if no slices give its strides.

    It refuses writes, since a plan could not tell interleaved parts of one array from overlapping
    ones.
    """
    owner, item = _dense_owner(array), array.itemsize
    dims = sorted(
        (i for i in range(array.ndim) if array.shape[i] > 1), key=array.strides.__getitem__
    )
    steps = [array.strides[i] for i in reversed(dims)]
    if owner is None or not dims or steps[-1] <= 0:
        return None
    offset = address(array) - address(owner)
    if any(distance % item for distance in (offset, *steps)):
        return None
    axes = [(array.shape[i], array.strides[i] // item) for i in reversed(dims)]
    flat = _core.from_numpy(owner, True)
    if flat is None or (found := sliced(flat, offset // item, axes)) is None:
        return None
    return found._permute(np.argsort(dims[::-1]).tolist())._view(array.shape)
