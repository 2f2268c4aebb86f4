"""The stand-in for a NumPy array, and the choice between it and a tensor."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple, NoReturn, Self

import numpy as np

from ... import _core
from ..._base.dtypes import widened
from ..._base.tracing import unfollowed
from ..._core import TensorBase, TraceError
from ..._tensors.byte_masks import marked
from ..._tensors.convert import operand
from ..._tensors.stand_ins import StandIn, holds_tensor, stacked
from ..._tensors.tensor import Tensor
from ..kinds import asker as asking
from ..kinds import runs_in
from ..lists import TracedList
from ..numbers import TracedNumber
from .dtypes import Kind, name_of
from .operators import BINARY, COMPARISONS, UNARY
from .values import Value

# The largest extent of the zeros that NumPy is given in an array's place. It is enough to tell 0, 1
# and more apart.
_SAMPLE_EXTENT = 3
# The methods whose arguments must fit the true shape.
_SIZED = frozenset(("reshape", "take", "repeat", "std", "var"))
# The methods that take a list for an array, and not for axes or sizes.
_OF_ARRAYS = frozenset(("clip", "dot", "fill"))
# The calls that give what they would on a tensor, if all their arrays have one of its float dtypes.
_ALIKE = frozenset(("reshape", "swapaxes", *BINARY, *COMPARISONS, *UNARY))
# Code that mentions one of these may ask for what an array lacks, and go on without it.
_PROBING = frozenset(("hasattr", "getattr", "AttributeError", "TypeError", "Exception"))
_set_class = vars(object)["__class__"].__set__


class Form(NamedTuple):
    """What an array is in the eager call."""

    type: type
    dtype: str
    # For each axis of a pandas object, a value that axes with equal labels share.
    labels: tuple[object, ...] = ()


class ArrayArguments:
    """The arrays of one run of a function. They turn into tensors if it is written for those."""

    def __init__(self) -> None:
        self.members: list[TracedArray] = []
        # The tensors that the library has made of them.
        self.conversions: list[Tensor] = []
        self.are_tensors = False
        # Whether the run has been told anything that a tensor would have answered otherwise.
        self.is_committed = False
        # Whether it has asked for something that only a tensor has.
        self.wants_tensors = False
        # NumPy's own functions may swallow this, and then answer wrongly.
        self.refusal: TraceError | None = None

    def note_changed_conversions(self) -> None:
        """A tensor would itself have been changed, where an array leaves that to its conversion."""
        if not self.is_committed and not self.are_tensors:
            self.is_committed = any(
                each._version or each.requires_grad for each in self.conversions
            )

    def finish(self) -> None:
        """Ends the run."""
        self.note_changed_conversions()
        self.members, self.conversions = [], []

    @property
    def may_fail_as_arrays(self) -> bool:
        """Whether an error of the run may be one that tensors would not have caused."""
        return self.is_committed and not self.are_tensors

    def turn_into_tensors(self, error: Exception, asker: FrameType) -> None:
        """Answers what makes the eager call raise `error`. If it is too late for tensors, that is
        raised, and unless the function catches it, the trace starts again with them."""
        self.wants_tensors = True
        self.note_changed_conversions()
        while runs_in(asker, "replaygrad._compile") and asker.f_back:
            asker = asker.f_back
        if self.is_committed or not _PROBING.isdisjoint(asker.f_code.co_names):
            self.is_committed = True
            raise error
        self.are_tensors = True
        for member in self.members:
            vars(member).clear()
            _set_class(member, Tensor)


class _Size(int):
    """`array.size`, which is a tensor's method too."""

    ask_tensor: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.ask_tensor(TypeError("'int' object is not callable"), "size", args, kwargs)

    def __reduce__(self) -> tuple[object, ...]:
        return int, (int(self),)


