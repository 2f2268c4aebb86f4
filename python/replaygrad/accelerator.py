"""PyTorch's way to find a device other than the CPU. Here that is "gpu"."""

from . import gpu
from ._base.devices import GPU, device

__all__ = ["current_accelerator", "device_count", "is_available", "synchronize"]


def is_available() -> bool:
    """Returns `gpu.is_available()`."""
    return gpu.is_available()


def device_count() -> int:
    """Returns 1 if there is a GPU to use, and otherwise 0."""
    return int(is_available())


def current_accelerator(check_available: bool = False) -> device | None:
    """Returns the device "gpu", or `None` if there is none to use. It always checks."""
    return GPU if is_available() else None


def synchronize(device: object = None, /) -> None:
    """Waits until the GPU has done the ops that are queued, if there are any."""
    gpu.synchronize()
