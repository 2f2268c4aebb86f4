"""What PyTorch scripts ask about CUDA, answered for a process that does not use it."""

import typing as _typing

from .. import gpu as _gpu
from .._core import DeviceError as _DeviceError
from . import amp

__all__ = [
    "amp",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_capability",
    "get_device_name",
    "get_device_properties",
    "get_rng_state_all",
    "is_available",
    "is_bf16_supported",
    "is_initialized",
    "manual_seed",
    "manual_seed_all",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state_all",
    "synchronize",
]


def _absent(op: str) -> _DeviceError:
    return _DeviceError(
        f"cuda.{op}: replaygrad does not use CUDA; call this only if cuda.is_available(), and see "
        "gpu.info() for the device 'gpu'"
    )


def is_available() -> bool:
    """Returns False: replaygrad does not use CUDA."""
    return False


def is_initialized() -> bool:
    """Returns False."""
    return False


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Returns False. `cpu.matrix_unit()` answers for the CPU."""
    return False


def device_count() -> int:
    """Returns 0."""
    return 0


def current_device() -> _typing.NoReturn:
    """Raises `DeviceError`, as there is no CUDA device."""
    raise _absent("current_device")


def get_device_name(device: object = None) -> _typing.NoReturn:
    """Raises `DeviceError`, as there is no CUDA device."""
    raise _absent("get_device_name")


def get_device_capability(device: object = None) -> _typing.NoReturn:
    """Raises `DeviceError`, as there is no CUDA device."""
    raise _absent("get_device_capability")


def get_device_properties(device: object = None) -> _typing.NoReturn:
    """Raises `DeviceError`, as there is no CUDA device."""
    raise _absent("get_device_properties")


def set_device(device: object) -> None:
    """Raises `DeviceError`, unless `device` is a negative number, which asks for none."""
    if not (isinstance(device, int) and device < 0):
        raise _absent("set_device")


def manual_seed(seed: int) -> None:
    """Does nothing, as in PyTorch without CUDA; `rg.manual_seed` seeds all that there is."""


manual_seed_all = manual_seed


def get_rng_state_all() -> list[_typing.Any]:
    """Returns the random state of each CUDA device, which is an empty list."""
    return []


def set_rng_state_all(new_states: _typing.Iterable[object]) -> None:
    """Does nothing; `rg.set_rng_state` restores all that there is."""


def synchronize(device: object = None) -> None:
    """Waits for all queued work, which only the device "gpu" can have, so that a timing is true."""
    _gpu.synchronize()


def empty_cache() -> None:
    """Does nothing, as no CUDA memory is held."""


def reset_peak_memory_stats(device: object = None) -> None:
    """Does nothing, as the peak of CUDA memory is always 0."""


def memory_allocated(device: object = None) -> int:
    """Returns the bytes of CUDA memory, which are always 0."""
    return 0


max_memory_allocated = memory_reserved = max_memory_reserved = memory_allocated
