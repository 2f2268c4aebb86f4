"""The CPU backend's threads, instruction set and matrix unit."""

import os as _os
import typing as _typing

from .. import _core
from .._base import dtypes as _dtypes
from .._base import lazy as _lazy
from .._base.shapes import integer as _integer

if _typing.TYPE_CHECKING:
    from . import amp

_lazy.defer(__name__, {"amp": ["amp"]})

__all__ = [
    "amp",
    "get_num_threads",
    "instruction_set",
    "matrix_unit",
    "measure_peak",
    "set_num_threads",
]


def get_num_threads() -> int:
    """Returns the number of threads that kernels use."""
    return _core.get_num_threads()


def set_num_threads(count: int) -> None:
    """Sets the number of threads that kernels use. Results do not depend on it."""
    _core.set_num_threads(_integer("set_num_threads", "the count", count, 1))


def instruction_set() -> str:
    """Returns the instruction set in use: "avx512", "avx2", "neon" or "portable"."""
    return _core.instruction_set()


def matrix_unit() -> str | None:
    """Returns the unit that runs bfloat16 products: "amx", "avx512_bf16", or None if they stay
    float32. The first call checks the unit, and raises `DeviceError` if it computes wrongly."""
    return _core.matrix_unit()


def measure_peak(dtype: _dtypes.DTypeLike = _dtypes.float32) -> float:
    """Measures the GFLOP/s of bare multiply-adds on the present threads, in about 0.1 s."""
    return _core.measure_peak(_dtypes.resolve_dtype(dtype)._code)


# A wrong setting in the environment is reported now, and not by some later op.
instruction_set()
get_num_threads()

if hasattr(_os, "register_at_fork"):
    _os.register_at_fork(
        before=_core.before_fork,
        after_in_parent=lambda: _core.after_fork(False),
        after_in_child=lambda: _core.after_fork(True),
    )
