"""The switches of cuDNN, which replaygrad does not use."""

from contextlib import AbstractContextManager
from types import SimpleNamespace

from ._flags import changed

__all__ = [
    "allow_tf32",
    "benchmark",
    "conv",
    "deterministic",
    "enabled",
    "flags",
    "is_available",
    "rnn",
    "version",
]

enabled = True
benchmark = False
deterministic = False
allow_tf32 = True
conv = SimpleNamespace(fp32_precision="tf32")
rnn = SimpleNamespace(fp32_precision="tf32")


def is_available() -> bool:
    """Returns False."""
    return False


def version() -> int | None:
    """Returns `None`, as PyTorch does without cuDNN."""
    return None


def flags(
    enabled: bool = False,
    benchmark: bool = False,
    benchmark_limit: int = 10,
    deterministic: bool = False,
    allow_tf32: bool = True,
) -> AbstractContextManager[None]:
    """A block in which the switches have these values."""
    return changed(
        __name__,
        enabled=enabled,
        benchmark=benchmark,
        deterministic=deterministic,
        allow_tf32=allow_tf32,
    )
