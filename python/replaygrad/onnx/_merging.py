"""Merges the traces of a model at several batch sizes into one graph for all sizes."""

import contextlib
from collections.abc import Sequence

from .._tensors.tensor import Tensor
from ..nn._modules.recurrent import STEP_COUNTS
from . import _trial
from ._fitting import Fitter
from ._graph import Axes, ExportError, Graph, MismatchError, Node
from ._tracing import ExportedCall, Trace, TracedNode

# A batch size that equals another extent, or is 1, makes some views vanish from a trace. So the
# example's own size is not used, and there are several sets to try. Each has odd and even sizes.
_SIZES = ((7, 10, 19), (23, 26, 37), (43, 58, 71))
# These show a model that treats large batches differently, as by cutting them into chunks.
_LARGE_SIZES = 1031, 251, 97


def fixed_graph(trace: Trace) -> Graph:
    """Returns the graph for the shapes of one trace."""
    return _merge([trace], [0])


def free_graph(call: ExportedCall, axes: Axes) -> Graph:
    """Returns a graph in which `axes` have any one length."""
    example = call.examples[axes[0][0]].shape[axes[0][1]]
    reasons: list[MismatchError] = []
    # A set of sizes may fail because the model treats them differently, so they are tried too.
    tried = [example, 1, 2, 3]
    # What suits an example of one row may not suit a batch.
    call.orders.clear()
    for sizes in _SIZES:
        try:
            traces = {size: _trace_at(call, axes, size) for size in sizes}
            # Finds a loop over the batch before it is unrolled at a large size.
            _counterparts(list(traces.values()))
            traces |= _large_trace(call, axes)
            graph = _merge(list(traces.values()), list(traces))
            _trial.check(graph, call, axes, tried)
        except MismatchError as reason:
            reasons.append(reason)
            tried += sizes
        else:
            return graph
    raise ExportError(
        f"onnx.export: the batch axis cannot be made free: {reasons[0]}. Make the model treat all "
        "batch sizes alike; or pass an example of two rows or more; or give the batch axes, as "
        "in dynamic_axes={'input': [1]}; or pass "
        "dynamic_axes={} for a file of the example's size alone"
    ) from reasons[0].__cause__


def is_time(call: ExportedCall, axes: Axes) -> bool:
    """Whether a recurrent layer takes more steps as these axes grow."""
    counts: list[list[int]] = []
    for size in _SIZES[0][:2]:
        counts.append([])
        token = STEP_COUNTS.set(counts[-1])
        try:
            # A failure after the layer's call, or of its state's shape, does not change the answer.
            with contextlib.suppress(MismatchError):
                _trace_at(call, axes, size)
        finally:
            STEP_COUNTS.reset(token)
    return any(fewer < more for fewer, more in zip(*counts, strict=False))


def _large_trace(call: ExportedCall, axes: Axes) -> dict[int, Trace]:
    """A model may have a largest batch, as it does with a table of positions."""
    for size in _LARGE_SIZES:
        with contextlib.suppress(MismatchError):
            return {size: _trace_at(call, axes, size)}
    return {}


def _trace_at(call: ExportedCall, axes: Axes, size: int) -> Trace:
    inputs: list[Tensor] = list(call.examples)
    for place, axis in axes:
        shape = list(inputs[place].shape)
        shape[axis] = size
        inputs[place] = inputs[place].narrow(axis, 0, 1).expand(shape)
    try:
        return call.trace(inputs)
    except Exception as error:
        raise MismatchError(f"at batch size {size} the model fails ({error})") from error


def _counterparts(traces: Sequence[Trace]) -> list[tuple[int, ...]]:
    """Pairs the steps that the results need, by walking all the traces back together."""
    if len({len(trace.results) for trace in traces}) > 1:
        raise MismatchError("the number of outputs changes with the batch")
    pending = list(zip(*(trace.results for trace in traces), strict=True))
    found: set[tuple[int, ...]] = set()
    while pending:
        places = pending.pop()
        if places in found:
            continue
        found.add(places)
        steps = [trace.steps[place] for trace, place in zip(traces, places, strict=True)]
        if len({(step.op, step.dtype, len(step.inputs), step.name) for step in steps}) > 1:
            kinds = dict.fromkeys(s.name or s.op for s in steps)
            raise MismatchError(f"the ops change with the batch ({', or '.join(kinds)})")
        pending += zip(*(step.inputs for step in steps), strict=True)
    return sorted(found)


def _merge(traces: Sequence[Trace], sizes: Sequence[int]) -> Graph:
    fitter = Fitter(sizes)
    merged: dict[tuple[int, ...], Node] = {}

    def merge(steps: Sequence[TracedNode]) -> Node:
        op, dtype = steps[0].op, steps[0].dtype
        shape = fitter.extents([step.shape for step in steps], f"the shape of {op}")
        if op == "constant":
            arrays = [step.data for step in steps if step.data is not None]
            return fitter.expanded(fitter.constant(arrays, steps[0].name), shape)
        description = fitter.attributes([step.description for step in steps], f"a setting of {op}")
        if op == "input" and description["Input"] in inputs:
            return inputs[description["Input"]]
        operands = tuple(merged[places] for places in zip(*(s.inputs for s in steps), strict=True))
        return fitter.add(Node(op, dtype, shape, operands, description, steps[0].output))

    # An input stays one even if no result needs it.
    inputs: dict[object, Node] = {}
    for steps in zip(*([s for s in t.steps if s.op == "input"] for t in traces), strict=True):
        inputs[steps[0].description["Input"]] = merge(steps)
    for places in _counterparts(traces):
        merged[places] = merge([t.steps[place] for t, place in zip(traces, places, strict=True)])
    outputs = [merged[places] for places in zip(*(t.results for t in traces), strict=True)]
    return Graph(fitter.nodes, list(inputs.values()), outputs)
