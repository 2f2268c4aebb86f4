"""Public names whose modules load on first use, which keeps `import replaygrad` short.

What a step runs stays out of this, or the first step would pay for it instead.
"""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from .. import _core
from . import tracing

# For each module that defers names, the module that holds each of them.
_HOMES: dict[str, dict[str, str]] = {}


def _load(package: str | None, module: str) -> ModuleType:
    def load() -> ModuleType:
        return importlib.import_module(f".{module}", package)

    if tracing.active.trace is None:
        return load()
    # Import hooks keep caches, which are no part of what the traced function reads or changes.
    return tracing.current().unfollowed(lambda: _core.untraced(load))


def defer(
    public: str,
    modules: Mapping[str, Sequence[str]],
    wrap: Callable[[str, Any], object] = lambda name, value: value,
) -> None:
    """Gives the module `public` the listed names of each of `modules`, relative to its package.

    A module that lists its own name is itself the value. The package repeats the names in imports
    under `TYPE_CHECKING`, for type checkers and editors. `wrap(name, value)` makes what `public`
    shows of a value. A second call for one module adds to the names of the first.
    """
    owner, homes = sys.modules[public], _HOMES.setdefault(public, {})
    homes.update({name: module for module, names in modules.items() for name in names})

    def resolve(name: str) -> object:
        if name not in homes:
            message = f"module {public!r} has no attribute {name!r}"
            raise AttributeError(message, name=name, obj=owner)
        module = _load(owner.__package__, homes[name])
        value = module if name == homes[name] else getattr(module, name)
        return vars(owner).setdefault(name, wrap(name, value))

    vars(owner).update(__getattr__=resolve, __dir__=lambda: sorted({*vars(owner), *homes}))
