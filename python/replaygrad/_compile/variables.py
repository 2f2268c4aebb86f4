"""Slots whose contents change from call to call, as a counter's or a hidden state's do.

Such a slot has no guard on its value. The program reads it on each call, and the trace gets a
stand-in: a traced number, or a further tensor argument of the plan.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np

from .. import _core
from .._tensors.byte_masks import is_marked, marked
from .._tensors.tensor import Tensor
from .dialect import Dialect
from .guards import ABSENT, ATOMS, Guard, Slot
from .kinds import is_of_trace
from .numbers import Numbers, TracedNumber
from .program import Step

# A function that meets ever new objects forgets what it has learnt of the old ones.
_MOST_SLOTS = 1 << 14
# A list or a dict varies if it holds tensors, and has no more than this many parts and levels.
_MOST_PARTS, _MOST_LEVELS = 256, 4
_NUMBERS = (int, float, np.float64, np.float32, np.int64)

# The variable slots, each with its owner, which keeps its address from being used again.
Known = dict[Slot, object]


def _parts(value: Any) -> Any:
    return value.values() if type(value) is dict else value


def _holds_tensor(value: Any, tensors: tuple[type, ...]) -> bool:
    if isinstance(value, tuple | list | dict):
        return any(_holds_tensor(part, tensors) for part in _parts(value))
    return type(value) is Tensor or type(value) in tensors


def can_vary(value: Any, tensors: tuple[type, ...], levels: int = _MOST_LEVELS) -> bool:
    """Whether a slot that holds this can be read by the program. `tensors` are the dialect's."""
    kind = type(value)
    is_tuple = kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))
    if not (is_tuple or kind in (list, dict)):
        is_tensor = kind in tensors or (kind is Tensor and not value._is_traced)
        return kind in _NUMBERS or (is_tensor and not vars(value))
    if not levels or not (is_tuple or len(value) <= _MOST_PARTS):
        return False
    parts = [x for x in _parts(value) if not isinstance(x, ATOMS) or type(x) in _NUMBERS]
    if not parts or not all(can_vary(part, tensors, levels - 1) for part in parts):
        return False
    has_plain_keys = kind is not dict or all(type(key) in (str, int) for key in value)
    return is_tuple or (has_plain_keys and _holds_tensor(value, tensors))


def as_opened(slot: Slot) -> Slot:
    """Returns the mark, among the known slots, of one whose list the function looks into."""
    return slot[0], f"opened {slot[1]}", slot[2]


def learn(known: Known, slots: Iterable[tuple[Slot, object]], pinned: Known) -> Known:
    """Returns `known` itself, or a copy with these slots if any is new and not `pinned`."""
    new = {slot: owner for slot, owner in slots if slot not in known and slot not in pinned}
    return (known | new if len(known) < _MOST_SLOTS else new) if new else known


def changed_slots(
    guards: Iterable[Guard], tensors: tuple[type, ...]
) -> Iterable[tuple[Slot, object]]:
    """Yields the slots of a plan's guards that now hold other values of a kind that can vary."""
    for guard in guards:
        if guard.is_announced or guard.access in ("call", "empty") or guard.holds():
            continue
        pair = guard.expected, guard.found()
        are_lists = all(type(x) is list for x in pair)
        if guard.access == "elements" or are_lists or all(can_vary(x, tensors) for x in pair):
            yield (id(guard.owner), guard.access, guard.key), guard.owner


