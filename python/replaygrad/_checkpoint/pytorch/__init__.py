"""The files of `torch.save`: a pickle of the object, and the bytes of each storage beside it."""

import io
import struct
import zipfile
import zlib
from typing import Any

from ... import _core
from ..._base.devices import device
from ..._tensors.tensor import Tensor
from ..container import Unreadable, damaged
from .builders import PickleBuilder, Storage
from .limits import Allowance
from .unpickler import unpickle

# The first pickle of a file in the format before PyTorch 1.6 is this number, and the next its
# version.
_MAGIC, _LEGACY_VERSION = 0x1950A86A20F9469CFC6C, 1001
# PyTorch does not compress, but reads an archive that has been zipped anew. Weights shrink little.
_MOST_INFLATION, _FREE_BYTES = 16, 1 << 24
# What a zip archive, a pickle or the engine raises for nonsense.
_NONSENSE = (
    *(ValueError, TypeError, LookupError, ArithmeticError, EOFError, OSError, RuntimeError),
    *(struct.error, zlib.error, zipfile.BadZipFile),
)


def read(content: bytes, place: device) -> tuple[Any, list[Tensor]] | None:
    """Returns the object in a file and all its tensors, or `None` if the file is of another
    kind."""
    # The length of a safetensors header can start with the same bytes. A brace follows that.
    if content[8:9] == b"{":
        return None
    try:
        if content.startswith(b"PK\x03\x04"):
            return _read_archive(content, place)
        if content.startswith(b"\x80") and _MAGIC.to_bytes(10, "little") in content[:32]:
            return _read_legacy(content, place)
    except _core.DeviceError:
        raise
    except _NONSENSE as error:
        raise damaged(str(error)[:200] or "it ends too early") from None
    return None


def _read_archive(content: bytes, place: device) -> tuple[Any, list[Tensor]] | None:
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
    except zipfile.BadZipFile:
        return None
    # All entries lie in one folder, whose name is that of the file when it was saved.
    entries = {entry.filename.partition("/")[2]: entry for entry in archive.infolist()}
    if "data.pkl" not in entries or "constants.pkl" in entries:
        return None
    unpacked = Allowance(
        _MOST_INFLATION * len(content) + _FREE_BYTES,
        "unpacks to far more than its own size; if you trust it, zip it again without compression",
    )

    def record(name: str) -> bytes:
        if name not in entries:
            raise damaged(f"it lacks the entry {name[:40]!r}")
        entry = entries[name]
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise damaged(f"{name!r} is compressed in a way that PyTorch does not read")
        unpacked.spend(entry.file_size)
        if entry.CRC == 0:
            # PyTorch can be told to leave the checksums out.
            entry.CRC = None  # type: ignore[assignment]
        with archive.open(entry) as file:
            # Without a size, it would inflate all that there is before it compares.
            return file.read(entry.file_size)

    order = record("byteorder") if "byteorder" in entries else b"little"
    if order not in (b"little", b"big"):
        raise damaged("its byte order is neither little nor big")
    pickled = record("data.pkl")
    builder = PickleBuilder(
        len(content), place, lambda storage: record(f"data/{storage.key}"), order == b"big"
    )
    return builder.checked(unpickle(io.BytesIO(pickled), builder)), builder.tensors


def _read_legacy(content: bytes, place: device) -> tuple[Any, list[Tensor]]:
    """Five pickles come first: the magic number, the version, the machine, the object, and the keys
    of the storages. Then comes each storage, after its count of elements."""
    file, survey = io.BytesIO(content), PickleBuilder(len(content), place, None)
    _, version, _ = (unpickle(file, survey) for _ in range(3))
    if type(version) is not int or version != _LEGACY_VERSION:
        raise Unreadable(
            "is in an unknown format of torch.save; save it again with a newer PyTorch"
        )
    start = file.tell()
    # Only the object says how wide the elements of each storage are, so it is read twice.
    unpickle(file, survey)
    keys, spans = unpickle(file, survey), {}
    if type(keys) is not list or not all(type(key) is str for key in keys):
        raise damaged("its list of storages is not one")
    end = file.tell()
    for key in keys:
        if key not in survey.storages:
            raise damaged("it lists a storage that nothing uses")
        storage = survey.storages[key]
        first, end = end + 8, end + 8 + storage.size
        if end > len(content):
            raise damaged(f"it has {len(content):,} bytes, and should have at least {end:,}")
        if int.from_bytes(content[first - 8 : first], "little") != storage.length:
            raise damaged("it gives a storage two lengths")
        spans[key] = memoryview(content)[first:end]

    def data(storage: Storage) -> memoryview:
        if storage.key not in spans:
            raise damaged("it lacks the data of a storage")
        return spans[storage.key]

    file.seek(start)
    builder = PickleBuilder(len(content), place, data)
    return builder.checked(unpickle(file, builder)), builder.tensors
