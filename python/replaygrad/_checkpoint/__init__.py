"""`save` and `load`. docs/checkpoints.md defines the format."""

import errno
import functools
import io
import os
from collections.abc import Callable, Mapping
from typing import IO, Any, ParamSpec, TypeAlias, TypeVar

from .._base.devices import CPU, DeviceLike, device, resolve_device
from .._base.publishing import publish
from .._base.pytree import flatten
from .._tensors.ops.conversion import placed
from .._tensors.ops.creation import empty
from .._tensors.tensor import is_tensor
from . import atomic, container, pytorch, shards, structure

Path: TypeAlias = str | os.PathLike[str]
Location: TypeAlias = DeviceLike | Mapping[Any, DeviceLike] | Callable[[Any, str], Any] | None

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _takes_f(function: Callable[_P, _T]) -> Callable[_P, _T]:
    """Lets `path` be passed under PyTorch's name for it."""

    @functools.wraps(function)
    def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
        if "f" in kwargs and "path" not in kwargs:
            kwargs["path"] = kwargs.pop("f")
        return function(*args, **kwargs)

    return call


def _checked_path(op: str, path: Any, usage: str) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        raise TypeError(
            f"{op}: the path must be a string, a Path or a binary file, not "
            f"{type(path).__name__}; call {usage}"
        )
    return os.fsdecode(path)


def _write_whole(file: IO[bytes], piece: memoryview) -> None:
    if not isinstance(file, io.RawIOBase):
        file.write(piece)
        return
    # An unbuffered file may take a part and say so, as it does just before a disk is full.
    while piece:
        count = file.write(piece)
        if not count:
            raise OSError(errno.EAGAIN, "save: the file takes no more bytes; pass a blocking one")
        piece = piece[count:]


@_takes_f
def save(obj: object, path: Path | IO[bytes]) -> None:
    """Writes nested dicts, lists and tuples of tensors, arrays, numbers, strings, bools and `None`
    to a safetensors file. Those of a flat state dict lie under their own keys. A module is saved
    as the name of its class and its attributes.

    A file at `path` is replaced only once the new one is whole on the disk. An open binary file is
    written as it stands.
    """
    name = None if hasattr(path, "write") else _checked_path("save", path, "save(obj, path)")
    pieces = container.pack(*structure.encode(obj))
    if name is not None:
        atomic.write("save", name, pieces)
    elif not isinstance(path, str | os.PathLike):
        for piece in pieces:
            _write_whole(path, memoryview(piece))


def _destination(map_location: Location) -> device:
    if callable(map_location):
        result = map_location(placed(empty(0), CPU), "cpu")
        return CPU if result is None else resolve_device(getattr(result, "device", result))
    if not isinstance(map_location, Mapping):
        return resolve_device(map_location)
    places = set(map(resolve_device, map_location.values())) or {CPU}
    if len(places) > 1:
        raise ValueError("load puts all tensors on one device; pass that as map_location")
    return places.pop()


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def _loaded(
    name: str, read: Callable[[], bytes], place: device, any_module: bool, folder: str | None
) -> Any:
    """Returns the object in a file. It may be an index only if the `folder` of shards is known."""
    content = read()
    if isinstance(content, str):
        raise TypeError(f"load: {name} is open as text; open it with mode 'rb'")

    def load_shard(path: str) -> Any:
        return _loaded(path, lambda: _read(path), place, False, None)

    try:
        if folder is not None and (files := shards.weight_map(content)) is not None:
            return shards.merged(files, folder, load_shard)
        if (found := pytorch.read(content, place)) is not None:
            loaded, leaves = found
        else:
            outline, arrays = container.unpack(content)
            del content
            loaded, leaves = structure.decode(outline, arrays, place, any_module), []
            flatten(loaded, leaves)
    except container.Unreadable as error:
        raise ValueError(f"load: {name} {error}") from None
    # So that `load_state_dict` can name the file if the tensors do not fit.
    for tensor in filter(is_tensor, leaves):
        vars(tensor)["_file"] = name
    return loaded


@_takes_f
def load(
    path: Path | IO[bytes],
    map_location: Location = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
) -> Any:
    """Returns what `save` wrote, the tensors and plain containers that `torch.save` wrote, or the
    tensors of any other safetensors file, or of the shards that a JSON index lists, as a dict.

    Tensors go to `map_location`, by default the CPU, wherever they were when they were saved. Two
    kinds that the GPU cannot hold stay on the CPU: a 0-d float64, such as an optimizer's count of
    steps, and a random state past 32 bits. Any other that it cannot hold raises `DeviceError`. A
    function or a dict in its place names one device for all of them.

    A file that is damaged, or of another kind, raises `ValueError`. No file can run code. A module
    of a class of yours loads if `serialization.safe_globals` lists the class, or with
    `weights_only=False`. `mmap` is a hint.
    """
    place, any_module = _destination(map_location), weights_only is False
    if hasattr(path, "read"):
        own = getattr(path, "name", None)
        folder = os.path.dirname(own) if isinstance(own, str) else None
        return _loaded(
            "the file" if own is None else str(own), path.read, place, any_module, folder
        )
    name = _checked_path("load", path, "load(path)")
    if os.path.isdir(name):
        message = "load: this is a folder; name a file in it, which for shards is the .index.json"
        raise IsADirectoryError(errno.EISDIR, message, name)
    return _loaded(name, lambda: _read(name), place, any_module, os.path.dirname(name))


publish("replaygrad", load, save)
