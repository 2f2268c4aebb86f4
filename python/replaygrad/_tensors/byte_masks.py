"""Knows which int64 tensors stand for uint8, so that such a mask is not taken for positions.

To PyTorch a uint8 index is a mask. Here uint8 widens to int64, and labels that came as uint8 index
by position. So an index is refused only if both readings make sense: it stands for uint8, holds
only what a mask holds, and has the shape of the dimensions that it indexes.

A mark is kept beside its tensor. An attribute would go into pickles, and would keep a compiled
function from taking the tensor as a variable.

Marks pass through the engine's ops, and so through every op that is composed of those. Even a test
for a mark would slow the smallest ops, so the first mark of a process wraps them, and a program
with no uint8 calls them bare.
"""

from __future__ import annotations

import functools
import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from .. import _core
from .._base.dtypes import bool_, int64, uint8
from .._base.foreign import is_from

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from .tensor import Tensor

_T = TypeVar("_T", bound="Tensor")
# From the arguments of one of the engine's ops to those that decide the dtype of its result.
_Sources: TypeAlias = Callable[[tuple[Any, ...]], Sequence[object]]

# By the id of each tensor that stands for uint8. An entry goes when its tensor does.
_marked: dict[int, weakref.ref[Tensor]] = {}
# With no more rows than this, right positions are all 0 or 1 too, so a warning has to do.
_BINARY_ROWS = 2
_AMBIGUOUS = (
    "this index was made from uint8, which PyTorch reads as a mask, but it has widened to int64, "
    "which means positions; convert it with bool() for a mask, or with long() for positions"
)

# The methods of the engine's tensor that give its own elements, or some of them.
_METHODS = (
    *("_view", "_reshape", "_permute", "_expand", "_slice", "_diagonal", "_windows", "_gather"),
    *("detach", "_data", "_snapshot"),
)


def names_uint8(kind: object) -> bool:
    """Whether a `dtype` argument asks for uint8."""
    if kind is None or type(kind) is type(uint8):
        return kind is uint8
    return kind is np.uint8 or (isinstance(kind, str | np.dtype) and kind == "uint8")


def _fits_a_mask(values: Any) -> Any:
    """Masks hold 0 and 1, or 0 and 255."""
    return ((values <= 1) | (values == 255)).all()


def _may_be_a_mask(index: Tensor) -> Tensor:
    """`~` makes a widened mask negative, and any other negative number is a position."""
    return _fits_a_mask(index.where(index >= 0, ~index))  # type: ignore[no-any-return]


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


def marked(tensor: _T) -> _T:
    """Notes that a new tensor stands for uint8, and returns it."""
    _wrap_the_engine()
    _marked[id(tensor)] = weakref.ref(tensor, functools.partial(_marked.pop, id(tensor)))
    return tensor


def _promotes(source: Any, is_beside_axes: bool) -> bool:
    """Whether PyTorch gives int64 for uint8 and this. Numbers and bools leave it uint8, and so does
    a 0-d tensor beside one with axes. An `isinstance` would commit an array's stand-in."""
    if not issubclass(type(source), _core.TensorBase):
        is_bool = issubclass(type(source), np.ndarray) and source.dtype == np.bool_
        return hasattr(type(source), "__len__") and not (is_bool or is_byte_mask(source))
    is_weak = source._dtype == bool_._code or (is_beside_axes and not source._shape)
    return not (is_weak or is_marked(source))


def carried(result: _T, *sources: Any) -> _T:
    """Returns the result of an op, which is marked if PyTorch would give uint8."""
    if not _marked or result._dtype != int64._code or not any(map(is_marked, sources)):
        return result
    has_axes = any(x._shape for x in sources if is_marked(x))
    return result if any(_promotes(x, has_axes) for x in sources) else marked(result)


def _carrying(op: Callable[..., Tensor], sources: _Sources) -> Callable[..., Tensor]:
    @functools.wraps(op)
    def call(*args: Any) -> Tensor:
        result = op(*args)
        return carried(result, *sources(args)) if result._dtype == int64._code else result

    return call


@functools.cache
def _wrap_the_engine() -> None:
    """Has the engine's ops that keep a dtype pass marks on. Wrapping twice would do no harm."""
    from .ops import elementwise, logic  # They build on this module.
    from .tensor import Tensor

    rules: dict[str, _Sources] = {
        "elementwise": lambda args: args[1:],
        "power": lambda args: args,
        "reduce": lambda args: args[1:2] if args[0] in ("amax", "amin") else (),
        **dict.fromkeys(("cat", "stack"), lambda args: args[0]),
        **dict.fromkeys(("flip", "gather", "scatter"), lambda args: args[:1]),
    }
    for name, sources in rules.items():
        setattr(_core, name, _carrying(getattr(_core, name), sources))
    for module in elementwise, logic:
        vars(module)["_apply"] = _core.elementwise
    for name in _METHODS:
        method = _carrying(getattr(_core.TensorBase, name), lambda args: args[:1])
        method.__module__, method.__qualname__ = "replaygrad", f"Tensor.{name}"
        setattr(Tensor, name, method)


def as_stored(tensor: Tensor) -> NDArray[Any]:
    """Returns the elements for a file or a pickle. Those of a mask are uint8 again, by which
    loading knows it."""
    array = tensor._numpy()
    if is_marked(tensor) and array.dtype == np.int64 and (array >= 0).all() and _fits_a_mask(array):
        return array.astype(np.uint8)
    return array


def check_positions(index: Tensor, extents: tuple[int, ...]) -> None:
    """Refuses a marked index that may be meant as a mask of the first of these dimensions."""
    shape = index._shape
    if not shape or shape != extents[: len(shape)] or not index.numel():
        return
    if _core.is_tracing() or index._is_mapped:
        if shape[0] > _BINARY_ROWS:
            _core.require(~_may_be_a_mask(index), _AMBIGUOUS)
    elif _may_be_a_mask(index):
        if shape[0] > _BINARY_ROWS:
            raise IndexError(_AMBIGUOUS)
        warnings.warn(_AMBIGUOUS, stacklevel=4)
