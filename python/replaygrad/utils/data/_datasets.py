"""Datasets, and ways to split and join them."""

from __future__ import annotations

import bisect
import inspect
import itertools
import math
import numbers
import operator
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

from ..._base.foreign import is_from
from ..._base.shapes import integer
from ..._tensors import ops
from ..._tensors.byte_masks import holds_byte_masks, marked
from ..._tensors.convert import operand
from ..._tensors.generators import Generator
from ..._tensors.tensor import Tensor, TensorLike

Item = TypeVar("Item", covariant=True)


class Dataset(Generic[Item]):
    """Samples by index. Subclass it, and define `__getitem__` and `__len__`.

    If it has `__getitems__(indices)` too, a loader calls that once for each batch.
    """

    def __getitem__(self, index: Any) -> Item:
        raise NotImplementedError(f"{type(self).__name__} must define __getitem__")

    def __add__(self, other: Dataset[Item]) -> ConcatDataset[Item]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Item]):
    """A stream of samples. Subclass it, and define `__iter__`."""

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


def is_stream(dataset: object) -> bool:
    """Whether it is an `IterableDataset`, ours or PyTorch's."""
    is_ours = isinstance(dataset, IterableDataset)
    return is_ours or is_from("torch.utils.data", "IterableDataset", dataset)


def fetches_batches(dataset: object) -> bool:
    """Whether it has `__getitems__`. One that a wrapper's `__getattr__` would find does not count,
    as it would skip the wrapper's own `__getitem__`."""
    return inspect.getattr_static(dataset, "__getitems__", None) is not None


def fetch(dataset: Any, indices: Iterable[Any]) -> Any:
    """Returns the samples of one batch."""
    if fetches_batches(dataset):
        return dataset.__getitems__(indices)
    return [dataset[index] for index in indices]


class TensorDataset(Dataset[tuple[Tensor, ...]]):
    """Tensors or arrays of shape (N, ...). A sample is a tuple of one row of each."""

    def __init__(self, *tensors: TensorLike) -> None:
        self.tensors = tuple(map(operand, tensors))
        for tensor, given in zip(self.tensors, tensors, strict=True):
            if tensor is not given and holds_byte_masks(given):
                marked(tensor)
        shapes = [tensor._shape for tensor in self.tensors]
        if not all(shapes) or len({shape[0] for shape in shapes}) != 1:
            raise ValueError(
                f"TensorDataset takes tensors with the same number of rows, but got shapes {shapes}"
            )

    def __getitem__(self, index: Any) -> tuple[Tensor, ...]:
        return tuple(tensor[index] for tensor in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class Subset(Dataset[Item]):
    """The samples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Item], indices: Sequence[int]) -> None:
        self.dataset = dataset
        self.indices = indices

    def __getitem__(self, index: Any) -> Item:
        if isinstance(index, list):
            return self.dataset[[self.indices[place] for place in index]]
        return self.dataset[self.indices[index]]

    def __getitems__(self, indices: Iterable[int]) -> Any:
        # A subclass that changes the samples in `__getitem__` alone must see each.
        kind = type(self)
        if kind.__getitem__ is not Subset.__getitem__ and kind.__getitems__ is Subset.__getitems__:
            return [self[index] for index in indices]
        return fetch(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Item]):
    """Several datasets, one after another."""

    def __init__(self, datasets: Iterable[Dataset[Item]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets:
            raise ValueError("ConcatDataset needs at least one dataset")
        sizes = (size_of("ConcatDataset", dataset) for dataset in self.datasets)
        self.cumulative_sizes = list(itertools.accumulate(sizes))

    def __getitem__(self, index: int) -> Item:
        place, size = operator.index(index), len(self)
        if not -size <= place < size:
            raise IndexError(f"ConcatDataset: index {place} is out of range for {size} samples")
        place %= size
        part = bisect.bisect_right(self.cumulative_sizes, place)
        return self.datasets[part][place - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


def size_of(op: str, dataset: Any) -> int:
    """Returns the number of samples, which `op` cannot do without."""
    if not hasattr(type(dataset), "__len__"):
        raise TypeError(f"{op} needs the size of the {type(dataset).__name__}; define its __len__")
    return len(dataset)


def random_split(
    dataset: Dataset[Item], lengths: Sequence[float], generator: Generator | None = None
) -> list[Subset[Item]]:
    """Splits a dataset at random into subsets with no sample in common.

    `lengths` are counts that sum to its size, or fractions that sum to 1. Samples that are left
    over from rounding fractions down go to the first subsets, one each.
    """
    size = size_of("random_split", dataset)
    if not isinstance(lengths, Iterable) or not all(isinstance(x, numbers.Real) for x in lengths):
        raise TypeError(f"random_split: lengths must be a list of numbers, not {lengths!r}")
    if math.isclose(sum(lengths), 1) and all(0 <= part <= 1 for part in lengths):
        counts = [math.floor(size * part) for part in lengths]
        for place in range(size - sum(counts)):
            counts[place % len(counts)] += 1
        if 0 in counts:
            warnings.warn(f"random_split: subset {counts.index(0)} is empty", stacklevel=2)
    else:
        counts = [integer("random_split", "a length", int(x), 0) for x in lengths if x % 1 == 0]
    if len(counts) != len(lengths) or sum(counts) != size:
        raise ValueError(
            f"random_split: lengths must be counts that sum to {size}, or fractions that sum to 1, "
            f"not {list(lengths)}"
        )
    order = ops.randperm(size, generator=generator).tolist()
    bounds = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [Subset(dataset, order[start:end]) for start, end in bounds]
