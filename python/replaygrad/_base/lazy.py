"""Public names whose modules load on first use, which keeps `import replaygrad` short.

What a step runs stays out of this, or the first step would pay for it instead.
"""

import importlib
import sys
from collections.abc import Mapping, Sequence
from types import ModuleType

from .. import _core
from . import tracing


def _load(package: str | None, module: str) -> ModuleType:
    def load() -> ModuleType:
        return importlib.import_module(f".{module}", package)

    if tracing.active.trace is None:
        return load()
    # Import hooks keep caches, which are no part of what the traced function reads or changes.
    return tracing.current().unfollowed(lambda: _core.untraced(load))


def defer(public: str, modules: Mapping[str, Sequence[str]]) -> None:
    """Gives the module `public` the listed names of each of `modules`, relative to its package.

    A module that lists its own name is itself the value. The package repeats the names in imports
    under `TYPE_CHECKING`, for type checkers and editors.
    """
    owner = sys.modules[public]
    homes = {name: module for module, names in modules.items() for name in names}

    def resolve(name: str) -> object:
        if name not in homes:
            message = f"module {public!r} has no attribute {name!r}"
            raise AttributeError(message, name=name, obj=owner)
        module = _load(owner.__package__, homes[name])
        return vars(owner).setdefault(name, module if name == homes[name] else vars(module)[name])

    vars(owner).update(__getattr__=resolve, __dir__=lambda: sorted({*vars(owner), *homes}))
