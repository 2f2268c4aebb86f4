"""The backend that `torch.compile(model, backend="replaygrad")` finds."""

import warnings
from collections.abc import Callable
from typing import Any

from .._core import TraceError
from ._compiled import CompiledFunction


def backend(graph: Any, example_inputs: list[Any], **hints: Any) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. If that holds something which replaygrad lacks, it runs in
    PyTorch, with one warning that says why."""
    # Dynamo's own guards vouch for the graph, so an audit could find nothing.
    compiled: Callable[..., Any] = CompiledFunction(graph.forward, check=False)

    def run(*inputs: Any) -> Any:
        nonlocal compiled
        try:
            return compiled(*inputs)
        except TraceError as error:
            reason = str(error).partition("\n  at ")[0]
        compiled = graph.forward
        warnings.warn(
            f"this graph of torch.compile runs in PyTorch, because {reason}", stacklevel=2
        )
        return compiled(*inputs)

    return run
