"""Traces a function for one call, in as many runs as it takes."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar

from .. import _core
from .._base.pytree import Structure
from .._core import TraceError
from .arguments import Arguments
from .dialect import Dialect
from .lists import ListsOpened
from .recording import Knowledge, Recording, RunAgain

if TYPE_CHECKING:
    from .._tensors.tensor import Tensor

_T = TypeVar("_T")


class Tracer:
    """An audit prints and logs nothing, and adds no variables to what is known."""

    def __init__(
        self,
        function: Callable[..., Any],
        arguments: Arguments,
        knowledge: Knowledge | None = None,
        is_audit: bool = False,
    ) -> None:
        self._function, self._arguments, self._is_audit = function, arguments, is_audit
        self._knowledge = knowledge or Knowledge()
        self._finished: Recording | None = None
        self._failed: Recording | None = None
        # The messages that earlier runs have printed or logged.
        self._messages = math.inf if is_audit else 0

    def _run(self, keeps_arrays: bool, given: list[Any]) -> list[Tensor]:
        # The engine may run the function again with its arrays on the GPU. Either run may fail,
        # and then the other stands.
        structure, leaves, forms, *_ = self._arguments
        recording = self._failed = Recording(forms, keeps_arrays, self._knowledge)
        recording.may_learn = not self._is_audit
        recording.follower.calls.reports.shown_messages = self._messages
        try:
            tensors = recording.run(self._function, structure, leaves, given)
        finally:
            self._messages = max(self._messages, recording.follower.calls.reports.messages)
        self._finished, self._failed = recording, None
        return tensors

    def _trace(self, keeps_arrays: bool) -> _core.Plan:
        run = functools.partial(self._run, keeps_arrays)
        while True:
            try:
                return _core.trace(self._arguments.leaves, self._arguments.origins, run)
            except RunAgain:
                continue

    def plan(self) -> _core.Plan:
        """Traces and compiles. If the function raises on arrays, it is given tensors."""
        try:
            return self._trace(self._arguments.keeps_arrays)
        except TraceError:
            raise
        except Exception as error:
            failed = self._failed
            if not failed or failed.dialect.tensors or not failed.arrays.may_fail_as_arrays:
                raise
            on_arrays, wants_tensors = error, failed.arrays.wants_tensors
        try:
            return self._trace(False)
        except Exception as error:
            if wants_tensors or isinstance(error, TraceError):
                raise
        # It works on neither, and nothing says that it is written for tensors.
        raise on_arrays

    def _plan_with_pins(self) -> _core.Plan:
        """If the function fails on stand-ins for variables, it is given their values: first that of
        the last one read, and then all. If it fails so too, the first error stands."""
        try:
            return self.plan()
        except Exception as error:
            read = self._failed.variables_read() if self._failed and not self._is_audit else []
            knowledge = self._knowledge
            earlier = knowledge.variables, knowledge.pinned
            for slots in (read[-1:], read)[: len(read)]:
                knowledge.pin(slots)
                with contextlib.suppress(Exception):
                    plan = self.plan()
                    assert self._finished is not None
                    # A plan for each value of what the function itself changes would serve once.
                    if not (
                        isinstance(error, TraceError) and self._finished.varying.keys() & slots
                    ):
                        return plan
                knowledge.variables, knowledge.pinned = earlier
            raise

    def entry(self) -> _core.Entry:
        """Returns the compiled function's entry, or raises `ListsOpened`."""
        while True:
            precision = _core.get_matmul_precision()
            try:
                plan = self._plan_with_pins()
            except Exception as error:
                if not self._arguments.lists:
                    raise
                raise ListsOpened(*self._arguments.lists) from error
            assert self._finished is not None
            entry = self._finished.entry(plan, self._arguments)
            # The entry is for the precision of this moment, which another thread may have set.
            if _core.get_matmul_precision() == precision:
                return entry


def record(
    function: Callable[..., Any],
    structure: Structure,
    leaves: list[Any],
    dialect: type[Dialect] = Dialect,
) -> _core.Entry:
    """Traces and compiles `function` for a call. A flat call has no structure."""
    return Tracer(function, Arguments(structure, leaves), Knowledge(dialect)).entry()


def for_graph(
    trace: Callable[[Callable[[list[Any]], list[Tensor]]], _T],
    function: Callable[..., list[Tensor]],
    inputs: list[Any],
) -> _T:
    """Has `trace` run a function whose graph is all that is wanted, and returns what it gives."""
    knowledge = Knowledge()

    def run(given: list[Any]) -> list[Tensor]:
        return Recording((), False, knowledge, is_replayed=False).run(function, None, inputs, given)

    while True:
        try:
            return trace(run)
        except RunAgain:
            continue
