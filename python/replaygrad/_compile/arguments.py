"""A call's arguments as the engine takes them, and what each was before it was converted."""

import contextlib
import functools
from collections.abc import Collection
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _core
from .._base.addresses import address_ranges
from .._base.foreign import is_from
from .._base.pytree import Path, Structure, flatten
from .._tensors.convert import is_weakly_typed, plain_array
from .arrays import Form, form_of

# These may have `__array__`, and are passed as they are.
_NO_ARRAYS: tuple[type, ...] = (_core.TensorBase, np.generic, type)


class ListForm(NamedTuple):
    """A list that has become one array."""

    is_weakly_typed: bool
    path: Path


# The place and the form of each leaf that the function can tell from what it has become.
Forms: TypeAlias = tuple[tuple[int, Form | ListForm], ...]


class Arguments(NamedTuple):
    """The arguments of one call."""

    # None if they are all positional, and none is a container.
    structure: Structure
    leaves: list[Any]
    forms: Forms = ()
    # Whether an array is one inside the function too, and not a tensor.
    keeps_arrays: bool = False
    # The place of each array that was converted, and where its own memory starts and ends.
    origins: tuple[tuple[int, int, int], ...] = ()

    @property
    def outline(self) -> object:
        """What a plan requires of a call, beside its leaves."""
        return (self.structure, self.forms) if self.forms else self.structure

    @property
    def lists(self) -> list[Path]:
        """Where the lists are that have become arrays."""
        return [form.path for _, form in self.forms if isinstance(form, ListForm)]


class _Batch(NamedTuple):
    array: np.ndarray[Any, Any]
    form: ListForm


def _starts_as_data(items: Any, tensors: tuple[type, ...]) -> bool:
    while type(items) in (list, tuple) and items:
        items = items[0]
    is_array = hasattr(type(items), "__array__") and not isinstance(
        items, (_core.TensorBase, *tensors)
    )
    return is_array or isinstance(items, int | float)


def _as_leaf(value: Any) -> Any:
    if isinstance(value, _NO_ARRAYS):
        if isinstance(value, np.floating) and not isinstance(value, float):
            return float(value)
        return value
    return plain_array(value) if hasattr(type(value), "__array__") else value


def _memory_of(value: Any) -> Any:
    """Returns an array on the memory of a PyTorch tensor or a pandas column, or else `value`."""
    if type(value) is np.ndarray:
        return value
    if is_from("pandas", "Series", value):
        return value.values
    if is_from("torch", "Tensor", value) and not value.is_contiguous():
        with contextlib.suppress(TypeError, RuntimeError):
            return value.detach().numpy()
    return value


def _is_batch(
    opened: Collection[Path],
    tensors: tuple[type, ...],
    batches: dict[int, _Batch],
    items: list[Any],
    path: Path,
) -> bool:
    """Whether a list can be one array, which then goes into `batches`."""
    if id(items) not in batches and path not in opened and _starts_as_data(items, tensors):
        with contextlib.suppress(TypeError, ValueError, RuntimeError):
            batches[id(items)] = _Batch(plain_array(items), ListForm(is_weakly_typed(items), path))
    return id(items) in batches


def flatten_call(
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    opened: Collection[Path],
    keeps_arrays: bool,
    tensors: tuple[type, ...] = (),
) -> Arguments:
    """Converts a call. The lists at `opened` are known to be used item by item. `tensors` are
    the classes of a dialect's tensors, which stay as they are."""
    leaves: list[Any] = []
    batches: dict[int, _Batch] = {}
    is_batch = functools.partial(_is_batch, opened, tensors, batches)
    structure = flatten((args, kwargs), leaves, is_batch, tensors=tensors)
    is_flat = structure == (tuple, None, ((tuple, None, (None,) * len(args)), (dict, (), ())))
    # An object that is passed twice is converted once, so that it is still one object.
    converted: dict[int, Any] = {}
    forms: list[tuple[int, Form | ListForm]] = []
    labels: list[Any] = []
    origins: list[tuple[int, int, int]] = []
    for place, value in enumerate(leaves):
        if type(value) is list:
            leaves[place], form = batches[id(value)]
            forms.append((place, form))
        elif not isinstance(value, tensors) and (leaf := _as_leaf(value)) is not value:
            leaves[place] = converted.setdefault(id(value), leaf)
            memory = _memory_of(value)
            # No tensor shares memory of a dtype that has to be widened.
            if isinstance(memory, np.ndarray) and memory.dtype == leaf.dtype:
                origins += [(place, *ends) for ends in address_ranges(memory)]
            if keeps_arrays and (lost := form_of(value, leaf, labels)):
                forms.append((place, lost))
    structure = None if is_flat else structure
    return Arguments(structure, leaves, tuple(forms), keeps_arrays, tuple(origins))
