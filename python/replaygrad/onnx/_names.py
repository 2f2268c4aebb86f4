"""Reads the keywords of `export` that name inputs, outputs and batch axes."""

from collections.abc import Mapping, Sequence

from .._tensors.tensor import Tensor
from ._graph import Axes


def completed(kind: str, given: Sequence[str] | None, count: int) -> list[str]:
    """Returns `count` names for the inputs or outputs, starting with those given."""
    names = [] if given is None else list(given)
    if isinstance(given, str) or not all(isinstance(name, str) and name for name in names):
        raise TypeError(f"onnx.export: {kind}_names must be a list of names, not {given!r}")
    if len(names) > count:
        raise ValueError(
            f"onnx.export: {kind}_names has {len(names)} names, but the model has {count}; give "
            "one name for each tensor"
        )
    return names + [kind if count == 1 else f"{kind}_{i}" for i in range(len(names), count)]


def check_distinct(names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"onnx.export: {name!r} names two inputs or outputs; rename one")


def batch_axes(
    given: Mapping[str, Sequence[int] | Mapping[int, str]],
    inputs: list[str],
    outputs: list[str],
    examples: list[Tensor],
) -> tuple[Axes, str]:
    """Returns the axes that are the batch, and its name in the file."""
    if not isinstance(given, Mapping):
        raise TypeError("onnx.export: dynamic_axes must be a dict, such as {'input': [0]}")
    axes: Axes = []
    labels: set[str] = set()
    for name, chosen in given.items():
        if name in outputs:
            # The shapes of the outputs follow from the graph.
            continue
        if name not in inputs:
            raise ValueError(f"onnx.export: dynamic_axes has {name!r}, but the inputs are {inputs}")
        rank = examples[inputs.index(name)].ndim
        if not isinstance(chosen, Sequence | Mapping) or not all(
            isinstance(axis, int) and -rank <= axis < rank for axis in chosen
        ):
            raise ValueError(
                f"onnx.export: dynamic_axes[{name!r}] must list some of its {rank} axes, such as "
                f"[0], not {chosen!r}"
            )
        axes += [(inputs.index(name), axis % rank) for axis in chosen]
        labels.update(map(str, chosen.values()) if isinstance(chosen, Mapping) else ())
    sizes = {examples[place].shape[axis] for place, axis in axes}
    if len(labels) > 1 or len(sizes) > 1:
        raise ValueError(
            "onnx.export: only one size can be free, but dynamic_axes has "
            f"{sorted(labels) if len(labels) > 1 else sorted(sizes)}; list only the batch axes"
        )
    if 0 in sizes:
        raise ValueError("onnx.export: the example batch is empty; pass at least one row")
    return axes, labels.pop() if labels else "batch"
