"""Trains a small convolutional network on generated line images, Fashion-MNIST or MNIST."""

import argparse
import statistics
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
from replaygrad import nn, optim
from replaygrad.nn import functional as F

# Images, (N, 1, 28, 28), and their labels, (N,).
Split = tuple[NDArray[np.float32], NDArray[np.int64]]


@dataclass(frozen=True)
class Dataset:
    """Images to train on, images to test on, and a name for each label."""

    train: Split
    test: Split
    class_names: Sequence[str]


def generate_dataset(seed: int) -> Dataset:
    """Draws 1,000 line images to train on and 200 to test on."""
    rng = np.random.default_rng(seed)
    train, test = line_images.generate(1000, rng), line_images.generate(200, rng)
    return Dataset(train, test, line_images.CLASS_NAMES)


def read_dataset(folder: Path) -> Dataset:
    """Reads the four IDX files in a folder."""
    train, test = idx.read_split(folder, "train"), idx.read_split(folder, "t10k")
    return Dataset(to_split(*train), to_split(*test), [str(n) for n in range(idx.CLASSES)])


def to_split(images: NDArray[np.uint8], labels: NDArray[np.uint8]) -> Split:
    """Adds a channel axis to (N, 28, 28) images, and scales their pixels to between -1 and 1."""
    pixels = images[:, np.newaxis].astype(np.float32)
    pixels /= 127.5
    pixels -= 1
    return pixels, labels.astype(np.int64)


def build_model(classes: int) -> nn.Module:
    """Returns a network from images, (N, 1, 28, 28), to logits, (N, classes)."""
    return nn.Sequential(
        nn.Conv2d(1, 16, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(16, 32, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(64 * 7 * 7, 128),
        nn.ReLU(),
        nn.Linear(128, classes),
    )


def confusion_matrix(model: nn.Module, split: Split, classes: int) -> NDArray[np.int64]:
    """Counts the images by true class (rows) and predicted class (columns)."""
    predict = rg.compile(model)
    counts = np.zeros((classes, classes), dtype=np.int64)
    with rg.no_grad():
        for images, labels in rg.batches(*split, batch_size=200):
            np.add.at(counts, (labels, predict(images).argmax(1).numpy()), 1)
    return counts


def print_confusion(counts: NDArray[np.int64], names: Sequence[str]) -> None:
    """Prints a confusion matrix with its classes' names along both edges."""
    width = 2 + max(len(text) for text in [*names, str(counts.max())])
    print("confusion matrix (rows are true classes, columns are predictions):")
    rows = [[name, *map(str, row)] for name, row in zip(names, counts, strict=True)]
    for cells in [["", *names], *rows]:
        print("".join(cell.rjust(width) for cell in cells))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--data",
        type=Path,
        metavar="FOLDER",
        help="IDX files, gzipped or not, such as those that Debian's dataset-fashion-mnist puts "
        "in /usr/share/datasets/fashion-mnist (default: generate line images)",
    )
    training.add_options(parser, epochs=5)
    options = parser.parse_args()

    try:
        data = read_dataset(options.data) if options.data else generate_dataset(options.seed)
    except idx.IdxError as error:
        sys.exit(f"error: {error}")
    classes = len(data.class_names)
    print(
        f"{options.data or 'line images'}: {len(data.train[0]):,} to train on, "
        f"{len(data.test[0]):,} to test on, {classes} classes"
    )

    rg.manual_seed(options.seed)
    model = build_model(classes)
    optimizer = optim.Adam(model.parameters(), lr=training.LEARNING_RATE, weight_decay=1e-4)
    step = rg.TrainStep(model, F.cross_entropy, optimizer)
    seconds = training.train(step, optimizer, data.train, epochs=options.epochs, seed=options.seed)

    counts = confusion_matrix(model, data.test, classes)
    print(f"\ntest accuracy: {counts.trace() / counts.sum():.2%}")
    print_confusion(counts, data.class_names)
    print(
        f"\nstep time: median {statistics.median(seconds) * 1e3:.2f} ms, "
        f"first {seconds[0] * 1e3:.2f} ms (with the trace)"
    )
    training.print_plan(step)


if __name__ == "__main__":
    main()
