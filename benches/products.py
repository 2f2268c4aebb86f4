"""Describes the matrix products of a 4-billion-parameter transformer, and some large ones."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from layers import Array, Shape
from workloads import generator

_CACHE_LINE = 64
# A prime, so that no two rows of an operand are equal.
_PATTERN_LENGTH = 1_000_003


@dataclass(frozen=True)
class Product:
    """`a @ b.T` with `b` row-major, or `a @ b`, once for each head."""

    title: str
    m: int
    k: int
    n: int
    transposed: bool = True
    # Whether `a` lies transposed, as in the gradient of a weight.
    a_transposed: bool = False
    heads: int = 1
    # Whether all heads go in one call.
    batched: bool = False
    # Whether replaygrad gets them as separate pairs, in `matmul_batch`, and not stacked.
    as_pairs: bool = False

    def flops(self) -> int:
        """The floating-point operations of all heads."""
        return 2 * self.heads * self.m * self.k * self.n

    def bytes(self) -> int:
        """The least traffic: each operand read once, and the result written once."""
        return 4 * self.heads * (self.m * self.k + self.k * self.n + self.m * self.n)

    def operands(self) -> tuple[Array, Array]:
        """Random `a` and `b`, each with a first axis of heads."""
        b = (self.n, self.k) if self.transposed else (self.k, self.n)
        a = (self.k, self.m) if self.a_transposed else (self.m, self.k)
        return random_array((self.heads, *a), 0), random_array((self.heads, *b), 1)


def random_array(shape: Shape, seed: int) -> Array:
    """Returns float32 values on a cache line's boundary, where every framework can share them."""
    size = math.prod(shape)
    memory = np.empty(size + _CACHE_LINE, np.float32)
    values = memory[-memory.ctypes.data % _CACHE_LINE // memory.itemsize :][:size]
    # Drawing gigabytes would take longer than timing them.
    pattern = generator(seed).standard_normal(min(size, _PATTERN_LENGTH)).astype(np.float32)
    for start in range(0, size, len(pattern)):
        values[start : start + len(pattern)] = pattern[: size - start]
    return values.reshape(shape)


_FORMS: list[tuple[str, str, dict[str, Any]]] = [
    ("", "A·Bᵀ", {}),
    ("-plain", "A·B", {"transposed": False}),
    ("-gradient", "Aᵀ·B", {"transposed": False, "a_transposed": True}),
]
PRODUCTS = {
    "projection": Product("Q and O projection", 6, 2560, 2560),
    "gate": Product("feed-forward gate", 6, 2560, 10240),
    "down": Product("feed-forward down", 6, 10240, 2560),
    "logits": Product("logits", 1, 2560, 262144),
    **{f"rows-{rows}": Product("Q projection", rows, 2560, 2560) for rows in (1, 12, 24, 48)},
    "scores": Product("Q·Kᵀ", 6, 256, 6),
    "heads-serial": Product("Q·Kᵀ, ten heads in ten calls", 6, 256, 6, heads=10),
    "heads-batched": Product("Q·Kᵀ, ten heads stacked", 6, 256, 6, heads=10, batched=True),
    "heads-pairs": Product(
        "Q·Kᵀ, ten pairs in `matmul_batch`", 6, 256, 6, heads=10, batched=True, as_pairs=True
    ),
    "values": Product("scores·V", 6, 6, 256, transposed=False),
    **{
        f"{name}{suffix}": Product(f"{name}, {form}", *sizes, **options)
        for name, sizes in {"layer": (200, 784, 1000), "square": (1024, 1024, 1024)}.items()
        for suffix, form, options in _FORMS
    },
}
