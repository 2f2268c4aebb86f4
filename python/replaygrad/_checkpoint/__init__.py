"""`save` and `load`. docs/checkpoints.md defines the format."""

import errno
import io
import os
from typing import IO, Any, TypeAlias

from .._base.devices import DeviceLike, resolve_device
from .._base.publishing import publish
from .._base.pytree import flatten
from .._tensors.tensor import is_tensor
from . import atomic, container, structure

Path: TypeAlias = str | os.PathLike[str]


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


def save(obj: object, path: Path | IO[bytes]) -> None:
    """Writes nested dicts, lists and tuples of tensors, arrays, numbers, strings, bools and `None`
    to a safetensors file. Those of a flat state dict lie under their own keys.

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


def load(
    path: Path | IO[bytes],
    map_location: DeviceLike | None = None,
    *,
    weights_only: bool | None = None,
) -> Any:
    """Returns what `save` wrote, or the tensors of any other safetensors file as a dict.

    Tensors go to `map_location`, by default the CPU, wherever they were when they were saved. Two
    kinds that the GPU cannot hold stay on the CPU: a 0-d float64, such as an optimizer's count of
    steps, and a random state past 32 bits. Any other that it cannot hold raises `DeviceError`.

    A file that is damaged, or of another kind, raises `ValueError`. No file can run code, so
    `weights_only` changes nothing.
    """
    place = resolve_device(map_location)
    if hasattr(path, "read"):
        name, content = str(getattr(path, "name", "the file")), path.read()
        if isinstance(content, str):
            raise TypeError(f"load: {name} is open as text; open it with mode 'rb'")
    else:
        name = _checked_path("load", path, "load(path)")
        with open(name, "rb") as file:
            content = file.read()
    try:
        outline, arrays = container.unpack(content)
        del content
        loaded = structure.decode(outline, arrays, place)
    except container.Unreadable as error:
        raise ValueError(f"load: {name} {error}") from None
    # So that `load_state_dict` can name the file if the tensors do not fit.
    leaves: list[Any] = []
    flatten(loaded, leaves)
    for tensor in filter(is_tensor, leaves):
        vars(tensor)["_file"] = name
    return loaded


publish("replaygrad", load, save)
