"""The four dtypes of tensors, the narrow ones that widen to them, and `bfloat16`."""

from typing import Any, TypeAlias

import numpy as np

from .. import _core
from .publishing import serializable


class dtype:
    """The type of a tensor's elements: `float32`, `float64`, `int64` or `bool`. No tensor holds
    `bfloat16`, which is for `autocast`. Asking for `float16` gives float32, and for a narrower
    integer int64."""

    __slots__ = ("_code", "_name")

    def __init__(self, name: str, code: int) -> None:
        self._name = name
        self._code = code

    @property
    def is_floating_point(self) -> bool:
        """Whether this is a type of floats."""
        return "float" in self._name

    @property
    def itemsize(self) -> int:
        """The bytes of one element."""
        return 2 if self is bfloat16 else np.dtype(self._name).itemsize

    def __repr__(self) -> str:
        return f"replaygrad.{self._name}"

    def __reduce__(self) -> str | tuple[object, ...]:
        return (resolve_dtype, (self._name,)) if self in DTYPES else self._name


DTYPES = tuple(dtype(name, i) for i, name in enumerate(("bool", "int64", "float32", "float64")))
bool_, int64, float32, float64 = DTYPES
# The engine has no code for it, and `resolve_dtype` refuses it.
bfloat16 = dtype("bfloat16", -1)
# No tensor has one of these. Each has the code of the dtype to which it widens.
float16 = dtype("float16", float32._code)
int8, int16, int32 = (dtype(f"int{bits}", int64._code) for bits in (8, 16, 32))
uint8, uint16, uint32, uint64 = (dtype(f"uint{bits}", int64._code) for bits in (8, 16, 32, 64))
BY_NAME = {
    kind._name: kind
    for kind in (*DTYPES, bfloat16, float16, int8, int16, int32, uint8, uint16, uint32, uint64)
}

DTypeLike: TypeAlias = dtype | str | np.dtype[Any] | type

# PyTorch's meanings, where NumPy reads a name differently or not at all.
_ALIASES = {"float": float32, "double": float64, "long": int64}


def widened(kind: np.dtype[Any]) -> dtype | None:
    """Returns the dtype that holds every value of a NumPy dtype, if there is one."""
    if kind.kind == "f":
        return {2: float32, 4: float32, 8: float64}.get(kind.itemsize)
    return {"b": bool_, "i": int64, "u": int64}.get(kind.kind)


def names_bfloat16(name: object) -> bool:
    """Whether it is `bfloat16`, PyTorch's dtype of that name, or the name itself."""
    return str(name) in ("bfloat16", "replaygrad.bfloat16", "torch.bfloat16")


def no_bfloat16() -> TypeError:
    """Returns the error for a request for a tensor of `bfloat16`."""
    return TypeError(
        "no tensor can hold bfloat16, to which only the operands of products are rounded; keep "
        "float32, and use `with autocast('cpu'):` or set_float32_matmul_precision('medium')"
    )


def get_default_dtype() -> dtype:
    """Returns the dtype of new float tensors and layers, and of the quotient of two integers."""
    return DTYPES[_core.get_default_dtype()]


def set_default_dtype(d: DTypeLike) -> None:
    """Sets the default dtype to float32 or float64."""
    if _core.is_tracing():
        raise _core.TraceError("a replay would not set the default dtype; do that outside")
    _core.set_default_dtype(resolve_dtype(d)._code)


@serializable
def resolve_dtype(name: DTypeLike | None, default: dtype | None = None) -> dtype:
    """Returns the dtype that a string, a NumPy dtype or a Python type names."""
    if name is bfloat16:
        raise no_bfloat16()
    if isinstance(name, dtype):
        return DTYPES[name._code]
    if name is None:
        return default or get_default_dtype()
    if isinstance(name, str) and name in _ALIASES:
        return _ALIASES[name]
    try:
        found = widened(np.dtype(name))
    except (TypeError, ValueError, SyntaxError):
        found = None
    if found is None:
        if names_bfloat16(name):
            raise no_bfloat16()
        raise TypeError(f"{name!r} is not a supported dtype; use float32, float64, int64 or bool")
    return found


class finfo:
    """The limits of a floating dtype: `bits`, `eps`, `max`, `min`, `tiny`, `smallest_normal` and
    `resolution`."""

    def __init__(self, type: DTypeLike | None = None) -> None:
        kind = float16 if type is float16 else resolve_dtype(type)
        if not kind.is_floating_point:
            raise TypeError(f"finfo takes float32 or float64, not {kind}; use iinfo for int64")
        limits = np.finfo(kind._name)
        self.dtype, self.bits, self.eps = kind._name, limits.bits, float(limits.eps)
        self.max, self.min = float(limits.max), float(limits.min)
        self.tiny = self.smallest_normal = float(limits.tiny)
        self.resolution = 10.0**-limits.precision


class iinfo:
    """The limits of an integer dtype: `bits`, `max` and `min`."""

    def __init__(self, type: DTypeLike) -> None:
        if (kind := resolve_dtype(type)) is not int64:
            raise TypeError(f"iinfo takes int64, not {kind}; use finfo for floats")
        self.dtype = (type if isinstance(type, dtype) else kind)._name
        limits = np.iinfo(self.dtype)
        self.bits, self.max, self.min = limits.bits, int(limits.max), int(limits.min)
