"""Weighted sums of a few positions along one dimension, for resizing and averaging."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ... import _core
from ..._tensors.ops.ranges import constant
from ..._tensors.tensor import Tensor

if TYPE_CHECKING:
    from numpy.typing import NDArray


def resampled(x: Tensor, dim: int, places: NDArray[Any], weights: NDArray[Any]) -> Tensor:
    """Returns `sum(weights[i] * x[places[i]])` for each i along `dim`. Both tables are new arrays
    of shape (new, taps), and a negative place adds nothing."""
    return _core.resample(x, dim, constant(places), constant(weights.astype(x.dtype._name)))
