"""Reading and writing at the places that an index tensor or a mask gives."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, overload

import numpy as np

from ... import _core
from ..._base.dtypes import bool_
from ..._base.shapes import axis, broadcast, existing_axis
from ..convert import operand, plain_array
from . import deferred, elementwise
from .conversion import colocated, converted
from .ranges import constant

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..tensor import Tensor, TensorLike

# As in PyTorch, only these ops take a negative index.
_COUNTING_FROM_THE_END = ("index_fill", "take_along_dim")


def expanded_index(shape: Sequence[int], along: int, index: Tensor) -> Tensor:
    """Expands a vector of indices along every other dimension of `shape`."""
    count, after = math.prod(index._shape), shape[along + 1 :]
    return index._reshape([count] + [1] * len(after))._expand([*shape[:along], count, *after])


def gather_slices(tensor: Tensor, along: int, index: Tensor) -> Tensor:
    """Returns the slices at indices that are known to be in range."""
    return _core.gather(
        colocated(tensor, index), along, expanded_index(tensor._shape, along, index)
    )


def scatter_slices(tensor: Tensor, along: int, index: Tensor, source: Tensor, add: bool) -> Tensor:
    """Returns `tensor` with `source` written or added where `gather_slices` would read."""
    return _core.scatter(tensor, along, expanded_index(tensor._shape, along, index), source, add)


class Scatter(NamedTuple):
    """A checked write into a tensor of at least one dimension. The index has the source's shape."""

    along: int
    places: Tensor
    source: Tensor
    add: bool

    def copy_of(self, tensor: Tensor) -> Tensor:
        result = _core.scatter(_at_least_vector(tensor), *self)
        return result if tensor.ndim else result._view(())._as_result()

    def into(self, tensor: Tensor) -> Tensor:
        _at_least_vector(tensor)._scatter(self.along, 1, self.places, self.source, self.add)
        return tensor


def _at_least_vector(input: TensorLike) -> Tensor:
    tensor = operand(input)
    return tensor if tensor._shape else tensor.unsqueeze(0)


def _checked(op: str, data: Tensor, dim: int, index: TensorLike) -> tuple[int, Tensor]:
    along, wraps = axis(op, dim, data.ndim), op in _COUNTING_FROM_THE_END
    return along, _core.checked_index(op, _at_least_vector(index), data._shape[along], wraps)


def gather(input: TensorLike, dim: int, index: TensorLike, *, sparse_grad: bool = False) -> Tensor:
    """Reads along `dim` at `index`, which has the input's rank and gives the result its shape."""
    if sparse_grad:
        raise ValueError("gather: there are no sparse tensors; leave out sparse_grad")
    data, places = _at_least_vector(colocated(operand(input), index)), operand(index)
    found = _core.gather(data, *_checked("gather", data, dim, places))
    return found if places.ndim else found._view(())._as_result()


def take_along_dim(input: TensorLike, indices: TensorLike, dim: int | None = None) -> Tensor:
    """As `gather`, but the other dimensions broadcast. Without `dim`, both are flattened."""
    data, places = operand(input), operand(indices)
    if dim is None:
        return gather(data.flatten(), 0, places.flatten())
    along = existing_axis("take_along_dim", dim, data._shape)
    if places.ndim != data.ndim:
        raise ValueError(f"take_along_dim: shapes {data._shape} and {places._shape} differ in rank")
    others = [[*t._shape[:along], 1, *t._shape[along + 1 :]] for t in (data, places)]
    shape = broadcast("take_along_dim", others)
    shape[along] = -1
    data = colocated(data, places).expand(shape)
    return _core.gather(data, *_checked("take_along_dim", data, along, places.expand(shape)))


def checked_elements(
    op: str, tensor: Tensor, dim: int, index: TensorLike, src: TensorLike, add: bool
) -> Scatter:
    """Checks the arguments of an op that writes where `gather` would read."""
    data, source = _at_least_vector(tensor), converted(src, tensor.dtype)
    along, places = _checked(op, data, dim, index)
    if not source.ndim:
        source = colocated(source, data)._expand(places._shape)
    elif source.ndim != places.ndim or any(map(int.__gt__, places._shape, source._shape)):
        raise ValueError(f"{op}: src {source._shape} does not cover the index {places._shape}")
    source = source._slice([(0, size, 1) for size in places._shape])
    return Scatter(along, places, source, add)


