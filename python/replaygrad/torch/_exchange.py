"""What the native exchange of tensors asks of PyTorch, on each call of a compiled function."""

import ctypes
from collections.abc import Callable

import torch

from .. import _core
from ._graph import link
from ._stand_in import NARROW


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a row-major copy, in one of our dtypes."""
    dtype = torch.int64 if tensor.dtype in NARROW else tensor.dtype
    copy = tensor.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
    if tensor.dtype is torch.uint64 and (copy < 0).any():
        raise ValueError(
            "a uint64 tensor holds a value that does not fit int64; convert it to float"
        )
    return copy


def seeder(seeds: list[tuple[torch.Generator, torch.Tensor]]) -> Callable[[], Callable[[], None]]:
    """Returns a function that fills each seed from its generator, and returns its own undoing."""

    def seed() -> Callable[[], None]:
        states = [generator.get_state() for generator, _ in seeds]
        for generator, words in seeds:
            words.random_(generator=generator)

        def undo() -> None:
            for (generator, _), state in zip(seeds, states, strict=True):
                generator.set_state(state)

        return undo

    return seed


def _gomp_parallel() -> int | None:
    """Returns the address at which PyTorch's OpenMP runtime starts a parallel region, if it has
    that."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


LIBRARY = _core.Library(
    torch.Tensor.__dlpack_c_exchange_api__,
    _widened,
    torch._C._increment_version,
    link,
    _gomp_parallel(),
)
