"""The examples' IDX reader returns what was written, or names the damaged file and the cause."""

import gzip
import struct
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))

import idx

IMAGES_NAME = "train-images-idx3-ubyte"
LABELS_NAME = "train-labels-idx1-ubyte"
IMAGES = np.random.default_rng(0).integers(256, size=(5, 28, 28), dtype=np.uint8)
LABELS = np.array([3, 0, 9, 1, 7], dtype=np.uint8)


def header(*shape: int, element_type: int = 0x08) -> bytes:
    return struct.pack(f">HBB{len(shape)}I", 0, element_type, len(shape), *shape)


def flip_byte(data: bytes, index: int) -> bytes:
    changed = bytearray(data)
    changed[index] ^= 0xFF
    return bytes(changed)


IMAGES_FILE = header(*IMAGES.shape) + IMAGES.tobytes()
LABELS_FILE = header(*LABELS.shape) + LABELS.tobytes()
GZIPPED_IMAGES = gzip.compress(IMAGES_FILE)

DAMAGED_CONTENTS = {
    "no bytes": (IMAGES_NAME, b"", "truncated"),
    "cut in the header": (IMAGES_NAME, IMAGES_FILE[:10], "truncated"),
    "cut in the images": (IMAGES_NAME, IMAGES_FILE[:-1], "truncated"),
    "cut in the labels": (LABELS_NAME, LABELS_FILE[:-1], "truncated"),
    "a web page": (IMAGES_NAME, b"<html>Not found</html>", "bad magic"),
    "labels for images": (IMAGES_NAME, LABELS_FILE, "bad magic"),
    "images for labels": (LABELS_NAME, IMAGES_FILE, "bad magic"),
    "floats": (LABELS_NAME, header(5, element_type=0x0D) + bytes(20), "bad magic"),
    "an extra byte": (IMAGES_NAME, IMAGES_FILE + b"\0", "trailing bytes"),
    "too few labels": (LABELS_NAME, header(4) + bytes(4), "count mismatch: 4 labels for the 5"),
    "label 10": (LABELS_NAME, LABELS_FILE[:-1] + b"\x0a", "label out of range: 10 at index 4"),
    "other images": (IMAGES_NAME, header(5, 14, 56) + IMAGES.tobytes(), "wrong image size"),
    "no images": (IMAGES_NAME, header(0, 28, 28), "empty"),
}

DAMAGED_GZIP = {
    "cut in the stream": (GZIPPED_IMAGES[:100], "truncated"),
    "cut in the trailer": (GZIPPED_IMAGES[:-1], "truncated"),
    "unknown method": (flip_byte(GZIPPED_IMAGES, 2), "bad gzip"),
    "invalid block": (GZIPPED_IMAGES[:10] + b"\xff" * 20, "bad gzip"),
    "wrong checksum": (flip_byte(GZIPPED_IMAGES, -8), "bad gzip"),
    "junk after the stream": (GZIPPED_IMAGES + b"junk", "bad gzip"),
}

plain_and_gzipped = pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])


@pytest.fixture
def folder(tmp_path: Path) -> Path:
    (tmp_path / IMAGES_NAME).write_bytes(IMAGES_FILE)
    (tmp_path / LABELS_NAME).write_bytes(LABELS_FILE)
    return tmp_path


def assert_refused(folder: Path, culprit: Path, cause: str) -> None:
    with pytest.raises(idx.IdxError) as caught:
        idx.read_split(folder, "train")
    assert str(caught.value).startswith(f"{culprit}: {cause}")
    assert "\n" not in str(caught.value)


@plain_and_gzipped
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("joint", ["-", "."])
def test_reads_every_spelling_whatever_the_suffix_claims(tmp_path, joint, suffix, pack):
    (tmp_path / f"t10k-images{joint}idx3-ubyte{suffix}").write_bytes(pack(IMAGES_FILE))
    (tmp_path / f"t10k-labels{joint}idx1-ubyte{suffix}").write_bytes(pack(LABELS_FILE))
    images, labels = idx.read_split(tmp_path, "t10k")
    np.testing.assert_array_equal(images, IMAGES, strict=True)
    np.testing.assert_array_equal(labels, LABELS, strict=True)


@plain_and_gzipped
def test_reads_a_file_of_several_megabytes(tmp_path, pack):
    images = np.tile(IMAGES, (700, 1, 1))
    path = tmp_path / IMAGES_NAME
    path.write_bytes(pack(header(*images.shape) + images.tobytes()))
    np.testing.assert_array_equal(idx.read_array(path, (28, 28)), images)


def test_looks_past_a_folder_with_the_name_of_a_file(folder):
    (folder / IMAGES_NAME).rename(folder / "train-images.idx3-ubyte")
    (folder / IMAGES_NAME).mkdir()
    np.testing.assert_array_equal(idx.read_split(folder, "train")[0], IMAGES)


@pytest.mark.parametrize("name", [IMAGES_NAME, LABELS_NAME])
def test_names_a_missing_file(folder, name):
    (folder / name).unlink()
    assert_refused(folder, folder / name, "missing")


@pytest.mark.parametrize(
    ("name", "cause"), [("absent", "no such folder"), (IMAGES_NAME, "not a folder")]
)
def test_names_a_path_that_is_no_folder(folder, name, cause):
    assert_refused(folder / name, folder / name, cause)


@plain_and_gzipped
@pytest.mark.parametrize("case", DAMAGED_CONTENTS)
def test_names_a_damaged_file_and_the_cause(folder, case, pack):
    name, contents, cause = DAMAGED_CONTENTS[case]
    (folder / name).write_bytes(pack(contents))
    assert_refused(folder, folder / name, cause)


@pytest.mark.parametrize("case", DAMAGED_GZIP)
def test_names_a_damaged_gzip_stream(folder, case):
    contents, cause = DAMAGED_GZIP[case]
    (folder / IMAGES_NAME).write_bytes(contents)
    assert_refused(folder, folder / IMAGES_NAME, cause)


@plain_and_gzipped
@pytest.mark.parametrize("count", [1_000_000, 2**32 - 1])
def test_a_lying_header_allocates_little(folder, count, pack):
    (folder / IMAGES_NAME).write_bytes(pack(header(count, 28, 28) + IMAGES.tobytes()))
    tracemalloc.start()
    try:
        assert_refused(folder, folder / IMAGES_NAME, "truncated")
        _, peak_bytes = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak_bytes < 8_000_000
