"""One trace of a function: stand-ins in, results out, and the entry that a call is matched to."""

from __future__ import annotations

import copy
import functools
import linecache
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, cast

import numpy as np

from .. import _core
from .._base import tracing
from .._base.addresses import address_ranges
from .._base.devices import device
from .._base.dtypes import dtype
from .._base.pytree import Structure, flatten, unflatten
from .._base.watched import Watched
from .._core import TraceError
from .arguments import Arguments, Forms, ListForm
from .arrays import ArrayArguments, Form, name_of, stand_in_class
from .floats import FloatInput, TracedFloat
from .frames import Frames
from .guards import ATOMS, Guard, Site
from .kinds import is_installed, is_users
from .lists import ListsOpened, TracedList
from .watcher import Watcher

if TYPE_CHECKING:
    from .._tensors.tensor import Tensor

_T = TypeVar("_T")


class Results(NamedTuple):
    """Builds a function's result from the tensors of its plan."""

    structure: Structure
    # For each leaf, "tensor" or "float" and a place among the tensors, or "constant" and itself.
    leaves: tuple[tuple[str, Any], ...]
    # The attributes of each module that the function leaves in another mode, and that mode.
    modes: tuple[tuple[Any, bool], ...] = ()

    def rebuild(self, tensors: list[Tensor]) -> object:
        """Sets the modes, and returns the result that holds these tensors."""
        for attributes, training in self.modes:
            attributes["training"] = training
            _core.note_change()

        def leaf(kind: str, item: Any) -> object:
            if kind == "constant":
                return copy.copy(item)
            return tensors[item] if kind == "tensor" else float(tensors[item])

        return unflatten(self.structure, (leaf(*pair) for pair in self.leaves))


class Notes(NamedTuple):
    """What is kept with an entry, to compare it with another and to explain a retrace."""

    results: Results
    guard_labels: list[str]
    float_labels: list[str]
    held_bytes: int


def _is_mode_switch(guard: Guard) -> bool:
    """Whether a broken guard is a module's `train()` or `eval()`, which a replay can repeat."""
    is_mode = guard.is_announced and guard.key == "training" and isinstance(guard.value, bool)
    return is_mode and cast("dict[str, object]", guard.owner).get("training") is (not guard.value)


def _restore(broken: list[Guard]) -> None:
    # Whole containers go back first, so that their items have a place to go back to.
    for guard in sorted(broken, key=lambda guard: guard.access == "item"):
        guard.restore()


