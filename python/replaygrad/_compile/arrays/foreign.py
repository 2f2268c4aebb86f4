"""The stand-ins for arrays that are not NumPy's."""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..._base.dtypes import int64
from ..._tensors import ops
from ..._tensors.ops.ordering import Selection
from ..._tensors.tensor import Tensor
from .dtypes import fitted, name_of
from .stand_in import Form, TracedArray

# The methods of pandas that mean what NumPy's do, if their arguments are positional.
_AS_NUMPY = frozenset(("astype", "clip", "round"))
_REDUCTIONS = frozenset(("sum", "mean", "var", "std", "min", "max"))
_TENSOR_KEYWORDS = frozenset(("dim", "keepdim", "keepdims", "unbiased", "correction", "min", "max"))


class TracedTable(TracedArray):
    """A pandas object, or an array of another library. Elementwise operators work, where no labels
    need aligning, and so do pandas' usual reductions. Their other methods are refused."""

    def _array(self) -> TracedArray:
        return self._result(self._tensor, np.dtype(self._form.dtype), False)

    def _attribute(self, name: str) -> Any:
        form = self._form
        if name in ("size", "dtype"):
            return super()._attribute(name)
        if name == "T":
            return self._like(self._tensor.T, form._replace(labels=form.labels[::-1]))
        if name == "values" and form.labels:
            self._arguments.is_committed = True
            return self._array()
        return self._method(name) if callable(getattr(form.type, name)) else self._refuse(name)

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if name.startswith("__"):
            return self._elementwise(name, args)
        if self._form.labels and kwargs.keys() & _TENSOR_KEYWORDS:
            error = TypeError(f"{name}() got an unexpected keyword argument")
            return self._asking_tensor()(error, name, args, kwargs)
        self._arguments.is_committed = True
        if name == "to_numpy" and kwargs.keys() <= {"dtype"} and len(args) < 2:
            kind = next(iter((*args, *kwargs.values())), None)
            return self._array() if kind is None else self._array().astype(kind)
        if self._form.labels and name in _REDUCTIONS:
            return self._reduce(name, *args, **kwargs)
        is_numeric = not any(isinstance(arg, TracedTable | dict) for arg in args)
        if self._form.labels and name in _AS_NUMPY and is_numeric and not kwargs:
            return self._labelled(self._array()._call(name, args, {}), self._form)
        return abs(self) if name == "abs" else self._refuse(f"{name}()")

    def _labelled(self, array: Any, form: Form) -> Any:
        if type(array) is not TracedArray:
            return array
        return self._like(array._tensor, form._replace(dtype=array._form.dtype))

    def _elementwise(self, name: str, args: tuple[Any, ...]) -> Any:
        form, other = self._form, args[0] if args else 1
        if isinstance(other, Tensor):
            return NotImplemented
        is_whole = "floordiv" in name or "mod" in name
        # pandas divides integers by zero as it does floats.
        may_be_zero = name.startswith("__r") or not (type(other) is int and other)
        is_product = "matmul" in name or ("pow" in name and form.type is np.matrix)
        if is_product or (is_whole and may_be_zero and form.dtype[0] != "f"):
            self._refuse(name.strip("_"))
        if isinstance(other, TracedTable):
            shorter, form = sorted((form, other._form), key=lambda each: len(each.labels))
            if not shorter.labels or form.labels[-len(shorter.labels) :] != shorter.labels:
                self._refuse("the alignment of the labels")
            args = (other._array(),)
        elif hasattr(other, "axes") or (not form.labels and np.ndim(other)):
            self._refuse(f"{name.strip('_')} with an array")
        return self._labelled(self._array()._call(name, args, {}), form)

    def _reduce(
        self, name: str, axis: Any = 0, *rest: object, ddof: int = 1, **more: object
    ) -> Any:
        """Missing values are left out."""
        form, kind = self._form, np.dtype(self._form.dtype)
        dim = {"index": 0, "columns": 1}.get(axis, axis)
        if rest or more or (dim is None and len(form.labels) > 1):
            self._refuse(f"{name}() with these arguments")
        if dim not in (None, *range(len(form.labels))):
            return self._asking_tensor()(ValueError(f"No axis named {axis}"), name, (axis,), {})
        kind = getattr(np.zeros(1, kind), name)().dtype
        dim, tensor = dim or 0, self._array().astype(kind)._tensor
        is_there = ~tensor.isnan()
        count = is_there.sum(dim, True)
        if name in ("min", "max"):
            blank = math.inf if name == "min" else -math.inf
            filled = tensor.where(is_there, blank) if kind.kind == "f" else tensor
            result = getattr(filled, f"a{name}")(dim, True)
            result = result.where(count > 0, math.nan) if kind.kind == "f" else result
        else:
            result = tensor.nansum(dim, True) if name == "sum" else tensor.nanmean(dim, True)
        if name in ("var", "std"):
            squares = (tensor - result).square().where(is_there, 0).sum(dim, True)
            result = ops.where(count > ddof, squares / (count - ddof), math.nan)
            result = result.sqrt() if name == "std" else result
        result = fitted(result.squeeze(dim), kind)
        if len(form.labels) == 1:
            return self._result(result, kind, True)
        series = sys.modules["pandas"].Series
        return self._like(result, Form(series, name_of(kind), (form.labels[1 - dim],)))

    def __getitem__(self, index: Any) -> Any:
        form = self._form
        if form.labels and type(index) is slice:
            rows = form.labels[0], index.indices(len(self))
            return self._labelled(
                self._array()[index], form._replace(labels=(rows, *form.labels[1:]))
            )
        is_positional = index is None or isinstance(index, tuple)
        if not hasattr(form.type, "__getitem__") or (form.labels and is_positional):
            return self._asking_tensor()(KeyError(index), "__getitem__", (index,), {})
        self._refuse("indexing")

    def __setitem__(self, index: Any, value: Any) -> None:
        self._refuse("an assignment to an item")

    def __iter__(self) -> Iterator[Any]:
        if len(self._form.labels) != 1:
            self._refuse("iteration")
        return iter(self._array())


