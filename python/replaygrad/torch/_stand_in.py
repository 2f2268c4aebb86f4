"""What PyTorch's code holds in the place of a tensor during a trace."""

from typing import Any, NoReturn

import torch

from .._base import dtypes
from .._base.tracing import current
from .._core import TraceError, is_tracing
from .._tensors.stand_ins import StandIn
from .._tensors.tensor import Tensor

# PyTorch's dtypes, in the order of our codes.
WIDE = torch.bool, torch.int64, torch.float32, torch.float64
# The integers that a plan holds in an int64, and wraps to their own width after each op.
NARROW = frozenset(
    (torch.int8, torch.int16, torch.int32, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
)
ESCAPED = (
    "this tensor was made inside a compiled function, and means nothing outside its trace; return "
    "it from the function, or store it in a list or an attribute"
)
MIXING = (
    "a function that replaygrad.torch compiles takes PyTorch's tensors and layers alone; use "
    "torch's in place of replaygrad's, or compile it with replaygrad.compile"
)

# Calls inside it reach PyTorch itself.
directly = torch._C.DisableTorchFunction


def our_dtype(dtype: torch.dtype) -> dtypes.dtype:
    """Returns the dtype in which a plan holds one of PyTorch's."""
    if dtype in NARROW:
        return dtypes.int64
    if dtype not in WIDE:
        raise TraceError(
            f"replaygrad has no {dtype}; use float32 or float64, and torch.autocast for products "
            "in bfloat16"
        )
    return dtypes.DTYPES[WIDE.index(dtype)]


def check_device(device: Any) -> None:
    """Refuses any device but the CPU."""
    kind = "cuda" if isinstance(device, int) else str(device).partition(":")[0]
    if device is not None and kind != "cpu":
        raise TraceError(f"replaygrad.torch runs on the CPU, and not on {device}; use 'cpu'")


def wrapped_around(integers: Tensor, dtype: torch.dtype) -> Tensor:
    """Returns what is left of integers in the width of `dtype`."""
    limits = torch.iinfo(dtype)
    if limits.bits == 64:
        return integers
    mask = (1 << limits.bits) - 1
    return integers.sub(limits.min).bitwise_and(mask).add(limits.min)


class TracedTensor(torch.Tensor, StandIn):  # type: ignore[misc]
    """A tensor of PyTorch's with no memory, which stands for one of ours."""

    __slots__ = ("_is_spent", "_kind", "_ours", "_real")

    # A backward pass has started from it, and has freed its history.
    _is_spent: bool
    _kind: torch.dtype
    _ours: Tensor
    # The tensor from outside for which it stands, if there is one.
    _real: torch.Tensor | None

    def __new__(cls, ours: Tensor, kind: torch.dtype | None = None) -> "TracedTensor":
        kind = kind or WIDE[ours._dtype]
        with directly():
            self: TracedTensor = torch.Tensor._make_wrapper_subclass(cls, ours._shape, dtype=kind)
        self._ours, self._kind, self._real, self._is_spent = ours, kind, None, False
        return self

    def __init__(self, ours: Tensor, kind: torch.dtype | None = None) -> None:
        pass

    @classmethod
    def __torch_function__(cls, *call: Any, **keywords: Any) -> NoReturn:
        raise TraceError(ESCAPED)

    def __getattr__(self, name: str) -> Any:
        if name in self.__slots__ or self._real is None or not is_tracing():
            raise AttributeError(f"'Tensor' object has no attribute {name!r}")
        return current().dialect.outside.attribute(self, name)

    @classmethod
    def __torch_dispatch__(cls, function: Any, *call: Any, **keywords: Any) -> NoReturn:
        raise TraceError(
            f"PyTorch's C++ called {function} on a traced tensor, as TorchScript does; "
            "use the Python form of that code, or call it outside the function"
        )

    def __repr__(self) -> str:
        return f"tensor(<traced>, size={self._ours._shape}, dtype={self._kind})"

    def _as_operand(self) -> NoReturn:
        raise TraceError(MIXING)

    def _as_tensor(self, shares: bool = False) -> NoReturn:
        raise TraceError(MIXING)


def is_tensor(value: object) -> bool:
    """Whether it is a tensor or a stand-in. `isinstance` would ask an array's stand-in for its
    class."""
    return issubclass(type(value), torch.Tensor)


def kind_of(tensor: torch.Tensor) -> torch.dtype:
    """Returns the dtype of a tensor or of a stand-in."""
    if type(tensor) is TracedTensor:
        return tensor._kind
    with directly():
        return tensor.dtype
