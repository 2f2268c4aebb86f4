"""The bytes of a checkpoint: a safetensors file whose metadata has a version and checksums."""

import json
import zlib
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import other_kinds

Arrays: TypeAlias = dict[str, NDArray[Any]]

# The newest format. A file is written in the oldest that holds it.
FORMAT_VERSION = 2
METADATA = "__metadata__"
# By NumPy's names.
DTYPE_CODES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
}
_DTYPE_NAMES = {code: name for name, code in DTYPE_CODES.items()} | {"BF16": "bfloat16"}

# Any one of the four keys marks a file as ours, so damage to one cannot turn the checks off.
_KEYS = _VERSION, _HEADER_SUM, _DATA_SUMS, _STRUCTURE = tuple(
    f"replaygrad.{name}" for name in ("version", "header_crc32", "data_crc32", "structure")
)
_BLANK_SUM = "00000000"
# Readers of safetensors refuse a longer header.
_MAX_HEADER_BYTES = 100_000_000

_RESTORE = "restore it from a copy, or save it again"


class Unreadable(Exception):
    """A file cannot be loaded. The message continues a sentence that starts with its name."""


def damaged(cause: object) -> Unreadable:
    """Returns the error for a file that contradicts itself."""
    return Unreadable(f"is damaged: {cause}; {_RESTORE}")


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"), allow_nan=False)


def _checksum(data: bytes | memoryview) -> str:
    return f"{zlib.crc32(data):08x}"


def _with_header_sum(start: bytes, old: str, new: str) -> bytes:
    old_field, new_field = (_compact({_HEADER_SUM: value})[1:-1].encode() for value in (old, new))
    return start.replace(old_field, new_field, 1)


def _raw(array: NDArray[Any]) -> memoryview:
    flat = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1)
    return flat.view(np.uint8).data


def pack(outline: object, arrays: Arrays, version: int = 1) -> list[bytes | memoryview]:
    """Returns the pieces of a file.

    The safetensors package does not write it, because the checksum covers the header's very bytes,
    which that package orders anew on each run.
    """
    # Wide elements go first, so that every array is aligned.
    data = {name: _raw(arrays[name]) for name in sorted(arrays, key=lambda n: -arrays[n].itemsize)}
    entries, end = {}, 0
    for name, raw in data.items():
        entries[name] = {
            "dtype": DTYPE_CODES[arrays[name].dtype.name],
            "shape": arrays[name].shape,
            "data_offsets": [end, end + len(raw)],
        }
        end += len(raw)
    metadata = {
        # Tells other programs that weights are laid out as PyTorch's.
        "format": "pt",
        _VERSION: str(version),
        _HEADER_SUM: _BLANK_SUM,
        _DATA_SUMS: _compact({name: _checksum(raw) for name, raw in data.items()}),
        _STRUCTURE: _compact(outline),
    }
    header = _compact({METADATA: metadata, **entries}).encode()
    header += b" " * (-len(header) % 8)
    if len(header) > _MAX_HEADER_BYTES:
        raise ValueError(
            f"save: the names, numbers and strings take {len(header):,} bytes, and a file has room "
            f"for {_MAX_HEADER_BYTES:,}; put long lists of numbers in arrays"
        )
    start = len(header).to_bytes(8, "little") + header
    return [_with_header_sum(start, _BLANK_SUM, _checksum(start)), *data.values()]


def unpack(content: bytes) -> tuple[Any, Arrays]:
    """Returns the outline and the arrays of a file. That of a foreign file is a flat dict."""
    start, header = _read_header(content)
    metadata = header.pop(METADATA, None) or {}
    is_ours = isinstance(metadata, dict) and any(key in metadata for key in _KEYS)
    if is_ours:
        _check_header(start, metadata)
    stored = _read_data(content, len(start), header)
    if is_ours:
        outline, sums = (_parsed(metadata[key]) for key in (_STRUCTURE, _DATA_SUMS))
        for name, entry in stored.items():
            if not isinstance(sums, dict) or sums.get(name) != _checksum(entry["data"]):
                raise damaged(f"the data of {name!r} does not match its checksum")
    else:
        outline = ["dict", [[name, ["tensor", name, False]] for name in header]]
    return outline, {name: _array(name, entry) for name, entry in stored.items()}


