"""Slots whose contents change from call to call, as a counter's or a hidden state's do.

Such a slot has no guard on its value. The program reads it on each call, and the trace gets a
stand-in: a traced number, or a further tensor argument of the plan.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from .. import _core
from .._tensors.tensor import Tensor
from .guards import ABSENT, ATOMS, Guard, Slot
from .numbers import Numbers, TracedNumber
from .program import Step

# A function that meets ever new objects forgets what it has learnt of the old ones.
_MOST_SLOTS = 1 << 14
_NUMBERS = (int, float, np.float64, np.float32, np.int64)

# The variable slots, each with its owner, which keeps its address from being used again.
Known = dict[Slot, object]


def can_vary(value: Any) -> bool:
    """Whether a slot that holds this can be read by the program."""
    kind = type(value)
    if issubclass(kind, tuple):
        parts = [part for part in value if not isinstance(part, ATOMS) or can_vary(part)]
        return (
            bool(parts) and all(map(can_vary, parts)) and (kind is tuple or hasattr(kind, "_make"))
        )
    return kind in _NUMBERS or (kind is Tensor and not vars(value))


def learn(known: Known, slots: Iterable[tuple[Slot, object]]) -> Known:
    """Returns `known` itself, or a copy with these slots if any is new."""
    new = {slot: owner for slot, owner in slots if slot not in known}
    return (known | new if len(known) < _MOST_SLOTS else new) if new else known


def changed_slots(guards: Iterable[Guard]) -> Iterable[tuple[Slot, object]]:
    """Yields the slots of a plan's guards that now hold other values of a kind that can vary."""
    for guard in guards:
        if guard.is_announced or guard.holds():
            continue
        if guard.access == "elements" or (can_vary(guard.expected) and can_vary(guard.found())):
            yield (id(guard.owner), guard.access, guard.key), guard.owner


class Variables:
    """The stand-ins for the variable slots that one trace has read."""

    def __init__(self, numbers: Numbers, known: Known) -> None:
        self.known, self._numbers, self._program = known, numbers, numbers.program
        self.made: dict[Slot, Any] = {}
        # The step that gives the very object for which a tensor stands.
        self.originals: dict[int, tuple[object, Step]] = {}

    def stand_in(self, slot: Slot, owner: object, value: Any) -> Any:
        """Returns the stand-in for what a slot holds, or `ABSENT` if it needs a guard instead."""
        if slot not in self.made and slot in self.known and can_vary(value):
            program, (_, access, key) = self._program, slot
            if access == "length":
                step = program.step("len({})", program.constant(owner))
            else:
                is_dict = isinstance(owner, dict)
                getter = (
                    getattr if access == "attribute" else dict.get if is_dict else list.__getitem__
                )
                step = program.step("{}({}, {})", *map(program.constant, (getter, owner, key)))
            self.made[slot] = self._traced(value, step)
        return self.made.get(slot, ABSENT)

    def element(self, slot: Slot, owner: object, value: Any) -> Any:
        """Returns what stands for an element of a variable list or deque, which may be itself."""
        if slot not in self.made:
            step = self._program.step(f"{{}}[{slot[2]}]", self._program.constant(owner))
            self.made[slot] = self._traced(value, step)
        return self.made[slot]

    def _traced(self, value: Any, step: Step) -> Any:
        program, kind = self._program, type(value)
        if kind in _NUMBERS:
            return self._numbers.variable(value, step)
        if kind is Tensor and can_vary(value):
            program.check("type({0}) is {1} and not vars({0})", step, program.constant(Tensor))
            program.arguments.append(step)
            program.computes_arguments = True
            stand_in = _core.add_tensor_argument(value)
            self.originals[id(stand_in)] = stand_in, step
            return stand_in
        if not can_vary(value):
            program.check_value(step, value)
            return value
        program.check(
            f"type({{0}}) is {{1}} and len({{0}}) == {len(value)}", step, program.constant(kind)
        )
        parts = [self._traced(x, program.step(f"{{}}[{i}]", step)) for i, x in enumerate(value)]
        return getattr(kind, "_make", kind)(parts)


def is_unchanged(old: object, new: object) -> bool:
    """Whether a store leaves a slot as it was."""
    is_plain = isinstance(old, ATOMS) and type(new) is not TracedNumber
    return old is new or (is_plain and _core.same(old, new))
