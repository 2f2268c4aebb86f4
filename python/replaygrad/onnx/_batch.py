"""Finds the batch axes of the inputs, from the axis roles of the model's ops."""

from .._tensors.tensor import Tensor
from ._tracing import Trace


def default_axes(trace: Trace, names: list[str], examples: list[Tensor]) -> dict[str, list[int]]:
    """Returns the `dynamic_axes` that start from axis 0 of the first input.

    An input that no op ties to it, as in a second tower, has a batch along its axis 0 if that is as
    long, and is not tied to another axis of an input that has one.
    """
    lengths = {place: example.shape[0] for place, example in enumerate(examples) if example.ndim}
    batch = next(iter(lengths.values()), None)
    axes: dict[str, list[int]] = {}
    for place in (place for place, length in lengths.items() if length == batch):
        tied = ((trace.steps[step].description, axis) for step, axis in trace.ties[place])
        # Nothing is tied to an axis of one element, not even itself.
        ties = [(op["Input"], axis) for op, axis in tied if "Input" in op] or [(place, 0)]
        if not any(names[other] in axes for other, _ in ties):
            for other, axis in ties:
                axes.setdefault(names[other], []).append(axis)
    return axes
