"""Notices draws from Python's, NumPy's and PyTorch's random generators, which a replay could not
repeat. Only the generators that a call can reach are compared, so other threads may draw."""

import functools
import sys
from collections.abc import Callable, Iterable
from types import CodeType, FrameType
from typing import Any, NamedTuple

from ..guards import Site
from ..kinds import is_users

REFUSAL = (
    "the function draws from a random generator of Python's, NumPy's or PyTorch's, and a replay "
    "would repeat that draw; use replaygrad's rand or randn, or pass the numbers in"
)


class State(NamedTuple):
    """A generator's state at one time, and how to read and to set it."""

    get: Callable[[], Any]
    set: Callable[[Any], object]
    saved: Any

    def has_moved(self) -> bool:
        """Whether there has been a draw since."""
        return bool(_comparable(self.get()) != _comparable(self.saved))


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [_comparable(item) for item in state.values()]
    state = state.numpy() if hasattr(state, "numpy") else state
    return state.tobytes() if hasattr(state, "tobytes") else state


def _accessors(source: Any) -> tuple[Callable[[], Any], Callable[[Any], object]] | None:
    random, numpy, torch = map(sys.modules.get, ("random", "numpy.random", "torch"))
    kind = type(source)
    if random and issubclass(kind, random.Random):
        # A SystemRandom has no state, and every use of it counts as a draw.
        is_stateless = issubclass(kind, random.SystemRandom)
        return (object, id) if is_stateless else (source.getstate, source.setstate)
    if numpy and issubclass(kind, numpy.Generator):
        bits = source.bit_generator
        return lambda: bits.state, functools.partial(setattr, bits, "state")
    if numpy and issubclass(kind, numpy.RandomState):
        return functools.partial(source.get_state, legacy=False), source.set_state
    if kind is getattr(torch, "Generator", None):
        return source.get_state, source.set_state
    return None


def _global_generators(package: str, module: str) -> Iterable[object]:
    """Yields those from which a package's function may draw with no mention of them."""
    if package == "torch":
        yield sys.modules["torch"].default_generator
    elif module.startswith("numpy.random") or package in ("scipy", "sklearn", "pandas"):
        for name, function in (("random", "random"), ("numpy.random", "rand")):
            yield getattr(getattr(sys.modules.get(name), function, None), "__self__", None)


def states(candidates: Iterable[object], module: str) -> list[State]:
    """Returns the states of the generators that a function of `module` can draw from."""
    sources = *candidates, *_global_generators(module.partition(".")[0], module)
    return [State(*found, found[0]()) for found in map(_accessors, sources) if found]


def unseeded_site(frame: FrameType | None, root: CodeType) -> Site | None:
    """Returns the user's line on whose behalf `frame` asks the system for a seed, as a generator
    that has none does."""
    user = None
    while frame is not None and frame.f_code is not root:
        # Copying a generator makes a seed that nothing draws from.
        if frame.f_globals.get("__name__") == "copy":
            return None
        user = user or (frame if is_users(frame) else None)
        frame = frame.f_back
    return Site(user.f_code.co_filename, user.f_lineno) if user else None
