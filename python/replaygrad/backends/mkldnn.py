"""The switches of oneDNN, which replaygrad does not use."""

from contextlib import AbstractContextManager

from ._flags import changed

__all__ = ["deterministic", "enabled", "flags", "is_available"]

enabled = True
deterministic = False


def is_available() -> bool:
    """Returns False."""
    return False


def flags(enabled: bool = False, deterministic: bool = False) -> AbstractContextManager[None]:
    """A block in which the switches have these values."""
    return changed(__name__, enabled=enabled, deterministic=deterministic)
