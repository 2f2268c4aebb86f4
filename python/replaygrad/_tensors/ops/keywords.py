"""The keywords that every op treats alike: other names for arguments, and `out`."""

from collections.abc import Callable
from typing import Any

_NUMPY_NAMES = {"axis": "dim", "axis0": "dim0", "axis1": "dim1", "keepdims": "keepdim"}
# Where each of PyTorch's overloads has its own name for one argument of ours.
_CUTS = dict.fromkeys(("indices", "sections", "tensor_indices_or_sections"), "indices_or_sections")
_OTHER_NAMES = {
    **dict.fromkeys(("dsplit", "hsplit", "tensor_split", "vsplit"), _NUMPY_NAMES | _CUTS),
    "isin": {"element": "elements", "test_element": "test_elements"},
}


def _translated(op: str, keywords: dict[str, Any]) -> dict[str, Any]:
    # NumPy's functions pass out=None to the method of their name, whose meaning may be another.
    if "out" in keywords:
        raise TypeError(
            f"{op} does not take out=; write out.copy_({op}(...)), or if a NumPy function made "
            "this call, give it tensor.numpy()"
        )
    for alias, name in _OTHER_NAMES.get(op, _NUMPY_NAMES).items():
        if alias in keywords:
            if name in keywords:
                raise TypeError(f"{op} got both {alias} and {name}; give one of them")
            keywords[name] = keywords.pop(alias)
    return keywords


def exported(name: str, op: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `op` as the package shows it, and as pickle finds it, under `name`."""

    def function(*args: Any, **kwargs: Any) -> Any:
        return op(*args, **_translated(name, kwargs)) if kwargs else op(*args)

    # `functools.wraps` would slow the import, as this runs for each of the hundreds of ops.
    function.__wrapped__ = op  # type: ignore[attr-defined]
    function.__doc__, function.__annotations__ = op.__doc__, op.__annotations__
    function.__module__ = "replaygrad"
    function.__name__ = function.__qualname__ = name
    return function
