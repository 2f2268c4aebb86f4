"""The loader, which draws batches from a dataset."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._base.shapes import integer
from ..._tensors.generators import Generator, stream
from ..._tensors.tensor import Tensor
from ._batches import gather_rows
from ._collation import default_collate, default_convert
from ._datasets import Item, Subset, TensorDataset, fetch, fetches_batches, is_stream, size_of
from ._samplers import BatchSampler, RandomSampler, SequentialSampler, count_groups, grouped


class DataLoader(Generic[Item]):
    """Batches of a dataset's samples, whose tensors have shape (batch_size, ...). Each pass over it
    is one epoch.

    The order is that of `sampler` or `batch_sampler`, or with `shuffle` a new random one each time.
    `collate_fn` joins a list of samples. With `batch_size=None`, samples come one by one. All
    loading happens in the calling thread, so the settings of workers and of pinning are ignored,
    and `worker_init_fn` is never called.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: object = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if not (hasattr(type(dataset), "__getitem__") or fetches_batches(dataset)):
            raise TypeError(
                f"DataLoader cannot index a {type(dataset).__name__}; pass a Dataset or a list, or "
                "subclass IterableDataset"
            )
        orders = bool(shuffle) + (sampler is not None) + (batch_sampler is not None)
        if is_stream(dataset) and orders:
            raise ValueError("DataLoader: an IterableDataset sets its own order; shuffle inside it")
        if orders > 1:
            raise ValueError("DataLoader takes only one of shuffle, sampler and batch_sampler")
        if batch_sampler is not None and (batch_size != 1 or drop_last):
            raise ValueError("DataLoader: with batch_sampler, leave out batch_size and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("DataLoader: drop_last needs a batch_size")
        if batch_size is not None:
            batch_size = integer("DataLoader", "batch_size", batch_size, 1)
        if timeout < 0:
            raise ValueError(f"DataLoader: timeout must be at least 0, not {timeout}")
        stream(generator)

        self.dataset: Any = dataset
        self.batch_size = batch_size if batch_sampler is None else None
        self.drop_last = drop_last
        self.generator = generator
        self.num_workers = integer("DataLoader", "num_workers", num_workers, 0)
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.timeout, self.worker_init_fn, self.in_order = timeout, worker_init_fn, in_order
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor, self.persistent_workers = prefetch_factor, persistent_workers
        if shuffle:
            sampler = RandomSampler(self.dataset, generator=generator)
        self.sampler: Any = SequentialSampler(self.dataset) if sampler is None else sampler
        if self.batch_size is not None and not is_stream(dataset):
            batch_sampler = BatchSampler(self.sampler, self.batch_size, drop_last)
        self.batch_sampler = batch_sampler
        is_batched = batch_size is not None
        self.collate_fn = collate_fn or (default_collate if is_batched else default_convert)

    def __len__(self) -> int:
        if is_stream(self.dataset):
            return count_groups(self.dataset, self.batch_size or 1, self.drop_last)
        return size_of("len", self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        dataset, collate = self.dataset, self.collate_fn
        if is_stream(dataset):
            size = self.batch_size
            return map(collate, dataset if size is None else grouped(dataset, size, self.drop_last))
        if self.batch_sampler is None:
            return (collate(dataset[index]) for index in self.sampler)
        table = _as_table(dataset) if collate is default_collate else None
        if table is not None:
            return (_rows_of(dataset, *table, indices) for indices in self.batch_sampler)
        return (collate(fetch(dataset, indices)) for indices in self.batch_sampler)


def get_worker_info() -> None:
    """Returns `None`, as PyTorch does outside a worker: a loader reads its whole dataset itself."""


def _as_table(dataset: Any) -> tuple[tuple[Tensor, ...], NDArray[Any] | None] | None:
    """If the samples are plain rows of tensors, returns these, and the rows of a subset."""
    lookups = [getattr(type(dataset), name, None) for name in ("__getitem__", "__getitems__")]
    if lookups == [TensorDataset.__getitem__, None]:
        return dataset.tensors, None
    is_subset = lookups == [Subset.__getitem__, Subset.__getitems__]
    if is_subset and (table := _as_table(dataset.dataset)) is not None:
        rows = np.asarray(dataset.indices)
        if rows.dtype.kind in "iu" and rows.ndim == 1:
            return table[0], rows if table[1] is None else table[1][rows]
    return None


def _rows_of(
    dataset: Any, tensors: tuple[Tensor, ...], rows: NDArray[Any] | None, indices: Any
) -> Any:
    """Returns the batch that `default_collate` would make, with one gather for each tensor."""
    chosen = np.asarray(indices)
    if chosen.ndim != 1 or chosen.dtype.kind not in "iu":
        return default_collate([dataset[index] for index in indices])
    chosen = chosen if rows is None else rows[chosen]
    index = _core.checked_index("DataLoader", chosen, len(tensors[0]), True)
    # The index is checked once for all tensors: index_select would take longer than a small step.
    return [gather_rows(tensor, index) for tensor in tensors]
