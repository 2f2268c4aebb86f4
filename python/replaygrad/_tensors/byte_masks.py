"""Knows which int64 tensors stand for uint8, so that such a mask is not taken for positions.

To PyTorch a uint8 index is a mask. Here uint8 widens to int64, and labels that came as uint8 index
by position. So an index is refused only if both readings make sense: it stands for uint8, holds
only what a mask holds, and has the shape of the dimensions that it indexes.

A mark is kept beside its tensor. An attribute would go into pickles, and would keep a compiled
function from taking the tensor as a variable.
"""

from __future__ import annotations

import functools
import warnings
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base.dtypes import bool_, int64, uint8
from .._base.foreign import is_from

if TYPE_CHECKING:
    from .tensor import Tensor

# By the id of each tensor that stands for uint8. An entry goes when its tensor does.
_marked: dict[int, weakref.ref[Tensor]] = {}
# With no more rows than this, right positions are all 0 or 1 too, so a warning has to do.
_BINARY_ROWS = 2
_AMBIGUOUS = (
    "this index was made from uint8, which PyTorch reads as a mask, but it has widened to int64, "
    "which means positions; convert it with bool() for a mask, or with long() for positions"
)


def names_uint8(kind: object) -> bool:
    """Whether a `dtype` argument asks for uint8."""
    if kind is None or type(kind) is type(uint8):
        return kind is uint8
    return kind is np.uint8 or (isinstance(kind, str | np.dtype) and kind == "uint8")


def _fits_a_mask(values: Any) -> Any:
    """Masks hold 0 and 1, or 0 and 255. Only `~` makes a widened one negative."""
    return ((values <= 1) | (values == 255)).all()


def is_byte_mask(data: Any) -> bool:
    """Whether it is a uint8 array, of NumPy's or PyTorch's, that may be a mask."""
    if issubclass(type(data), np.ndarray):
        # The first elements of images and labels spare a pass over the rest.
        return data.dtype == np.uint8 and all(map(_fits_a_mask, (data.flat[:1024], data)))
    is_pytorchs = not issubclass(type(data), _core.TensorBase) and is_from("torch", "Tensor", data)
    return is_pytorchs and str(data.dtype) == "torch.uint8"


def holds_byte_masks(data: Any) -> bool:
    """Whether it stands for uint8 and may be a mask, or is nested lists of only such parts."""
    if type(data) in (list, tuple):
        return bool(data) and all(map(holds_byte_masks, data))
    if type(data) is np.uint8:
        return data in (0, 1, 255)
    return is_marked(data) or is_byte_mask(data)


def is_marked(data: object) -> bool:
    """Whether it is a tensor that stands for uint8."""
    return id(data) in _marked


def marked(tensor: Tensor) -> Tensor:
    """Notes that a new tensor stands for uint8, and returns it."""
    _marked[id(tensor)] = weakref.ref(tensor, functools.partial(_marked.pop, id(tensor)))
    return tensor


def carried(result: Tensor, *sources: object) -> Tensor:
    """Returns the result of an op, which is marked if PyTorch would give uint8."""
    if not _marked or result._dtype != int64._code or not any(map(is_marked, sources)):
        return result
    tensors = (x for x in sources if isinstance(x, _core.TensorBase) and x._dtype != bool_._code)
    return marked(result) if all(map(is_marked, tensors)) else result


def check_positions(index: Tensor, extents: tuple[int, ...]) -> None:
    """Refuses a marked index that may be meant as a mask of the first of these dimensions."""
    shape = index._shape
    if not shape or shape != extents[: len(shape)] or not index.numel():
        return
    if _core.is_tracing():
        if shape[0] > _BINARY_ROWS:
            _core.require(~_fits_a_mask(index), _AMBIGUOUS)
    elif _fits_a_mask(index):
        if shape[0] > _BINARY_ROWS:
            raise IndexError(_AMBIGUOUS)
        warnings.warn(_AMBIGUOUS, stacklevel=4)
