"""From PyTorch's offset, sizes and strides to a view of a storage."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ... import _core
from ..._base.devices import CPU
from ..._tensors.byte_masks import is_byte_mask
from ..._tensors.ops.conversion import placed
from ..._tensors.ops.strided import sliced
from ..._tensors.tensor import Tensor
from ..container import damaged
from .limits import Allowance


def _tensor(array: NDArray[Any]) -> Tensor:
    return placed(_core.to_tensor(array), CPU)


class Memory:
    """The elements of one storage, which its views share."""

    def __init__(self, elements: NDArray[Any], copies: Allowance) -> None:
        self._length, self._copies = len(elements), copies
        self._elements, self.is_byte_mask = elements, is_byte_mask(elements)
        self._flat: Tensor | None = None

    def view(self, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Tensor:
        """Returns a leaf on these elements. One that no slices give, as windows that overlap, is a
        copy."""
        if 0 in shape:
            return _tensor(self._elements[:0])._view(shape).detach()
        last = offset + sum(
            (size - 1) * stride for size, stride in zip(shape, strides, strict=True)
        )
        if last >= self._length:
            raise damaged(
                f"a tensor of shape {shape} reaches element {last:,} of a storage of "
                f"{self._length:,}"
            )
        # The others have one element, or repeat it.
        dims = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
        dims.sort(key=lambda dim: -strides[dim])
        part = self._part(offset, [(shape[dim], strides[dim]) for dim in dims])
        if dims != sorted(dims):
            part = part._permute(np.argsort(dims).tolist())
        distinct = tuple(size if dim in dims else 1 for dim, size in enumerate(shape))
        if part._shape != distinct:
            part = part._view(distinct)
        return (part if distinct == shape else part._expand(shape)).detach()

    def _part(self, offset: int, axes: list[tuple[int, int]]) -> Tensor:
        """Returns the axes of these sizes and descending strides."""
        sizes = [size for size, _ in axes]
        count = math.prod(sizes)
        is_dense = all(stride == math.prod(sizes[at + 1 :]) for at, (_, stride) in enumerate(axes))
        if self._flat is None:
            # A tensor that is all of its storage, as most are, gives that its shape.
            is_whole = is_dense and count == self._length
            base = _tensor(self._elements.reshape(sizes if is_whole else -1))
            self._flat, self._elements = base._view([self._length]), self._elements[:0].copy()
            if is_whole:
                return base
        if is_dense:
            return self._flat[offset : offset + count]._view(sizes)
        if (part := sliced(self._flat, offset, axes)) is not None:
            return part
        self._copies.spend(count)
        places = sum(np.ix_(*(np.arange(size) * stride for size, stride in axes)), np.int64(offset))
        return self._flat[places]
