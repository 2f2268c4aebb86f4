"""Knows a class of another library without importing that."""

import sys


def is_from(module: str, name: str, value: object) -> bool:
    """Whether the value is an instance of that module's class of that name."""
    kind = getattr(sys.modules.get(module), name, None)
    return isinstance(kind, type) and isinstance(value, kind)