class Recording:
    """All that Python learns during one run of the traced function."""

    def __init__(self, forms: Forms = (), keeps_arrays: bool = False) -> None:
        self._forms, self._keeps_arrays = dict(forms), keeps_arrays
        self.arrays = ArrayArguments()
        self._lists: list[TracedList] = []
        self.watcher = Watcher()
        self.frames = Frames(self.watcher)
        self._floats: list[FloatInput] = []
        self._hyperparameters: dict[tuple[int, object, int | None], tuple[object, TracedFloat]] = {}
        self._results = Results(None, ())
        self._guards: list[Guard] = []
        self._modes: tuple[tuple[Any, bool], ...] = ()

    def _float(self, value: float, tensor: Tensor, label: str, kind: type = float) -> TracedFloat:
        self._floats.append(FloatInput(float(value), label))
        return TracedFloat(kind(value), tensor, {self._floats[-1]}, True)

    def hyperparameter(self, group: object, key: str, place: int | None, value: float) -> Any:
        """Makes `group[key]`, or its item at `place`, an input that each call reads anew."""
        if (id(group), key, place) not in self._hyperparameters:
            traced = self._float(value, _core.add_float_argument(), f"the hyperparameter {key!r}")
            self._hyperparameters[id(group), key, place] = group, traced
        return self._hyperparameters[id(group), key, place][1]

    def unfollowed(self, call: Callable[[], _T]) -> _T:
        """Makes a call on the library's own behalf, with the profile hook out of the way."""
        return self.frames.unfollowed(call)

    def _stand_in(self, place: int, leaf: object, tensor: Any) -> object:
        """Returns what the function gets for a leaf, for which the engine gave `tensor`."""
        form = self._forms.get(place)
        if isinstance(form, ListForm):
            self._lists.append(TracedList(tensor, *form))
            return self._lists[-1]
        if isinstance(leaf, float):
            kind = form.type if form else np.float64 if type(leaf) is np.float64 else float
            label = f"the float in argument {place}"
            return self._float(leaf, tensor, label, kind if self._keeps_arrays else float)
        if self._keeps_arrays and isinstance(leaf, np.ndarray):
            form = form or Form(np.ndarray, name_of(leaf.dtype))
            if cls := stand_in_class(form):
                return cls(tensor, form, self.arrays)
        return tensor

    def run(
        self,
        function: Callable[..., Any],
        structure: Structure,
        leaves: list[Any],
        given: list[Any],
    ) -> list[Tensor]:
        """Calls the function on the stand-ins `given` for `leaves`, and returns its tensors."""
        made: dict[int, object] = {}
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, float) or id(leaf) not in made:
                made[id(leaf)] = self._stand_in(place, leaf, given[place])
            given[place] = made[id(leaf)]
            self.watcher.mark_preexisting(leaf)
        self.watcher.mark_preexisting(function)
        args, kwargs = (given, {}) if structure is None else unflatten(structure, iter(given))
        if isinstance(function, functools.partial):
            self.watcher.use(function, "the function", None, ())
        # These would report their use in any case, but under the hook, which triples the cost.
        for part in function.args if isinstance(function, functools.partial) else (function,):
            if isinstance(part, Watched):
                self.watcher.watch_object(part)
        grad_mode, autocast = _core.is_grad_enabled(), _core.is_autocast_enabled()
        try:
            tracing.active.trace = self
            result = self.frames.follow(lambda: function(*args, **kwargs))
            keeps_grad_mode = _core.is_grad_enabled() == grad_mode
            keeps_autocast = _core.is_autocast_enabled() == autocast
            if self.arrays.refusal:
                raise self.arrays.refusal
        except TraceError as error:
            import traceback  # Slow to import, and only errors need it.

            frames = traceback.walk_tb(error.__traceback__)
            sites = [
                Site(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)
            ]
            sites = [site for site in sites if not is_installed(site.file)] or sites
            error.args = (self._located(str(error), sites[-1] if sites else None),)
            raise
        finally:
            tracing.active.trace = None
            _core.set_grad_enabled(grad_mode)
            _core.set_autocast(autocast)
            self.arrays.finish()
        for each in self._lists:
            # No stand-in can see `type(x) is list`.
            if each.is_opened or "type" in self.frames.globals:
                each.open()
        self._refuse_side_effects()
        # NumPy does not say when it reads an array, so the read counts as the function's last act.
        for guard in self._guards:
            for start, end in address_ranges(guard.value):
                _core.note_array_read(start, end)
        if not keeps_grad_mode:
            message = (
                "the function leaves gradient tracking switched, which a replay would not do; use "
                "`with no_grad():` or `with enable_grad():`"
            )
            raise TraceError(self._located(message, None))
        if not keeps_autocast:
            message = (
                "the function leaves autocast switched, which a replay would not do; use "
                "`with autocast('cpu'):`"
            )
            raise TraceError(self._located(message, None))
        if not self.frames.is_complete:
            message = (
                "the profile hook that follows the function was removed, so what it reads is "
                "unknown; start profilers outside the function"
            )
            raise TraceError(self._located(message, None))
        after: list[Any] = []
        if structure is not None and (
            flatten((args, kwargs), after) != structure or any(map(operator.is_not, after, given))
        ):
            message = (
                "the function changes a list or a dict that is an argument, which a replay would "
                "not do; change a copy of it, such as dict(batch)"
            )
            raise TraceError(self._located(message, None))
        return self._flatten_result(result)

    def _located(self, message: str, site: Site | None) -> str:
        site = site or self.frames.first
        if site is None:
            return message
        source = linecache.getline(site.file, site.line).strip()
        return f"{message}\n  at {site}" + (f": {source}" if source else "")

    def _refuse_side_effects(self) -> None:
        self._guards, broken = self.frames.finish()
        switched = list(filter(_is_mode_switch, broken))
        self._modes = tuple((guard.owner, not guard.value) for guard in switched)
        self._guards += switched
        _restore(broken)
        for site in self.watcher.draws.drawn():
            message = (
                "the function draws from a Python or NumPy random generator, and a replay would "
                "repeat that draw; use replaygrad's rand or randn, or pass the numbers in"
            )
            raise TraceError(self._located(message, site))
        for label, site in self.watcher.iterators:
            message = (
                f"the function advances the iterator {label}, which a replay would not do; keep "
                "its items in a list, or call next() outside the function and pass the item in"
            )
            raise TraceError(self._located(message, site))
        for guard in (guard for guard in broken if guard not in switched):
            message = (
                f"the function changes {guard.label}, which a replay would not do; change it "
                "outside the function, or keep it in a tensor and update that in place"
            )
            stores = self.frames.stores
            site = stores.get(guard.key) or stores.get(guard.label) or guard.site
            raise TraceError(self._located(message, site))

    def _flatten_result(self, result: object) -> list[Tensor]:
        leaves: list[Any] = []
        structure = flatten(result, leaves)
        tensors: list[Tensor] = []
        kinds: list[tuple[str, Any]] = []
        for leaf in leaves:
            if type(leaf) is TracedList:
                leaf.open()
            elif type(leaf) is TracedFloat:
                kinds.append(("float", len(tensors)))
                tensors.append(leaf.tensor)
            elif isinstance(leaf, _core.TensorBase):
                kinds.append(("tensor", len(tensors)))
                tensors.append(cast("Tensor", leaf))
            elif isinstance(leaf, (*ATOMS, np.ndarray, dtype, device)):
                kinds.append(("constant", copy.copy(leaf)))
            else:
                message = (
                    f"a compiled function cannot return a {type(leaf).__name__}; return tensors "
                    "and numbers, in tuples, lists and dicts"
                )
                raise TraceError(self._located(message, None))
        self._results = Results(structure, tuple(kinds), self._modes)
        return tensors

    def _typed(self, leaves: list[Any]) -> list[int]:
        """Returns the places where the plan is wrong for another type of data, or of float."""
        floats = (place for place, leaf in enumerate(leaves) if isinstance(leaf, float))
        pairs = zip(floats, self._floats, strict=False)
        typed = [place for place, source in pairs if source.is_type_read]
        arrays = [place for place, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)]
        # If one array made tensors of them all, the others would stay arrays beside a tensor.
        are_tensors = self.arrays.are_tensors or not self._keeps_arrays
        if self.arrays.is_committed or (are_tensors and len(arrays) > 1):
            typed += arrays
        return typed + [p for p, leaf in enumerate(leaves) if isinstance(leaf, _core.TensorBase)]

    def entry(self, plan: _core.Plan, arguments: Arguments) -> _core.Entry:
        """Returns the entry for the plan of this recording."""
        guards = sorted(self._guards, key=lambda guard: guard.is_announced)
        native = [
            [g.native() for g in guards if g.is_announced == announced]
            for announced in (False, True)
        ]
        sources = [
            (group, key, place) for (_, key, place), (group, _) in self._hyperparameters.items()
        ]
        reads = [
            (place, source.value, not source.is_read)
            for place, source in enumerate(self._floats)
            if source.is_read or source.is_tested_for_zero
        ]
        notes = Notes(
            self._results,
            [guard.label for guard in guards],
            [source.label for source in self._floats],
            plan.stats()[1][-1],
        )
        is_one_tensor = self._results.structure is None and self._results.leaves[0][0] == "tensor"
        rebuild = None if is_one_tensor and not self._modes else self._results.rebuild
        call = arguments.outline, arguments.leaves
        typed = self._typed(arguments.leaves) if arguments.keeps_arrays else []
        return _core.Entry(
            plan, call, (sources, reads), (native[0], native[1]), rebuild, notes, typed
        )


