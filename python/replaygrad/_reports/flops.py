"""Counts the arithmetic of a function in its graph, so that any layer counts, a user's own too."""

import math
import re
from collections.abc import Callable

from .._compile.recording import record
from .._tensor import Tensor

# A line of the graph's text, such as "%6: float32[7, 5] = matmul+bias(%0, %1, %5)".
_VALUE = re.compile(r"(%\d+): \w+\[([\d, ]*)\]")
_PRODUCT = re.compile(r"(%\d+): \w+\[[\d, ]*\] = (matmul|conv2d\w*)[+\w]*\((.*)\)")
_OPERAND = re.compile(r"(?:[^,\[]|\[[^\]]*\])+")


def count_flops(function: Callable[[], list[Tensor]]) -> int:
    """Returns twice the multiply-adds of the matrix products and convolutions behind a function's
    results. It is traced, not run."""
    graph = record(function, None, []).plan.explain().partition("\nplan\n")[0]
    extents = dict(_VALUE.findall(graph))

    def shape(operand: str) -> list[int]:
        # A constant is printed with its type, or as a bare number if it is all one number.
        text = extents.get(operand.strip(), operand.partition("[")[2])
        return [int(extent) for extent in re.findall(r"\d+", text)]

    total = 0
    for result, op, operands in _PRODUCT.findall(graph):
        first, second = map(shape, _OPERAND.findall(operands)[:2])
        if op == "matmul":
            total += math.prod(shape(result)) * (first[-1:] or second[-2:-1] or [0])[0]
        elif second:
            # A filter that is one number is an average pool, which does not count.
            pixels = shape(result) if op == "conv2d" else first
            total += math.prod(pixels) * math.prod(second[1:])
    return 2 * total
