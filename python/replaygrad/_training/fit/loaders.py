"""Where the batches of `fit` come from."""

from collections.abc import Iterable, Iterator
from typing import Any

from ..._base.foreign import is_from
from ..._tensors.generators import Generator, default_generator
from ...utils.data import DataLoader, Dataset
from ...utils.data._batches import Batches, batches
from ...utils.data._datasets import is_stream


def _are_arrays(data: object) -> bool:
    is_list = isinstance(data, list) and all(hasattr(item, "__array__") for item in data)
    return isinstance(data, tuple) or is_list


def _is_dataset(data: object) -> bool:
    # One of PyTorch's that has `__iter__` gives batches, as any other iterable does.
    is_indexed = is_from("torch.utils.data", "Dataset", data) and not isinstance(data, Iterable)
    return is_indexed or isinstance(data, Dataset)


def is_unbatched(data: object) -> bool:
    """Whether the data is rows, which have yet to be cut into batches."""
    return _are_arrays(data) or _is_dataset(data)


def batches_of(
    name: str,
    data: Any,
    batch_size: int | None,
    shuffle: bool | None = None,
    drop_last: bool = False,
    seed: int | None = None,
) -> Iterable[Any]:
    """Returns the batches of the argument `name`. Training rows are shuffled by default."""
    if not is_unbatched(data):
        if (
            hasattr(data, "__array__")
            or isinstance(data, str | dict)
            or not hasattr(data, "__iter__")
        ):
            raise TypeError(
                f"fit: {name} must be a tuple of arrays (x, y), a Dataset or an iterable of "
                f"batches, not {type(data).__name__}"
            )
        if shuffle is not None or drop_last:
            raise ValueError("fit: the data is in batches already; leave out shuffle and drop_last")
        ready: Iterable[Any] = data
        return ready
    if batch_size is None:
        raise TypeError("fit: to cut arrays or a Dataset into batches, pass batch_size")
    if shuffle is None:
        shuffle = name == "data" and not is_stream(data)
    if _is_dataset(data):
        generator = None if seed is None else Generator().manual_seed(seed)
        return DataLoader(data, batch_size, shuffle, drop_last=drop_last, generator=generator)
    if len(data) < 2:
        raise ValueError(f"fit: {name} must have the model's inputs and then the target: (x, y)")
    return batches(*data, batch_size=batch_size, shuffle=shuffle, drop_last=drop_last, seed=seed)


def check_passes(name: str, loader: Iterable[Any], passes: int) -> None:
    """Refuses a loader that is known to be empty, or to be spent before the last pass."""
    if passes > 1 and isinstance(loader, Iterator):
        raise TypeError(
            f"fit: {name} is an iterator, which one pass uses up; pass a list, a DataLoader, or an "
            "object whose __iter__ starts anew"
        )
    if count_of(loader) == 0:
        raise ValueError(f"fit: {name} has no batches; pass more rows, or leave out drop_last")


def count_of(loader: Any) -> int | None:
    """Returns the number of batches, if the loader knows it."""
    try:
        return len(loader)
    except TypeError:
        return None


def generators_of(*loaders: object) -> list[Generator]:
    """Returns the default generator, and those that the loaders shuffle with."""
    found: list[object] = [default_generator]
    for loader in loaders:
        if isinstance(loader, Batches):
            found.append(loader._generator)
        elif isinstance(loader, DataLoader):
            samplers = (
                loader.sampler,
                loader.batch_sampler,
                getattr(loader.batch_sampler, "sampler", None),
            )
            found += [getattr(owner, "generator", None) for owner in (loader, *samplers)]
    return [generator for generator in found if isinstance(generator, Generator)]
