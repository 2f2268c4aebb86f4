"""`compile`, and the compiled function: its cache of plans, and what it can tell about them."""

import copy
import copyreg
import functools
import os
import sys
import threading
import warnings
from collections import deque
from collections.abc import Callable
from types import MethodType
from typing import Any, NamedTuple, TypedDict, Unpack, cast, overload

from .. import _core
from .._base.foreign.pytorch import refuse_pytorch
from .._base.publishing import serializable
from .._base.pytree import Path
from .._base.tracing import current
from .._base.watched import Watched
from .._core import TraceError
from . import audits
from .arguments import Arguments, flatten_call
from .arrays import call_nested
from .dialect import Dialect
from .lists import ListsOpened
from .recording import Knowledge, Recording
from .tracer import Tracer
from .variables import changed_slots, learn

# What one function keeps, so that ever new shapes or arguments cannot use up the memory.
MAX_PLANS = 128
MAX_HELD_BYTES = 256 << 20
# A function warns once it has been traced this often, if at least one call in ten was a trace.
_TRACES_TO_WARN = 16
# The most traces for one call.
_ATTEMPTS = 3
# What a compiled module keeps for itself, and does not pass on to the module.
_OWN_ATTRIBUTES = frozenset(
    (
        *("_function", "_check", "_keeps_arrays", "_plans", "_opened"),
        *("_traces", "_reasons", "_has_warned", "_locks", "_knowledge", "_audit_at"),
    )
)


@serializable
class Stats(NamedTuple):
    """How often a compiled function was traced and replayed, and the size of its latest plan."""

    traces: int
    replays: int
    instructions: dict[str, int]
    allocations: int
    buffers: int
    unpooled_bytes: int
    arena_bytes: int


