"""Notices draws from Python's and NumPy's random generators, which a replay could not repeat."""

import sys
from collections.abc import Callable
from typing import Any

from .guards import Site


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

    def drawn(self) -> list[Site | None]:
        """Returns where each generator that has moved is used, as far as that is known."""
        moved = (key for key, (reader, state) in self._sources.items() if reader() != state)
        return [self._sites.get(key) for key in moved]
