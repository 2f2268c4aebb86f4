"""Batches of rows from arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._base.devices import GPU
from ..._base.foreign import readable
from ..._base.publishing import publish, serializable
from ..._base.shapes import integer
from ..._tensors.generators import Generator
from ..._tensors.ops.sampling import rand
from ..._tensors.tensor import Tensor


@serializable
class Batches:
    """What `batches` returns. Each pass over it is one epoch, and `len` counts the batches."""

    def __init__(
        self,
        arrays: list[Any],
        batch_size: int,
        shuffle: bool,
        drop_last: bool,
        generator: Generator | None,
    ) -> None:
        self._arrays = arrays
        self._batch_size = batch_size
        self._shuffle = shuffle
        self._generator = generator
        self._rows = len(arrays[0])
        self._end = self._rows - self._rows % batch_size if drop_last else self._rows

    def __len__(self) -> int:
        return -(-self._end // self._batch_size)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        starts, size = range(0, self._end, self._batch_size), self._batch_size
        if self._shuffle:
            order = np.argsort(rand(self._rows, dtype="float64", generator=self._generator).numpy())
        elif any(isinstance(array, Tensor) for array in self._arrays):
            # On the GPU one gather serves every batch, and each slice would need its own kernel.
            order = np.arange(self._rows)
        else:
            return (tuple([a[at : at + size] for a in self._arrays]) for at in starts)
        return (tuple([_take(a, order[at : at + size]) for a in self._arrays]) for at in starts)


def gather_rows(tensor: Tensor, index: Tensor) -> Tensor:
    """Returns the rows at an index of shape (count,), which must be known to be in range."""
    count, rest = index._shape[0], tensor._shape[1:]
    expanded = index._reshape((count, *[1] * len(rest)))._expand((count, *rest))
    return _core.gather(tensor, 0, expanded)


def _take(array: Any, rows: NDArray[Any]) -> Any:
    return gather_rows(array, _core.to_tensor(rows)) if isinstance(array, Tensor) else array[rows]


def _source(array: Any) -> Any:
    if isinstance(array, Tensor):
        return array.detach() if array.device == GPU else array.numpy()
    array = readable(array)
    if not isinstance(array, list | tuple):
        return np.asanyarray(array)
    try:
        return np.asanyarray(array)
    except ValueError:
        raise ValueError(
            f"batches: the items of a {type(array).__name__} differ in shape; give every row the "
            "same length. Batches that are cut already go to fit in a list, not a tuple"
        ) from None


def batches(
    *arrays: Any,
    batch_size: int,
    shuffle: bool = False,
    drop_last: bool = False,
    seed: int | None = None,
) -> Batches:
    """Cuts arrays of shape (N, ...) into batches: tuples of NumPy arrays, (batch_size, ...) each.

    The last batch is smaller if the size does not divide N, unless `drop_last` drops it. Each pass
    shuffles anew, from `seed` or else from `manual_seed`'s generator. Of a memory-mapped array,
    only the rows of the present batch are read. A tensor on the GPU is cut there, into tensors.
    The rows of a DataFrame or a Series go by position, whatever its index.
    """
    size = integer("batches", "batch_size", batch_size, 1)
    if not arrays:
        raise ValueError("batches needs at least one array")
    rows = [_source(array) for array in arrays]
    if any(array.ndim == 0 for array in rows) or len({len(array) for array in rows}) > 1:
        shapes = ", ".join(str(tuple(array.shape)) for array in rows)
        raise ValueError(f"batches: the arrays must have the same number of rows, but are {shapes}")
    generator = None if seed is None else Generator().manual_seed(seed)
    return Batches(rows, size, shuffle, drop_last, generator)


publish("replaygrad", batches)
