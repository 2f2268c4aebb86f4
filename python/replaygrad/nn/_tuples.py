"""PyTorch's helpers in `nn.modules.utils`, with which layers of one's own read their sizes."""

import functools
from collections.abc import Iterable
from typing import Any


def _repeated(count: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) else (value,) * count


_single, _pair, _triple, _quadruple = (functools.partial(_repeated, n) for n in range(1, 5))
