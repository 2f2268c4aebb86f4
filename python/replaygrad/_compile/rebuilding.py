"""Writes the part of a program that builds, after a replay, what the function returned or stored.

A traced tensor becomes a result of the plan, and a traced number a step of the program. An object
from outside stays itself. One that the trace made is made anew, with the same sharing and cycles.
"""

from __future__ import annotations

import copy
import functools
import gc
from collections import ChainMap, Counter, OrderedDict, UserDict, UserList, defaultdict, deque
from collections.abc import Callable
from types import (
    CellType,
    FrameType,
    FunctionType,
    MemberDescriptorType,
    MethodType,
    SimpleNamespace,
    TracebackType,
)
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from .. import _core
from .._base.foreign import is_from
from .._base.watched import Watched, WatchedDict
from .._core import TraceError
from .._tensors.byte_masks import is_marked, marked
from .._tensors.ops.write_through import own_attributes
from .._tensors.tensor import Tensor
from .arrays.stand_in import TracedArray
from .following.changes import native
from .following.instrument import original
from .guards import ABSENT, ATOMS, read
from .kinds import dict_of, is_namespace, is_of_trace, is_opaque_iterator, is_users_class
from .lists import TracedList
from .numbers import TracedNumber
from .program import Program, Step

if TYPE_CHECKING:
    from .following.follower import Follower

_MUTABLE = (OrderedDict, dict, list, set, deque)
_COPIED = (SimpleNamespace, OrderedDict, defaultdict, Counter, WatchedDict, *_MUTABLE)
# What these refer to is no part of an object's state.
_CODE = (FunctionType, FrameType, TracebackType)


def _has_open_state(kind: type) -> bool:
    """Whether all that an instance holds is in its attributes and its items."""
    is_standard = is_namespace(kind) or kind in (UserDict, UserList, ChainMap)
    return is_standard or is_users_class(kind) or issubclass(kind, Watched | CellType)


def _maker_of(kind: type) -> Any:
    """Returns the nearest base whose instances are made in C."""
    return next(base for base in kind.__mro__ if type(vars(base).get("__new__")) is type(len))


def _function_like(model: FunctionType, closure: tuple[CellType, ...] | None) -> FunctionType:
    new = FunctionType(original(model.__code__), model.__globals__, model.__name__, None, closure)
    new.__qualname__ = model.__qualname__
    return new


def _as_array(tensor: Tensor, kind: type, dtype: str) -> Any:
    numbers = tensor.numpy().astype(dtype)
    return numbers if kind is np.ndarray else numbers[()]


