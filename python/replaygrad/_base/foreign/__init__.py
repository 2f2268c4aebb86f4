"""Other libraries' objects. Those libraries are never imported here: if such an object exists, its
library is loaded already."""

from typing import Any

import numpy as np

from . import pytorch
from .cells import unboxed
from .classes import is_from

__all__ = ["is_from", "readable"]


def readable(data: Any) -> Any:
    """Returns a PyTorch tensor, a table, a column or an array of number objects as an array, which
    shares its memory if it can. A list of tensors or tables gives a list, and anything else stays
    as it is."""
    if isinstance(data, np.ndarray):
        return unboxed(data)
    if isinstance(data, list | tuple):
        is_foreign = data and not isinstance(data[0], np.ndarray | np.generic)
        return list(map(readable, data)) if is_foreign and hasattr(data[0], "__array__") else data
    if is_from("torch", "Tensor", data):
        return pytorch.as_array(data)
    from . import tables  # Most programs pass only arrays and lists.

    return tables.as_array(data)
