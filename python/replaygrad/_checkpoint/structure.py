"""From nested Python data to named arrays and an outline that JSON holds exactly, and back."""

import math
import struct
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base.devices import CPU, GPU, device
from .._base.dtypes import float64, int64
from .._tensors.ops.conversion import placed
from .._tensors.tensor import Tensor
from ..nn import Parameter
from .container import DTYPE_CODES, METADATA, Arrays, Unreadable, damaged

# Far below Python's recursion limit, so that a cycle gets an error of ours.
_MAX_DEPTH = 64
# Every reader of JSON keeps integers up to this size exact.
_MAX_PLAIN_INT = 1 << 53

_GPU_INTEGERS = range(-1 << 31, 1 << 31)

_Keys = tuple[object, ...]


def encode(obj: object) -> tuple[object, Arrays]:
    """Returns the outline of an object, and the arrays that it names."""
    arrays: Arrays = {}
    return _outline(obj, (), arrays), arrays


def _place(keys: _Keys) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in keys)


def _outline(value: Any, keys: _Keys, arrays: Arrays) -> object:
    if len(keys) > _MAX_DEPTH:
        raise ValueError(
            f"save: {_place(keys[:3])} contains itself, or is nested more than {_MAX_DEPTH} deep; "
            "save a flatter copy"
        )
    if value is None or type(value) in (bool, str, np.str_):
        return value
    if type(value) is int:
        return value if abs(value) <= _MAX_PLAIN_INT else ["int", hex(value)]
    if type(value) is float:
        return value if math.isfinite(value) else ["float", struct.pack(">d", value).hex()]
    if isinstance(value, Tensor):
        kind = "parameter" if isinstance(value, Parameter) else "tensor"
        return [kind, _stored(value.numpy(), keys, arrays), value.requires_grad]
    if isinstance(value, np.ndarray | np.generic):
        return _numpy_outline(value, keys, arrays)
    if isinstance(value, list | tuple):
        items = [_outline(item, (*keys, place), arrays) for place, item in enumerate(value)]
        return ["list" if isinstance(value, list) else "tuple", items]
    if isinstance(value, Mapping):
        pairs = [
            [_key_outline(key, keys), _outline(item, (*keys, key), arrays)]
            for key, item in value.items()
        ]
        return ["ordered_dict" if isinstance(value, OrderedDict) else "dict", pairs]
    if hasattr(value, "state_dict"):
        fix = "save its state_dict(), and restore that with load_state_dict()"
    elif hasattr(value, "get_state"):
        fix = "save its get_state()"
    elif hasattr(value, "__array__"):
        fix = f"it is from {type(value).__module__}, so convert it with numpy.asarray"
    else:
        fix = "convert it to dicts, lists, tuples, tensors, arrays, numbers or strings"
    raise TypeError(
        f"save: {_place(keys)} is a {type(value).__name__}, and a checkpoint holds data, not "
        f"objects; {fix}"
    )


def _key_outline(key: object, keys: _Keys) -> object:
    if isinstance(key, tuple):
        return ["tuple", [_key_outline(part, keys) for part in key]]
    if key is None or type(key) in (bool, int, float, str) or isinstance(key, np.generic):
        return _outline(key, keys, {})
    raise TypeError(
        f"save: {_place(keys)} has a {type(key).__name__} as a key; use strings or integers"
    )


def _numpy_outline(value: NDArray[Any] | np.generic, keys: _Keys, arrays: Arrays) -> object:
    if hasattr(value, "mask"):
        raise TypeError(f"save: {_place(keys)} would lose its mask; pass array.filled(value)")
    if value.dtype.name not in DTYPE_CODES:
        raise TypeError(
            f"save: {_place(keys)} has dtype {value.dtype}; arrays must hold real numbers or "
            "bools, so convert it with astype() or tolist()"
        )
    if isinstance(value, np.generic):
        digits = np.array(value, value.dtype.newbyteorder(">")).tobytes().hex()
        return ["scalar", value.dtype.name, digits]
    return ["array", _stored(np.asarray(value), keys, arrays)]


def _stored(array: NDArray[Any], keys: _Keys, arrays: Arrays) -> str:
    """Adds an array under its dotted path, or a free name like it, and returns the name."""
    path = ".".join(map(str, keys)) if keys else "tensor"
    name = path = path.encode(errors="backslashreplace").decode()
    count = 1
    while name in arrays or name == METADATA:
        count += 1
        name = f"{path}#{count}"
    arrays[name] = array
    return name


def decode(outline: Any, arrays: Arrays, place: device) -> Any:
    """Returns the object of an outline. Each array is taken out, so a file cannot multiply one."""
    try:
        return _value(outline, arrays, place)
    except _core.DeviceError:
        raise
    except (TypeError, ValueError, LookupError, RuntimeError, struct.error) as error:
        raise damaged(f"its structure makes no sense ({error!r})") from None


def _value(outline: Any, arrays: Arrays, place: device) -> Any:
    match outline:
        case None | bool() | int() | float() | str():
            return outline
        case ["int", digits]:
            return int(digits, 16)
        case ["float", digits]:
            return struct.unpack(">d", bytes.fromhex(digits))[0]
        case ["scalar", dtype, digits] if dtype in DTYPE_CODES:
            return np.frombuffer(bytes.fromhex(digits), np.dtype(dtype).newbyteorder(">"))[0]
        case ["array", name]:
            return arrays.pop(name)
        case ["tensor", name, bool(tracked)]:
            return _tensor(name, arrays, place).requires_grad_(tracked)
        case ["parameter", name, bool(tracked)]:
            return Parameter(_tensor(name, arrays, place), tracked)
        case ["list" | "tuple" as kind, list(items)]:
            values = [_value(item, arrays, place) for item in items]
            return values if kind == "list" else tuple(values)
        case ["dict" | "ordered_dict" as kind, list(pairs)]:
            found = {_value(key, arrays, place): _value(item, arrays, place) for key, item in pairs}
            return found if kind == "dict" else OrderedDict(found)
    raise ValueError(f"unknown item {str(outline)[:60]}")


def _tensor(name: str, arrays: Arrays, place: device) -> Tensor:
    try:
        tensor = _core.to_tensor(arrays.pop(name))
    except ValueError as error:
        raise Unreadable(f"holds {name!r}, which no tensor can: {error}") from None
    try:
        return placed(tensor, CPU if place == GPU and _is_host_state(tensor) else place)
    except _core.DeviceError as error:
        raise _core.DeviceError(
            f"load: {name!r} cannot go to the GPU: {error}. Without map_location it loads on the "
            "CPU, and load_state_dict converts it"
        ) from None


def _is_host_state(tensor: Tensor) -> bool:
    """Whether it is a step count or a random state that the GPU cannot hold, and never needs."""
    if tensor.dtype is int64 and tensor._shape == (2,):
        return not all(number in _GPU_INTEGERS for number in tensor.tolist())
    return tensor.dtype is float64 and not tensor._shape