class Variables:
    """The stand-ins for the variable slots that one trace has read."""

    def __init__(
        self, numbers: Numbers, known: Known, dialect: Dialect, byte_inputs: frozenset[str]
    ) -> None:
        # As in `Knowledge`. An audit adds none, since it must trace just as its plan was traced.
        self.byte_inputs, self.may_learn = byte_inputs, True
        self.dialect, self._tensors = dialect, dialect.variable_tensors
        self.known, self._numbers, self._program = known, numbers, numbers.program
        self.made: dict[Slot, Any] = {}
        # The step that gives the very object for which a tensor stands.
        self.originals: dict[int, tuple[object, Step]] = {}
        # That object in this call.
        self.reals: dict[int, object] = {}
        # Those among them that stand for no argument.
        self.of_slots: set[int] = set()
        # The lists that stand for themselves. The trace may only add to them, as to a log that is
        # started anew for each epoch, and must reach each by one way.
        self.passed: dict[Slot, list[Any]] = {}
        self.met_twice: set[int] = set()
        # Each list or dict that stands for another, with its first contents and its slot.
        self._copies: list[tuple[Any, Any, Slot]] = []

    def stands_for(self, stand_in: object, real: object, step: Step) -> None:
        """Notes the object behind a stand-in, and the step that gives it on each call."""
        self.originals[id(stand_in)], self.reals[id(stand_in)] = (stand_in, step), real
        if self.may_learn and is_marked(real):
            self.byte_inputs |= {step.name}
        if step.name in self.byte_inputs:
            program = self._program
            program.check(f"{{}}({{}}) is {is_marked(real)}", program.constant(is_marked), step)
            if is_marked(real):
                marked(cast(Tensor, stand_in))

    def real(self, value: object) -> object:
        """Returns the object for which a value stands, which then selects the plan."""
        if id(value) not in self.reals:
            return value
        real = self.reals[id(value)]
        self._program.check("{} is {}", self.originals[id(value)][1], self._program.constant(real))
        return real

    def identify(self, *pair: Any) -> tuple[Any, Any]:
        """Returns two objects that are one if the eager call's would be, as each call checks."""
        left, right = (self.reals.get(id(x), x) for x in pair)
        is_open = any(id(x) in self.reals for x in pair)
        is_made = any(is_of_trace(x) for x in (left, right))
        if is_open and not is_made and pair[0] is not pair[1] and self._are_alike(left, right):
            constant, originals = self._program.constant, self.originals
            sides = (originals[id(x)][1] if id(x) in originals else constant(x) for x in pair)
            self._program.check("{} is {}" if left is right else "{} is not {}", *sides)
        return left, right

    def _are_alike(self, left: object, right: object) -> bool:
        kinds = type(left), type(right)
        return kinds[0] is kinds[1] or all(issubclass(x, self.dialect.tensors) for x in kinds)

    def miscopied(self, is_changed: Callable[[object], bool]) -> list[Slot]:
        """Returns the slots whose list or dict has been changed, through its copy or not."""

        def differs(copy: Any, first: Any) -> bool:
            now, first = ([*x, *_parts(x)] for x in (copy, first))
            return len(now) != len(first) or any(map(operator.is_not, now, first))

        copies = self._copies
        return [
            slot for x, first, slot in copies if differs(x, first) or is_changed(self.reals[id(x)])
        ]

    def stand_in(self, slot: Slot, owner: object, value: Any) -> Any:
        """Returns the stand-in for what a slot holds, or `ABSENT` if it needs a guard instead."""
        is_passed = type(value) is list and as_opened(slot) not in self.known
        if (
            slot not in self.made
            and slot in self.known
            and (is_passed or can_vary(value, self._tensors))
        ):
            program, (_, access, key) = self._program, slot
            if access == "length":
                step = program.step("len({})", program.constant(owner))
            else:
                is_dict = isinstance(owner, dict)
                getter = (
                    getattr if access == "attribute" else dict.get if is_dict else list.__getitem__
                )
                step = program.step("{}({}, {})", *map(program.constant, (getter, owner, key)))
            if is_passed:
                program.check("type({}) is list", step)
                self.stands_for(value, value, step)
                self.of_slots.add(id(value))
                self.passed[slot] = value
            self.made[slot] = value if is_passed else self._traced(value, step, slot)
        return self.made.get(slot, ABSENT)

    def element(self, slot: Slot, owner: object, value: Any) -> Any:
        """Returns what stands for an element of a variable list or deque, which may be itself."""
        if slot not in self.made:
            step = self._program.step(f"{{}}[{slot[2]}]", self._program.constant(owner))
            self.made[slot] = self._traced(value, step, (slot[0], "elements", None))
        return self.made[slot]

    def _traced(self, value: Any, step: Step, slot: Slot) -> Any:
        program, kind = self._program, type(value)
        if kind in _NUMBERS:
            return self._numbers.variable(value, step)
        if not can_vary(value, self._tensors):
            program.check_value(step, value)
            return value
        if kind in self._tensors:
            program.check("type({0}) is {1} and not vars({0})", step, program.constant(kind))
            return self.dialect.variable(value, step)
        if kind is Tensor:
            program.check("type({0}) is {1} and not vars({0})", step, program.constant(Tensor))
            program.arguments.append(step)
            program.computes_arguments = True
            stand_in = _core.add_tensor_argument(value)
            self.stands_for(stand_in, value, step)
            self.of_slots.add(id(stand_in))
            return stand_in
        program.check(
            f"type({{0}}) is {{1}} and len({{0}}) == {len(value)}", step, program.constant(kind)
        )
        keys = [*value] if kind is dict else range(len(value))
        if kind is dict:
            program.check_value(program.step("tuple({})", step), tuple(keys))
        steps = (program.step("{}[{}]", step, program.constant(key)) for key in keys)
        parts = [self._traced(value[key], x, slot) for key, x in zip(keys, steps, strict=True)]
        make = getattr(kind, "_make", kind)
        copy = make(zip(keys, parts, strict=True) if kind is dict else parts)
        if kind in (list, dict):
            self._copies.append((copy, copy.copy(), slot))
        self.stands_for(copy, value, step)
        self.of_slots.add(id(copy))
        return copy

    def keep_apart(self, read: Iterable[object], changed: Iterable[object]) -> None:
        """Has each call check that no variable list or dict is one that the plan also meets."""
        program, targets = self._program, frozenset(map(id, changed))
        passed = [id(value) for value in self.passed.values()]
        copied = [id(copy) for copy, _, _ in self._copies]
        fixed = targets.difference(passed)
        for addresses, others in (passed, fixed.union(map(id, read))), (copied, fixed):
            for address in addresses:
                program.check(
                    "id({}) not in {}", self.originals[address][1], program.constant(others)
                )
        for first in [address for address in passed if address in targets]:
            for second in passed + copied:
                if first != second:
                    program.check(
                        "{} is not {}", self.originals[first][1], self.originals[second][1]
                    )


def is_unchanged(old: object, new: object) -> bool:
    """Whether a store leaves a slot as it was."""
    is_plain = isinstance(old, ATOMS) and type(new) is not TracedNumber
    return old is new or (is_plain and _core.same(old, new))
