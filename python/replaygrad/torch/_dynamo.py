"""The backend that `torch.compile(model, backend="replaygrad")` finds."""

import warnings
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg

from .._core import TraceError
from ._compiled import CompiledFunction
from ._translation import tensors_in


def _storages(node: Node) -> set[int]:
    tensors = tensors_in(node.meta.get("example_value"))
    return {torch._C._storage_address(x) for x in tensors if torch._C._has_storage(x)}


def _source(node: Node) -> Node | None:
    """Returns the input of a node whose memory its result lies in."""
    return next((each for each in node.all_input_nodes if _storages(each) & _storages(node)), None)


def _split_views(whole: GraphModule) -> tuple[GraphModule, GraphModule] | None:
    """A plan's results are copies, but the code after a graph break may write through a view. If
    an output shares memory, this returns the graph without those views, and a graph that takes them
    from its inputs and outputs."""
    *nodes, end = whole.graph.nodes
    inputs = [node for node in nodes if node.op == "placeholder"]
    uses = Counter(x for node in {*inputs, *end.all_input_nodes} for x in _storages(node))
    shared = {x for node in end.all_input_nodes for x in _storages(node) if uses[x] > 1}
    if not (shared or {*inputs} & {*end.all_input_nodes}):
        return None
    after, computed = Graph(), list[Node]()
    made = {node: after.placeholder(f"input_{place}") for place, node in enumerate(inputs)}
    results = after.placeholder("results")

    def remade(node: Node) -> Node:
        if node not in made:
            source = _source(node) if _storages(node) & shared else None
            value = node.meta.get("example_value")
            if source is None:
                made[node] = after.call_method("__getitem__", (results, len(computed)))
                computed.append(node)
            elif value is source.meta["example_value"]:
                # It was written in place, or converted to what it was.
                made[node] = remade(source)
            else:
                made[node] = after.node_copy(node, remade)
        return made[node]

    after.output(map_arg(end.args[0], remade))
    before, copies = Graph(), dict[Node, Node]()
    before.graph_copy(whole.graph, copies)
    before.output(tuple(copies[node] for node in computed))
    return GraphModule(whole, before), GraphModule(whole, after)


def backend(graph: GraphModule, example_inputs: list[Any], **hints: Any) -> Callable[..., Any]:
    """Compiles one of Dynamo's graphs. If that holds something which replaygrad lacks, it runs in
    PyTorch, with one warning that says why."""
    # Dynamo's own module writes its code on the first call, where a trace would not follow it.
    body, views = _split_views(graph) or (GraphModule(graph, graph.graph), None)
    # Dynamo's own guards vouch for the graph, so an audit could find nothing.
    compiled: Callable[..., Any] | None = CompiledFunction(body.forward, check=False)

    def run(*inputs: Any) -> Any:
        nonlocal compiled
        if compiled is not None:
            try:
                results = compiled(*inputs)
            except TraceError as error:
                compiled, reason = None, str(error).partition("\n  at ")[0]
                message = f"this graph of torch.compile runs in PyTorch, because {reason}"
                warnings.warn(message, stacklevel=2)
            else:
                return results if views is None else views.forward(*inputs, results)
        return graph.forward(*inputs)

    return run
