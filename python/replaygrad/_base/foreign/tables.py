"""The tables and columns of pandas, polars and pyarrow.

A table is read column by column. Asked for the whole, pandas boxes each cell of a mixed one, and
polars turns dates into counts of days.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..dtypes import widened
from .cells import unboxed
from .classes import is_from


def as_array(data: Any) -> Any:
    """Returns a table or a column as an array of numbers, with NaN for a missing value, and
    anything else as it is."""
    if is_from("pandas", "DataFrame", data):
        kinds = {kind.kind if isinstance(kind, np.dtype) else "O" for kind in data.dtypes}
        if kinds <= {"i", "u", "f"}:
            return np.asarray(data)
        # items() fills a cache in pandas 2, which a trace would take for a side effect.
        columns = ((name, data.iloc[:, place]) for place, name in enumerate(data.columns))
        return _joined(_from_pandas, columns, len(data))
    if is_from("polars", "DataFrame", data):
        return _joined(_from_polars, data.to_dict().items(), len(data))
    if _is_arrow_table(data):
        return _joined(_from_arrow, zip(data.column_names, data.columns, strict=True), len(data))
    if is_from("pandas", "Series", data):
        return _from_pandas(data, "this Series" if data.name is None else f"Series {data.name!r}")
    if is_from("polars", "Series", data):
        return _from_polars(data, f"Series {data.name!r}" if data.name else "this Series")
    if is_from("pyarrow", "Array", data) or is_from("pyarrow", "ChunkedArray", data):
        return _from_arrow(data, "this column")
    return data


def _is_arrow_table(data: object) -> bool:
    return is_from("pyarrow", "Table", data) or is_from("pyarrow", "RecordBatch", data)


def check_columns(data: object) -> None:
    """Refuses a table of polars or pyarrow that has a column of other things than numbers."""
    if is_from("polars", "DataFrame", data) or _is_arrow_table(data):
        as_array(data)


def _joined(
    read: Callable[[Any, str], NDArray[Any]], columns: Iterable[tuple[Any, Any]], rows: int
) -> NDArray[Any]:
    arrays = [read(column, f"column {name!r}") for name, column in columns]
    return np.column_stack(arrays) if arrays else np.empty((rows, 0))


def _checked(array: NDArray[Any], title: str, kind: object, encoders: str) -> NDArray[Any]:
    if widened(array.dtype) is None:
        raise TypeError(
            f"cannot make a tensor of {title}, whose {kind} data is not all real numbers; "
            f"drop it, or encode it, as {encoders} do"
        )
    return array


def _from_pandas(column: Any, title: str) -> NDArray[Any]:
    if is_from("pandas", "ArrowDtype", column.dtype):
        return _from_arrow(column.array.__arrow_array__(), title)
    nullable = getattr(column.dtype, "numpy_dtype", None)
    if nullable is not None and widened(nullable) is not None:
        if column.hasnans:
            kind = nullable if nullable.kind == "f" else np.float64
            return np.asarray(column.to_numpy(kind, na_value=np.nan))
        return np.asarray(column.to_numpy(nullable))
    encoders = 'pandas.get_dummies and .astype("category").cat.codes'
    return _checked(unboxed(np.asarray(column)), title, column.dtype, encoders)


def _from_polars(column: Any, title: str) -> NDArray[Any]:
    if is_from("polars", "Struct", column.dtype):
        fields = column.struct.unnest().to_dict()
        named = ((f"{column.name}.{name}", field) for name, field in fields.items())
        return _joined(_from_polars, named, len(column))
    # NumPy has no integer of 128 bits, and polars panics if it is asked for one.
    if str(column.dtype) in ("Int128", "UInt128"):
        array = np.array(column.to_list(), object)
    else:
        array = column.to_numpy()
    array = unboxed(array, none_is_missing=True)
    return _checked(array, title, column.dtype, ".to_dummies() and .to_physical()")


def _from_arrow(column: Any, title: str) -> NDArray[Any]:
    # Read as it is, a dictionary in chunks gives one of its values for a null.
    is_coded = is_from("pyarrow", "DictionaryType", column.type)
    values = column.cast(column.type.value_type) if is_coded else column
    array = unboxed(np.asarray(values), none_is_missing=True)
    return _checked(array, title, column.type, "pyarrow.compute.index_in and .cast()")
