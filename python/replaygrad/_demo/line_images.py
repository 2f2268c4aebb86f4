"""Generates noisy images of parallel lines, to be classified by the lines' direction."""

import numpy as np
from numpy.typing import NDArray

CLASS_NAMES = ("vertical", "horizontal", "falling", "rising")
SIDE = 28
NOISE = 0.05


def generate(count: int, rng: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
    """Returns images, (count, 1, 28, 28), and their labels, (count,), in balanced classes."""
    labels = rng.permutation(np.arange(count, dtype=np.int64) % len(CLASS_NAMES))
    images = np.stack([_draw(CLASS_NAMES[label], rng) for label in labels])
    noisy = images + rng.uniform(-NOISE, NOISE, images.shape)
    return noisy[:, np.newaxis].astype(np.float32), labels


def _draw(direction: str, rng: np.random.Generator) -> NDArray[np.bool_]:
    rows, columns = np.indices((SIDE, SIDE))
    if direction in ("vertical", "horizontal"):
        positions = rng.choice(SIDE, size=rng.integers(3, 5, endpoint=True), replace=False)
        return np.isin(columns if direction == "vertical" else rows, positions)
    # Further from the middle, a diagonal would be only a few pixels in a corner.
    allowed = np.arange(-SIDE // 2, SIDE // 2 + 1)
    offsets = rng.choice(allowed, size=rng.integers(2, 3, endpoint=True), replace=False)
    return np.isin(columns - rows if direction == "falling" else columns + rows - SIDE + 1, offsets)
