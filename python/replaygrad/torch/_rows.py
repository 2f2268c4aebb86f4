"""The rows of the table, each one of PyTorch's functions with ours, and the ways to add one."""

import inspect
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

_F = TypeVar("_F", bound=Callable[..., Any])


class Row(NamedTuple):
    """One of PyTorch's functions, and ours that does its work."""

    name: str
    theirs: Any
    ours: Callable[..., Any]
    # Ours takes the dialect and then PyTorch's own arguments. Any other takes and gives our
    # tensors.
    is_raw: bool


# By the address of PyTorch's function, or that of a property with "__get__" or "__set__".
ROWS: dict[object, Row] = {}
# Each name, since several may be of one function.
NAMES: set[str] = set()


def find(name: str) -> Any:
    """Returns what has this name within `torch`, or None if this version lacks it."""
    try:
        return operator.attrgetter(name)(torch)
    except AttributeError:
        return None


def add(name: str, ours: Callable[..., Any], is_raw: bool = False, theirs: Any = None) -> None:
    """Adds or replaces a row. A property's name ends in `=` if it is for setting that."""
    theirs = theirs or find(name.removesuffix("="))
    if theirs is None:
        return
    key: object = id(getattr(theirs, "__func__", theirs))
    if inspect.isdatadescriptor(theirs):
        accessor = "__set__" if name.endswith("=") else "__get__"
        key, theirs = (id(theirs), accessor), getattr(theirs, accessor)
    ROWS[key] = Row(f"torch.{name}".removesuffix("="), theirs, ours, is_raw)
    NAMES.add(name.removesuffix("="))


def row(names: str, is_raw: bool = False) -> Callable[[_F], _F]:
    """Adds the function that it decorates under each of some names."""

    def register(ours: _F) -> _F:
        for name in names.split():
            add(name, ours, is_raw)
        return ours

    return register


def raw(names: str) -> Callable[[_F], _F]:
    """As `row`, for a function that takes the dialect and then PyTorch's own arguments."""
    return row(names, is_raw=True)
