"""Weighted sums of a few positions along one dimension, for resizing and averaging."""

from typing import Any

from numpy.typing import NDArray

from ... import _core
from ..._tensors import ops
from ..._tensors.ops.gathering import gather_slices
from ..._tensors.ops.ranges import constant
from ..._tensors.tensor import Tensor


def resampled(x: Tensor, dim: int, places: NDArray[Any], weights: NDArray[Any]) -> Tensor:
    """Returns `sum(weights[i] * x[places[i]])` for each i along `dim`. Both tables are new arrays
    of shape (new, taps), and a negative place adds nothing."""
    factors = constant(weights.astype(x.dtype._name))
    if _core.takes_shortcuts(x):
        return _core.resample(x, dim, constant(places), factors)
    shape = [*places.shape, *[1] * (x.ndim - dim - 1)]
    terms = gather_slices(x, dim, constant(places.clip(0))).unflatten(dim, places.shape)
    if (places < 0).any():
        terms = ops.where(constant(places >= 0).reshape(shape), terms, 0)
    return (terms * factors.reshape(shape)).sum(dim + 1)
