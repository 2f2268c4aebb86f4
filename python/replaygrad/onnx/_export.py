"""`export`: its arguments, its stages, and the file."""

import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._base.dtypes import DTypeLike, float32, resolve_dtype
from .._base.foreign.pytorch import refuse_pytorch
from .._base.precision import exactly
from .._checkpoint import atomic
from ..autograd import no_grad
from ..nn import Module
from ..nn._training_mode import preserve_training_mode
from . import _names
from ._batch import default_axes
from ._merging import fixed_graph, free_graph
from ._tracing import Call


def export(
    model: Callable[..., Any],
    args: Any,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Sequence[int] | Mapping[int, str]] | None = None,
    dtype: DTypeLike | None = None,
) -> None:
    """Writes what `model(*args)` computes in eval mode to an ONNX file, at opset 20 and IR 10.

    `model` is a module or a function. `args` is an example input, or a tuple of arguments. Each
    tensor or array in it becomes an input of the file, and each tensor returned an output.

    Axis 0 of the first input is the batch, and so is each axis that the model's ops tie to it.
    `dynamic_axes`, such as `{"input": [1]}`, gives the batch axes instead; `{}` fixes all sizes.
    With `dtype=float32`, all that is float64 is written as float32, inputs and outputs included.

    Raises `ExportError` if no file would compute what the model does. An existing file is replaced
    only by a whole new one.
    """
    refuse_pytorch("onnx.export", model)
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        message = "onnx.export needs the onnx package; run `pip install onnx`"
        raise ImportError(message, name="onnx") from error
    from ._file import serialize

    model = getattr(model, "_compiled_module", model)
    if not callable(model):
        raise TypeError(f"onnx.export takes a module or a function, not {type(model).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"onnx.export takes the path of a file, not {type(path).__name__}")
    if dtype is not None and resolve_dtype(dtype) is not float32:
        raise ValueError(f"onnx.export: dtype must be float32 or None, not {dtype}")
    call = Call(model, args if isinstance(args, tuple) else (args,))
    inputs = _names.completed("input", input_names, len(call.examples))
    with contextlib.ExitStack() as stack, no_grad():
        if isinstance(model, Module):
            stack.enter_context(preserve_training_mode(model))
            model.eval()
        # A file's products are exact, so those of the model that it is compared with must be too.
        trace = exactly(call.trace, call.examples)
        graph = fixed_graph(trace)
        outputs = _names.completed("output", output_names, len(graph.outputs))
        _names.check_distinct([*inputs, *outputs])
        if dynamic_axes is None:
            dynamic_axes = default_axes(trace, inputs, call.examples)
        axes, batch = _names.batch_axes(dynamic_axes, inputs, outputs, call.examples)
        if axes:
            graph = exactly(free_graph, call, axes)
    contents = serialize(graph, inputs, outputs, batch, narrows=dtype is not None)
    atomic.write("onnx.export", os.fspath(path), [contents])
