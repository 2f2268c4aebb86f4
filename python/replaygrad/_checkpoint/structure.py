"""From nested Python data to named arrays and an outline that JSON holds exactly, and back."""

import math
import operator
import struct
from collections import OrderedDict
from collections.abc import Mapping
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._base import dtypes
from .._base.devices import CPU, GPU, device
from .._base.dtypes import float64, int64
from .._base.shapes import Size
from .._tensors.byte_masks import as_stored, is_byte_mask, marked
from .._tensors.ops.conversion import placed
from .._tensors.tensor import Tensor
from ..nn import Module, Parameter
from . import allowed
from .container import DTYPE_CODES, METADATA, Arrays, Unreadable, damaged

# Far below Python's recursion limit, so that a cycle gets an error of ours.
_MAX_DEPTH = 64
# Every reader of JSON keeps integers up to this size exact.
_MAX_PLAIN_INT = 1 << 53

_GPU_INTEGERS = range(-1 << 31, 1 << 31)

_SAVE_THE_STATE = "save the module's state_dict(), and restore that with load_state_dict()"

_Keys = tuple[object, ...]


class _Found:
    """What a walk over an object has collected."""

    def __init__(self) -> None:
        self.arrays: Arrays = {}
        self.version = 1
        # The number of each module, and of each tensor in one, by its id.
        self.numbers: dict[int, int] = {}
        self.is_in_module = False


def encode(obj: object) -> tuple[object, Arrays, int]:
    """Returns the outline of an object, the arrays that it names, and the format that it needs."""
    found = _Found()
    return _outline(obj, (), found), found.arrays, found.version


def _place(keys: _Keys) -> str:
    return "obj" + "".join(f"[{key!r}]" for key in keys)


def _outline(value: Any, keys: _Keys, found: _Found) -> object:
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
        return (_member_outline if found.is_in_module else _tensor_outline)(value, keys, found)
    if issubclass(type(value), Module):
        return _member_outline(value, keys, found)
    if found.is_in_module and (setting := _setting_outline(value, keys)):
        return setting
    if isinstance(value, np.ndarray | np.generic):
        return _numpy_outline(value, keys, found.arrays)
    if isinstance(value, list | tuple):
        items = [_outline(item, (*keys, place), found) for place, item in enumerate(value)]
        return ["list" if isinstance(value, list) else "tuple", items]
    if isinstance(value, Mapping):
        pairs = [
            [_key_outline(key, keys), _outline(item, (*keys, key), found)]
            for key, item in value.items()
        ]
        return ["ordered_dict" if isinstance(value, OrderedDict) else "dict", pairs]
    if found.is_in_module:
        fix = _SAVE_THE_STATE
    elif hasattr(value, "state_dict"):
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


def _tensor_outline(tensor: Tensor, keys: _Keys, found: _Found) -> object:
    kind = "parameter" if isinstance(tensor, Parameter) else "tensor"
    return [kind, _stored(as_stored(tensor), keys, found.arrays), tensor.requires_grad]


def _member_outline(value: Module | Tensor, keys: _Keys, found: _Found) -> object:
    """For a module or a tensor in one, which stays one object wherever it appears."""
    if id(value) in found.numbers:
        return ["same", found.numbers[id(value)]]
    number = found.numbers[id(value)] = len(found.numbers)
    if isinstance(value, Tensor):
        return [
            "member",
            number,
            _tensor_outline(value, keys, found),
            value._order,
            value._is_state,
        ]
    if fault := allowed.why_not_saved(type(value)):
        raise TypeError(
            f"save: {_place(keys)} is a {type(value).__name__}, {fault}; {_SAVE_THE_STATE}"
        )
    found.version, was_in_module, found.is_in_module = 2, found.is_in_module, True
    attributes = {name: _outline(item, (*keys, name), found) for name, item in vars(value).items()}
    found.is_in_module = was_in_module
    return ["module", number, allowed.name_of(type(value)), attributes]


