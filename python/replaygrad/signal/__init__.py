"""Tools for signals, as in `torch.signal`."""

from . import windows

__all__ = ["windows"]
