"""A compiled function that another one calls, and that takes its arrays in its own way."""

from collections.abc import Callable
from typing import Any

from ..._base.pytree import flatten, unflatten
from .stand_in import ArrayArguments, TracedArray


def _mapped(tree: Any, change: Callable[[TracedArray], object]) -> Any:
    """Returns the tree with each array changed. One that holds none stays the same object."""
    leaves: list[Any] = []
    structure = flatten(tree, leaves)
    arrays = {id(leaf): leaf for leaf in leaves if isinstance(leaf, TracedArray)}
    changed = {key: change(array) for key, array in arrays.items()}
    return unflatten(structure, (changed.get(id(x), x) for x in leaves)) if changed else tree


def call_nested(
    function: Callable[..., Any], call: tuple[Any, Any], outer: ArrayArguments, keeps_arrays: bool
) -> Any:
    """Calls it as it is called outside a trace: that it is written for tensors says nothing of its
    caller, and its results are tensors."""
    if not outer.members or outer.are_tensors:
        return function(*call[0], **call[1])
    inner = ArrayArguments()

    def passed(array: TracedArray) -> object:
        return type(array)(array._tensor, array._form, inner) if keeps_arrays else array._tensor

    args, kwargs = _mapped(call, passed)
    try:
        return _mapped(function(*args, **kwargs), TracedArray._as_tensor)
    finally:
        inner.finish()
        outer.is_committed |= inner.is_committed or inner.are_tensors
        outer.wants_tensors |= inner.wants_tensors
        outer.refusal = outer.refusal or inner.refusal