class TracedArray(TensorBase, StandIn):
    """A NumPy array or scalar of a trace. The engine reads it as the tensor that it is."""

    # Makes `array * stand_in` call the stand-in's operator.
    __array_priority__ = 1000
    __hash__ = object.__hash__
    _arguments: ArrayArguments
    _form: Form
    _tensor: Tensor

    def __new__(cls, tensor: Tensor, form: Form, arguments: ArrayArguments) -> Self:
        # A NumPy scalar promotes beside a tensor as a Python number does.
        is_scalar = issubclass(form.type, np.generic)
        self = super().__new__(cls, _core.weakened(tensor) if is_scalar else tensor)
        vars(self).update(_tensor=tensor, _form=form, _arguments=arguments)
        arguments.members.append(self)
        return self

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        asker = asking(sys._getframe(1))
        if not runs_in(asker, "replaygrad._compile"):
            self._arguments.is_committed = True
        return type(self) if runs_in(asker, "replaygrad") else self._form.type

    @property
    def _is_scalar(self) -> bool:
        return issubclass(self._form.type, np.generic)

    def _as_operand(self) -> Tensor:
        return self._as_tensor()

    def _as_tensor(self, shares: bool = False) -> Tensor:
        is_shared = shares and self._form.dtype == self._tensor.dtype._name
        tensor = self._tensor.detach() if is_shared else _core.to_tensor(self._tensor)
        self._arguments.conversions.append(tensor)
        return marked(tensor) if self._form.dtype == "uint8" else tensor

    def _refuse(self, what: str) -> NoReturn:
        error = TraceError(
            f"a compiled function cannot trace {what} on this {self._form.type.__name__}, which "
            "comes from an argument; do that outside, or make a tensor of it with as_tensor() and "
            "use replaygrad's functions"
        )
        self._arguments.refusal = error
        raise error

    def _asking_tensor(self) -> Callable[..., Any]:
        """Returns a function that makes a call at which the eager function would raise."""
        arguments = self._arguments

        def ask(error: Exception, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            # A warning that a filter raises does not show that the call is meant for a tensor.
            if isinstance(error, Warning) or not hasattr(Tensor, name):
                raise error
            if not arguments.are_tensors:
                arguments.turn_into_tensors(error, sys._getframe(1))
            return getattr(self, name)(*args, **kwargs)

        return ask

    def _method(self, name: str) -> Callable[..., Any]:
        arguments = self._arguments

        def method(*args: Any, **kwargs: Any) -> Any:
            # Working out the call's own arguments may have turned this into a tensor.
            if arguments.are_tensors:
                return getattr(self, name)(*args, **kwargs)
            return unfollowed(lambda: self._call(name, args, kwargs))

        return method

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "device"):
            return getattr(self._tensor, name)
        asker = asking(sys._getframe(1))
        if not name.startswith("_") and self._has(name):
            return self._attribute(name)
        error = AttributeError(f"{self._form.type.__name__!r} object has no attribute {name!r}")
        if name.startswith("_") or not hasattr(Tensor, name):
            if len(self._form.labels) == 2:
                error.add_note(
                    "A compiled function cannot select a column by name; pass the column."
                )
            raise error
        if runs_in(asker, "replaygrad"):
            return getattr(self._tensor, name)
        self._arguments.turn_into_tensors(error, asker)
        return getattr(self, name)

    def __setattr__(self, name: str, value: object) -> None:
        if name != "data" and self._has(name):
            self._refuse(f"an assignment to {name}")
        error = AttributeError(f"{self._form.type.__name__!r} object has no attribute {name!r}")
        self._arguments.turn_into_tensors(error, sys._getframe(1))
        setattr(self, name, value)

    def _has(self, name: str) -> bool:
        return hasattr(self._form.type, name)

    def _attribute(self, name: str) -> Any:
        """Returns a public attribute that the argument has in the eager call."""
        kind, tensor = np.dtype(self._form.dtype), self._tensor
        if name == "size":
            size = _Size(tensor.numel())
            size.ask_tensor = self._asking_tensor()
            return size
        if name in ("T", "mT", "real"):
            return self._like(tensor if name == "real" else getattr(tensor, name), self._form)
        if name == "data":
            return tensor.data
        if name in ("item", "tolist"):
            return lambda *place: tensor.item()  # Which raises, as it has no value yet.
        facts = {"dtype": kind, "itemsize": kind.itemsize, "nbytes": kind.itemsize * tensor.numel()}
        if name in facts:
            self._arguments.is_committed = True
            return facts[name]
        return (
            self._method(name) if callable(getattr(self._form.type, name)) else self._refuse(name)
        )

    def _like(self, tensor: Tensor, form: Form) -> TracedArray:
        return type(self)(tensor, form, self._arguments)

    def _result(self, tensor: Tensor, kind: Kind, is_scalar: bool) -> TracedArray:
        self._arguments.is_committed |= is_scalar
        form = Form(kind.type if is_scalar else np.ndarray, name_of(kind))
        return TracedArray(tensor, form, self._arguments)

    def _call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls a method, or an operator by the name of its method."""
        if name in _OPERATORS:
            return self._operate(name, *args)
        from .methods import METHODS  # Most functions only pass their arrays on.

        if name not in METHODS and not hasattr(Tensor, name):
            self._refuse(f"{name}()")
        read = functools.partial(_read, is_sized=name in _SIZED, takes_lists=name in _OF_ARRAYS)
        try:
            own, values = read(self), [read(arg) for arg in args]
            named = {key: read(arg) for key, arg in kwargs.items()}
            samples = (
                [_sample(value) for value in values],
                {k: _sample(v) for k, v in named.items()},
            )
            with np.errstate(all="ignore"):
                like = getattr(own.sample, name)(*samples[0], **samples[1])
        except TraceError:
            raise
        except Exception as error:
            return self._asking_tensor()(error, name, args, kwargs)
        is_out = like is not None and any(like is x for x in (*samples[0], *samples[1].values()))
        if name not in METHODS or (is_out and isinstance(like, np.ndarray)):
            self._refuse(f"{name}() with out" if is_out else f"{name}()")
        return self._compute(name, METHODS[name], like, [own, *values], named)

    def _operate(self, method: str, *others: Any) -> Any:
        name, how = _OPERATORS[method]
        if others and not _is_operand(others[0], self):
            return NotImplemented
        if how == "in place" and self._form.type is not np.ndarray:
            return self._operate(f"__{name}__", *others)
        try:
            values = [_read(x, takes_lists=True) for x in (self, *others)]
            values = values[::-1] if how == "reflected" else values
            op = getattr(operator, method if how == "in place" else f"__{name}__")
            with np.errstate(all="ignore"):
                samples = [_sample(value) for value in values]
                like = getattr(operator, f"__{name}__")(*samples)
                op(*samples)
        except TraceError:
            raise
        except Exception as error:
            return self._asking_tensor()(error, method, others, {})
        result = self._compute(name, (BINARY | COMPARISONS | UNARY)[name], like, values, {})
        if how != "in place":
            return result
        self._tensor.copy_(_read(result).to(np.dtype(self._form.dtype)))
        return self

    def _compute(
        self, name: str, rule: Callable[..., Any], like: Any, values: list[Any], named: Any
    ) -> Any:
        """Applies a rule, for which NumPy gave `like` on the samples."""
        kind = np.dtype(self._form.dtype) if like is None else getattr(like, "dtype", np.dtype("O"))
        kinds = {name_of(value.kind) for value in values if isinstance(value, Value)}
        kinds |= {name_of(value.dtype) for value in values if isinstance(value, np.generic)}
        is_alike = name in _ALIKE and kinds in ({"float32"}, {"float64"}) and not named
        self._arguments.is_committed |= not is_alike
        if widened(kind) is None or type(like) not in (np.ndarray, kind.type, type(None)):
            self._refuse(f"{name}() with this kind of result")
        try:
            tensor = rule(kind, *values, **named)
        except (NotImplementedError, TypeError):
            self._refuse(f"{name}() with these arguments")
        return None if like is None else self._result(tensor, kind, isinstance(like, np.generic))

    def __getitem__(self, index: Any) -> Any:
        from .indexing import get_item

        items = index if isinstance(index, tuple) else (index,)
        is_plain = all(type(item) in (int, slice) or item is None or item is ... for item in items)
        self._arguments.is_committed |= not is_plain
        tensor = get_item(self._tensor, tuple(map(_index, items)))
        is_scalar = not tensor.ndim and not any(item is ... for item in items)
        # An index array makes a copy, even if it holds one integer.
        is_copy = is_scalar or any(type(x) is TracedArray and not x._is_scalar for x in items)
        kind = np.dtype(self._form.dtype)
        return self._result(tensor.clone() if is_copy else tensor, kind, is_scalar)

    def __setitem__(self, index: Any, value: Any) -> None:
        from .indexing import set_item

        kind = np.dtype(self._form.dtype)
        try:
            source = _read(value, takes_lists=True)
            _read(self).sample[...] = np.zeros((), source.kind) if type(source) is Value else source
        except TraceError:
            raise
        except Exception as error:
            return self._asking_tensor()(error, "__setitem__", (index, value), {})  # type: ignore[no-any-return]
        self._arguments.is_committed = True
        items = tuple(map(_index, index if isinstance(index, tuple) else (index,)))
        given = source.to(kind) if type(source) is Value else np.array(source, kind).item()
        set_item(self._tensor, items, given)

    def __len__(self) -> int:
        return len(self._tensor)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __copy__(self) -> Any:
        return self._like(self._tensor.clone(), self._form)

    def __deepcopy__(self, memo: object) -> Any:
        return self.__copy__()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        self._refuse("np.asarray(), or a NumPy function that needs it,")


def _is_operand(other: Any, array: TracedArray) -> bool:
    """Whether the array's own operator takes it. A tensor's or a table's operator comes first."""
    if isinstance(other, TensorBase):
        return type(other) in (TracedArray, type(array))
    return isinstance(other, int | float | complex | list | tuple | range) or hasattr(
        other, "__array__"
    )


