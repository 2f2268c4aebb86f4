"""`export`: its arguments, its stages, and the file."""

import contextlib
import os
import warnings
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
from ._graph import ExportError
from ._merging import fixed_graph, free_graph, is_time
from ._tracing import ExportedCall


def export(
    model: Callable[..., Any],
    args: Any,
    path: str | os.PathLike[str],
    *,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: Mapping[str, Sequence[int] | Mapping[int, str]] | None = None,
    dtype: DTypeLike | None = None,
    opset_version: int | None = None,
    export_params: bool = True,
    do_constant_folding: bool = True,
    dynamo: bool = True,
    verbose: bool | None = None,
) -> None:
    """Writes what `model(*args)` computes in eval mode to an ONNX file, at opset 20 and IR 10.

    `model` is a module or a function. `args` is an example input, or a tuple of arguments. Each
    tensor or array in it becomes an input of the file, and each tensor returned an output.

    Axis 0 of the first input is the batch, and so is each axis that the model's ops tie to it.
    `dynamic_axes`, such as `{"input": [1]}`, gives the batch axes instead; `{}` fixes all sizes.
    If recurrent layers step along axis 0, the default is to fix all sizes too, with a warning.
    With `dtype=float32`, all that is float64 is written as float32, inputs and outputs included.
    `opset_version` must be 20 and `export_params` true. The keywords after them change nothing.

    Raises `ExportError` if no file would compute what the model does. An existing file is replaced
    only by a whole new one.
    """
    refuse_pytorch("onnx.export", model)
    try:
        import onnx  # noqa: F401
    except ImportError as error:
        message = "onnx.export needs the onnx package; run `pip install onnx`"
        raise ImportError(message, name="onnx") from error
    from ._file import OPSET, serialize

    model = getattr(model, "_compiled_module", model)
    if not callable(model):
        raise TypeError(f"onnx.export takes a module or a function, not {type(model).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"onnx.export takes the path of a file, not {type(path).__name__}")
    if dtype is not None and resolve_dtype(dtype) is not float32:
        raise ValueError(f"onnx.export: dtype must be float32 or None, not {dtype}")
    if opset_version not in (None, OPSET):
        raise ValueError(
            f"onnx.export writes only opset {OPSET}, not {opset_version!r}; leave out opset_version"
        )
    if not export_params:
        raise ValueError("onnx.export always writes the weights; leave out export_params")
    call = ExportedCall(model, args if isinstance(args, tuple) else (args,))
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
        chosen = (
            default_axes(trace, inputs, call.examples) if dynamic_axes is None else dynamic_axes
        )
        axes, batch = _names.batch_axes(chosen, inputs, outputs, call.examples)
        try:
            graph = exactly(free_graph, call, axes) if axes else graph
        except ExportError:
            # The default was a guess, which a sequence-first model has shown to be wrong.
            if dynamic_axes is not None or not is_time(call, axes):
                raise
            name = inputs[axes[0][0]]
            warnings.warn(
                f"onnx.export: a recurrent layer steps along axis 0 of {name!r}, so the file takes "
                "only the example's sizes. Give the batch axes of the input and the state, as in "
                f"dynamic_axes={{{name!r}: [1]}}, or pass dynamic_axes={{}}",
                stacklevel=2,
            )
    contents = serialize(graph, inputs, outputs, batch, narrows=dtype is not None)
    atomic.write("onnx.export", os.fspath(path), [contents])
