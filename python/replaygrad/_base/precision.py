"""How far products may round their operands: the process's setting, and this thread's."""

from collections.abc import Callable
from typing import NamedTuple, ParamSpec, TypeVar

from .. import _core
from .devices import FOREIGN_TYPES

_P = ParamSpec("_P")
_T = TypeVar("_T")

# In the order of the engine's codes.
PRECISIONS = "highest", "high", "medium"


def get_float32_matmul_precision() -> str:
    """Returns the process's precision of products: "highest", "high" or "medium"."""
    return PRECISIONS[_core.get_matmul_precision()]


def set_float32_matmul_precision(precision: str) -> None:
    """Lets products, convolutions, attention and recurrent layers round their float32 operands:
    "high" to about 16 bits, "medium" to bfloat16, and "highest", the default, not at all.

    It holds for all threads. Sums and results stay float32, and so does a product on the GPU, on a
    CPU with no `cpu.matrix_unit()`, or wherever float32 is faster.
    """
    if _core.is_tracing():
        raise _core.TraceError(
            "a replay would not set the precision of products; do that outside, or use "
            "`with autocast('cpu'):`"
        )
    if not isinstance(precision, str) or precision not in PRECISIONS:
        kind = ValueError if isinstance(precision, str) else TypeError
        raise kind(f"the precision must be 'highest', 'high' or 'medium', not {precision!r}")
    _core.set_matmul_precision(PRECISIONS.index(precision))


def is_cpu(op: str, device_type: str) -> bool:
    """Whether a type of device is the CPU, the only one on which autocast has an effect."""
    if not isinstance(device_type, str):
        raise TypeError(
            f"{op}: device_type must be a string, not {device_type!r}; pass 'cpu', or the `type` "
            "of a device"
        )
    name = device_type.partition(":")[0]
    if name not in ("cpu", "gpu", *FOREIGN_TYPES):
        raise ValueError(f"{op}: there is no device type {device_type!r}; use 'cpu'")
    return name == "cpu"


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Returns whether this thread is inside an `autocast` that has an effect on that type of
    device, which only "cpu" can be. The default is PyTorch's, so pass "cpu"."""
    return is_cpu("is_autocast_enabled", device_type) and _core.is_autocast_enabled()


def exactly(function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
    """Makes a call whose products, and their gradients, stay exact under any setting.

    It is for what is written with a matrix product or a convolution, but is none to the user.
    """
    earlier = _core.exact_products(True)
    try:
        return function(*args, **kwargs)
    finally:
        _core.exact_products(earlier)


class Settings(NamedTuple):
    """The code of the process's precision, and whether a thread is inside an `autocast`."""

    of_process: int
    autocast: bool

    @staticmethod
    def current() -> "Settings":
        """Returns those of this thread."""
        return Settings(_core.get_matmul_precision(), _core.is_autocast_enabled())

    def call(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        """Makes a call under this autocast, with products that round no further than these allow.

        The process's setting is shared with other threads, so it cannot be put back for a while.
        """
        earlier = _core.set_autocast(self.autocast)
        try:
            if not self.autocast and _core.get_matmul_precision() > self.of_process:
                return exactly(function, *args, **kwargs)
            return function(*args, **kwargs)
        finally:
            _core.set_autocast(earlier)
