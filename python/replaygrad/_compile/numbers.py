"""What a Python number that may change between calls is inside a trace.

Its arithmetic goes into the [program](program.py), and a comparison is checked there on each call.
Anything else reads its value, and then that value selects the plan. It is no subclass of `float`
or `int`, because C code would read it unseen.
"""

from __future__ import annotations

import builtins
import math
import operator
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._base.dtypes import resolve_dtype
from .._tensors.ops.elementwise import where
from .._tensors.stand_ins import StandIn
from .kinds import asker, runs_in
from .program import Program, Step

if TYPE_CHECKING:
    from .._tensors.tensor import Tensor

# The types of the numbers that it computes with.
NUMBERS = frozenset((bool, int, float, np.float64, np.float32, np.int64))
# A plan takes an integer as a float64.
_EXACT_BELOW = 1 << 53
# These cannot raise on floats, so the graph can compute them, and they can wait for `item()`.
_SAFE = frozenset((operator.add, operator.sub, operator.mul, operator.neg, operator.abs))

# What a number of NumPy's calls for its operators.
_OPERATORS: dict[Any, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
}
# These can raise, so they wait only behind a check in the plan. Each has its form for tensors.
_CHECKED: dict[Any, Callable[..., Any]] = {
    **{function: function for function in (operator.truediv, operator.pow)},
    **{getattr(math, name): operator.methodcaller(name) for name in ("exp", "log", "sqrt")},
}


class FloatInput:
    """A float argument or a hyperparameter, which the dispatcher reads and compares by itself."""

    def __init__(self, value: float, label: str, place: int) -> None:
        self.value, self.label = value, label
        # Its place among the floats that the plan takes.
        self.place = place
        self.is_read = False
        self.is_tested_for_zero = False
        self.is_type_read = False


class Numbers:
    """Makes the numbers of one trace."""

    def __init__(self, program: Program, tensors: tuple[type, ...] = ()) -> None:
        self.program = program
        # The classes whose operators take a traced number.
        self.tensors = _core.TensorBase, *tensors
        self.inputs: list[FloatInput] = []
        self._floats = 0
        # Each tensor whose `item()` is wanted, with the step that gives it once it has a place.
        self.items: list[tuple[Tensor, Step]] = []
        self.is_open = True

    def input(self, value: Any, step: Step, tensor: Tensor, label: str) -> TracedNumber:
        """Returns a float that the plan has just been given as `tensor`."""
        self.inputs.append(FloatInput(float(value), label, self._floats))
        self._floats += 1
        number = TracedNumber(self, value, step, frozenset(self.inputs[-1:]))
        number._tensor, number._input, number._is_in_graph = tensor, self.inputs[-1], True
        return number

    def variable(self, value: Any, step: Step) -> TracedNumber:
        """Returns a number that the program reads."""
        self.program.check("type({}) is {}", step, self.program.constant(type(value)))
        return TracedNumber(self, value, step, frozenset())

    def item(self, tensor: Tensor) -> TracedNumber:
        """Returns the number in a tensor of one element, which is known only after the plan."""
        sample = {"int64": 1, "bool": True}.get(tensor.dtype._name, 1.0)
        step = self.program.step("", is_late=True)
        self.items.append((tensor.detach().clone().reshape(()), step))
        number = TracedNumber(self, sample, step, frozenset())
        number._recipe = None, (self.items[-1][0],)
        return number

    def argument(self, step: Step) -> Tensor:
        """Returns the float64 that the program passes to the plan."""
        self.program.arguments.append(self.program.step("float({})", step))
        self.program.computes_arguments = True
        self._floats += 1
        return _core.add_float_argument()


