"""Weighted sums of a few positions along one dimension, for resizing and averaging."""

from typing import Any

from numpy.typing import NDArray

from ... import _core
from ..._tensors.ops.ranges import constant
from ..._tensors.tensor import Tensor


def resampled(x: Tensor, dim: int, places: NDArray[Any], weights: NDArray[Any]) -> Tensor:
    """Returns `sum(weights[i] * x[places[i]])` for each i along `dim`. Both tables are new arrays
    of shape (new, taps), and a negative place adds nothing."""
    return _core.resample(x, dim, constant(places), constant(weights.astype(x.dtype._name)))
