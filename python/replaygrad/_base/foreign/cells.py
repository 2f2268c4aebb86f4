"""Arrays of Python objects, such as the `.values` of a table whose columns differ in dtype."""

from __future__ import annotations

import math
import numbers
from typing import TYPE_CHECKING, Any

import numpy as np

from .classes import is_from

if TYPE_CHECKING:
    from numpy.typing import NDArray


def _number(cell: object, none_is_missing: bool) -> Any:
    """Returns a cell as a number that NumPy has a dtype for, or `None` if it is no number."""
    # NumPy's durations are a kind of integer.
    if isinstance(cell, np.timedelta64):
        return None
    if isinstance(cell, int | float | np.bool_ | np.integer | np.floating):
        return cell
    if isinstance(cell, numbers.Real) or is_from("decimal", "Decimal", cell):
        return float(cell)  # type: ignore[arg-type]
    is_missing = none_is_missing if cell is None else type(cell).__name__ == "NAType"
    return math.nan if is_missing else None


def unboxed(array: NDArray[Any], none_is_missing: bool = False) -> NDArray[Any]:
    """Returns an array of objects in their common dtype if all are numbers, with NaN for pandas'
    NA. Any other array stays as it is."""
    if array.dtype.kind != "O" or type(array) is not np.ndarray:
        return array
    cells = array.ravel().tolist()
    if not set(map(type, cells)) <= {bool, int, float}:
        cells = [_number(cell, none_is_missing) for cell in cells]
        if None in cells:
            return array
    return np.array(cells).reshape(array.shape)


def why_not_numeric(array: NDArray[Any]) -> str:
    """Says what keeps an array of objects, of one dimension or more, from being numbers."""
    for place, cell in np.ndenumerate(array):
        if isinstance(cell, list | tuple | np.ndarray):
            return "its items are rows; give them the same length, and join them with numpy.stack"
        if _number(cell, False) is None:
            fix = "write NaN for a missing value" if cell is None else "pass real numbers or bools"
            return f"it has the {type(cell).__name__} {cell!r:.40} at {list(place)}; {fix}"
    return "an integer in it does not fit int64; convert it to float"
