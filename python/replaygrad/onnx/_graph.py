"""The graph that is exported: the engine's primitives, with sizes that may follow the batch."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
# The axes that are the batch: an input's position, and an axis of it.
Axes: TypeAlias = list[tuple[int, int]]


class ExportError(RuntimeError):
    """A model has no ONNX form, or none with a free batch axis."""


class MismatchError(Exception):
    """One graph does not serve all batch sizes. The message says what differs."""


@dataclasses.dataclass(frozen=True)
class Affine:
    """The integer `slope * batch + offset`."""

    slope: int
    offset: int = 0


Extent: TypeAlias = int | Affine


def terms(extent: Extent) -> tuple[int, int]:
    """Returns the slope and the offset."""
    return (extent.slope, extent.offset) if isinstance(extent, Affine) else (0, extent)


def affine(slope: int, offset: int) -> Extent:
    return Affine(slope, offset) if slope else offset


def at(extent: Extent, batch: int) -> int:
    slope, offset = terms(extent)
    return slope * batch + offset


@dataclasses.dataclass(eq=False, repr=False)
class Node:
    """One value, and the op that gives it.

    Beside the engine's primitives there are "input", "constant", "batch", which is the batch size
    as a number, and "range", which counts from 0 along its one axis.
    """

    op: str
    dtype: str
    shape: tuple[Extent, ...]
    inputs: tuple["Node", ...] = ()
    # The engine's description of the op, `{kind: attributes}`, and which of its outputs this is.
    description: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    output: int = 0
    # A constant's numbers, and its key if it is a weight.
    data: Array | None = None
    name: str | None = None

    @property
    def attributes(self) -> Any:
        """The fields of the op's Rust struct, by name. Any integer among them may be `Affine`."""
        (attributes,) = self.description.values()
        return attributes

    @property
    def axis(self) -> int:
        return int(self.attributes["axis"])

    def fixed(self, extents: Sequence[Extent]) -> list[int]:
        """Returns sizes that the op's form needs to be the same for every batch."""
        numbers = [extent for extent in extents if isinstance(extent, int)]
        if len(numbers) < len(extents):
            raise ExportError(
                f"onnx.export: the settings of {self.op} follow the batch, which ONNX cannot say; "
                "pass dynamic_axes={} for a file of the example's size alone"
            )
        return numbers


def no_form(node: Node) -> ExportError:
    return ExportError(
        f"onnx.export: the op {node.op} has no ONNX form; export the part of the model without it"
    )


class Graph(NamedTuple):
    """Its nodes are in an order in which they can run, and the inputs come first."""

    nodes: list[Node]
    inputs: list[Node]
    outputs: list[Node]


class Windows(NamedTuple):
    """The geometry of a convolution or a pool, height first."""

    taps: list[int]
    stride: list[int]
    before: list[int]
    # How far the last window reaches past the image. It is negative if it ends inside.
    beyond: list[int]
    dilation: list[int]
    groups: int

    @classmethod
    def of(cls, node: Node) -> "Windows":
        geometry = node.attributes["shape"]
        taps, stride, before, dilation = (
            node.fixed([axis[name] for axis in geometry["axes"]])
            for name in ("taps", "stride", "padding", "dilation")
        )
        # The groups of a pool are its channels, which its form does not need.
        (groups,) = [1] if node.op.startswith("max_pool") else node.fixed([geometry["groups"]])
        image, counts = node.fixed(node.inputs[0].shape[2:]), node.fixed(node.shape[2:])
        if node.op == "conv2d_backward_data":
            image, counts = counts, image
        beyond = [
            (counts[i] - 1) * stride[i] + (taps[i] - 1) * dilation[i] + 1 - before[i] - image[i]
            for i in range(2)
        ]
        return cls(taps, stride, before, beyond, dilation, groups)

    @property
    def after(self) -> list[int]:
        """The padding after the image."""
        return [max(reach, 0) for reach in self.beyond]
