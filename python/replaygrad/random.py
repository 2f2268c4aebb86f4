"""The default generator, under PyTorch's module name."""

import contextlib
from collections.abc import Iterator

from ._tensors.generators import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(
    devices: object = None, enabled: bool = True, *, device_type: str | None = None
) -> Iterator[None]:
    """A block at whose end the default generator is back in the state that it had at the start.
    That generator serves all devices, so `devices` and `device_type` change nothing."""
    state = get_rng_state() if enabled else None
    try:
        yield
    finally:
        if state is not None:
            set_rng_state(state)
