"""PyTorch's home for `data`."""

from . import data

__all__ = ["data"]
