"""Runs a product in NumPy, and measures how fast the threads can read memory."""

import timeit
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import multiplication
from contenders import ProductEntry
from products import random_array

# 2 GiB, which is several times the largest caches.
_BUFFER_SHAPE = (2**17, 2**12)


def describe() -> str:
    """Names the version in use."""
    return f"NumPy {np.__version__}"


def prepare_product(entry: ProductEntry, threads: int) -> multiplication.Multiply:
    """Returns a call of the product. The BLAS takes its threads from the environment."""
    return multiplication.bind(entry.product, np.asarray, multiplication.operation(entry.product))


def measure_bandwidth(threads: int) -> float:
    """Returns the GB/s of the fastest pass over a buffer, by the best of three ways to read it.

    How many streams a core should follow at once differs between CPUs, and a low figure here
    would flatter every share of it.
    """
    buffer = random_array(_BUFFER_SHAPE, seed=0)
    parts, halves = np.array_split(buffer, threads), buffer.reshape(2, -1)
    with ThreadPoolExecutor(threads) as pool:
        readers = (
            lambda: list(pool.map(np.max, parts)),
            lambda: list(pool.map(np.dot, *(np.array_split(half, threads) for half in halves))),
            lambda: buffer @ buffer[0],
        )
        seconds = min(min(timeit.repeat(read, number=1, repeat=7)) for read in readers)
    return buffer.nbytes / seconds / 1e9
