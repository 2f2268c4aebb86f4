"""All that a pickle from `torch.save` may name, and what is built in the place of each call.

No message shows a value from the file but a string, since a small file can describe one whose text
is endless.
"""

from collections import Counter, OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._base import dtypes
from ..._base.devices import CPU, device
from ..._base.shapes import Size
from ..._tensors.byte_masks import marked
from ..._tensors.tensor import Tensor
from ...nn import Parameter
from ..container import Unreadable, damaged, elements
from ..structure import moved
from .limits import Allowance, Keys
from .views import Memory

_STORAGE_DTYPES = {
    **{"Float": "float32", "Double": "float64", "Half": "float16", "BFloat16": "bfloat16"},
    **{"Long": "int64", "Int": "int32", "Short": "int16", "Char": "int8", "Byte": "uint8"},
    "Bool": "bool",
}
_STORAGES = {
    **{f"torch.{name}Storage": kind for name, kind in _STORAGE_DTYPES.items()},
    **{f"torch.cuda.{name}Storage": kind for name, kind in _STORAGE_DTYPES.items()},
    "torch.storage.UntypedStorage": "uint8",
}
_TENSORS = {f"torch._utils._rebuild_tensor{suffix}" for suffix in ("", "_v2", "_v3")}
_PARAMETERS = {f"torch._utils._rebuild_parameter{suffix}" for suffix in ("", "_with_state")}
_NAMES = {
    *_STORAGES,
    *_TENSORS,
    *_PARAMETERS,
    *("torch._tensor._rebuild_from_type_v2", "torch.Tensor", "torch.Size", "torch.device"),
    *("collections.OrderedDict", "collections.Counter", "_codecs.encode"),
    *("builtins.set", "builtins.frozenset", "builtins.bytes", "builtins.bytearray"),
}

# An instruction takes a byte, and real files come to under one step for each.
_STEPS_PER_BYTE, _FREE_STEPS = 4, 10_000
# About as many instructions take the time that making a tensor does.
_STEPS_PER_TENSOR = 40
# For the elements of views that cannot share their storage.
_COPIES_PER_BYTE, _FREE_COPIES = 16, 1 << 20
_MOST_DIMS = 32


@dataclass(frozen=True)
class Name:
    """A class or a function that a pickle may name. The real one is never looked up."""

    text: str


@dataclass(frozen=True)
class Storage:
    """A pickle's reference to the bytes of a storage."""

    key: str
    dtype: dtypes.dtype
    length: int

    @property
    def size(self) -> int:
        """The number of bytes."""
        return self.length * self.dtype.itemsize


def _refusal(what: str) -> Unreadable:
    return Unreadable(
        f"holds {what}, and only tensors and plain containers are read from a file of torch.save, "
        "so that it cannot run code. If you trust the file, load it with PyTorch, and save it "
        "with a state_dict() for each module, and numbers, lists or dicts for other objects"
    )


def _are_counts(*numbers: object) -> bool:
    return all(type(number) is int and 0 <= number < 1 << 63 for number in numbers)