def _index(item: Any) -> Any:
    if isinstance(item, TracedArray):
        return item._tensor
    if isinstance(item, Tensor) and item.numel() == 1 and item.dtype._name == "int64":
        return item.reshape(())  # NumPy takes whatever has `__index__` for an integer.
    return stacked(item) if holds_tensor(item) else item


def _zeros(shape: tuple[int, ...], kind: Kind, is_sized: bool) -> Any:
    return np.zeros(shape if is_sized else [min(extent, _SAMPLE_EXTENT) for extent in shape], kind)


def _read(argument: Any, is_sized: bool = False, takes_lists: bool = False) -> Any:
    """Returns an argument of a call as a `Value` if it is data, and else as it is."""
    if isinstance(argument, TracedArray):
        tensor, kind = argument._tensor, np.dtype(argument._form.dtype)
        zeros = _zeros(tensor._shape, kind, is_sized)
        return Value(tensor, kind, zeros[()] if argument._form.type is kind.type else zeros)
    if type(argument) is TracedNumber:
        number = argument.typed()
        return Value(argument.tensor, np.result_type(number), number)
    if isinstance(argument, Tensor) and argument._is_differentiable and _core.is_grad_enabled():
        raise RuntimeError("NumPy cannot track the gradient of this tensor")
    is_listed = isinstance(argument, list | tuple | range | TracedList)
    if isinstance(argument, Tensor) or (is_listed and takes_lists and holds_tensor(argument)):
        tensor = stacked(argument)
        kind = np.dtype(tensor.dtype._name)
        return Value(tensor, kind, _zeros(tensor._shape, kind, is_sized))
    is_array = hasattr(type(argument), "__array__") and not isinstance(argument, np.generic)
    if takes_lists and (is_listed or is_array):
        array = np.asarray(argument)
        return Value(operand(array), array.dtype, _zeros(array.shape, array.dtype, is_sized))
    # A copy, since NumPy would write into `out`.
    return argument.copy() if isinstance(argument, np.ndarray) else argument


