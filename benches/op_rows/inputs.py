"""The arrays that rows name. At a side of `n`, most have about `n * n` elements."""

import functools
import zlib
from collections.abc import Callable

import numpy as np

from layers import Array, Shape

_Draw = Callable[[np.random.Generator, Shape], Array]


def _normal(rng: np.random.Generator, shape: Shape) -> Array:
    return rng.standard_normal(shape, np.float32)


def _double(rng: np.random.Generator, shape: Shape) -> Array:
    return rng.standard_normal(shape)


def _chance(rng: np.random.Generator, shape: Shape) -> Array:
    return rng.uniform(0.01, 0.99, shape).astype(np.float32)


def _near_one(rng: np.random.Generator, shape: Shape) -> Array:
    return 1 + _normal(rng, shape) / 10_000


def _sign(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(np.sign(_normal(rng, shape)))


def _coin(rng: np.random.Generator, shape: Shape) -> Array:
    return np.asarray(rng.random(shape) < 0.5)


def _integers(low: int, high: int) -> _Draw:
    return lambda rng, shape: rng.integers(low, high, shape)


def _distinct(below: int) -> _Draw:
    return lambda rng, shape: rng.choice(below, shape, replace=False)


def _shuffled_rows(rng: np.random.Generator, shape: Shape) -> Array:
    return rng.permuted(np.indices(shape)[-1], axis=-1)


def _rising(rng: np.random.Generator, shape: Shape) -> Array:
    return np.sort(_normal(rng, shape))


def recipes(n: int) -> dict[str, tuple[_Draw, Shape]]:
    """Returns how each array is drawn, and its shape."""
    square, count, half = (n, n), n * n, n // 2
    batch, long = max(count // (64 * 56 * 56), 1), count // 8
    return {
        # Matrices: normal, in (0, 1), near 1, of signs, of bools, and in the wide dtypes.
        "x": (_normal, square),
        "y": (_normal, square),
        "z": (_normal, square),
        "p": (_chance, square),
        "q": (_chance, square),
        "factors": (_near_one, square),
        "signs": (_sign, square),
        "mask": (_coin, square),
        "other_mask": (_coin, square),
        "x64": (_double, square),
        "y64": (_double, square),
        "p64": (lambda rng, shape: rng.uniform(0.01, 0.99, shape), square),
        "i": (_integers(-1000, 1000), square),
        "j": (_integers(1, 1000), square),
        # Vectors, and matrices with a short side.
        "row": (_normal, (n,)),
        "column": (_normal, (n, 1)),
        "row_p": (_chance, (n,)),
        "row_signs": (_sign, (n,)),
        "row_mask": (_coin, (n,)),
        "edges": (_rising, (n,)),
        "flat": (_normal, (count,)),
        "other_flat": (_normal, (count,)),
        "tall": (_normal, (long, 8)),
        "wide": (_normal, (8, long)),
        "pairs": (_normal, (count // 2, 2)),
        "points": (_normal, (half, 64)),
        "other_points": (_normal, (half, 64)),
        # Indices.
        "labels": (_integers(0, n), (n,)),
        "tall_labels": (_integers(0, 8), (long,)),
        "pixel_labels": (_integers(0, 64), (batch, 56, 56)),
        "order": (_distinct(n), (n,)),
        "places": (_shuffled_rows, square),
        "flat_places": (_integers(0, count), (count // 4,)),
        "tokens": (_integers(0, half), (count // 64,)),
        "counts": (_integers(0, 3), (n,)),
        "few": (_distinct(long), (64,)),
        "few_rows": (_normal, (64, 8)),
        # Factors of products, whose work grows faster than their size.
        "a": (_normal, (half, half)),
        "b": (_normal, (half, half)),
        "bias": (_normal, (half,)),
        "whole": (_integers(-9, 9), (n // 8, n // 8)),
        "matrices": (_normal, (count // (4 * 64 * 64) + 1, 64, 64)),
        "tiny_matrices": (_normal, (count // 64, 4, 4)),
        "forms": (_normal, (16, 64, 64)),
        "heads": (_normal, (batch, 4, 256, 64)),
        # Signals and images, with their filters.
        "signals": (_normal, (batch, 64, 56 * 56)),
        "images": (_normal, (batch, 64, 56, 56)),
        "photos": (_normal, (batch, 3, 224, 224)),
        "planes": (_normal, (1, 1, n, n)),
        "volumes": (_normal, (batch, 4, 16, 28, 28)),
        "patches": (_normal, (batch, 8 * 9, 54 * 54)),
        "channels": (_normal, (64,)),
        "channel_p": (_chance, (64,)),
        "filters1d": (_normal, (32, 64, 3)),
        "filters": (_normal, (32, 64, 3, 3)),
        "pointwise": (_normal, (64, 64, 1, 1)),
        "depthwise": (_normal, (64, 1, 3, 3)),
        "grouped": (_normal, (64, 8, 3, 3)),
        "stem": (_normal, (16, 3, 7, 7)),
        "blur": (_normal, (1, 1, 5, 5)),
        "spreading1d": (_normal, (64, 16, 4)),
        "spreading": (_normal, (64, 8, 4, 4)),
        # The gradients of results are cut from this.
        "noise": (_normal, (4 * count,)),
    }


@functools.cache
def array(name: str, n: int) -> Array:
    """Returns an array, which is the same in every process."""
    draw, shape = recipes(n)[name]
    return draw(np.random.default_rng(zlib.crc32(name.encode())), shape)
