"""Counting and listing the distinct elements. The shapes depend on the data, so none compiles."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from .._convert import operand
from .._shapes import integer
from .gathering import known_elements
from .ranges import constant

if TYPE_CHECKING:
    from .._tensor import Tensor, TensorLike


def unique(
    input: TensorLike,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
) -> Any:
    """Returns a vector of the distinct elements, always sorted. If asked, it returns a tuple that
    adds each element's place in that vector, in the input's shape, and the count of each."""
    tensor = operand(input)
    elements = known_elements("unique", input, "call it outside")
    values, inverse, counts = np.unique(
        elements.ravel(), return_inverse=True, return_counts=True, equal_nan=False
    )
    results = [constant(values).to(tensor.dtype)]
    if return_inverse:
        results.append(constant(inverse).reshape(tensor._shape))
    if return_counts:
        results.append(constant(counts))
    return tuple(results) if len(results) > 1 else results[0]


def bincount(input: TensorLike, weights: TensorLike | None = None, minlength: int = 0) -> Tensor:
    """Returns how often each integer from 0 up occurs in a vector, or the sum of its `weights`."""
    bins = known_elements("bincount", input, "use zeros(count).index_add(0, input, weights)")
    if bins.ndim != 1 or bins.dtype.kind != "i" or (bins < 0).any():
        raise ValueError(
            f"bincount takes a vector of integers, none negative, not {bins.dtype} of shape "
            f"{bins.shape}"
        )
    count = max(int(bins.max(initial=-1)) + 1, integer("bincount", "minlength", minlength, 0))
    amounts = operand(1 if weights is None else weights)
    return amounts.new_zeros(count).index_add(0, input, amounts)
