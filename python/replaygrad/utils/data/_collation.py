"""From samples to a batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ... import _core
from ..._base.foreign import readable
from ..._base.publishing import serializable
from ..._tensors import ops
from ..._tensors.byte_masks import holds_byte_masks, marked
from ..._tensors.tensor import Tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Joins N samples into one of the same structure, whose tensors have shape (N, ...).

    Tensors, arrays and numbers become tensors; Python floats become float64. Dicts and named tuples
    keep their form, other tuples become lists, and strings stay as they are.
    """
    if isinstance(batch, Mapping):
        raise TypeError(
            "default_collate takes a list of samples, not one sample; wrap it in a list"
        )
    if len(batch) == 0:
        raise ValueError("default_collate needs at least one sample")
    first = batch[0]
    if isinstance(first, str | bytes):
        return batch
    if isinstance(first, int | float) or hasattr(first, "__array__"):
        return _stacked(batch)
    if isinstance(first, Mapping):
        if not all(isinstance(item, Mapping) and item.keys() >= first.keys() for item in batch):
            raise ValueError(f"default_collate: every sample must have the keys {list(first)}")
        return {key: default_collate([item[key] for item in batch]) for key in first}
    if isinstance(first, Sequence):
        if not all(isinstance(item, Sequence) and len(item) == len(first) for item in batch):
            raise ValueError(
                "default_collate: the samples differ in length; pad them, or pass a collate_fn"
            )
        fields = [default_collate(field) for field in zip(*batch, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    raise TypeError(
        f"default_collate cannot batch a {type(first).__name__}; return tensors, arrays, numbers "
        "and strings, in tuples, lists and dicts, or pass a collate_fn"
    )


def _stacked(batch: Sequence[Any]) -> Tensor:
    shapes = {getattr(item, "shape", ()) for item in batch}
    if len(shapes) > 1:
        shown = " and ".join(str(tuple(shape)) for shape in sorted(shapes)[:2])
        raise ValueError(
            f"default_collate: the samples differ in shape, as {shown} do; pad them, or pass a "
            "collate_fn"
        )
    if isinstance(batch[0], Tensor):
        return ops.stack(list(batch))
    if isinstance(batch[0], int | float):
        return _core.to_tensor(np.asarray(batch))
    is_numpy = isinstance(batch[0], np.ndarray | np.generic)
    joined = _core.to_tensor(list(batch if is_numpy else map(readable, batch)))
    return marked(joined) if all(map(holds_byte_masks, batch)) else joined


@serializable
def default_convert(sample: Any) -> Any:
    """Returns one sample with tensors in place of its arrays, for a loader that does not batch."""
    if isinstance(sample, np.ndarray | np.generic) and sample.dtype.kind in "biuf":
        return ops.as_tensor(np.asanyarray(sample))
    if isinstance(sample, Mapping):
        return {key: default_convert(item) for key, item in sample.items()}
    if isinstance(sample, list | tuple):
        fields: Any = [default_convert(item) for item in sample]
        return type(sample)(*fields) if hasattr(sample, "_fields") else fields
    return sample
