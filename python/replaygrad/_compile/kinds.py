"""Tells apart the kinds of object that a trace meets."""

import functools
import io
import os
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType
from typing import Any

from .. import _core
from .._tensors.stand_ins import StandIn


def is_library(module: str) -> bool:
    """Whether a module is one whose state the user does not change between calls."""
    package = module.partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("replaygrad", "numpy")
    # The user's own `trace.py` or `code/` hides the standard module of that name.
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(os.path.dirname(functools.__file__))


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package."""
    return "site-packages" in file or "dist-packages" in file


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs the user's code."""
    return not is_library(frame.f_globals.get("__name__") or "")


def runs_in(frame: FrameType, package: str) -> bool:
    """Whether a frame runs the code of a module in that package.

    A stand-in passes the user's `isinstance` tests for the type that it stands for. It must not
    pass the library's, after which the library would read its elements.
    """
    return str(frame.f_globals.get("__name__")).startswith(f"{package}.")


def is_library_part(value: object) -> bool:
    """Whether it is a library's module or class."""
    if isinstance(value, ModuleType):
        return is_library(value.__name__)
    return isinstance(value, type) and is_library(getattr(value, "__module__", ""))


def dict_of(value: object) -> dict[str, Any]:
    """Returns the dict of an instance's attributes, or an empty one."""
    found = getattr(value, "__dict__", None)
    return found if isinstance(found, dict) else {}


def is_opaque_iterator(value: object) -> bool:
    """Whether it is an iterator whose position no guard can read."""
    is_iterator = isinstance(value, Iterator) and not isinstance(value, io.IOBase)
    return is_iterator and is_library(type(value).__module__)


def is_plain_item(container: object, key: object) -> bool:
    """Whether a guard can read this one item."""
    if isinstance(container, list):
        return type(key) is int and 0 <= key < len(container)
    return isinstance(container, dict) and not getattr(container, "_guards_itself", False)


def is_of_trace(value: object) -> bool:
    """Whether it holds a stand-in, which means nothing once the trace has ended."""
    if type(value) is tuple:
        return any(map(is_of_trace, value))
    return isinstance(value, StandIn) or (isinstance(value, _core.TensorBase) and value._is_traced)