class PickleBuilder:
    """Makes the values of one file of `size` bytes. `data` gives the bytes of a storage. Without
    it the storages are only listed, and each tensor is `None`."""

    def __init__(
        self,
        size: int,
        place: device,
        data: Callable[[Storage], bytes | memoryview] | None,
        is_big_endian: bool = False,
    ) -> None:
        self.steps = Allowance(
            _STEPS_PER_BYTE * size + _FREE_STEPS,
            "repeats its parts so often that it would load to far more than its own size",
        )
        self.keys = Keys(self.steps)
        self.storages: dict[str, Storage] = {}
        self.tensors: list[Tensor] = []
        self._copies = Allowance(
            _COPIES_PER_BYTE * size + _FREE_COPIES,
            "has views whose copies would be far larger than the file; save a clone() of each",
        )
        self._place, self._data, self._is_big_endian = place, data, is_big_endian
        self._memories: dict[tuple[str, dtypes.dtype], Memory] = {}

    def find(self, module: object, name: object) -> Name | dtypes.dtype:
        """Returns what stands for a global, or refuses it."""
        if type(module) is not str or type(name) is not str:
            raise damaged("its pickle has a name that is not a string")
        if module == "torch" and name in dtypes.BY_NAME:
            return dtypes.BY_NAME[name]
        text = f"{'builtins' if module == '__builtin__' else module[:100]}.{name[:100]}"
        if text not in _NAMES:
            raise _refusal(repr(text))
        return Name(text)

    def storage(self, reference: object) -> Storage:
        """Returns the storage of a persistent id. The device that it names is passed over."""
        match reference:
            case ("storage", Name(text), str(key), str(), int(length), *view) if (
                text in _STORAGES and _are_counts(length) and len(key) < 100
            ):
                if view not in ([], [None]):
                    raise _refusal("a view of a storage, as PyTorch wrote before 0.4")
                storage = Storage(key, dtypes.BY_NAME[_STORAGES[text]], length)
                if self.storages.setdefault(key, storage).size != storage.size:
                    raise damaged("it gives a storage two lengths")
                return storage
        raise damaged("its pickle refers to something that is not a storage")

    def call(self, function: object, args: object) -> Any:
        """Returns what stands for the result of a call."""
        if type(function) is not Name or type(args) is not tuple:
            raise damaged("its pickle calls something that is not a function")
        sized = (x for x in args if isinstance(x, list | tuple | dict | str | bytes))
        self.steps.spend(len(args) + sum(map(len, sized)))
        name = function.text
        match name, args:
            case "torch._tensor._rebuild_from_type_v2", (
                Name(inner),
                Name("torch.Tensor"),
                rest,
                _,
            ) if inner in _TENSORS:
                return self.call(Name(inner), rest)
            case "collections.OrderedDict", ():
                return OrderedDict()
            case "collections.OrderedDict", (list(pairs),):
                return OrderedDict(
                    (self.keys.checked(key), value) for key, value in map(_pair, pairs)
                )
            case "collections.Counter", (dict(counts),):
                return Counter({self.keys.checked(key): count for key, count in counts.items()})
            case "builtins.set" | "builtins.frozenset", (list(items),):
                return (set if name == "builtins.set" else frozenset)(map(self.keys.checked, items))
            case "_codecs.encode", (str(text), "latin1"):
                return text.encode("latin-1")
            case "builtins.bytes" | "builtins.bytearray", () | (bytes(),):
                return (bytes if name == "builtins.bytes" else bytearray)(*args)
            case "torch.Size", (tuple(sizes),) if all(type(size) is int for size in sizes):
                return Size(sizes)
            case "torch.device", (str(),) | (str(), int()):
                return device(*args)
        if name not in _TENSORS and name not in _PARAMETERS:
            raise _wrong_arguments(name)
        self.steps.spend(_STEPS_PER_TENSOR)
        if self._data is None:
            return None
        self.tensors.append(
            self._tensor(name, args) if name in _TENSORS else _parameter(name, args)
        )
        return self.tensors[-1]

    def _tensor(self, name: str, args: tuple[Any, ...]) -> Tensor:
        match args:
            case (Storage() as storage, offset, tuple(shape), tuple(strides), *rest) if len(
                shape
            ) == len(strides) <= _MOST_DIMS and _are_counts(offset, *shape, *strides):
                pass
            case _:
                raise _wrong_arguments(name)
        kind: object = storage.dtype
        if name.endswith("_v3"):
            kind = rest.pop(2) if rest[2:] else None
        # Then come `requires_grad`, the hooks, which are never saved, and lazy negation or
        # conjugation.
        if (
            not isinstance(kind, dtypes.dtype)
            or len(rest) > 3
            or (rest and type(rest[0]) is not bool)
        ):
            raise _wrong_arguments(name)
        if rest[2:] and rest[2]:
            raise _refusal("a tensor that is lazily negated")
        memory = self._memory(storage, kind)
        tensor = memory.view(offset, shape, strides)
        if self._place != CPU:
            self._copies.spend(tensor.numel())
        tensor = moved(f"data/{storage.key}", tensor, self._place).requires_grad_(any(rest[:1]))
        return marked(tensor) if memory.is_byte_mask else tensor

    def _memory(self, storage: Storage, kind: dtypes.dtype) -> Memory:
        if (storage.key, kind) not in self._memories:
            assert self._data is not None
            data = self._data(storage)
            if len(data) != storage.size:
                raise damaged(
                    f"storage {storage.key!r} has {len(data):,} bytes, and should have "
                    f"{storage.size:,}"
                )
            flat = elements(data, kind._name, ">" if self._is_big_endian else "<")
            if kind is dtypes.uint64 and flat.size and flat.max() >= 1 << 63:
                raise Unreadable(f"holds the uint64 value {flat.max()}, which does not fit int64")
            self._memories[storage.key, kind] = Memory(flat, self._copies)
        return self._memories[storage.key, kind]

    def checked(self, result: Any) -> Any:
        """Returns a pickle's result, unless it holds a name or a storage by itself."""
        seen, waiting = set(), [result]
        while waiting:
            value = waiting.pop()
            if isinstance(value, Name | Storage):
                raise _refusal(repr(value.text) if isinstance(value, Name) else "a bare storage")
            if isinstance(value, list | tuple | dict) and id(value) not in seen:
                seen.add(id(value))
                waiting += value.values() if isinstance(value, dict) else value
        return result


def _wrong_arguments(name: str) -> Unreadable:
    return damaged(f"its pickle calls {name} with impossible arguments")


def _pair(item: object) -> tuple[Any, Any]:
    if not isinstance(item, list | tuple) or len(item) != 2:
        raise _wrong_arguments("collections.OrderedDict")
    return item[0], item[1]


def _parameter(name: str, args: tuple[Any, ...]) -> Parameter:
    match args:
        case (Tensor() as data, bool(tracked), *_):
            return Parameter(data, tracked)
    raise _wrong_arguments(name)
