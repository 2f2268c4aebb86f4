"""Working on a large tensor slab by slab, so that eager mode's temporaries stay small."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from ... import _core

# About the elements of a slab: a few temporaries of them fit the cache, and repay Python's calls.
SLAB = 3 << 16


def has_slabs(shape: Sequence[int]) -> bool:
    """Returns whether a tensor of this shape is worth cutting. None is under a trace or a
    transform."""
    is_large = math.prod(shape) >= 4 * SLAB and shape[0] > 2
    return is_large and not (_core.is_tracing() or _core.is_transforming())


def slabs(shape: Sequence[int]) -> Iterator[slice]:
    """Cuts the first dimension into slabs that start at even rows."""
    height = 2 * -(-SLAB // max(2 * math.prod(shape[1:]), 1))
    return (slice(top, min(top + height, shape[0])) for top in range(0, shape[0], height))
