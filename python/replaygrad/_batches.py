"""Batches of rows from arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ._ops.sampling import rand
from ._random import Generator
from ._shapes import integer
from ._tensor import Tensor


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
        if not self._shuffle:
            return (tuple([a[at : at + size] for a in self._arrays]) for at in starts)
        order = np.argsort(rand(self._rows, dtype="float64", generator=self._generator).numpy())
        return (tuple([a[order[at : at + size]] for a in self._arrays]) for at in starts)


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
    only the rows of the present batch are read.
    """
    size = integer("batches", "batch_size", batch_size, 1)
    if not arrays:
        raise ValueError("batches needs at least one array")
    rows = [
        array.numpy() if isinstance(array, Tensor) else np.asanyarray(array) for array in arrays
    ]
    if any(array.ndim == 0 for array in rows) or len({len(array) for array in rows}) > 1:
        shapes = ", ".join(str(array.shape) for array in rows)
        raise ValueError(f"batches: the arrays must have the same number of rows, but are {shapes}")
    generator = None if seed is None else Generator().manual_seed(seed)
    return Batches(rows, size, shuffle, drop_last, generator)
