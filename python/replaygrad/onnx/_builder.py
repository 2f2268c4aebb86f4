"""Collects ONNX nodes and constants under names of their own."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from ._graph import Array, Extent, Node, terms


class Builder:
    """Each method returns the name of a value, and makes it only if the graph lacks it."""

    def __init__(
        self, taken: Sequence[str], batch_axes: list[tuple[str, int]], narrows: bool
    ) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        # The name of each node of the exported graph that has been written.
        self.names: dict[Node, str] = {}
        self._taken = set(taken)
        self._batch_axes = batch_axes
        self._narrows = narrows
        self._known: dict[object, Any] = {}

    def dtype(self, name: str) -> np.dtype[Any]:
        """Returns the dtype that stands for `name` in the file."""
        return np.dtype("float32" if self._narrows and name == "float64" else name)

    def code(self, dtype: str) -> int:
        return int(onnx.helper.np_dtype_to_tensor_dtype(self.dtype(dtype)))

    def _fresh(self, stem: str, is_numbered: bool = True) -> str:
        name = f"{stem}_{len(self._taken)}" if is_numbered else stem
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def several(self, count: int, op: str, *inputs: str, **attributes: Any) -> list[str]:
        """Adds an operator with `count` outputs."""
        key = count, op, inputs, repr(attributes)
        if key not in self._known:
            self._known[key] = [self._fresh(op) for _ in range(count)]
            self.add(op, inputs, self._known[key], **attributes)
        return list(self._known[key])

    def add(self, op: str, inputs: Sequence[str], outputs: list[str], **attributes: Any) -> None:
        """Adds a node under a name of its own. ONNX Runtime up to 1.20 derives the names of the
        nodes that it fuses from these, and refuses its own graph if two are alike."""
        name = f"{op}_node_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op, inputs, outputs, name, **attributes))

    def __call__(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self.several(1, op, *inputs, **attributes)[0]

    def constant(self, array: Array, name: str | None = None) -> str:
        if array.dtype != self.dtype(array.dtype.name):
            # A mask of the lowest float64 must stay finite, or a row of it would give NaN.
            limit = np.finfo(np.float32).max
            array = np.where(np.isinf(array), array, array.clip(-limit, limit)).astype(np.float32)
        key = name or (array.dtype.name, array.shape, array.tobytes())
        if key not in self._known:
            self._known[key] = self._fresh(name or "constant", is_numbered=name is None)
            self.constants[self._known[key]] = array
        return str(self._known[key])

    def number(self, value: float | Sequence[int], dtype: str = "int64") -> str:
        return self.constant(np.array(value, dtype))

    def cast(self, value: str, dtype: str) -> str:
        return self("Cast", value, to=self.code(dtype))

    def sizes(self, extents: Sequence[Extent]) -> str:
        """Returns a vector of integers, computed from the batch size where they follow it."""
        slopes, offsets = ([terms(extent)[i] for extent in extents] for i in range(2))
        if not any(slopes):
            return self.number(offsets)
        batch, *others = (self("Shape", x, start=at, end=at + 1) for x, at in self._batch_axes)
        for other in others:
            # Runtimes do not compare sizes of one name. If they differ, this is out of range.
            batch = self("Gather", batch, self("Abs", self("Sub", other, batch)))
        return self("Add", self("Mul", batch, self.number(slopes)), self.number(offsets))

    def size(self, extent: Extent) -> str:
        """As `sizes`, for one integer with no axes."""
        if isinstance(extent, int):
            return self.number(extent)
        return self("Squeeze", self.sizes([extent]))

    def count(self, end: str) -> str:
        """Returns the integers from 0 up to `end`."""
        return self("Range", self.number(0), end, self.number(1))

    def reshape(self, value: str, shape: Sequence[Extent]) -> str:
        if sum(not isinstance(extent, int) for extent in shape) == 1 and 0 not in shape:
            shape = [extent if isinstance(extent, int) else -1 for extent in shape]
        return self("Reshape", value, self.sizes(shape), allowzero=int(-1 not in shape))


# Writes a node, given the names of its inputs, and returns the name of its value.
Form: TypeAlias = Callable[..., str]