class Rebuilder:
    """Gives each value the expression that builds it."""

    def __init__(
        self,
        program: Program,
        follower: Follower,
        originals: dict[int, tuple[object, Step]],
        arguments: list[Any],
    ) -> None:
        self._program, self._follower, self._arguments = program, follower, arguments
        # For each stand-in, the step that gives the very object for which it stands.
        self._originals = originals
        self.tensors: list[Tensor] = []
        self._built: dict[int, tuple[object, Step | str]] = {}

    def call(self, function: Callable[..., Any], *arguments: Step | str) -> Step:
        """Returns the expression for a call that is made after the plan."""
        text = "{}(" + "{}, " * len(arguments) + ")"
        return self._program.step(text, self._program.constant(function), *arguments, is_late=True)

    def _do(self, function: Callable[..., Any], *arguments: Step | str) -> None:
        self._program.require(self.call(function, *arguments))

    def output(self, tensor: Tensor) -> Step:
        """Makes a tensor a result of the plan."""
        self.tensors.append(tensor)
        return self._program.step(f"tensors[{len(self.tensors) - 1}]", is_late=True)

    def _marked_output(self, tensor: Tensor) -> Step:
        """As `output`, for a result that stays our tensor, and so stands for uint8 if this does."""
        step = self.output(tensor)
        return self.call(marked, step) if is_marked(tensor) else step

    def items(self) -> None:
        """Gives a place among the plan's results to each tensor whose `item()` was asked for."""
        for tensor, step in self._follower.numbers.items:
            self.tensors.append(tensor)
            step.text = f"tensors[{len(self.tensors) - 1}].item()"

    def result(self, value: Any) -> Step | str:
        """As `stored`, but tensors, arrays and the containers that hold them are snapshots."""
        kind = type(value)
        if id(value) in self._built:
            return self._built[id(value)][1]
        if issubclass(kind, self._follower.dialect.tensors):
            return self._follower.dialect.built(value, self, is_result=True)
        if issubclass(kind, _core.TensorBase) and (
            kind is not Tensor or self._is_outside(value) or value._aliases_outside
        ):
            return self._marked_output(value)
        if issubclass(kind, np.ndarray):
            self._follower.use(value)
            return self.call(copy.copy, self._program.constant(copy.copy(value)))
        if kind in (dict, OrderedDict, list) and self._is_state(value):
            return self.stored(value)
        if kind in (dict, OrderedDict, list) or issubclass(kind, tuple):
            self._follower.iterate(value)
            return self._build(value, self.result, is_shared=not self._is_outside(value))
        return self.stored(value)

    def _is_state(self, container: object) -> bool:
        """Whether a container is one from outside that the function keeps up to date."""
        is_changed = self._follower.changes.is_changed(container)
        return id(container) in self._originals or (is_changed and self._is_outside(container))

    def _is_outside(self, value: object) -> bool:
        return id(value) in self._originals or self._follower.origins.is_outside(value)

    def stored(self, value: Any) -> Step | str:
        """Returns the expression for a value that the function leaves somewhere."""
        kind = type(value)
        if id(value) in self._originals:
            return self._originals[id(value)][1]
        if id(value) in self._built:
            return self._built[id(value)][1]
        if kind is TracedNumber:
            value.typed()
            return cast(Step, value.step)
        if self._follower.calls.is_wrapped(value):
            return self._build(value.clone(), self.stored)
        if kind is TracedList:
            value.open()
        if issubclass(kind, ATOMS) or value is ABSENT or self._is_outside(value):
            return self._program.constant(value)
        return self._build(value, self.stored)

    def _build(
        self, value: Any, part: Callable[[Any], Step | str], is_shared: bool = True
    ) -> Step | str:
        kind, constant = type(value), self._program.constant
        step: Step | str
        if issubclass(kind, _core.TensorBase):
            step = self._tensor(value)
        elif issubclass(kind, self._follower.dialect.tensors):
            step = self._follower.dialect.built(value, self, is_result=False)
        elif issubclass(kind, np.ndarray | bytearray) or is_from("array", "array", value):
            step = self.call(copy.copy, constant(copy.copy(value)))
        elif issubclass(kind, tuple):
            items = [part(item) for item in tuple.__iter__(value)]
            step = self._program.step("(" + "{}, " * len(items) + ")", *items, is_late=True)
            if kind is not tuple:
                step = self.call(_maker_of(kind).__new__, constant(kind), step)
        elif kind is frozenset:
            step = self.call(frozenset, part(tuple(value)))
        elif kind is MethodType:
            step = self.call(MethodType, part(value.__func__), part(value.__self__))
        elif kind is functools.partial:
            step = self.call(
                lambda f, a, k: functools.partial(f, *a, **k),
                *map(part, (value.func, value.args, value.keywords)),
            )
        elif kind is FunctionType:
            step = self.call(_function_like, constant(value), self._cells(value))
            self._built[id(value)] = value, step
            for name in ("__defaults__", "__kwdefaults__", "__dict__"):
                self._do(setattr, step, repr(name), self.stored(getattr(value, name)))
        elif kind in _COPIED or _has_open_state(kind):
            return self._object(value, part, is_shared)
        else:
            step = self._constant(value)
        self._built[id(value)] = value, step
        return step

    def _constant(self, value: object) -> str:
        """An object that cannot be made anew serves every call, unless it holds a stand-in."""
        pending, seen, is_spoilt = [value], set(), is_opaque_iterator(value)
        while pending and not is_spoilt:
            part = pending.pop()
            is_spoilt = is_of_trace(part)
            if not (id(part) in seen or self._is_outside(part) or type(part) in _CODE):
                seen.add(id(part))
                pending += gc.get_referents(part)
        if is_spoilt:
            raise TraceError(
                f"the function returns or stores a {type(value).__name__}, which a replay cannot "
                "make anew; keep tensors in tuples, lists, dicts or objects of your own classes"
            )
        return self._program.constant(value)

    def _cells(self, function: FunctionType) -> Step | str:
        is_own = self._follower.origins.is_own
        cells = [
            self.stored(c) if is_own(c) else self._program.constant(c)
            for c in function.__closure__ or ()
        ]
        return (
            self._program.step("(" + "{}, " * len(cells) + ")", *cells, is_late=True)
            if cells
            else "None"
        )

    def _tensor(self, tensor: Any) -> Step | str:
        if issubclass(type(tensor), TracedArray):
            kind, dtype, _ = tensor._form
            if kind is not np.ndarray and not issubclass(kind, np.generic):
                tensor._refuse("a store")
            return self.call(
                _as_array, self.output(tensor), *map(self._program.constant, (kind, dtype))
            )
        if type(tensor) is not Tensor:
            raise TraceError(
                "the function makes a parameter and keeps it, which a replay cannot do; make it "
                "outside, or call the model once before it is compiled"
            )
        self.refuse_stored_view(tensor)
        step = self._marked_output(tensor)
        if tensor._is_state:
            self._do(_core.TensorBase._mark_as_state, step)
        self.remember(tensor, step, own_attributes(tensor))
        return step

    def remember(self, tensor: object, step: Step, attributes: dict[str, Any]) -> None:
        """Notes the step that builds a tensor, and gives what that builds these attributes."""
        if is_of_trace(tensor):
            self._built[id(tensor)] = tensor, step
        for name, found in attributes.items():
            self._do(setattr, step, repr(name), self.stored(found))

    def refuse_stored_view(self, tensor: Tensor) -> None:
        """An input is another tensor on each call, so a copy does as well as a view of it."""
        inputs = (*self._arguments, *(stand_in for stand_in, _ in self._originals.values()))
        ours = map(self._follower.dialect.as_ours, inputs)
        tensors = (x for x in ours if issubclass(type(x), _core.TensorBase))
        if tensor._aliases_outside and all(x._storage_id != tensor._storage_id for x in tensors):
            raise TraceError(
                "the function stores a view of a tensor from outside, and a replay could store "
                "only a copy; store a clone(), or make the view outside"
            )

    def _object(self, value: Any, part: Callable[[Any], Step | str], is_shared: bool) -> Step | str:
        kind, constant = type(value), self._program.constant
        if kind is CellType:
            step = self.call(CellType)
        else:
            maker = _maker_of(kind)
            if maker not in (object, *_COPIED):
                return self._constant(value)
            step = self.call(maker.__new__, constant(kind))
        if is_shared:
            self._built[id(value)] = value, step
        if isinstance(value, deque):
            self._do(deque.__init__, step, "()", constant(value.maxlen))
        if isinstance(value, dict):
            for key in read("elements", value, None):
                self._do(
                    native(kind, "__setitem__"), step, self.stored(key), part(dict.get(value, key))
                )
        elif isinstance(value, _MUTABLE):
            fill = native(kind, "update" if isinstance(value, set) else "extend")
            self._do(fill, step, part(read("elements", value, None)))
        members = [
            name
            for base in kind.__mro__
            for name, x in vars(base).items()
            if type(x) is MemberDescriptorType
        ]
        for name in ["cell_contents"] if kind is CellType else members:
            if (
                not name.startswith("__")
                and (found := read("attribute", value, name)) is not ABSENT
            ):
                self._do(native(kind, "__setattr__"), step, repr(name), self.stored(found))
        for name, found in (dict_of(value) or {}).items():
            self._do(dict.__setitem__, self.call(dict_of, step), constant(name), self.stored(found))
        return step
