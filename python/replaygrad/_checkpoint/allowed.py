"""The classes and functions that a saved module may name. A name is looked up, never imported."""

import sys
from collections.abc import Callable, Iterable
from types import FunctionType, ModuleType
from typing import Any

from .. import nn
from .._base.publishing import publish
from .._tensors import ops
from .._tensors.ops import deferred
from ..nn._parallel import DataParallel
from ..optim.swa_utils import AveragedModel
from .container import Unreadable

# By the module that their members name as their home.
_OURS = {"replaygrad": ops, "replaygrad.nn": nn, "replaygrad.nn.functional": nn.functional}
_WRAPPERS = AveragedModel, DataParallel
# With these, a class keeps its state in a way that only its own code can restore.
_OWN_PICKLING = "__getstate__", "__setstate__", "__reduce__", "__reduce_ex__"

_listed: list[Any] = []


def _checked(op: str, things: Iterable[Any]) -> list[Any]:
    if not isinstance(things, list | tuple | set):
        raise TypeError(f"{op} takes a list of classes and functions, not {type(things).__name__}")
    return list(things)


def add_safe_globals(safe_globals: Iterable[Any]) -> None:
    """Lets `load` make modules of these classes, and give them these functions as attributes. Other
    things in the list change nothing."""
    _listed.extend(_checked("add_safe_globals", safe_globals))


class safe_globals:
    """As `add_safe_globals`, for the length of a `with` block."""

    def __init__(self, safe_globals: Iterable[Any]) -> None:
        self._things = _checked("safe_globals", safe_globals)

    def __enter__(self) -> None:
        _listed.extend(self._things)

    def __exit__(self, *exception: object) -> None:
        for thing in self._things:
            del _listed[list(map(id, _listed)).index(id(thing))]


def name_of(thing: type | FunctionType) -> str:
    """Returns the name under which a class or a function is saved."""
    return f"{thing.__module__}:{thing.__qualname__}"


def _ours(name: str) -> object:
    home, _, path = name.partition(":")
    if home == "replaygrad" and path in deferred.NAMES:
        return getattr(deferred, path)
    if home in _OURS and path in _OURS[home].__all__:
        return getattr(_OURS[home], path)
    return next((cls for cls in _WRAPPERS if name_of(cls) == name), None)


def _defined(name: str) -> object:
    """Returns what has this name in a module that is already imported."""
    home, _, path = name.partition(":")
    if ours := _ours(name):
        return ours
    found: object = sys.modules.get(home)
    for part in path.split("."):
        found = vars(found).get(part) if issubclass(type(found), ModuleType | type) else None
    return found


def is_named(thing: type | FunctionType) -> bool:
    """Whether its name leads to it, which that of a lambda or a local class does not."""
    return _defined(name_of(thing)) is thing


def why_not_saved(cls: type) -> str | None:
    """Says why modules of a class could not be loaded again, if they could not."""
    if not is_named(cls):
        return "whose class is not defined at the top of a file"
    if any(
        getattr(cls, name, None) is not getattr(nn.Module, name, None) for name in _OWN_PICKLING
    ):
        return "whose class pickles in its own way"
    if getattr(cls, "__slots__", None) or issubclass(cls, dict | list | tuple):
        return "which has state outside its attributes"
    return None


def _allowed(name: str) -> object:
    if ours := _ours(name):
        return ours
    named = (x for x in reversed(_listed) if isinstance(x, type | FunctionType))
    return next((thing for thing in named if name_of(thing) == name), None)


def module_class(name: str, any_module: bool) -> type[nn.Module]:
    """Returns a class of ours or a listed one, or with `any_module` any that is defined."""
    found = _allowed(name) or (_defined(name) if any_module else None)
    if isinstance(found, type) and issubclass(found, nn.Module):
        return found
    fix = (
        "define or import that class first"
        if any_module
        else "if you trust the file, pass weights_only=False, or load it under "
        "`with serialization.safe_globals([the_class]):`"
    )
    raise Unreadable(f"holds a module of the class {name[:200]!r}; {fix}")


def function(name: str) -> Callable[..., Any]:
    """Returns an op of ours or a listed function."""
    if isinstance(found := _allowed(name), FunctionType):
        return found
    raise Unreadable(
        f"holds a module that uses the function {name[:200]!r}; if you trust the file, load it "
        "under `with serialization.safe_globals([the_function]):`"
    )


publish("replaygrad.serialization", add_safe_globals, safe_globals)
