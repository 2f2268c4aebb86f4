"""The CPU backend's threads, instruction set and matrix unit."""

import os

from . import _core
from ._base.dtypes import DTypeLike, float32, resolve_dtype
from ._base.shapes import integer

__all__ = ["get_num_threads", "instruction_set", "matrix_unit", "measure_peak", "set_num_threads"]


def get_num_threads() -> int:
    """Returns the number of threads that kernels use."""
    return _core.get_num_threads()


def set_num_threads(count: int) -> None:
    """Sets the number of threads that kernels use. Results do not depend on it."""
    _core.set_num_threads(integer("set_num_threads", "the count", count, 1))


def instruction_set() -> str:
    """Returns the instruction set in use: "avx512", "avx2", "neon" or "portable"."""
    return _core.instruction_set()


def matrix_unit() -> str | None:
    """Returns the unit that runs bfloat16 products: "amx", "avx512_bf16", or None if they stay
    float32. The first call checks the unit, and raises `DeviceError` if it computes wrongly."""
    return _core.matrix_unit()


def measure_peak(dtype: DTypeLike = float32) -> float:
    """Measures the GFLOP/s of bare multiply-adds on the present threads, in about 0.1 s."""
    return _core.measure_peak(resolve_dtype(dtype)._code)


# A wrong setting in the environment is reported now, and not by some later op.
instruction_set()
get_num_threads()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_core.before_fork,
        after_in_parent=lambda: _core.after_fork(False),
        after_in_child=lambda: _core.after_fork(True),
    )
