"""Reads the data of PyTorch and pandas, and imports neither: who has such data has done that."""

import numbers
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._dtypes import widened


def is_from(module: str, name: str, value: object) -> bool:
    """Whether the value is an instance of that module's class of that name."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)


def readable(data: Any) -> Any:
    """Returns a PyTorch tensor, a DataFrame or a Series as an array, which shares its memory if it
    can, and anything else as it is."""
    if isinstance(data, np.ndarray):
        return data
    if is_from("torch", "Tensor", data):
        return _from_torch(data)
    if is_from("pandas", "DataFrame", data):
        return _from_frame(data)
    if is_from("pandas", "Series", data):
        return _from_column(data, "this Series" if data.name is None else f"Series {data.name!r}")
    return data


def _from_torch(tensor: Any) -> Any:
    # NumPy has no bfloat16 or float8, and float32 holds every value of each.
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    if _core.is_tracing():
        try:
            return np.asarray(tensor)
        except (TypeError, RuntimeError):
            # The guards read it through NumPy, and so would miss a change of its contents.
            raise _core.TraceError(
                "a compiled function cannot capture a PyTorch tensor that NumPy cannot read as it "
                "is; pass it as an argument, or convert it with rg.tensor outside"
            ) from None
    return (tensor.float() if is_narrow else tensor).numpy(force=True)


def _from_frame(frame: Any) -> NDArray[Any]:
    kinds = {kind.kind if isinstance(kind, np.dtype) else "O" for kind in frame.dtypes}
    if kinds <= {"i", "u", "f"}:
        return np.asarray(frame)
    # pandas would box each cell of these as an object, even for a bool column beside floats.
    return np.stack([_from_column(cells, f"column {name!r}") for name, cells in frame.items()], 1)


def _from_column(column: Any, title: str) -> NDArray[Any]:
    """A missing value of a nullable column becomes NaN, as it is in a plain one."""
    nullable = getattr(column.dtype, "numpy_dtype", None)
    if nullable is not None and widened(nullable) is not None:
        if column.hasnans:
            kind = nullable if nullable.kind == "f" else np.float64
            return np.asarray(column.to_numpy(kind, na_value=np.nan))
        return np.asarray(column.to_numpy(nullable))
    array = np.asarray(column)
    if array.dtype.hasobject and all(isinstance(x, numbers.Real | np.bool_) for x in array):
        array = np.array(array.tolist())
    if widened(array.dtype) is None:
        raise TypeError(
            f"cannot make a tensor of {title}, whose {column.dtype} data is not all real numbers; "
            'drop it, or encode it, as pandas.get_dummies and .astype("category").cat.codes do'
        )
    return array
