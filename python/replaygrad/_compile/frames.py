"""Follows the user's functions as they run in a trace, and shows the watcher what they can read."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import CO_OPTIMIZED
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any

from .guards import ABSENT, Guard, Site, frozen
from .paths import reads_of
from .watcher import Watcher, is_library


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs the user's code."""
    return not is_library(frame.f_globals.get("__name__") or "")


def _is_installed(code: CodeType) -> bool:
    return "site-packages" in code.co_filename or "dist-packages" in code.co_filename


class Frames:
    """A profile hook that sees each call of a user's function."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.names: set[str] = set()
        # Where each name is assigned, and where the first of the user's functions starts.
        self.stores: dict[object, Site] = {}
        self.first: Site | None = None
        self._seen: dict[tuple[int, ...], object] = {}
        # The code of the functions that are defined inside those that have run.
        self._inner: set[int] = set()
        # Frames that have cells, with the values of the free variables when they began.
        self._closures: list[tuple[FrameType, dict[str, tuple[object, object]]]] = []

    @contextmanager
    def following(self) -> Iterator[None]:
        """Follows the calls of this thread. Another profiler pauses meanwhile."""
        other: Any = sys.getprofile()
        sys.setprofile(self._on_event)
        try:
            yield
        finally:
            sys.setprofile(other if callable(other) else None)
            if hasattr(other, "enable"):
                other.enable()

    def _on_event(self, frame: FrameType, event: str, _argument: object) -> None:
        if event == "call" and frame.f_code.co_flags & CO_OPTIMIZED and is_users(frame):
            self._enter(frame)

    def _enter(self, frame: FrameType) -> None:
        code, watcher, variables = frame.f_code, self._watcher, dict(frame.f_locals)
        if code.co_freevars or code.co_cellvars:
            free = [(name, variables.get(name, ABSENT)) for name in code.co_freevars]
            self._closures.append((frame, {name: (x, frozen(x)) for name, x in free}))
        objects = [x for x in variables.values() if not hasattr(type(x), "__float__")]
        key = id(code), id(frame.f_globals), *map(id, objects)
        if key in self._seen:
            return
        self._seen[key] = code, objects

        reads = reads_of(code, code.co_filename)
        self.names |= reads.names
        self.stores |= {name: Site(code.co_filename, line) for name, line in reads.stores.items()}
        self.first = self.first or Site(code.co_filename, code.co_firstlineno)
        self._inner.update(id(inner) for inner in code.co_consts if isinstance(inner, CodeType))
        if id(code) not in self._inner:
            for name in code.co_freevars:
                watcher.mark_lasting(variables.get(name))
        # An installed package may keep caches in its globals, which is no fault of the user's.
        if not _is_installed(code):
            watcher.mark_lasting(frame.f_globals)
        for is_global, name, steps, line in reads.paths:
            site = Site(code.co_filename, line)
            if not is_global:
                value = variables.get(name)
            elif name in frame.f_globals or name not in frame.f_builtins:
                value = watcher.guard("item", frame.f_globals, name, name, site)
            else:
                continue
            watcher.follow(value, steps, name, site, reads.names)

    def guard_cells(self) -> None:
        """Guards the closure cells that predate the trace. A frame shows its cells once it ends."""
        own: set[int] = set()
        for frame, values in self._closures:
            code, held = frame.f_code, gc.get_referents(frame)
            function = next(
                (x for x in held if type(x) is FunctionType and x.__code__ is code), None
            )
            if function is None:
                # A generator that has not ended: the frame that made it shows the same cells.
                continue
            cells = function.__closure__ or ()
            own |= {id(x) for x in held if type(x) is CellType} - set(map(id, cells))
            for name, cell in zip(code.co_freevars, cells, strict=True):
                if id(cell) not in own and name != "__class__":
                    site = Site(code.co_filename, code.co_firstlineno)
                    guard = Guard("attribute", cell, "cell_contents", name, site)
                    guard.value, guard.expected = values[name]
                    self._watcher.add(guard)
        self._closures.clear()
