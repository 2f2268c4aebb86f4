"""The orders in which a loader can visit a dataset."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from ..._base.shapes import integer
from ..._tensors import ops
from ..._tensors.generators import Generator, default_generator
from ..._tensors.tensor import Tensor, TensorLike
from ._datasets import Item, size_of

_T = TypeVar("_T")

# How many indices are drawn at once. It bounds the memory, at 3 MB, and changes no index.
_DRAWS = 1 << 16


class Sampler(Generic[Item]):
    """The indices of one epoch. Subclass it, and define `__iter__` and, if you can, `__len__`."""

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError(f"{type(self).__name__} must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return size_of("SequentialSampler", self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices at random, by default as many as there are. Without `replacement`,
    none comes again before all have come."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = data_source
        self.replacement = replacement
        self.generator = generator
        if num_samples is not None:
            num_samples = integer("RandomSampler", "num_samples", num_samples, 1)
        self._num_samples = num_samples
        self._size()

    def _size(self) -> int:
        size = size_of("RandomSampler", self.data_source)
        if size == 0:
            raise ValueError("RandomSampler: there is nothing to shuffle, as the dataset is empty")
        return size

    @property
    def num_samples(self) -> int:
        """The number of indices in an epoch."""
        return self._num_samples or self._size()

    def __iter__(self) -> Iterator[int]:
        size, count = self._size(), self.num_samples
        if self.replacement:
            return _drawn_lazily(
                lambda n, source: ops.randint(0, size, (n,), generator=source),
                count,
                self.generator,
            )
        rounds = (ops.randperm(size, generator=self.generator) for _ in range(0, count, size))
        indices = itertools.chain.from_iterable(order.tolist() for order in rounds)
        return itertools.islice(indices, count)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        order = ops.randperm(len(self), generator=self.generator).tolist()
        return (self.indices[place] for place in order)

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, with probabilities in proportion to `weights`, of shape (N,)."""

    def __init__(
        self,
        weights: TensorLike,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        self.weights = ops.as_tensor(weights, dtype="float64")
        if self.weights.ndim != 1:
            raise ValueError(
                f"WeightedRandomSampler takes one weight a sample, not shape {self.weights._shape}"
            )
        self.num_samples = integer("WeightedRandomSampler", "num_samples", num_samples, 1)
        self.replacement = replacement
        self.generator = generator

    def __iter__(self) -> Iterator[int]:
        weights, count = self.weights.clone(), self.num_samples
        if not self.replacement:
            return map(int, ops.multinomial(weights, count, generator=self.generator).tolist())
        return _drawn_lazily(
            lambda n, source: ops.multinomial(weights, n, True, generator=source),
            count,
            self.generator,
            # Each draw sums all the weights.
            max(_DRAWS, len(weights)),
        )

    def __len__(self) -> int:
        return self.num_samples


class DistributedSampler(Sampler[int]):
    """The share of one of `num_replicas` processes, which all make it with the same `seed`.

    The shares are equally long: the first indices come again to fill them, or with `drop_last` the
    last are left out. Call `set_epoch` before each epoch, or all have the same order. There is no
    process group to ask, so `num_replicas` and `rank` must be given.
    """

    def __init__(
        self,
        dataset: Sized,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = True,
        seed: int = 0,
        drop_last: bool = False,
    ) -> None:
        op = "DistributedSampler"
        if num_replicas is None or rank is None:
            raise ValueError(
                f"{op} has no process group to ask; pass num_replicas and rank, such as the size "
                "and the rank of an MPI communicator"
            )
        self.num_replicas = integer(op, "num_replicas", num_replicas, 1)
        self.rank = integer(op, "rank", rank, 0, self.num_replicas - 1)
        self.dataset, self.shuffle, self.drop_last = dataset, shuffle, drop_last
        self.seed, self.epoch = seed, 0
        whole, rest = divmod(size_of(op, dataset), self.num_replicas)
        self.num_samples = whole + bool(rest and not drop_last)
        self.total_size = self.num_samples * self.num_replicas

    def set_epoch(self, epoch: int) -> None:
        """Selects the order of the next passes."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[int]:
        order: Sequence[int] = range(len(self.dataset))
        if self.shuffle:
            generator = Generator().manual_seed(self.seed + self.epoch)
            order = ops.randperm(len(order), generator=generator).tolist()
        places = range(self.rank, self.total_size, self.num_replicas)
        return (order[place % len(order)] for place in places)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of `sampler`, in lists of `batch_size`. `drop_last` drops a shorter last one."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = integer("BatchSampler", "batch_size", batch_size, 1)
        self.drop_last = drop_last

    def __iter__(self) -> Iterator[list[int]]:
        return grouped(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return count_groups(self.sampler, self.batch_size, self.drop_last)


def _drawn_lazily(
    draw: Callable[[int, Generator | None], Tensor],
    count: int,
    generator: Generator | None,
    part: int = _DRAWS,
) -> Iterator[int]:
    """Gives the indices of `draw(count, generator)`, `part` at a time.

    The generator moves past all of them at once, by one counter for each, so that what else draws
    from it during the epoch neither changes the order nor is changed by it.
    """
    first: list[int] = draw(min(count, part), generator).tolist()
    if count <= part:
        return iter(first)
    shared = generator or default_generator
    state = shared.get_state()
    own = Generator().set_state(state)
    shared.set_state(state + [0, count - part])  # noqa: RUF005
    rest = (draw(min(part, count - done), own).tolist() for done in range(part, count, part))
    return itertools.chain(first, itertools.chain.from_iterable(rest))


def grouped(items: Iterable[_T], size: int, drop_last: bool) -> Iterator[list[_T]]:
    """Yields lists of `size` items, and then a shorter one of the rest."""
    rest = iter(items)
    while len(group := list(itertools.islice(rest, size))) == size:
        yield group
    if group and not drop_last:
        yield group


def count_groups(items: Any, size: int, drop_last: bool) -> int:
    """Returns how many lists `grouped` yields."""
    count = size_of("len", items)
    return count // size if drop_last else -(-count // size)
