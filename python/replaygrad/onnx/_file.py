"""Turns a graph into the bytes of an ONNX file."""

from typing import Any

import onnx

from .. import _core
from . import _arranging, _combining, _elementwise, _ordering, _statistics
from ._builder import Builder
from ._graph import Affine, ExportError, Extent, Graph, Node, no_form

OPSET = 20
IR_VERSION = 10
# What protobuf can hold in one message.
_MAX_BYTES = 2**31 - 1

_FORMS = (
    _elementwise.FORMS | _arranging.FORMS | _combining.FORMS | _ordering.FORMS | _statistics.FORMS
)


def serialize(
    graph: Graph, inputs: list[str], outputs: list[str], batch: str, narrows: bool
) -> bytes:
    """`batch` names the free size. If it `narrows`, float64 becomes float32."""
    free = [
        (name, node.shape.index(Affine(1)))
        for name, node in zip(inputs, graph.inputs, strict=True)
        if Affine(1) in node.shape
    ]
    builder = Builder([*inputs, *outputs], free, narrows)
    names = builder.names
    names.update(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes[len(inputs) :]:
        if node.op not in _FORMS:
            raise no_form(node)
        names[node] = _FORMS[node.op](builder, node, *(names[read] for read in node.inputs))
    for node, name in zip(graph.outputs, outputs, strict=True):
        builder.add("Identity", [names[node]], [name])

    def declare(name: str, node: Node) -> Any:
        shape = [_dimension(extent, batch) for extent in node.shape]
        return onnx.helper.make_tensor_value_info(name, builder.code(node.dtype), shape)

    nodes, needed = _live(builder.nodes, outputs)
    constants = {name: array for name, array in builder.constants.items() if name in needed}
    if sum(array.nbytes for array in constants.values()) > _MAX_BYTES:
        raise ExportError(
            "onnx.export: an ONNX file holds at most 2 GiB; export the model in parts"
        )
    body = onnx.helper.make_graph(
        nodes,
        "model",
        list(map(declare, inputs, graph.inputs)),
        list(map(declare, outputs, graph.outputs)),
        [onnx.numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = onnx.helper.make_model(
        body,
        opset_imports=[onnx.helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="replaygrad",
        producer_version=_core.VERSION,
    )
    contents = bytes(model.SerializeToString())
    onnx.checker.check_model(contents, full_check=True)
    return contents


def _dimension(extent: Extent, batch: str) -> int | str:
    if isinstance(extent, int):
        return extent
    factor = "" if extent.slope == 1 else f"{extent.slope}*"
    return factor + batch + (f"{extent.offset:+}" if extent.offset else "")


def _live(nodes: list[Any], outputs: list[str]) -> tuple[list[Any], set[str]]:
    """Returns the nodes that the outputs need, and the names of all that those read."""
    kept, needed = [], set(outputs)
    for node in reversed(nodes):
        if needed.intersection(node.output):
            kept.append(node)
            needed.update(node.input)
    return kept[::-1], needed
