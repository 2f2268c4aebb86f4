"""PyTorch's further global settings, which scripts make or read before they start."""

from collections.abc import Callable

from .._base.devices import CPU, DeviceLike, device, resolve_device
from .._base.dtypes import set_default_dtype
from .._base.publishing import publish
from .ops.typed import constructed_dtype
from .tensor import Tensor


def set_default_tensor_type(t: str | Callable[..., Tensor]) -> None:
    """Sets the default dtype to that of `FloatTensor` or `DoubleTensor`, or of a name such as
    `"torch.FloatTensor"`."""
    kind = constructed_dtype(t)
    if kind is None or not kind.is_floating_point:
        raise TypeError(
            f"set_default_tensor_type takes FloatTensor or DoubleTensor, not {t!r}; for a dtype, "
            "use set_default_dtype, and for a device, pass device= or use to()"
        )
    set_default_dtype(kind)


def get_default_device() -> device:
    """Returns the CPU, where tensors are made unless a device is named."""
    return CPU


def set_default_device(device: DeviceLike | None) -> None:
    """Accepts `"cpu"` and `None`, and raises for any other device: the default is always the
    CPU."""
    if resolve_device(device) != CPU:
        raise ValueError(
            "set_default_device: the default is always 'cpu'; pass device='gpu', or use to('gpu')"
        )


def get_num_interop_threads() -> int:
    """Returns 1: there is no second pool of threads beside that of `get_num_threads`."""
    return 1


publish(
    "replaygrad",
    get_default_device,
    get_num_interop_threads,
    set_default_device,
    set_default_tensor_type,
)