@serializable
class Compiled(_core.Dispatcher):
    """A function that is traced once for each kind of call, and replayed from then on.

    With `keeps_arrays`, an array argument means inside it what it means to NumPy. The library's own
    functions take theirs as tensors.
    """

    # For those that were pickled without it.
    _keeps_arrays = True
    _dialect = Dialect

    def __init__(
        self, function: Callable[..., Any], check: bool | None = False, keeps_arrays: bool = False
    ) -> None:
        self._keeps_arrays = keeps_arrays
        self._function = function
        self._check = check
        self._start()

    def _start(self) -> None:
        # The plans of a checked function are kept from the native fast path.
        self._plans = [] if self._check else self._entries
        # Where the lists are that the function uses item by item.
        self._opened: frozenset[Path] = frozenset()
        self._knowledge = Knowledge(self._dialect)
        self._audit_at = audits.next_audit(0) if self._check is None else audits.NEVER
        self._traces = 0
        self._reasons: deque[str] = deque(maxlen=32)
        self._has_warned = False
        # By process, as a fork may come while another thread holds one.
        self._locks: dict[int, threading.RLock] = {}

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        """A decorated function goes by its name. Any other copy starts with no plans."""
        name: str = vars(self).get("__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        if found is self:
            return name
        return copyreg.__newobj__, (type(self),), self._pickled_state()  # type: ignore[attr-defined]

    def _pickled_state(self) -> dict[str, Any]:
        state = {**vars(self), "_plans": None, "_locks": None}
        del state["_knowledge"]
        # From Python 3.14 a wrapper holds this function, which has no public path.
        state.pop("__annotate__", None)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._start()

    def stats(self) -> Stats:
        """Returns the counts of `traces` and `replays`, and for the latest plan its `instructions`
        by kind, its temporaries (`allocations`), the `buffers` that they share, and the bytes that
        they take apart (`unpooled_bytes`) and together (`arena_bytes`)."""
        kinds, sizes = self._plans[0].plan.stats() if self._plans else ({}, [0] * 4)
        return Stats(self._traces, self._replays, kinds, *sizes[:4])

    def explain(self) -> str:
        """Returns the latest graph and plan as text, and the reasons for the latest traces."""
        if not self._plans:
            return "not traced yet"
        return f"{self._plans[0].plan.explain()}traces\n" + "\n".join(self._reasons)

    def _prepare(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return args

    def _on_nonfinite(self, error: FloatingPointError) -> Any:
        raise error

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        if _core.is_tracing():
            outer = cast(Recording, current())
            function = outer.callee(self._function)
            return call_nested(function, (args, kwargs or {}), outer.arrays, self._keeps_arrays)
        if _core.is_transforming():
            return self._function(*args, **(kwargs or {}))
        args, opened = self._prepare(args), self._opened
        while True:
            try:
                settings = opened, self._keeps_arrays, self._dialect.tensors
                result = self._call(flatten_call(args, kwargs or {}, *settings))
            except ListsOpened as more:
                opened = opened.union(more.paths)
            else:
                self._opened = opened
                return result

    def _lock(self) -> threading.RLock:
        """Traces take turns, and so do calls with effects: each reads what the last has left."""
        return self._locks.get(os.getpid()) or self._locks.setdefault(
            os.getpid(), threading.RLock()
        )

    def _call(self, arguments: Arguments) -> Any:
        call = arguments.outline, arguments.leaves, arguments.origins
        is_due = self._check or self._replays >= self._audit_at
        result = None if is_due else self._replay(self._plans, *call)
        if result is not None:
            return result[0]
        with self._lock():
            if self._check or self._replays >= self._audit_at:
                self._audit(arguments)
            result = self._replay(self._plans, *call)
            # Another thread, or a signal handler, may change what a trace has just read.
            for _ in range(_ATTEMPTS):
                result = result or self._replay([self._trace(arguments)], *call)
        if result is None:
            reason = self._miss_reason(self._plans[0], arguments)
            raise TraceError(
                f"the function's plan was out of date as soon as it was traced, because {reason}; "
                "keep that fixed during a call"
            )
        return result[0]

    def _record(self, arguments: Arguments) -> _core.Entry:
        return Tracer(self._function, arguments, self._knowledge).entry()

    def _trace(self, arguments: Arguments) -> _core.Entry:
        plans, knowledge = self._plans, self._knowledge
        reason = self._miss_reason(plans[0], arguments) if plans else "the first call"
        if plans:
            changed = changed_slots(plans[0].notes.guards, self._dialect.variable_tensors)
            knowledge.variables = learn(knowledge.variables, changed, knowledge.pinned)
        entry = self._record(arguments)
        self._traces += 1
        self._reasons.append(f"  {self._traces:3} {reason}")
        is_frequent = self._traces >= max(_TRACES_TO_WARN, self._replays // 10)
        if is_frequent and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f"a compiled function has been traced {self._traces} times, most recently because "
                f"{reason}; pass changing numbers as float or tensor arguments, and keep shapes "
                "few. See its explain()",
                stacklevel=4,
            )
        plans.insert(0, entry)
        del plans[MAX_PLANS:]
        # Two stay whatever their size, or a shorter last batch would cost two traces an epoch.
        while plans[2:] and sum(plan.notes.held_bytes for plan in plans) > MAX_HELD_BYTES:
            plans.pop()
        return entry

    @staticmethod
    def _miss_reason(entry: _core.Entry, arguments: Arguments) -> str:
        kind, place, words = entry.objection(arguments.outline, arguments.leaves) or ("", 0, None)
        if kind == "guard":
            return f"{entry.notes.guards[place].label} changed"
        if kind == "float":
            return f"{entry.notes.float_labels[place]}, which Python reads, changed"
        if kind == "leaf":
            value = arguments.leaves[place]
            shown = repr(value) if isinstance(value, int | str | None) else type(value).__name__
            return f"argument {place} is now {shown}"
        return words or {
            "structure": "the number, nesting or types of the arguments changed",
            "grad mode": "gradient tracking was turned on or off",
            "default dtype": "the default dtype changed",
            "precision": "autocast or the precision of products changed",
            "program": "a number that Python reads or compares changed",
            "borrowed": "the class, dtype, layout, history or identity of a tensor changed",
            "hyperparameter": "a hyperparameter is no longer a number",
        }.get(kind, "another thread changed its state")

    def _audit(self, arguments: Arguments) -> None:
        """Compares a new trace with the plan that would serve the call, if there is one."""
        serves = (
            x for x in self._plans if x.objection(arguments.outline, arguments.leaves) is None
        )
        old = next(serves, None)
        if old is not None and (self._check or old.notes.is_audited):
            knowledge = copy.copy(self._knowledge)
            knowledge.variables, knowledge.byte_inputs = old.notes.variables, old.notes.byte_inputs
            try:
                new = Tracer(self._function, arguments, knowledge, is_audit=True).entry()
            except Exception:
                # A cache that no hook sees may hold a tensor of the first trace, for instance.
                if self._check:
                    raise
            else:
                # Another thread may have changed something meanwhile.
                if old.objection(arguments.outline, arguments.leaves) is None:
                    audits.compare(old, new)
        if self._check is None:
            self._audit_at = audits.next_audit(self._replays + 1)


@serializable
class CompiledModule(Compiled):
    """A compiled module, whose other attributes are those of the module."""

    @property
    def _compiled_module(self) -> object:
        return self._function

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _OWN_ATTRIBUTES:
            object.__setattr__(self, name, value)
        else:
            setattr(self._function, name, value)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self


class _Hints(TypedDict, total=False):
    mode: str | None
    dynamic: bool | None
    fullgraph: bool


@overload
def compile(
    function: Callable[..., Any], /, *, check: bool | None = None, **hints: Unpack[_Hints]
) -> Compiled: ...
@overload
def compile(
    *, check: bool | None = None, **hints: Unpack[_Hints]
) -> Callable[[Callable[..., Any]], Compiled]: ...
def compile(
    function: Callable[..., Any] | None = None,
    /,
    *,
    check: bool | None = None,
    mode: str | None = None,
    dynamic: bool | None = None,
    fullgraph: bool = False,
) -> Any:
    """Compiles a function, a method or a module. It gives what the eager one gives and leaves
    Python's state as that would, or it raises `TraceError`.

    The first call of each kind traces it: forward, backward and optimizer steps alike. Tensors,
    arrays and floats are inputs of the plan; other arguments select a plan. A few early calls, and
    then ever fewer, are traced again and compared, which finds state that the guards cannot see.
    `check=True` audits every call so, and `check=False` none. PyTorch's `mode`, `dynamic` and
    `fullgraph` are hints, and are ignored.
    """
    if function is None:
        return functools.partial(compile, check=check)
    refuse_pytorch("compile", function)
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not {type(function).__name__}")
    if isinstance(function, Watched):
        return CompiledModule(function, check, keeps_arrays=True)
    compiled = Compiled(function, check, keeps_arrays=True)
    return functools.update_wrapper(compiled, function, updated=())
