"""The scalar program that runs beside a plan, as two generated Python functions.

`prepare` runs before the plan. It reads the Python values that may change, checks that each
comparison comes out as it did in the trace, and gives the plan its further arguments. `rebuild`
runs after it, and gives the result and the effects, which the dispatcher then applies.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from types import CodeType
from typing import Any, NamedTuple

from .. import _core
from .guards import ATOMS


class Step:
    """One assignment of the program. `text` has a `{}` for each of `inputs`."""

    __slots__ = ("inputs", "is_late", "name", "text")

    def __init__(self, number: int, text: str, inputs: tuple[Step | str, ...], is_late: bool):
        self.name, self.text, self.inputs = f"v{number}", text, inputs
        # It needs a result of the plan, or makes an object for the caller.
        self.is_late = is_late

    def __format__(self, spec: str) -> str:
        return self.name


class Functions(NamedTuple):
    """A program as it runs, and as an audit compares it."""

    prepare: Callable[..., Any] | None
    rebuild: Callable[..., Any]
    source: str
    atoms: tuple[object, ...]


@functools.lru_cache(maxsize=256)
def _compiled(source: str) -> CodeType:
    return compile(source, "<the program of a compiled function>", "exec")


class Program:
    """A program, while a trace writes it."""

    def __init__(self) -> None:
        self._steps: list[Step] = []
        self._constants: dict[int, tuple[str, object]] = {}
        # The steps that must be true, or that must run because they may raise or change an object.
        self._checks: dict[tuple[object, ...], Step] = {}
        self._required: list[Step] = []
        # What gives each further argument of the plan.
        self.arguments: list[Step] = []
        # Whether any of those is more than a hyperparameter, which the dispatcher reads by itself.
        self.computes_arguments = False

    def constant(self, value: object) -> str:
        """Returns the name under which the program has this very object."""
        return self._constants.setdefault(id(value), (f"c{len(self._constants)}", value))[0]

    def step(self, text: str, *inputs: Step | str, is_late: bool = False) -> Step:
        """Adds a step, which is left out unless something needs it."""
        is_late = is_late or any(isinstance(each, Step) and each.is_late for each in inputs)
        self._steps.append(Step(len(self._steps), text, inputs, is_late))
        return self._steps[-1]

    def require(self, step: Step) -> None:
        """Keeps a step though nothing uses its value."""
        self._required.append(step)

    def check(self, text: str, *inputs: Step | str) -> None:
        """Lets the plan serve a call only while this expression is true."""
        if (text, *inputs) not in self._checks:
            self._checks[text, *inputs] = self.step(text, *inputs)

    def check_value(self, step: Step, value: object) -> None:
        """Lets the plan serve a call only while the step has this value."""
        self.check("{}({}, {})", self.constant(_core.same), step, self.constant(value))

    def _needed(self, roots: Iterable[Step | str]) -> list[Step]:
        needed = {root for root in roots if isinstance(root, Step)}
        for step in reversed(self._steps):
            if step in needed:
                needed.update(each for each in step.inputs if isinstance(each, Step))
        return [step for step in self._steps if step in needed]

    def finish(self, result: Step | str, effects: list[tuple[Step | str, ...]]) -> Functions:
        """Returns the functions. With nothing to do before the plan and no effects, there is no
        `prepare`, and `rebuild` takes only the plan's tensors and returns only the result."""
        checks = set(self._checks.values())
        roots = [result, *checks, *self._required, *(part for each in effects for part in each)]
        steps = self._needed(roots)
        is_simple = not (effects or self.computes_arguments) and all(s.is_late for s in steps)
        steps = steps if is_simple else self._needed([*roots, *self.arguments])

        def line(step: Step) -> str:
            text = step.text.format(*step.inputs)
            return f" if not ({text}): return None" if step in checks else f" {step} = {text}"

        late = [line(step) for step in steps if step.is_late]
        if is_simple:
            lines = ["def rebuild(tensors):", *late, f" return {result}"]
        else:
            early = [step for step in steps if not step.is_late]
            state = _listed(step for step in early if step not in checks)
            calls = _listed(f"({_listed(effect)})" for effect in effects)
            lines = ["def prepare(leaves):", *map(line, early)]
            lines += [f" return [{_listed(self.arguments)}], ({state})"]
            lines += ["def rebuild(tensors, state):", f" ({state}) = state", *late]
            lines += [f" return {result}, [{calls}]"]
        source, scope = "\n".join(lines), dict[str, Any](self._constants.values())
        atoms = tuple(value for value in scope.values() if isinstance(value, ATOMS))
        scope["__name__"] = __name__
        exec(_compiled(source), scope)
        return Functions(scope.pop("prepare", None), scope.pop("rebuild"), source, atoms)


def _listed(parts: Iterable[Step | str]) -> str:
    return "".join(f"{part}, " for part in parts)