def _sample(value: Any) -> Any:
    return value.sample if isinstance(value, Value) else value


# For each special method, the operator's name and how it is applied.
_OPERATORS = {
    **{f"__{name}__": (name, "plain") for name in (*BINARY, *COMPARISONS, *UNARY)},
    **{f"__r{name}__": (name, "reflected") for name in BINARY},
    **{f"__i{name}__": (name, "in place") for name in BINARY},
}


def _calling(name: str) -> Callable[..., Any]:
    return lambda self, *args: unfollowed(lambda: self._call(name, args, {}))


def _passing(name: str) -> Callable[..., Any]:
    return lambda self, *args: getattr(self._tensor, name)(*args)


def _refusing(name: str) -> Callable[..., Any]:
    return lambda self, *args: self._refuse(name)


def _absent(self: TracedArray) -> NoReturn:
    raise AttributeError


for _name in _OPERATORS:
    setattr(TracedArray, _name, _calling(_name))
for _name in ("bool", "int", "index", "contains", "format", "repr", "reduce"):
    setattr(TracedArray, f"__{_name}__", _passing(f"__{_name}__"))
for _name in ("lshift", "rshift", "divmod"):
    setattr(TracedArray, f"__{_name}__", _refusing(_name))
    setattr(TracedArray, f"__r{_name}__", _refusing(_name))
TracedArray.__round__ = _refusing("round")  # type: ignore[attr-defined]
# What the native base class offers goes to `__getattr__`, like the rest of a tensor's attributes.
for _name in vars(TensorBase):
    if not _name.startswith("_"):
        setattr(TracedArray, _name, property(_absent))
