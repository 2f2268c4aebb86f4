"""The images that the examples classify: generated lines, or Fashion-MNIST or MNIST from files."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import idx
import line_images
import replaygrad as rg
import training

# Images, (N, 1, 28, 28), and their labels, (N,).
Split = tuple[NDArray[np.float32], NDArray[np.int64]]


@dataclass(frozen=True)
class Dataset:
    """Images to train on, images to test on, and a name for each label."""

    train: Split
    test: Split
    class_names: Sequence[str]


def add_option(parser: argparse.ArgumentParser) -> None:
    """Adds --data."""
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="IDX files, gzipped or not, such as those that Debian's dataset-fashion-mnist puts "
        "in /usr/share/datasets/fashion-mnist (default: generate line images)",
    )


def load(folder: Path | None, seed: int) -> Dataset:
    """Reads a folder, or generates images if there is none. A bad file ends the program."""
    try:
        data = _read(folder) if folder else _generate(seed)
    except idx.IdxError as error:
        sys.exit(f"error: {error}")
    print(
        f"{training.printable(folder or 'line images')}: {len(data.train[0]):,} to train on, "
        f"{len(data.test[0]):,} to test on, {len(data.class_names)} classes"
    )
    return data


def print_test_results(model: rg.nn.Module, data: Dataset) -> None:
    """Puts the model in evaluation mode, and prints its accuracy and confusion matrix."""
    names = data.class_names
    predict = rg.compile(model.eval())
    counts = np.zeros((len(names), len(names)), dtype=np.int64)
    with rg.no_grad():
        for images, labels in rg.batches(*data.test, batch_size=200):
            np.add.at(counts, (labels, predict(images).argmax(1).numpy()), 1)

    print(f"\ntest accuracy: {counts.trace() / counts.sum():.2%}")
    print("confusion matrix (rows are true classes, columns are predictions):")
    width = 2 + max(len(text) for text in [*names, str(counts.max())])
    rows = [[name, *map(str, row)] for name, row in zip(names, counts, strict=True)]
    for cells in [["", *names], *rows]:
        print("".join(cell.rjust(width) for cell in cells))


def _generate(seed: int) -> Dataset:
    rng = np.random.default_rng(seed)
    train, test = line_images.generate(1000, rng), line_images.generate(200, rng)
    return Dataset(train, test, line_images.CLASS_NAMES)


def _read(folder: Path) -> Dataset:
    train, test = idx.read_split(folder, "train"), idx.read_split(folder, "t10k")
    return Dataset(_to_split(*train), _to_split(*test), [str(n) for n in range(idx.CLASSES)])


def _to_split(images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> Split:
    """Adds a channel axis to (N, 28, 28) images, and scales their pixels to between -1 and 1."""
    pixels = images[:, np.newaxis].astype(np.float32)
    pixels /= 127.5
    pixels -= 1
    return pixels, labels.astype(np.int64)
