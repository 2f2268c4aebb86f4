"""Random generators, and the one that is used when none is given."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Self

from .. import _core
from .._base import tracing
from .._base.devices import DeviceLike, resolve_device
from .._base.dtypes import int64
from .convert import operand

if TYPE_CHECKING:
    from .tensor import Tensor, TensorLike


class Generator:
    """A stream of random numbers. Its state is a tensor, so a compiled step draws from it anew on
    each call, and gets what eager mode would get. It serves both devices, whichever is named."""

    def __init__(self, device: DeviceLike = "cpu") -> None:
        self.device = resolve_device(device)
        self._stream = _core.Generator(0)

    def manual_seed(self, seed: int) -> Self:
        """Restarts the stream from `seed`, and returns this generator."""
        self._stream.seed(operator.index(seed) % (1 << 64))
        return self

    def seed(self) -> int:
        """Restarts the stream from a seed that the operating system draws, and returns that."""
        if _core.is_tracing():
            raise _core.TraceError("a replay would not draw a new seed; call seed() outside")
        self.manual_seed(drawn := int.from_bytes(os.urandom(8)))
        return drawn

    def initial_seed(self) -> int:
        """Returns the seed."""
        return int(self._stream.state()[0]) % (1 << 64)

    def get_state(self) -> Tensor:
        """Returns a copy of the state, of shape (2,), for `set_state`."""
        return self._stream.state().clone()

    def set_state(self, new_state: TensorLike) -> Self:
        """Goes back to a state from `get_state`, and returns this generator."""
        state = operand(new_state)
        if state.shape != (2,) or state.dtype is not int64:
            raise ValueError(
                f"a random state is two integers, not {state.dtype._name} of shape {state._shape}; "
                "pass what get_rng_state() or get_state() returned. PyTorch's states belong to "
                "another generator, so in place of one, call manual_seed"
            )
        self._stream.state().copy_(state)
        return self

    def __repr__(self) -> str:
        return f"Generator(device={self.device.type!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return Generator, (self.device.type,), self.get_state().tolist()

    def __setstate__(self, state: list[int]) -> None:
        self.set_state(state)


default_generator = Generator().manual_seed(int.from_bytes(os.urandom(8)))


def stream(generator: Generator | None) -> _core.Generator:
    """Returns the stream that a `generator` argument names."""
    if generator is not None and not isinstance(generator, Generator):
        kind = type(generator)
        raise TypeError(
            f"generator must be a replaygrad.Generator, not {kind.__module__}.{kind.__name__}"
        )
    if generator is None and tracing.active.trace is not None:
        generator = tracing.active.trace.dialect.generator()
    return (generator or default_generator)._stream


def windows(generator: Generator | None, starts: Iterable[int], total: int) -> Iterator[Generator]:
    """Gives a generator for each part of some draws of `total` elements each, by its even start.
    Together they draw what `generator` would, and move it on as far."""
    source = stream(generator)
    origin = source.window(0, total)
    for index, start in enumerate(starts):
        window = Generator()
        window._stream = origin.window(start, total)
        yield window
        if not index:
            source.state().copy_(window._stream.state())


def manual_seed(seed: int) -> Generator:
    """Seeds the default generator, and returns it."""
    return default_generator.manual_seed(seed)


def seed() -> int:
    """Seeds the default generator from the operating system, and returns the seed."""
    return default_generator.seed()


def initial_seed() -> int:
    """Returns the seed of the default generator."""
    return default_generator.initial_seed()


def get_rng_state() -> Tensor:
    """Returns a copy of the default generator's state."""
    return default_generator.get_state()


def set_rng_state(new_state: TensorLike) -> None:
    """Puts the default generator back in a state from `get_rng_state`."""
    default_generator.set_state(new_state)
