"""The methods of `ndarray`. Each takes the dtype of its result, the array, and NumPy's arguments.

NumPy has accepted the arguments by then, and `out` is None. `NotImplementedError` refuses them.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.precision import exactly
from ..._base.shapes import axes, integers
from ..._tensors import ops
from ..._tensors.tensor import Tensor
from .dtypes import Kind, fitted
from .indexing import get_item
from .operators import arithmetic
from .values import Value, number_or_tensor


def _given(argument: Any) -> Any:
    return argument.tensor if isinstance(argument, Value) else argument


def _reduce(op: Callable[..., Tensor], tensor: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """Reduces. No axes mean all of them to a tensor, and none to NumPy."""
    if isinstance(axis, tuple) and not axis:
        return op(tensor.unsqueeze(0), 0, keepdim=False)
    return op(tensor, axis, keepdim=bool(keepdims))


def _product(tensor: Tensor, dims: Any, keepdim: bool) -> Tensor:
    for dim in sorted(axes("prod", dims, tensor.ndim), reverse=True):
        tensor = tensor.prod(dim, keepdim)
    return tensor


def _total(
    op: Callable[..., Tensor],
    kind: Kind,
    a: Value,
    axis: Any = None,
    dtype: object = None,
    out: None = None,
    keepdims: bool = False,
) -> Tensor:
    if op is ops.mean and kind.kind != "f":
        raise NotImplementedError
    return fitted(_reduce(op, a.to(kind), axis, keepdims), kind)


def _dispersion(
    op: Callable[..., Tensor],
    kind: Kind,
    a: Value,
    axis: Any = None,
    dtype: object = None,
    out: None = None,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Tensor:
    if kind.kind != "f":
        raise NotImplementedError
    corrected = functools.partial(op, correction=_given(ddof))
    return fitted(_reduce(corrected, a.to(kind), axis, keepdims), kind)


def _arg_extreme(
    op: Callable[..., Tensor],
    kind: Kind,
    a: Value,
    axis: Any = None,
    out: None = None,
    keepdims: bool = False,
) -> Tensor:
    return _reduce(op, a.tensor, axis, keepdims)


def _along(tensor: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (tensor.reshape(-1), 0) if axis is None or not tensor.ndim else (tensor, axis)


def _cumulative(
    op: Callable[..., Tensor],
    kind: Kind,
    a: Value,
    axis: int | None = None,
    dtype: object = None,
    out: None = None,
) -> Tensor:
    return fitted(op(*_along(a.to(kind), axis)), kind)


def _argsort(
    _: Kind, a: Value, axis: int | None = -1, kind: object = None, order: None = None, **__: object
) -> Tensor:
    return ops.argsort(*_along(a.tensor, axis))


def _sort(
    _: Kind, a: Value, axis: int = -1, kind: object = None, order: None = None, **__: object
) -> None:
    a.tensor.copy_(a.tensor.sort(axis).values)


def _fill(kind: Kind, a: Value, value: Any) -> None:
    a.tensor.copy_(value.to(kind) if isinstance(value, Value) else kind.type(value).item())


def _reshape(
    kind: Kind, a: Value, *shape: Any, order: str | None = "C", copy: Any = None
) -> Tensor:
    sizes = integers("reshape", "a size", [_known(size) for size in shape])
    sizes = [max(size, -1) for size in sizes]
    tensor = a.tensor.clone() if copy else a.tensor
    if order in ("C", "c", None):
        return tensor.reshape(sizes)
    if order not in ("F", "f"):
        raise NotImplementedError
    return tensor.T.reshape(sizes[::-1]).T


def _known(argument: Any) -> Any:
    """Returns an argument that must be known in the trace, as it fixes a shape."""
    if isinstance(argument, Value):
        raise NotImplementedError
    return argument


def _ravel(kind: Kind, a: Value, order: str | None = "C") -> Tensor:
    return _reshape(kind, a._replace(tensor=a.tensor.contiguous()), -1, order=order)


def _flatten(kind: Kind, a: Value, order: str | None = "C") -> Tensor:
    return _reshape(kind, a, -1, order=order, copy=True)


def _transpose(kind: Kind, a: Value, *order: Any) -> Tensor:
    return a.tensor.T if not order or order[0] is None else a.tensor.permute(*order)


def _squeeze(kind: Kind, a: Value, axis: Any = None) -> Tensor:
    return a.tensor[...] if isinstance(axis, tuple) and not axis else a.tensor.squeeze(axis)


def _repeat(kind: Kind, a: Value, repeats: Any, axis: int | None = None) -> Tensor:
    tensor, along = _along(a.tensor, axis)
    counts = np.asarray(_known(repeats)).astype(np.int64)
    return tensor.repeat_interleave(counts if counts.ndim else int(counts), along)


def _take(
    kind: Kind, a: Value, indices: Any, axis: Any = None, out: None = None, mode: str = "raise"
) -> Tensor:
    tensor, along = _along(a.tensor, axis)
    places, extent = ops.as_tensor(_given(indices)).long(), tensor.size(along)
    if mode != "raise":
        places = places % extent if mode == "wrap" else places.clamp(0, extent - 1)
    return get_item(tensor, (*[slice(None)] * (along % tensor.ndim), places)).clone()


def _clip(kind: Kind, a: Value, min: Any = None, max: Any = None, out: None = None) -> Tensor:
    work = np.dtype(np.int64) if kind.kind == "b" else kind
    tensor = a.to(work)
    for op, bound in (ops.maximum, min), (ops.minimum, max):
        tensor = tensor if bound is None else op(tensor, number_or_tensor(bound, work))
    return fitted(tensor.clone(), kind)


def _round(kind: Kind, a: Value, decimals: int = 0, out: None = None) -> Tensor:
    if kind.kind != "f" and decimals >= 0:
        return a.tensor.clone()
    work = kind if kind.kind == "f" else np.dtype(np.float64)
    scale = 10.0 ** abs(decimals)
    there, back = (ops.mul, ops.div) if decimals > 0 else (ops.div, ops.mul)
    if not decimals:
        return a.to(work).round()
    return fitted(back(fitted(there(a.to(work), scale), work).round(), scale), kind)


def _dot(kind: Kind, a: Value, b: Any, out: None = None) -> Tensor:
    def contracted(left: Tensor, right: Tensor) -> Tensor:
        columns = right.movedim(-2, 0)
        rest = columns.shape[1:]
        product = left @ columns.reshape(len(columns), math.prod(rest))
        return product.reshape(*left.shape[:-1], *rest)

    if not isinstance(b, Value) or not a.tensor.ndim or not b.tensor.ndim:
        return arithmetic(ops.mul, kind, a, b)
    return exactly(arithmetic, contracted if b.tensor.ndim > 2 else ops.matmul, kind, a, b)


def _diagonal(kind: Kind, a: Value, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return a.tensor.diagonal(offset, axis1, axis2)


def _trace(
    kind: Kind,
    a: Value,
    offset: int = 0,
    axis1: int = 0,
    axis2: int = 1,
    dtype: object = None,
    out: None = None,
) -> Tensor:
    return fitted(a.to(kind).diagonal(offset, axis1, axis2).sum(-1), kind)


def _astype(
    kind: Kind,
    a: Value,
    dtype: object,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Tensor:
    tensor = a.to(kind)
    return tensor.clone() if tensor is a.tensor and (copy or kind != a.kind) else tensor


def _view(kind: Kind, a: Value, dtype: object = None) -> Tensor:
    if kind != a.kind:
        raise NotImplementedError
    return a.tensor[...]


METHODS: dict[str, Callable[..., Any]] = {
    "sum": functools.partial(_total, ops.sum),
    "prod": functools.partial(_total, _product),
    "mean": functools.partial(_total, ops.mean),
    "var": functools.partial(_dispersion, ops.var),
    "std": functools.partial(_dispersion, ops.std),
    "max": functools.partial(_arg_extreme, ops.amax),
    "min": functools.partial(_arg_extreme, ops.amin),
    "argmax": functools.partial(_arg_extreme, ops.argmax),
    "argmin": functools.partial(_arg_extreme, ops.argmin),
    "any": functools.partial(_arg_extreme, ops.any),
    "all": functools.partial(_arg_extreme, ops.all),
    "cumsum": functools.partial(_cumulative, ops.cumsum),
    "cumprod": functools.partial(_cumulative, ops.cumprod),
    "argsort": _argsort,
    "sort": _sort,
    "fill": _fill,
    "reshape": _reshape,
    "ravel": _ravel,
    "flatten": _flatten,
    "transpose": _transpose,
    "swapaxes": lambda kind, a, first, second: a.tensor.transpose(first, second),
    "squeeze": _squeeze,
    "repeat": _repeat,
    "take": _take,
    "clip": _clip,
    "round": _round,
    "dot": _dot,
    "diagonal": _diagonal,
    "trace": _trace,
    "astype": _astype,
    "view": _view,
    "copy": lambda kind, a, order="C": a.tensor.clone(),
}
