"""Follows the user's functions as they run in a trace, and shows the watcher what they can read."""

import gc
import os
import sys
from collections.abc import Callable
from importlib.util import resolve_name
from inspect import CO_OPTIMIZED
from types import CellType, CodeType, FrameType, FunctionType
from typing import Any, TypeVar

import numpy as np

from .guards import ABSENT, Guard, Site, snapshot
from .kinds import is_installed, is_users
from .paths import reads_of
from .watcher import Watcher

_T = TypeVar("_T")

# The built-in functions through which another profiler takes the hook's place.
_PROFILER_SWITCHES = frozenset(("setprofile", "setstatprofile", "enable", "disable"))


def _restore_profiler(other: Any) -> None:
    sys.setprofile(other if callable(other) else None)
    if hasattr(other, "enable"):
        other.enable()


def _function_of(frame: FrameType) -> FunctionType | None:
    held = gc.get_referents(frame)
    return next((x for x in held if type(x) is FunctionType and x.__code__ is frame.f_code), None)


class Frames:
    """A profile hook that sees each call of a user's function."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        self.names: set[str] = set()
        # Those of the names that are globals or built-ins, and not attributes.
        self.globals: set[str] = set()
        # Where each name is assigned, and where the first of the user's functions starts.
        self.stores: dict[object, Site] = {}
        self.first: Site | None = None
        # Whether the hook stayed in place to the end.
        self.is_complete = False
        self._meets_profiler = False
        # The modules of this library that have run, whose frames the hook passes over at once.
        self._own: set[object] = set()
        self._failure: BaseException | None = None
        self._imports: dict[str, Site] = {}
        # One frame of each function that predates the trace.
        self._outer: dict[int, FrameType] = {}
        self._seen: dict[tuple[int, ...], object] = {}
        # The code of the functions that are defined inside those that have run.
        self._inner: set[int] = set()
        # Frames that have cells, with the values of the free variables when they began.
        self._closures: list[tuple[FrameType, dict[str, tuple[object, object]]]] = []

    def follow(self, call: Callable[[], object]) -> object:
        """Makes the call, and follows it. Another profiler pauses meanwhile."""
        other = sys.getprofile()
        # An interrupt can arrive anywhere, during the restoring too, which is then done again.
        try:
            sys.setprofile(self._hook)
            result = call()
            meets_profiler, self.is_complete = self._meets_profiler, sys.getprofile() == self._hook
            _restore_profiler(other)
        except BaseException:
            _restore_profiler(other)
            raise
        if not self.is_complete and not meets_profiler:
            # Python drops a hook that raises. What it raised was swallowed, as it is while a
            # generator closes; and only an interrupt can strike before the hook's first line.
            raise self._failure or KeyboardInterrupt
        return result

    def unfollowed(self, call: Callable[[], _T]) -> _T:
        """Makes a call on the library's own behalf, with the hook out of the way."""
        if sys.getprofile() != self._hook:
            return call()
        meets_profiler = self._meets_profiler
        try:
            sys.setprofile(None)
            return call()
        finally:
            sys.setprofile(self._hook)
            self._meets_profiler = meets_profiler

    def _hook(self, frame: FrameType, event: str, argument: object) -> None:
        try:
            if event == "call":
                if frame.f_globals.get("__name__") not in self._own:
                    self._on_call(frame)
            elif event == "c_call":
                if argument is os.urandom:
                    self._watcher.draws.note_entropy(frame, Frames.follow.__code__)
                elif getattr(argument, "__name__", "") in _PROFILER_SWITCHES:
                    self._meets_profiler = True
        except BaseException as error:
            self._failure = error
            raise

    def _on_call(self, frame: FrameType) -> None:
        module = frame.f_globals.get("__name__") or ""
        if module.startswith("replaygrad."):
            self._own.add(module)
        elif frame.f_code.co_flags & CO_OPTIMIZED and is_users(frame):
            self._enter(frame)
        elif frame.f_code.co_qualname == "Random.seed" and frame.f_locals.get("a") is None:
            self._watcher.draws.note_entropy(frame, Frames.follow.__code__)

    def _enter(self, frame: FrameType) -> None:
        code, watcher, variables = frame.f_code, self._watcher, dict(frame.f_locals)
        if code.co_freevars or code.co_cellvars:
            free = [(name, variables.get(name, ABSENT)) for name in code.co_freevars]
            self._closures.append((frame, {name: (x, snapshot(x)) for name, x in free}))
        reads = reads_of(code, code.co_filename)
        if "getattr" in reads.names:
            self.names.update(x for x in variables.values() if type(x) is str)
        objects = [x for x in variables.values() if not hasattr(type(x), "__float__")]
        arrays = [x for x in variables.values() if isinstance(x, np.ndarray)]
        key = id(code), id(frame.f_globals), *map(id, objects + arrays)
        if key in self._seen:
            return
        self._seen[key] = code, objects

        self.names |= reads.names
        self.globals.update(name for is_global, name, _, _ in reads.paths if is_global)
        self.stores |= {name: Site(code.co_filename, line) for name, line in reads.stores.items()}
        self.first = self.first or Site(code.co_filename, code.co_firstlineno)
        self._inner.update(id(inner) for inner in code.co_consts if isinstance(inner, CodeType))
        if code.co_argcount and "." in code.co_qualname:
            start = Site(code.co_filename, code.co_firstlineno)
            owner = variables.get(code.co_varnames[0])
            watcher.watch_method(owner, code.co_name, start)
            # A method that is overridden was reached through `super()`.
            homes = [base for base in type(owner).__mro__ if code.co_name in vars(base)]
            for base in homes[1:]:
                if getattr(vars(base)[code.co_name], "__code__", None) is code:
                    watcher.watch_method(base, code.co_name, start)
        if id(code) not in self._inner:
            if not is_installed(code.co_filename):
                self._outer.setdefault(id(code), frame)
            for name in code.co_freevars:
                watcher.mark_preexisting(variables.get(name))
        # An installed package may keep caches in its globals, which is no fault of the user's.
        if not is_installed(code.co_filename):
            watcher.mark_preexisting(frame.f_globals)
            for name, line in reads.imports.items():
                package = frame.f_globals.get("__package__")
                if package or not name.startswith("."):
                    self._imports[resolve_name(name, package)] = Site(code.co_filename, line)
            self._use_imports(reads.names)
        if "globals" in reads.names:
            for name in reads.names & frame.f_globals.keys():
                value = watcher.guard("item", frame.f_globals, name, name, None)
                watcher.use(value, name, None, reads.names)
        for is_global, name, steps, line in reads.paths:
            site = Site(code.co_filename, line)
            if not is_global:
                value = variables.get(name)
            elif name in frame.f_globals or not is_installed(code.co_filename):
                # A built-in is guarded as absent, since a later cell of a notebook can hide it.
                value = watcher.guard("item", frame.f_globals, name, name, site)
            else:
                continue
            watcher.follow(value, steps, name, site, reads.names)

    def _use_imports(self, names: frozenset[str]) -> None:
        for name, site in self._imports.items():
            self._watcher.mark_preexisting(sys.modules.get(name))
            self._watcher.use(sys.modules.get(name), name, site, names)

    def finish(self) -> tuple[list[Guard], list[Guard]]:
        """Adds the guards that can be made only at the end, and returns as `Watcher.finish`."""
        names = frozenset(self.names)
        self._use_imports(names)
        self._guard_functions()
        self._guard_cells()
        return self._watcher.finish(names)

    def _guard_functions(self) -> None:
        # The frames are let go, or their own arrays would outlive the trace and get guards.
        while self._outer:
            frame = self._outer.popitem()[1]
            if (function := _function_of(frame)) is not None:
                site = Site(frame.f_code.co_filename, frame.f_code.co_firstlineno)
                self._watcher.watch_function(function, site)

    def _guard_cells(self) -> None:
        """Guards the closure cells that predate the trace. A frame shows its cells once it ends."""
        own: set[int] = set()
        for frame, values in self._closures:
            code, held, function = frame.f_code, gc.get_referents(frame), _function_of(frame)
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