def _source(src: TensorLike | None, value: float | None, reduce: str | None) -> TensorLike:
    if reduce not in (None, "add", "multiply"):
        raise ValueError(
            f"scatter: reduce is 'add' or 'multiply', not {reduce!r}; see scatter_reduce"
        )
    source = value if src is None else src
    if source is None or (src is not None and value is not None):
        raise TypeError("scatter takes either src or value")
    return source


def scatter(
    input: TensorLike,
    dim: int,
    index: TensorLike,
    src: TensorLike | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """Returns a copy with `src`, or one `value`, written where `gather` would read. `reduce` may
    ask to "add" it there, or to "multiply" by it."""
    tensor, source = colocated(operand(input), index, src, value), _source(src, value, reduce)
    if reduce == "multiply":
        return deferred.scatter_reduce(tensor, dim, index, source, "prod")
    return checked_elements("scatter", tensor, dim, index, source, reduce == "add").copy_of(tensor)


def scatter_(
    self: Tensor,
    /,
    dim: int,
    index: TensorLike,
    src: TensorLike | None = None,
    *,
    value: float | None = None,
    reduce: str | None = None,
) -> Tensor:
    """The in-place form of `scatter`. Returns this tensor."""
    source = _source(src, value, reduce)
    if reduce == "multiply":
        return self.scatter_reduce_(dim, index, source, "prod")
    return checked_elements("scatter", self, dim, index, source, reduce == "add").into(self)


def scatter_add(input: TensorLike, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """Returns a copy with `src` added where `gather` would read. Repeated places add up."""
    tensor = colocated(operand(input), index, src)
    return checked_elements("scatter_add", tensor, dim, index, src, True).copy_of(tensor)


def scatter_add_(self: Tensor, /, dim: int, index: TensorLike, src: TensorLike) -> Tensor:
    """The in-place form of `scatter_add`. Returns this tensor."""
    return checked_elements("scatter_add", self, dim, index, src, True).into(self)


def _checked_vector(op: str, data: Tensor, dim: int, index: TensorLike) -> tuple[int, Tensor]:
    along, places = _checked(op, data, dim, index)
    if len(places._shape) > 1:
        raise ValueError(f"{op}: the index must be a vector, not of shape {places._shape}")
    return along, places


def index_select(input: TensorLike, dim: int, index: TensorLike) -> Tensor:
    """Returns the slices along `dim` that the vector `index` names."""
    data = operand(input)
    if not data._shape:
        return index_select(data.unsqueeze(0), dim, index).reshape(())._as_result()
    return gather_slices(data, *_checked_vector("index_select", data, dim, index))


def checked_slices(
    op: str, data: Tensor, dim: int, index: TensorLike, source: TensorLike, add: bool
) -> Scatter:
    """Checks the arguments of an op that writes where `index_select` would read."""
    data = _at_least_vector(data)
    along, vector = _checked_vector(op, data, dim, index)
    values, places = converted(source, data.dtype), expanded_index(data._shape, along, vector)
    if values._shape not in (places._shape, ()):
        raise ValueError(f"{op}: the source must have shape {places._shape}, not {values._shape}")
    return Scatter(along, places, colocated(values, data)._expand(places._shape), add)


def index_add(
    input: TensorLike, dim: int, index: TensorLike, source: TensorLike, *, alpha: float = 1
) -> Tensor:
    """Returns a copy with `alpha * source` added where `index_select` would read."""
    data, scaled = colocated(operand(input), index, source), elementwise.scaled(source, alpha)
    return checked_slices("index_add", data, dim, index, scaled, True).copy_of(data)


def index_add_(
    self: Tensor, /, dim: int, index: TensorLike, source: TensorLike, *, alpha: float = 1
) -> Tensor:
    """The in-place form of `index_add`. Returns this tensor."""
    scaled = elementwise.scaled(source, alpha)
    return checked_slices("index_add", self, dim, index, scaled, True).into(self)


def index_copy(input: TensorLike, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    """Returns a copy with `source` written where `index_select` would read."""
    data = colocated(operand(input), index, source)
    return checked_slices("index_copy", data, dim, index, source, False).copy_of(data)


def index_copy_(self: Tensor, /, dim: int, index: TensorLike, source: TensorLike) -> Tensor:
    """The in-place form of `index_copy`. Returns this tensor."""
    return checked_slices("index_copy", self, dim, index, source, False).into(self)


def index_fill(input: TensorLike, dim: int, index: TensorLike, value: TensorLike) -> Tensor:
    """Returns a copy with one number written where `index_select` would read."""
    data = colocated(operand(input), index, value)
    return checked_slices("index_fill", data, dim, index, value, False).copy_of(data)


def index_fill_(self: Tensor, /, dim: int, index: TensorLike, value: TensorLike) -> Tensor:
    """The in-place form of `index_fill`. Returns this tensor."""
    return checked_slices("index_fill", self, dim, index, value, False).into(self)


def checked_mask(op: str, mask: TensorLike) -> Tensor:
    """Returns a mask as a tensor, which must hold bools."""
    truths = operand(mask)
    if truths.dtype is not bool_:
        raise TypeError(f"{op}: the mask must be bool, not {truths.dtype}; use bool()")
    return truths


def one_number(op: str, value: TensorLike, tensor: Tensor) -> Tensor:
    """Returns the number with which `op` fills a part of `tensor`, in that tensor's dtype."""
    if isinstance(value, float) and not tensor.is_floating_point() and not np.isfinite(value):
        raise ValueError(f"{op}: {tensor.dtype} cannot hold {value}; use float() first")
    fill = converted(value, tensor.dtype)
    if fill.ndim:
        raise ValueError(f"{op} takes one number, not shape {fill._shape}; use where")
    return fill


def masked_fill(input: TensorLike, mask: TensorLike, value: TensorLike) -> Tensor:
    """Returns a copy with one number where the bool `mask`, which broadcasts, is true."""
    tensor, truths = colocated(operand(input), mask, value), checked_mask("masked_fill", mask)
    fill = one_number("masked_fill", value, tensor)
    broadcast("masked_fill", [tensor._shape, truths._shape])
    return elementwise.where(truths, fill, tensor)


def known_elements(op: str, data: TensorLike, fix: str) -> NDArray[Any]:
    """Returns elements that decide a shape. A trace knows those that depend on no argument, and on
    nothing that its function writes."""
    if not isinstance(data, _core.TensorBase):
        operand(data)  # Makes a trace guard the array.
        return plain_array(data)
    try:
        return data._numpy()
    except _core.TraceError:
        if not _core.is_tracing():
            raise
    raise _core.TraceError(
        f"{op} gives a shape that depends on a tensor's values, which a compiled function "
        f"cannot have unless they are the same on every call; {fix}"
    )


def _true_indices(op: str, mask: TensorLike, is_flat: bool = False) -> Tensor:
    """Returns the indices (count, rank) of the elements that are not zero. A 0-d mask counts as a
    vector, and so does any other if it `is_flat`."""
    if isinstance(mask, _core.TensorBase) and not _core.is_tracing():
        truths = operand(mask)
        indices = _core.nonzero(truths.flatten() if is_flat or not truths.ndim else truths)
    else:
        fix = "use where(mask, x, other), masked_fill or a product with the mask"
        known = np.atleast_1d(known_elements(op, mask, fix))
        indices = constant(np.ascontiguousarray(np.argwhere(known.ravel() if is_flat else known)))
    return colocated(indices, mask)


def true_positions(op: str, mask: TensorLike) -> Tensor:
    """Returns where in the flattened mask the elements are that are not zero."""
    return _true_indices(op, mask, True).flatten()


@overload
def nonzero(input: TensorLike, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: TensorLike, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: TensorLike, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """Returns the indices (count, rank) of the elements that are not zero, or with `as_tuple` a
    vector for each dimension. It compiles only if `input` is the same on every call."""
    indices = _true_indices("nonzero", input)
    if as_tuple:
        return indices.unbind(1)
    return indices if operand(input).ndim else indices[:, :0].clone()


def masked_select(input: TensorLike, mask: TensorLike) -> Tensor:
    """Returns a vector of the elements where `mask` is true. It compiles only if `mask` is the same
    on every call."""
    tensor, truths = operand(input), checked_mask("masked_select", mask)
    shape = broadcast("masked_select", [tensor._shape, truths._shape])
    return tensor._expand(shape)[truths._expand(shape)]


@overload
def where(condition: TensorLike) -> tuple[Tensor, ...]: ...
@overload
def where(condition: TensorLike, input: TensorLike, other: TensorLike) -> Tensor: ...
def where(
    condition: TensorLike, input: TensorLike | None = None, other: TensorLike | None = None
) -> Tensor | tuple[Tensor, ...]:
    """Returns `input` where the bool `condition` holds, and `other` elsewhere; all broadcast. With
    the condition alone, it is `nonzero(condition, as_tuple=True)`."""
    if input is None and other is None:
        return _true_indices("where with one argument", condition).unbind(1)
    if input is None or other is None:
        raise TypeError("where takes a condition and two values, or a condition alone")
    return elementwise.where(condition, input, other)
