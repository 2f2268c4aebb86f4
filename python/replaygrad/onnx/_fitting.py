"""Finds how integers and constants follow the batch, from what they are at several sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ._graph import Affine, Array, Extent, MismatchError, Node, affine, at


def _is_near(found: Array, expected: Array) -> bool:
    """Whether they are equal, but for the rounding of floats."""
    if expected.dtype.kind != "f":
        return bool((found == expected).all())
    bound = 8 * np.finfo(expected.dtype).eps * np.abs(expected)
    return bool((np.isfinite(expected) & (np.abs(found - expected) <= bound)).all())


class Fitter:
    """Adds nodes to a graph. Each list that it is given has one item for each batch size.

    Two sizes decide a formula, and it must hold at all the others.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.nodes: list[Node] = []

    def add(self, node: Node) -> Node:
        self.nodes.append(node)
        return node

    def extents(self, lists: Sequence[Sequence[int]], what: str) -> tuple[Extent, ...]:
        if len({len(numbers) for numbers in lists}) > 1:
            raise MismatchError(f"{what} changes its length with the batch")
        return tuple(self._extent(numbers, what) for numbers in zip(*lists, strict=True))

    def attributes(self, trees: Sequence[Any], what: str) -> Any:
        """Fits each integer in nested dicts and lists. All else in them must stay the same."""
        first = trees[0]
        if all(tree == first for tree in trees):
            return first
        if all(type(tree) is int for tree in trees):
            return self._extent(trees, what)
        if all(isinstance(tree, dict) and tree.keys() == first.keys() for tree in trees):
            return {key: self.attributes([tree[key] for tree in trees], what) for key in first}
        if all(isinstance(tree, list | tuple) and len(tree) == len(first) for tree in trees):
            return [self.attributes(items, what) for items in zip(*trees, strict=True)]
        raise MismatchError(f"{what} changes with the batch")

    def _extent(self, numbers: Sequence[int], what: str) -> Extent:
        if len(set(numbers)) == 1:
            return numbers[0]
        slope = (numbers[1] - numbers[0]) // (self.sizes[1] - self.sizes[0])
        extent = affine(slope, numbers[0] - slope * self.sizes[0])
        if [at(extent, size) for size in self.sizes] != list(numbers):
            raise MismatchError(
                f"{what} has {list(numbers)} at batch sizes {list(self.sizes)}, which is not "
                "a * batch + b for whole numbers a and b"
            )
        return extent

    def expanded(self, node: Node, shape: tuple[Extent, ...]) -> Node:
        return node if node.shape == shape else self._view("expand", shape, node)

    def constant(self, arrays: Sequence[Array], name: str | None = None) -> Node:
        """Returns a node that gives each of the arrays at its batch size."""
        first = arrays[0]
        if all(array is first or np.array_equal(array, first, equal_nan=True) for array in arrays):
            return self.add(Node("constant", first.dtype.name, first.shape, data=first, name=name))
        shape = self.extents([array.shape for array in arrays], "the shape of a constant")
        axis = next((i for i, extent in enumerate(shape) if isinstance(extent, Affine)), None)
        with np.errstate(all="ignore"):
            node = self._formula(arrays) if axis is None else self._pattern(arrays, shape, axis)
        if node is None:
            raise MismatchError(
                f"a {first.dtype} constant of shape {first.shape} at batch size {self.sizes[0]} "
                "changes with the batch, and not in even steps (compute it with tensor ops, from "
                "rg.arange(n) or rg.tensor(n))"
            )
        return node

    def _view(self, op: str, shape: tuple[Extent, ...], node: Node) -> Node:
        return self.add(Node(op, node.dtype, shape, (node,), {"View": {op.title(): shape}}))

    def _apply(self, op: str, shape: tuple[Extent, ...], *inputs: Node) -> Node:
        return self.add(Node(op, inputs[0].dtype, shape, inputs, {"Map": op.title()}))

    def _cast(self, node: Node, dtype: str) -> Node:
        if node.dtype == dtype:
            return node
        description = {"Map": {"Cast": dtype}}
        return self.add(Node("cast", dtype, node.shape, (node,), description))

    def _formula(self, arrays: Sequence[Array]) -> Node | None:
        """Fits numbers that are affine in the batch, as a count is, or whose inverses are."""
        dtype, shape = arrays[0].dtype, arrays[0].shape
        if dtype.kind == "b":
            return None
        is_float, span = dtype.kind == "f", self.sizes[-1] - self.sizes[0]
        for inverts in (False, True) if is_float else (False,):
            ends = [arrays[i].astype(np.float64 if is_float else dtype) for i in (0, -1)]
            low, high = (1 / end if inverts else end for end in ends)
            slope = np.asarray((high - low) / span if is_float else (high - low) // span)
            offset = np.asarray(low - slope * self.sizes[0])
            lines = [slope * size + offset for size in self.sizes]
            if all(map(_is_near, [1 / line for line in lines] if inverts else lines, arrays)):
                batch = self._cast(self.add(Node("batch", "int64", ())), slope.dtype.name)
                node = self._apply("mul", shape, self.constant([slope]), batch)
                node = self._apply("add", shape, node, self.constant([offset]))
                if inverts:
                    node = self._apply("div", shape, self.constant([np.ones(())]), node)
                return self._cast(node, dtype.name)
        return None

    def _pattern(
        self, arrays: Sequence[Array], shape: tuple[Extent, ...], axis: int
    ) -> Node | None:
        """Fits arrays that repeat or count along an axis that grows, whole or in blocks."""
        if any(array.shape[axis] < 2 for array in arrays):
            return None
        node, extent = self._ramp(arrays, shape, axis), shape[axis]
        if node or not isinstance(extent, Affine) or extent.slope < 2 or extent.offset:
            return node
        split: tuple[Extent, Extent] = Affine(1), extent.slope
        for place, pair in enumerate([split, split[::-1]]):
            blocks = (*shape[:axis], *pair, *shape[axis + 1 :])
            parts = [
                array.reshape([at(extent, size) for extent in blocks])
                for array, size in zip(arrays, self.sizes, strict=True)
            ]
            if node := self._ramp(parts, blocks, axis + place):
                return self._view("reshape", shape, node)
        return None

    def _ramp(self, arrays: Sequence[Array], shape: tuple[Extent, ...], axis: int) -> Node | None:
        firsts = [array.take([0], axis) for array in arrays]
        if all(
            np.array_equal(array, np.broadcast_to(first, array.shape), equal_nan=True)
            for array, first in zip(arrays, firsts, strict=True)
        ):
            return self.expanded(self.constant(firsts), shape)
        if arrays[0].dtype.kind == "b":
            return None
        steps = [np.diff(array.take([0, 1], axis), axis=axis) for array in arrays]
        trailing = (1,) * (len(shape) - axis - 1)
        for array, first, step in zip(arrays, firsts, steps, strict=True):
            counts = np.arange(array.shape[axis], dtype=array.dtype).reshape(-1, *trailing)
            if not _is_near(first + step * counts, array):
                return None
        node = self._cast(self.add(Node("range", "int64", (shape[axis],))), arrays[0].dtype.name)
        column = self._view("reshape", (shape[axis], *trailing), node)
        rises = self.expanded(self.constant(steps), shape)
        return self._apply(
            "add", shape, self._apply("mul", shape, rises, column), self.constant(firsts)
        )