class Tracer:
    """Traces a function for one call, as often as it takes."""

    def __init__(self, function: Callable[..., Any], arguments: Arguments) -> None:
        self._function, self._arguments = function, arguments
        self._finished: list[Recording] = []
        self._failed: list[Recording] = []

    def undo_failure(self) -> None:
        """Leaves Python's state as if the run that failed had never begun."""
        if self._failed:
            _restore(self._failed.pop().frames.finish()[1])

    def _run(self, keeps_arrays: bool, given: list[Any]) -> list[Tensor]:
        # The engine may run the function again with its arrays on the GPU. Either run may fail,
        # and then the other stands.
        self.undo_failure()
        structure, leaves, forms, *_ = self._arguments
        self._failed.append(Recording(forms, keeps_arrays))
        tensors = self._failed[-1].run(self._function, structure, leaves, given)
        self._finished.append(self._failed.pop())
        return tensors

    def _trace(self, keeps_arrays: bool) -> _core.Plan:
        run = functools.partial(self._run, keeps_arrays)
        return _core.trace(self._arguments.leaves, self._arguments.origins, run)

    def plan(self) -> _core.Plan:
        """Traces and compiles. If the function raises on arrays, it is given tensors."""
        try:
            return self._trace(self._arguments.keeps_arrays)
        except TraceError:
            raise
        except Exception as error:
            if not self._failed or not self._failed[-1].arrays.may_fail_as_arrays:
                raise
            on_arrays, wants_tensors = error, self._failed[-1].arrays.wants_tensors
        try:
            return self._trace(False)
        except Exception as error:
            if wants_tensors or isinstance(error, TraceError):
                raise
        # It works on neither, and nothing says that it is written for tensors.
        raise on_arrays

    def entry(self) -> _core.Entry:
        """Returns the compiled function's entry, or raises `ListsOpened`."""
        try:
            plan = self.plan()
        except ListsOpened:
            self.undo_failure()
            raise
        except Exception as error:
            if not self._arguments.lists:
                raise
            self.undo_failure()
            raise ListsOpened(*self._arguments.lists) from error
        self.undo_failure()
        return self._finished[-1].entry(plan, self._arguments)


def record(function: Callable[..., Any], structure: Structure, leaves: list[Any]) -> _core.Entry:
    """Traces and compiles `function` for a call. A flat call has no structure."""
    return Tracer(function, Arguments(structure, leaves)).entry()
