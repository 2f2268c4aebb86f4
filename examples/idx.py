"""Reads MNIST and Fashion-MNIST from a folder of IDX files, gzipped or not.

An IDX file is a big-endian header (two zero bytes, an element type, a number of dimensions, and
32 bits for the length of each) followed by the elements in row-major order.
"""

import gzip
import io
import math
import struct
import zlib
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

IMAGE_SHAPE = (28, 28)
CLASSES = 10

_GZIP_MAGIC = b"\x1f\x8b"
_UNSIGNED_BYTE = 0x08
_CHUNK_BYTES = 1 << 20


class IdxError(Exception):
    """A file is missing or damaged. The message is one line: the path, then the cause."""

    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"{path}: {cause}")


def read_split(
    folder: Path, split: Literal["train", "t10k"]
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Returns the images, (N, 28, 28), and the labels, (N,), of the training or the test set."""
    images_path = _find(folder, f"{split}-images", "idx3-ubyte")
    labels_path = _find(folder, f"{split}-labels", "idx1-ubyte")
    images = read_array(images_path, IMAGE_SHAPE)
    labels = read_array(labels_path, ())
    if len(images) != len(labels):
        raise IdxError(
            labels_path,
            f"count mismatch: {len(labels)} labels for the {len(images)} images "
            f"of {images_path.name}",
        )
    if labels.max() >= CLASSES:
        first = np.argmax(labels >= CLASSES)
        raise IdxError(
            labels_path,
            f"label out of range: {labels[first]} at index {first}, expected 0 to {CLASSES - 1}",
        )
    return images, labels


def read_array(path: Path, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    """Returns the bytes of one IDX file, with shape (N, *item_shape) and N at least 1."""
    try:
        with path.open("rb") as file:
            # Browsers unpack downloads without renaming them, so the suffix proves nothing.
            if file.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                with gzip.GzipFile(fileobj=file) as unpacked:
                    return _parse(unpacked, path, item_shape)
            return _parse(file, path, item_shape)
    except EOFError as error:
        raise IdxError(path, "truncated: the gzip stream ends early") from error
    except (gzip.BadGzipFile, zlib.error) as error:
        raise IdxError(path, f"bad gzip data: {error}") from error
    except OSError as error:
        raise IdxError(path, f"cannot be read: {error.strerror}") from error


def _find(folder: Path, stem: str, kind: str) -> Path:
    names = [f"{stem}{joint}{kind}{suffix}" for joint in "-." for suffix in ("", ".gz")]
    try:
        if not folder.is_dir():
            raise IdxError(folder, "not a folder" if folder.exists() else "no such folder")
        for name in names:
            if (folder / name).is_file():
                return folder / name
    except OSError as error:
        raise IdxError(folder, f"cannot be read: {error.strerror}") from error
    raise IdxError(folder / names[0], f"missing (also tried {', '.join(names[1:])})")


def _parse(stream: io.BufferedIOBase, path: Path, item_shape: tuple[int, ...]) -> NDArray[np.uint8]:
    dimensions = 1 + len(item_shape)
    expected = bytes([0, 0, _UNSIGNED_BYTE, dimensions])
    magic = _read_exactly(stream, len(expected), path, "magic number")
    if magic != expected:
        raise IdxError(path, f"bad magic number 0x{magic.hex()}, expected 0x{expected.hex()}")

    shape = struct.unpack(f">{dimensions}I", _read_exactly(stream, 4 * dimensions, path, "shape"))
    if shape[1:] != item_shape:
        raise IdxError(path, f"wrong image size {shape[1:]}, expected {item_shape}")
    if shape[0] == 0:
        raise IdxError(path, "empty: the header counts no items")

    data = _read_exactly(stream, math.prod(shape), path, "data")
    # Reading to the end also makes gzip verify its checksum.
    if stream.read(1):
        raise IdxError(path, f"trailing bytes after the {shape[0]} items that the header counts")
    return np.frombuffer(data, dtype=np.uint8).reshape(shape)


def _read_exactly(stream: io.BufferedIOBase, size: int, path: Path, part: str) -> bytearray:
    # In chunks, so that memory follows what the file holds and not what its header claims.
    data = bytearray()
    while len(data) < size:
        chunk = stream.read(min(size - len(data), _CHUNK_BYTES))
        if not chunk:
            raise IdxError(path, f"truncated: {len(data)} of the {size} bytes of its {part}")
        data += chunk
    return data
