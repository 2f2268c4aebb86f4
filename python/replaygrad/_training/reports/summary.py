"""`summary`: the layers of a model, with their output shapes, parameters and FLOPs."""

import copy
import dataclasses
import functools
from collections.abc import Iterable
from typing import Any, NamedTuple

from ..._base.publishing import publish, serializable
from ..._compile.tracer import record
from ..._core import TraceError
from ..._tensors.convert import operand
from ..._tensors.generators import get_rng_state, set_rng_state
from ..._tensors.tensor import Tensor
from ...autograd import no_grad
from ...nn import Module
from .subject import module_of
from .table import table


@serializable
class Layer(NamedTuple):
    """A row of a summary. Its counts include the layers below it, and its FLOPs all its calls.

    `output_shapes` has one shape for each tensor of its first call. `flops` is None for a layer
    that cannot be traced.
    """

    name: str
    kind: str
    output_shapes: list[tuple[int, ...]]
    parameters: int
    flops: int | None
    calls: int


@dataclasses.dataclass(frozen=True, repr=False)
@serializable
class Summary:
    """What `summary` returns. Print it, or read `layers`, of which the first is the model."""

    layers: list[Layer]
    parameters: int
    trainable_parameters: int
    flops: int | None

    def __repr__(self) -> str:
        total = "FLOPs unknown" if self.flops is None else f"{self.flops:,} FLOPs"
        foot = f"{self.parameters:,} parameters ({self.trainable_parameters:,} trainable), {total}"
        heads = "layer", "output shape", "parameters", "FLOPs"
        return table(heads, "<<>>", [_cells(layer) for layer in self.layers], foot)


def _cells(layer: Layer) -> list[str]:
    title = layer.kind
    if layer.name:
        title = f"{'  ' * (layer.name.count('.') + 1)}{layer.name} ({layer.kind})"
    return [
        title + (f", {layer.calls} calls" if layer.calls > 1 else ""),
        ", ".join(map(str, layer.output_shapes)) if layer.calls else "not called",
        f"{layer.parameters:,}",
        "?" if layer.flops is None else f"{layer.flops:,}",
    ]


class _Call(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    output_shapes: list[tuple[int, ...]]


def summary(model: Module, example: Any, *more: Any, **keywords: Any) -> Summary:
    """Describes each layer for the call `model(example, *more, **keywords)`.

    `example` is a batch, of shape (N, ...). FLOPs are those of the whole batch's forward pass: two
    for each multiply-add in a matrix product or a convolution. A copy of the model runs, in eval
    mode, so neither the model nor the random state changes.
    """
    original = module_of("summary", model)
    if isinstance(example, tuple) and example and all(type(size) is int for size in example):
        raise TypeError(f"summary takes an example batch, not a shape; pass rg.zeros{example}")
    clone = _eager_copy(original).eval()
    args = [_own_copy(arg) for arg in (example, *more)]
    state = get_rng_state()
    try:
        with no_grad():
            calls = _calls(clone, args, {name: _own_copy(arg) for name, arg in keywords.items()})
            layers = [_layer(name, module, calls) for name, module in clone.named_modules()]
    finally:
        set_rng_state(state)
    trainable = _count(p for p in original.parameters() if p.requires_grad)
    return Summary(layers, layers[0].parameters, trainable, layers[0].flops)


def _eager_copy(model: Module) -> Module:
    clone = copy.deepcopy(model)
    for module in list(clone.modules()):
        for name, child in list(vars(module).items()):
            if hasattr(type(child), "_compiled_module"):
                setattr(module, name, child._compiled_module)
    return clone


def _own_copy(arg: Any) -> Any:
    """Copies data, which a first layer might write into."""
    return operand(arg).detach().clone() if hasattr(arg, "__array__") else arg


def _calls(model: Module, args: list[Any], kwargs: dict[str, Any]) -> dict[int, list[_Call]]:
    """Runs the model, and returns the calls of each module, by its id."""
    calls: dict[int, list[_Call]] = {id(module): [] for module in model.modules()}

    def note(module: Module, args: Any, kwargs: Any, output: object) -> None:
        calls[id(module)].append(_Call(args, kwargs, [t._shape for t in _tensors_in(output)]))

    hooks = [module.register_forward_hook(note, with_kwargs=True) for module in model.modules()]
    model(*args, **kwargs)
    for hook in hooks:
        hook.remove()
    return calls


def _tensors_in(value: Any, is_in_object: bool = False) -> list[Tensor]:
    if isinstance(value, Tensor):
        return [value]
    if isinstance(value, tuple | list | dict):
        items = value.values() if isinstance(value, dict) else value
        return [tensor for item in items for tensor in _tensors_in(item, is_in_object)]
    # A dataclass or a distribution. One level only, since objects can refer to each other.
    return [] if is_in_object else _tensors_in(getattr(value, "__dict__", ()), True)


def _count(parameters: Iterable[Tensor]) -> int:
    return sum(parameter.numel() for parameter in parameters)


def _results(module: Module, call: _Call) -> list[Tensor]:
    return _tensors_in(module.forward(*call.args, **call.kwargs))


def _flops(module: Module, calls: dict[int, list[_Call]]) -> int | None:
    own = calls.get(id(module))
    if not own:
        # A container such as ModuleList is never called itself.
        parts = [_flops(child, calls) for child in module.children()]
        return None if None in parts else sum(filter(None, parts))
    try:
        # The arithmetic is counted in the traced graph, so a user's own layer counts too.
        traces = (record(functools.partial(_results, module, call), None, []) for call in own)
        return sum(trace.plan.flops() for trace in traces)
    except TraceError:
        return None


def _layer(name: str, module: Module, calls: dict[int, list[_Call]]) -> Layer:
    own = calls.get(id(module), [])
    shapes = own[0].output_shapes if own else []
    parameters = _count(module.parameters())
    return Layer(name, type(module).__name__, shapes, parameters, _flops(module, calls), len(own))


publish("replaygrad", summary)