class TracedNumber(StandIn):
    """A float, an integer or one of NumPy's. For one that waits for `item()`, `_value` is only a
    sample of its type."""

    __slots__ = (
        *("_input", "_inputs", "_is_in_graph", "_numbers"),
        *("_recipe", "_tensor", "_value", "step"),
    )

    def __init__(self, numbers: Numbers, value: Any, step: Step, inputs: frozenset[FloatInput]):
        self._numbers, self._value, self.step, self._inputs = numbers, value, step, inputs
        self._input: FloatInput | None = None
        # The function and the operands that gave it.
        self._recipe: tuple[Any, tuple[Any, ...]] = None, ()
        self._is_in_graph = False
        self._tensor: Tensor | None = None

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        if runs_in(asker(sys._getframe(1)), "replaygrad"):
            return float if self.is_float else int
        return type(self.typed())

    @property
    def is_float(self) -> bool:
        """Whether it is a float of any type."""
        return isinstance(self._value, float | np.floating)

    @property
    def _is_scalar(self) -> bool:
        return True

    @property
    def tensor(self) -> Tensor:
        """It as a float64 or an int64 of the graph."""
        if self._tensor is None:
            self._check_open()
            self._tensor = self._new_tensor()
        return self._tensor

    def _new_tensor(self) -> Tensor:
        function, operands = self._recipe
        if self.step.is_late and function is None:
            item: Tensor = operands[0].cpu()
            return item.double() if self.is_float else item.long()
        if self._is_in_graph or (self.step.is_late and function in (*_SAFE, *_CHECKED)):
            given = _in_graph(operands, float if self.is_float else int)
            return _CHECKED.get(function, function)(*given)  # type: ignore[no-any-return]
        if self.step.is_late and function is float:
            return operands[0]._as(float)  # type: ignore[no-any-return]
        if self.step.is_late and function in (min, max):
            return self._extreme(function, operands)
        if self.step.is_late or not (self.is_float or abs(self._value) < _EXACT_BELOW):
            return _core.to_tensor(np.array(self.read(), np.float64 if self.is_float else np.int64))
        self.typed()
        if self.is_float:
            return self._numbers.argument(self.step)
        self._numbers.program.check(f"abs({{}}) < {_EXACT_BELOW}", self.step)
        return self._numbers.argument(self.step).long()

    def _extreme(self, function: Any, operands: tuple[Any, ...]) -> Tensor:
        """As Python's `min` or `max`, which keep the first of numbers that do not compare."""
        best, *rest = _in_graph(operands, float if self.is_float else int)
        for other in rest:
            best = where(other < best if function is min else other > best, other, best)
        return best  # type: ignore[no-any-return]

    def _as(self, kind: type) -> Tensor:
        return self.tensor.double() if kind is float else self.tensor

    def _as_operand(self) -> Tensor:
        return _core.weakened(self.tensor)

    def _as_tensor(self, shares: bool = False) -> Tensor:
        kind = getattr(self.typed(), "dtype", None if self.is_float else np.int64)
        return _core.cast(self._as_operand(), resolve_dtype(kind)._code)

    def _check_open(self) -> None:
        if not self._numbers.is_open:
            raise _core.TraceError(
                "this number was made inside a compiled function, and means nothing outside its "
                "trace; return it from the function, or store it in a list or an attribute"
            )

    def typed(self) -> Any:
        """Returns a value, of which the caller must use only the type."""
        for source in self._inputs:
            source.is_type_read = True
        return self._value

    def peek(self) -> Any:
        """Returns the value, on which the plan must not come to depend."""
        self._check_open()
        if not self.step.is_late:
            return self._value
        function, operands = self._recipe
        # The engine refuses this unless the tensor follows from state that stays as it is.
        return (
            _core.TensorBase.item(operands[0])
            if function is None
            else function(*map(read, operands))
        )

    def read(self) -> Any:
        """Returns the value, which then selects the plan."""
        self.typed()
        return self._pinned()

    def _pinned(self) -> Any:
        value = self.peek()
        if self._input is not None:
            self._input.is_read = True
        elif not self.step.is_late:
            self._numbers.program.check_value(self.step, value)
        return value

    def __float__(self) -> float:
        return float(self._pinned())

    def __int__(self) -> int:
        return int(read(apply(int, self)))

    def __divmod__(self, other: Any) -> Any:
        return operator.floordiv(self, other), operator.mod(self, other)

    def __rdivmod__(self, other: Any) -> Any:
        return other // self, other % self

    def __index__(self) -> int:
        operator.index(self._value)
        return operator.index(self._pinned())

    def __bool__(self) -> bool:
        if self._input is None:
            return bool(_compare(operator.ne, self, 0))
        self._input.is_tested_for_zero = True
        return bool(self.peek())

    def __hash__(self) -> int:
        return hash(self._pinned())

    def __copy__(self) -> TracedNumber:
        return self

    def __deepcopy__(self, memo: object) -> TracedNumber:
        return self

    def __reduce_ex__(self, protocol: object) -> Any:
        return type(self.typed()), (self.read(),)

    def __pos__(self) -> TracedNumber:
        return self

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.read(), dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **options: Any) -> Any:
        # NumPy would take the array of a Python number for a float64, and widen the result.
        if any(issubclass(type(x), self._numbers.tensors) for x in operands):
            return NotImplemented
        if ufunc in _OPERATORS and method == "__call__" and not options and are_numbers(operands):
            return apply(_OPERATORS[ufunc], *operands)
        return getattr(ufunc, method)(*map(read, operands), **options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        # With this, PyTorch's operators accept it. A dialect then sees the call first.
        return function(*map(read, args), **{key: read(x) for key, x in (kwargs or {}).items()})

    def __getattr__(self, name: str) -> Any:
        # A probe for an attribute that it lacks, or that its type fixes, is no read of its value.
        found = getattr(self.typed(), name)
        return found if name in ("dtype", "shape", "ndim", "size") else getattr(self.read(), name)

    def __repr__(self) -> str:
        return repr(self.read())

    def __str__(self) -> str:
        return str(self.read())

    def __format__(self, spec: str) -> str:
        return format(self.read(), spec)


def read(value: Any) -> Any:
    """Returns any value as it is, but a traced number as a plain one that selects the plan."""
    return value.read() if type(value) is TracedNumber else value


def are_numbers(operands: tuple[Any, ...]) -> bool:
    """Whether each is traced, or of a type that a traced number computes with."""
    return all(type(x) in NUMBERS or type(x) is TracedNumber for x in operands)


def _in_graph(operands: tuple[Any, ...], kind: type) -> list[Any]:
    return [x._as(kind) if type(x) is TracedNumber else kind(x) for x in operands]


def _check_in_plan(function: Any, operands: tuple[Any, ...]) -> None:
    """Makes the plan fail, before it changes anything, where Python's function would raise."""
    first, *rest = _in_graph(operands, float)
    if function is operator.truediv:
        is_defined = rest[0] != 0
    else:
        is_defined = _CHECKED[function](first, *rest).isfinite() | ~first.isfinite()
        is_defined = (
            is_defined & (first != -math.inf) if function in (math.log, math.sqrt) else is_defined
        )
    _core.require(
        is_defined,
        f"{function.__name__}() of a number from item() overflows or is undefined, which a "
        "compiled function cannot catch; use the tensor's own op, which gives inf or NaN",
    )


def _make_wait(function: Any, operands: tuple[Any, ...]) -> bool:
    """Returns whether a call cannot raise after the plan, whatever `item()` turns out to give."""
    is_late = [type(x) is TracedNumber and x.step.is_late for x in operands]
    if function is operator.truediv and not is_late[1]:
        return bool(operands[1])
    if function is operator.pow:
        is_checked = is_late == [True, False] and operands[0].is_float
    else:
        is_checked = function is operator.truediv or (function in _CHECKED and len(operands) == 1)
    # NumPy's operators give an infinity or NaN where Python's raise.
    is_numpys = len(operands) == 2 and any(
        type(x) not in (bool, int, float, TracedNumber) for x in operands
    )
    if is_checked and not is_numpys:
        _check_in_plan(function, operands)
    is_rounding = function is round and len(operands) == 2 and type(operands[1]) is int
    is_counting = function is int and not operands[0].is_float
    return is_checked or is_rounding or is_counting or function in (*_SAFE, min, max, float)


def _is_for_graph(function: Any, operands: tuple[Any, ...]) -> bool:
    """Whether the graph's float64 gives just what Python's float does, and neither raises."""
    if not all(
        x._is_in_graph if type(x) is TracedNumber else type(x) in (int, float) for x in operands
    ):
        return False
    if any(type(x) is TracedNumber and type(x._value) is np.float32 for x in operands):
        return False
    by_constant = type(operands[-1]) is not TracedNumber and operands[-1] != 0
    return function in _SAFE or (function is operator.truediv and by_constant)


def apply(function: Callable[..., Any], *operands: Any) -> Any:
    """Calls a pure function of numbers, of which some may be traced."""
    traced = [x for x in operands if type(x) is TracedNumber]
    is_late = any(x.step.is_late for x in traced)
    if not (traced and are_numbers(operands)) or (is_late and not _make_wait(function, operands)):
        return function(*map(read, operands))
    traced[0]._check_open()
    numbers, program = traced[0]._numbers, traced[0]._numbers.program
    try:
        # Any sample will do for a number that waits, and 1 suits every function.
        samples = (
            (type(x._value)(1) if x.step.is_late else x._value) if type(x) is TracedNumber else x
            for x in operands
        )
        value = function(*samples)
    except (ArithmeticError, ValueError):
        value = None
    if type(value) not in NUMBERS:
        # The function may go on after the error, and the plan is then for these very values.
        return function(*map(read, operands))
    if is_late and function in (min, max) and not isinstance(value, float | np.floating):
        # Which of them it gives is not known, so it counts as a float if any is one.
        kinds = (x._value if type(x) is TracedNumber else x for x in operands)
        value = next((x for x in kinds if isinstance(x, float | np.floating)), value)
    inputs = [x.step if type(x) is TracedNumber else program.constant(x) for x in operands]
    step = program.step("{}(" + "{}, " * len(inputs) + ")", program.constant(function), *inputs)
    result = TracedNumber(numbers, value, step, frozenset().union(*(x._inputs for x in traced)))
    result._recipe, result._is_in_graph = (function, operands), _is_for_graph(function, operands)
    if not (is_late or result._is_in_graph or function in _SAFE):
        # A call at which it raises, or gives another type, is traced anew.
        program.check("type({}) is {}", step, program.constant(type(result.typed())))
    return result


def _compare(function: Callable[[Any, Any], Any], number: TracedNumber, other: Any) -> Any:
    is_traced = type(other) is TracedNumber
    if not is_traced and type(other) not in NUMBERS:
        is_never_equal = other is None or type(other) is str
        return function(number._value if is_never_equal else number.read(), other)
    if number.step.is_late or (is_traced and other.step.is_late):
        return function(number.read(), read(other))
    if number._input and not is_traced and other == 0 and function in (operator.eq, operator.ne):
        return bool(number) == (function is operator.ne)
    program = number._numbers.program
    outcome = function(number.peek(), other.peek() if is_traced else other)
    operands = number.step, other.step if is_traced else program.constant(other)
    program.check(("" if outcome else "not ") + "{}({}, {})", program.constant(function), *operands)
    return outcome


def _method(function: Callable[..., Any], is_reflected: bool = False) -> Callable[..., Any]:
    def method(self: TracedNumber, *others: Any) -> Any:
        if others and issubclass(type(others[0]), self._numbers.tensors):
            return NotImplemented
        return apply(function, *others, self) if is_reflected else apply(function, self, *others)

    return method


def _comparison(function: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def method(self: TracedNumber, other: Any) -> Any:
        is_tensor = issubclass(type(other), self._numbers.tensors)
        return NotImplemented if is_tensor else _compare(function, self, other)

    return method


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split():  # noqa: SIM905
    setattr(TracedNumber, f"__{_name}__", _method(getattr(operator, f"__{_name}__")))
    setattr(TracedNumber, f"__r{_name}__", _method(getattr(operator, f"__{_name}__"), True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(TracedNumber, f"__{_name}__", _comparison(getattr(operator, _name)))
for _module, _names in (
    (operator, ("neg", "abs", "invert")),
    (math, ("floor", "ceil", "trunc")),
    (builtins, ("round",)),
):
    for _name in _names:
        setattr(TracedNumber, f"__{_name}__", _method(getattr(_module, _name)))
