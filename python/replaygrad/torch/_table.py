"""The table from PyTorch's functions to ours.

Namesakes come first. The modules that are imported then add what needs an adapter, and the names
that follow from others come last. One of PyTorch's Python functions needs no row if those that it
calls have one.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from .. import linalg, special
from .._tensors import ops
from .._tensors.ops import deferred
from .._tensors.tensor import Tensor
from ..nn import functional as F
from ..nn import init
from ..signal import windows
from ._rows import NAMES, ROWS, add, find

__all__ = ["NAMES", "ROWS"]

# Ours of these names mean something else, or PyTorch's own code does the work.
_OWN = {
    "LinAlgError",
    "finfo",
    "iinfo",
    "from_dlpack",
    "matmul_batch",
    "pin_memory",
    "calculate_gain",
    "__class__",
    "__new__",
    "__init__",
}
_OWN |= {"__hash__", "__getattribute__", "__setattr__", "__delattr__", "__init_subclass__"}
_OWN |= {"__subclasshook__", "__dir__", "__reduce__", "__reduce_ex__", "__getstate__", "__str__"}
_OWN |= {"__sizeof__", "__copy__", "__dlpack__", "__dlpack_device__"}
# Functions of `torch` itself that take the arguments of their namesakes in `nn.functional`.
_AS_FUNCTIONAL = "celu selu prelu threshold hardshrink rms_norm pixel_shuffle pixel_unshuffle"
_MODULES = {
    **{"": ops, "linalg.": linalg, "special.": special, "signal.windows.": windows},
    **{"nn.functional.": F, "nn.init.": init},
}


def _ours(name: str) -> Any:
    row = ROWS.get(id(find(name)))
    return None if row is None or row.is_raw else row.ours


def _add_namesakes() -> None:
    for prefix, module in _MODULES.items():
        for name in set(module.__all__) - _OWN:
            if callable(getattr(module, name)):
                add(prefix + name, getattr(module, name))
    for name in deferred.NAMES:
        add(name, getattr(deferred, name))
    for name in _AS_FUNCTIONAL.split():
        add(name, getattr(F, name))
    for name in set(dir(Tensor)) - _OWN:
        member = getattr(Tensor, name)
        if callable(member) and callable(find(f"Tensor.{name}")):
            add(f"Tensor.{name}", member)


def _in_place(op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # The op may save its input for the backward pass, which the write would spoil.
    return lambda input, *args, **kwargs: input.copy_(op(input.clone(), *args, **kwargs))


def _for_each(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    count = len(args[0])
    columns = (x if isinstance(x, list | tuple) else [x] * count for x in args)
    return tuple(op(*each, **kwargs) for each in zip(*columns, strict=True))


def _scaled_for_each(op: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """For `addcmul` and `addcdiv`, whose `value` is one number, a list of them, or a vector."""
    value = args[3] if args[3:] else next(iter(kwargs.values()), 1)
    values = value.unbind() if isinstance(value, Tensor) else value
    return _for_each(lambda *each: op(*each[:3], value=each[3]), *args[:3], values)


def _add_derived() -> None:
    add("asarray", _ours("as_tensor"))
    functions = [name for name in NAMES if "." not in name and _ours(name)]
    for name in functions:
        if f"Tensor.{name}" not in NAMES:
            add(f"Tensor.{name}", _ours(name))
    for name in [name for name in NAMES if _ours(name) and not name.endswith("_")]:
        if f"{name}_" not in NAMES:
            add(f"{name}_", _ours(f"Tensor.{name}_") or _in_place(_ours(name)))
    for name in dir(torch):
        short = name.removeprefix("_foreach_")
        if short != name and (op := _ours(f"Tensor.{short}")):
            each = _scaled_for_each if short.startswith("addc") else _for_each
            add(name, functools.partial(each, op))
    for name, op in ("maximum", Tensor.clamp_min_), ("minimum", Tensor.clamp_max_):
        add(f"_foreach_{name}_", functools.partial(_for_each, op))


_add_namesakes()
for _module in (
    *("_adapters", "_tensor_rows", "_layers", "_modules", "_autograd", "_optimizers"),
    *("_distributions", "_func"),
):
    importlib.import_module(f".{_module}", __package__)
_add_derived()
