"""PyTorch's request for deterministic ops, which all of ours are."""

from .publishing import publish

_requested = {"mode": False, "warn_only": False}


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Notes the request for its getters. Every op is deterministic with or without it."""
    for name, flag in ("mode", mode), ("warn_only", warn_only):
        if not isinstance(flag, bool):
            raise TypeError(
                f"use_deterministic_algorithms: {name} must be True or False, not {flag!r}"
            )
    _requested.update(mode=mode, warn_only=warn_only)


def are_deterministic_algorithms_enabled() -> bool:
    """Returns the last `mode` of `use_deterministic_algorithms`."""
    return _requested["mode"]


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    """Returns the last `warn_only` of `use_deterministic_algorithms`."""
    return _requested["warn_only"]


publish(
    "replaygrad",
    use_deterministic_algorithms,
    are_deterministic_algorithms_enabled,
    is_deterministic_algorithms_warn_only_enabled,
)
