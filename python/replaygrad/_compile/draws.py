"""Notices draws from Python's and NumPy's random generators, which a replay could not repeat."""

import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from .guards import Site
from .kinds import is_users


def _state_reader(source: Any) -> Callable[[], object] | None:
    random, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    if random and isinstance(source, random.Random):
        # A SystemRandom has no state, and every use of it counts as a draw.
        return object if isinstance(source, random.SystemRandom) else source.getstate
    if numpy and isinstance(source, numpy.Generator):
        return lambda: _comparable(source.bit_generator.state)
    if numpy and isinstance(source, numpy.RandomState):
        return lambda: _comparable(source.get_state(legacy=False))
    return None


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [_comparable(item) for item in state.values()]
    return state.tobytes() if hasattr(state, "tobytes") else state


class Draws:
    """The generators that a trace has met, with their states at that time."""

    def __init__(self) -> None:
        self._sources: dict[int, tuple[Callable[[], object], object]] = {}
        self._sites: dict[int, Site] = {}
        self._unseeded: list[Site] = []
        # Library code can draw from the global generators with no mention in the user's code.
        for module, function in (("random", "random"), ("numpy.random", "rand")):
            self.watch(getattr(sys.modules.get(module), function, None), None)

    def watch(self, value: object, site: Site | None) -> bool:
        """Watches a generator, or the one that a method is bound to. Returns whether it is one."""
        is_method = callable(value) and hasattr(type(value), "__self__")
        source = getattr(value, "__self__", None) if is_method else value
        reader = _state_reader(source)
        if reader is None:
            return False
        if id(source) not in self._sources:
            self._sources[id(source)] = reader, reader()
        if site is not None:
            self._sites.setdefault(id(source), site)
        return True

    def note_entropy(self, frame: FrameType | None, root: CodeType) -> None:
        """Notes that `frame` asks the system for a seed, as a generator that has none does."""
        callers = []
        while frame is not None and frame.f_code is not root:
            # Importing a module and copying a generator both make seeds that nothing draws from.
            if frame.f_code.co_name == "<module>" or frame.f_globals.get("__name__") == "copy":
                return
            callers += [frame] * is_users(frame)
            frame = frame.f_back
        if not callers:
            return
        # NumPy's RandomState(seed) takes one from the system too, and then replaces it.
        code, argument_count = callers[0].f_code, callers[0].f_code.co_code[callers[0].f_lasti + 1]
        if not (argument_count and "RandomState" in code.co_names):
            self._unseeded.append(Site(code.co_filename, callers[0].f_lineno))

    def drawn(self) -> list[Site | None]:
        """Returns where each generator that has moved is used, as far as that is known."""
        moved = (key for key, (reader, state) in self._sources.items() if reader() != state)
        return [*(self._sites.get(key) for key in moved), *self._unseeded]