def _setting_outline(value: object, keys: _Keys) -> object:
    """For what only a module may hold. Returns `None` for anything else."""
    if isinstance(value, FunctionType) and allowed.is_named(value):
        return ["function", allowed.name_of(value)]
    if isinstance(value, device):
        return ["device", str(value)]
    if isinstance(value, dtypes.dtype):
        return ["dtype", value._name]
    if isinstance(value, Size):
        return ["size", list(value)]
    is_plain = type(value) in (list, tuple, dict, OrderedDict)
    if isinstance(value, list | tuple | Mapping) and not is_plain:
        raise TypeError(
            f"save: {_place(keys)} is a {type(value).__name__}, and would come back as a plain "
            f"container; {_SAVE_THE_STATE}"
        )
    return None


def _key_outline(key: object, keys: _Keys) -> object:
    if isinstance(key, tuple):
        return ["tuple", [_key_outline(part, keys) for part in key]]
    if key is None or type(key) in (bool, int, float, str) or isinstance(key, np.generic):
        return _outline(key, keys, _Found())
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


class _Decoder:
    """Builds the object of an outline. Each array is taken out, so a file cannot multiply one."""

    def __init__(self, arrays: Arrays, place: device, any_module: bool) -> None:
        self._arrays, self._place, self._any_module = arrays, place, any_module
        self._numbered: dict[int, Module | Tensor] = {}

    def value(self, outline: Any) -> Any:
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
                return self._arrays.pop(name)
            case ["tensor" | "parameter" as kind, name, bool(tracked)]:
                return self._tensor(kind, name, tracked, None)
            case ["list" | "tuple" as kind, list(items)]:
                values = [self.value(item) for item in items]
                return values if kind == "list" else tuple(values)
            case ["dict" | "ordered_dict" as kind, list(pairs)]:
                found = {self.value(key): self.value(item) for key, item in pairs}
                return found if kind == "dict" else OrderedDict(found)
        return self._part_of_module(outline)

    def _part_of_module(self, outline: Any) -> Any:
        match outline:
            case ["module", int(number), str(name), dict(attributes)]:
                # Neither `__init__` nor `__setattr__` runs.
                module = object.__new__(allowed.module_class(name, self._any_module))
                self._numbered[number] = module
                vars(module).update({key: self.value(item) for key, item in attributes.items()})
                return module
            case ["member", int(number), [kind, name, bool(tracked)], list(order), bool(is_state)]:
                tensor = self._numbered[number] = self._tensor(kind, name, tracked, order)
                if is_state:
                    tensor._mark_as_state()
                return tensor
            case ["same", int(number)]:
                return self._numbered[number]
            case ["function", str(name)]:
                return allowed.function(name)
            case ["size", list(sizes)]:
                return Size(map(operator.index, sizes))
            case ["device", str(name)]:
                return device(name)
            case ["dtype", str(name)]:
                return dtypes.BY_NAME[name]
        raise ValueError(f"unknown item {str(outline)[:60]}")

    def _tensor(self, kind: str, name: str, tracked: bool, order: list[int] | None) -> Tensor:
        array = self._arrays.pop(name)
        if order is not None and sorted(order) != list(range(array.ndim)):
            raise ValueError(f"{name!r} has an impossible layout")
        try:
            tensor = moved(name, _core.to_tensor(array, order), self._place)
        except ValueError as error:
            raise Unreadable(f"holds {name!r}, which no tensor can: {error}") from None
        if is_byte_mask(array):
            marked(tensor)
        return Parameter(tensor, tracked) if kind == "parameter" else tensor.requires_grad_(tracked)


def decode(outline: Any, arrays: Arrays, place: device, any_module: bool) -> Any:
    """Returns the object of an outline. `any_module` is as in `allowed.module_class`."""
    try:
        return _Decoder(arrays, place, any_module).value(outline)
    except _core.DeviceError:
        raise
    except (TypeError, ValueError, LookupError, RuntimeError, struct.error) as error:
        raise damaged(f"its structure makes no sense ({error!r})") from None


def moved(name: str, tensor: Tensor, place: device) -> Tensor:
    """Returns a loaded tensor on the device that `map_location` names."""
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
