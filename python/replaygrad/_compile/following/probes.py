"""Reads, for a guard, the contents of containers that are no dict, list or NumPy array."""

from collections.abc import Callable, Mapping, MappingView, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ... import _core
from ..._base.foreign import is_from
from ..guards import Guard, snapshot
from ..kinds import is_library


class Probe:
    """Shows what `read` finds in `source` as the attribute `contents`."""

    def __init__(self, read: Callable[[Any], object], source: object) -> None:
        self._read, self._source = read, source

    @property
    def contents(self) -> object:
        """The present contents, in a form that compares by value."""
        return self._read(self._source)

    @property
    def is_container(self) -> bool:
        """Whether it reads a container, and not the answer of a call."""
        return not isinstance(self._source, tuple)

    def guard(self, label: str) -> Guard:
        """Returns a guard on the present contents, which may be a view of the source's memory."""
        return Guard("attribute", self, "contents", label, snapshot(self.contents))

    def parts(self) -> tuple[object, ...]:
        """Returns the objects among the contents."""
        contents = () if self._read is _numbers else self.contents
        return contents if isinstance(contents, tuple) else ()

    def is_steady(self) -> bool:
        """Whether it can be read, and reads the same twice."""
        try:
            return _core.same(self.contents, self.contents)
        except Exception:
            return False


def _keys_and_values(mapping: Mapping[object, object]) -> object:
    return *mapping, *mapping.values()


def _numbers(table: Any) -> object:
    # Objects would be compared by address, and a table may box its cells anew for each read.
    numbers = np.asarray(table)
    contents = repr(numbers.tolist()) if numbers.dtype.hasobject else numbers
    # The labels of pandas are objects that never change.
    return (contents, *table.axes) if hasattr(type(table), "iloc") else contents


def _reader(value: Any) -> Callable[[Any], object] | None:
    if isinstance(value, bytearray | memoryview) or is_from("array", "array", value):
        return bytes
    if hasattr(type(value), "__array__"):
        return _numbers
    if isinstance(value, ContextVar):
        return lambda variable: (variable.get(None),)
    if isinstance(value, MappingView):
        return tuple
    if isinstance(value, Mapping | Sequence):
        # The methods of the user's own containers are followed as they run.
        home = getattr(type(value).__getitem__, "__module__", "builtins")
        if is_library(home):
            return _keys_and_values if isinstance(value, Mapping) else tuple
    return None


def probe_of(value: object) -> Probe | None:
    """Returns a probe for a container that keeps its contents from plain guards."""
    read = _reader(value)
    return probe if read and (probe := Probe(read, value)).is_steady() else None


def changed_container(label: str) -> str:
    """Returns the refusal of a change to a container that only a probe can read."""
    return (
        f"the function changes {label}, which a replay would not do; change a copy, or keep what "
        "changes in a tensor, a list or a dict"
    )