# The methods of a tensor whose result has a dtype of its own, though its elements are integers.
_WIDENING = frozenset(
    (
        *("sum", "nansum", "prod", "cumsum", "cumprod", "trace", "count_nonzero", "bincount"),
        *("argmax", "argmin", "argsort", "nonzero", "long", "int", "to", "type", "type_as"),
    )
)
_ARITHMETIC = (
    "add sub mul pow matmul neg abs invert bitwise_not square dot mm diff multiply subtract"
)
_WRAPPING = frozenset(
    form.format(name)
    for name in _ARITHMETIC.split()
    for form in ("{}", "{}_", "__{}__", "__r{}__", "__i{}__")
)


class TracedNarrow(TracedArray):
    """A PyTorch tensor of narrow integers: a tensor, whose arithmetic wraps."""

    def _has(self, name: str) -> bool:
        return hasattr(Tensor, name)

    def _attribute(self, name: str) -> Any:
        found = getattr(self._tensor, name)
        if name in ("T", "mT", "data"):
            return self._like(found, self._form)
        return self._method(name) if callable(found) else found

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = (*args, *kwargs.values())
        kinds = [x._form.dtype for x in (self, *given) if isinstance(x, TracedNarrow)]
        plain = [x._tensor if isinstance(x, TracedNarrow) else x for x in args]
        result = getattr(self._tensor, name)(*plain, **kwargs)
        is_index = name in ("__getitem__", "gather", "index_select")
        has_wide = any(
            getattr(x, "_shape", ()) and x._dtype == int64._code and type(x) is not TracedNarrow
            for x in given
        )
        if isinstance(result, Selection):
            return result._replace(values=self._like(result.values, self._form))  # type: ignore[arg-type]
        if name in ("split", "chunk", "unbind"):
            return tuple(self._like(piece, self._form) for piece in result)
        is_integral = isinstance(result, Tensor) and result.dtype is int64
        if not is_integral or name in _WIDENING or (has_wide and not is_index):
            return result
        form = self._form if is_index else self._form._replace(dtype=np.result_type(*kinds).name)
        if name in _WRAPPING:
            self._arguments.is_committed = True
            wrapped = fitted(result, np.dtype(form.dtype))
            result = result.copy_(wrapped) if result is self._tensor else wrapped
        return self._like(result, form)

    def __getitem__(self, index: Any) -> Any:
        return self._call("__getitem__", (index,), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        self._tensor[index] = value