def _parsed(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise damaged("its header is not valid JSON") from None


def _read_header(content: bytes) -> tuple[bytes, dict[str, Any]]:
    """Returns the bytes before the data, and the header in them."""
    end = 8 + int.from_bytes(content[:8], "little")
    fits = end <= min(len(content), 8 + _MAX_HEADER_BYTES)
    if not fits and len(content) <= _MAX_HEADER_BYTES and (kind := other_kinds.as_json(content)):
        raise Unreadable(f"is {kind}")
    if len(content) <= 8 and not content.startswith(b"\x80"):
        raise Unreadable(f"is cut short: it has only {len(content)} bytes; {_RESTORE}")
    if not fits and content[8:9] == b"{":
        raise Unreadable(
            f"is cut short or damaged: it has {len(content):,} bytes, but says that its header "
            f"takes {end:,}; {_RESTORE}"
        )
    if not fits:
        # Only now, since the length of a sound header can start with the same bytes.
        kind = other_kinds.by_signature(content)
        raise Unreadable(f"is {kind or 'not a safetensors file, or is damaged at its start'}")
    header = _parsed(content[8:end])
    if not isinstance(header, dict):
        raise damaged("its header is not a JSON object")
    return content[:end], header


def _check_header(start: bytes, metadata: dict[str, Any]) -> None:
    version, expected = metadata.get(_VERSION), str(metadata.get(_HEADER_SUM))
    is_sound = _checksum(_with_header_sum(start, expected, _BLANK_SUM)) == expected
    is_known = version in [str(number) for number in range(1, FORMAT_VERSION + 1)]
    if not is_known and isinstance(version, str) and version.isdecimal():
        raise Unreadable(
            f"{'is' if is_sound else 'is damaged, or is'} in format {version}, and this replaygrad "
            f"reads formats up to {FORMAT_VERSION}; upgrade it to load files from a newer one"
        )
    if not is_sound:
        raise Unreadable(
            f"is damaged: its header does not match its checksum; {_RESTORE}. A program that "
            "rewrites the file must leave out its metadata"
        )
    if not is_known or not all(isinstance(metadata.get(k), str) for k in _KEYS):
        raise damaged("its metadata is incomplete")


def _read_data(content: bytes, start: int, header: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns the dtype, shape and data of each entry, which safetensors checks against the size
    of the file before it allocates."""
    import safetensors

    # Some releases give it no types.
    deserialize: Any = safetensors.deserialize

    try:
        return dict(deserialize(content))
    except safetensors.SafetensorError as error:
        try:
            size = start + max((int(e["data_offsets"][1]) for e in header.values()), default=0)
        except (TypeError, ValueError, LookupError, OverflowError):
            size = len(content)
        if size == len(content):
            raise damaged(f"its header is not that of a safetensors file ({error})") from None
        fault = "is cut short" if len(content) < size else "is damaged"
        raise Unreadable(
            f"{fault}: it has {len(content):,} bytes, and should have {size:,}; {_RESTORE}"
        ) from None


def elements(data: bytes | memoryview, dtype: str, order: Literal["<", ">"] = "<") -> NDArray[Any]:
    """Returns the vector in some bytes, in native byte order. bfloat16 widens to float32."""
    if dtype == "bfloat16":
        # It is the upper half of a float32.
        return (np.frombuffer(data, f"{order}u2").astype(np.uint32) << 16).view(np.float32)
    if dtype == "bool":
        return np.frombuffer(data, np.uint8).astype(bool)
    return np.frombuffer(data, np.dtype(dtype).newbyteorder(order)).astype(dtype, copy=False)


def _array(name: str, entry: dict[str, Any]) -> NDArray[Any]:
    code, data = entry["dtype"], entry["data"]
    if code not in _DTYPE_NAMES:
        raise Unreadable(f"holds {name!r} as {code}, which is not supported; save it as float32")
    flat = elements(data, _DTYPE_NAMES[code])
    try:
        return flat.reshape(entry["shape"])
    except ValueError as error:
        raise damaged(f"{name!r} has an impossible shape ({error})") from None
