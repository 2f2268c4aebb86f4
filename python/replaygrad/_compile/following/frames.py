"""A profile hook that sees each Python function start, so that none of the user's runs unseen.

A function that starts without its hooks is stopped at once, and the trace begins again with it
swapped. Code that only happens to run meanwhile, as a signal handler or an import does, is no part
of the traced function, and is left alone.
"""

import gc
import os
import sys
import weakref
from collections.abc import Callable
from inspect import CO_VARARGS
from types import FrameType, FunctionType
from typing import Any, TypeVar

from ..guards import Site
from ..kinds import REPORTING_PACKAGES, is_library, module_of
from .draws import unseeded_site
from .follower import Follower
from .hooks import BYSTANDER, thread
from .instrument import can_instrument, original

_T = TypeVar("_T")

# The built-in functions through which another profiler takes the hook's place.
_PROFILER_SWITCHES = frozenset(("setprofile", "setstatprofile", "enable", "disable"))
# What these call is not on the traced function's behalf.
_ASIDE = REPORTING_PACKAGES | {
    *("importlib", "_frozen_importlib", "_frozen_importlib_external"),
    *("weakref", "_weakrefset", "traceback", "linecache", "bdb", "pdb"),
}


class Surprise(BaseException):
    """Ends a run in which a function has started without its hooks."""


def _restore_profiler(other: Any) -> None:
    sys.setprofile(other if callable(other) else None)
    if hasattr(other, "enable"):
        other.enable()


def function_of(frame: FrameType) -> FunctionType | None:
    """Returns the function of a frame that has ended."""
    held = gc.get_referents(frame)
    return next((x for x in held if type(x) is FunctionType and x.__code__ is frame.f_code), None)


def _interrupts(frame: FrameType) -> bool:
    """Whether a frame is that of a signal handler, a finalizer or a weak reference's callback."""
    code = frame.f_code
    if code.co_name == "__del__":
        return True
    variables, count = frame.f_locals, code.co_argcount + code.co_kwonlyargcount
    arguments = [variables.get(name) for name in code.co_varnames[:count]]
    if code.co_flags & CO_VARARGS and type(rest := variables.get(code.co_varnames[count])) is tuple:
        arguments += rest
    return any(x is frame.f_back or (type(x) is weakref.ref and x() is None) for x in arguments)


class Frames:
    """The profile hook of one run."""

    def __init__(self, follower: Follower, unfollowable: set[int]) -> None:
        self._follower, follower.resume = follower, self._resume
        # The hashes of code that is made anew by each run, and so can never be swapped in time.
        self._unfollowable = unfollowable
        # Where the first of the user's functions starts.
        self.first: Site | None = None
        self.surprises: list[FrameType] = []
        self.unseeded: Site | None = None
        # Whether the hook stayed in place to the end.
        self.is_complete = False
        self._meets_profiler = False
        # The modules whose frames the hook passes over at once.
        self._passed: set[object] = set()
        self._failure: BaseException | None = None
        # The frame of code that is left alone, while that runs.
        self._aside: FrameType | None = None

    def follow(self, call: Callable[[], _T]) -> _T:
        """Makes the call, and follows it. Another profiler pauses meanwhile, and so does the
        garbage collector, which would run finalizers in the middle of it."""
        other, earlier, collects = sys.getprofile(), thread.follower, gc.isenabled()

        def restore() -> None:
            thread.follower = earlier
            _restore_profiler(other)
            if collects:
                gc.enable()

        # An interrupt can arrive anywhere, during the restoring too, which is then done again.
        try:
            # If it is off for another thread's trace, that thread may just have turned it on again.
            if collects:
                gc.disable()
            thread.follower = self._follower
            sys.setprofile(self._hook)
            result = call()
            meets_profiler, self.is_complete = self._meets_profiler, sys.getprofile() == self._hook
            restore()
        except BaseException:
            restore()
            raise
        if self.surprises:
            raise Surprise
        if not self.is_complete and not meets_profiler:
            # Python drops a hook that raises. What it raised was swallowed, as it is while a
            # generator closes; and only an interrupt can strike before the hook's first line.
            raise self._failure or KeyboardInterrupt
        return result

    def _resume(self) -> None:
        """Puts the hook back after it has raised `Surprise`, for the code that cleans up."""
        if self.surprises and sys.getprofile() is None:
            sys.setprofile(self._hook)

    @property
    def is_aside(self) -> bool:
        """Whether code runs that only happens to, as an import or a signal handler does."""
        return self._aside is not None

    def is_own_doing(self) -> bool:
        """Whether the code that runs now does so for the traced function. A signal handler that
        interrupts the hook itself starts unseen."""
        frame: FrameType | None = sys._getframe()
        while frame is not None and frame.f_code not in (
            Frames.follow.__code__,
            Frames._hook.__code__,
        ):
            frame = frame.f_back
        return thread.follower is self._follower and not (frame and frame.f_code.co_name == "_hook")

    def unfollowed(self, call: Callable[[], _T]) -> _T:
        """Makes a call on the library's own behalf, with the hook out of the way."""
        if sys.getprofile() != self._hook:
            return call()
        meets_profiler, follower = self._meets_profiler, thread.follower
        try:
            sys.setprofile(None)
            thread.follower = BYSTANDER
            return call()
        finally:
            thread.follower = follower
            sys.setprofile(self._hook)
            self._meets_profiler = meets_profiler

    def _hook(self, frame: FrameType, event: str, argument: object) -> None:
        try:
            if self._aside is not None:
                if frame is self._aside and event == "return":
                    self._aside, thread.follower = None, self._follower
            elif event == "call":
                if frame.f_globals.get("__name__") not in self._passed:
                    self._on_call(frame)
            elif event == "c_call":
                if argument is os.urandom:
                    self._note_entropy(frame)
                elif getattr(argument, "__name__", "") in _PROFILER_SWITCHES:
                    self._meets_profiler = True
        except BaseException as error:
            self._failure = error
            raise

    def _note_entropy(self, frame: FrameType) -> None:
        if not self._follower.is_seeding:
            self.unseeded = self.unseeded or unseeded_site(frame, Frames.follow.__code__)

    def _on_call(self, frame: FrameType) -> None:
        code, module = frame.f_code, module_of(frame.f_globals)
        if module.partition(".")[0] in _ASIDE or (not is_library(module) and _interrupts(frame)):
            self._aside, thread.follower = frame, BYSTANDER
        elif module == "random":
            if code.co_qualname == "Random.seed" and frame.f_locals.get("a") is None:
                self._note_entropy(frame)
        elif is_library(module):
            self._passed.add(module)
        elif original(code) is not code:
            self.first = self.first or Site(code.co_filename, code.co_firstlineno)
        elif can_instrument(code) and hash(code) not in self._unfollowable:
            self.surprises.append(frame)
            raise Surprise
