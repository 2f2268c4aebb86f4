"""One trace of a function: stand-ins in, results out, and the entry that a call is matched to."""

from __future__ import annotations

import copy
import functools
import linecache
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from .. import _core
from .._core import TraceError
from .._device import device
from .._dtypes import dtype
from . import context
from .floats import FloatInput, TracedFloat
from .frames import Frames
from .guards import ATOMS, Guard, Site
from .kinds import is_installed, is_users
from .structure import Structure, flatten, unflatten
from .watcher import Watcher

if TYPE_CHECKING:
    from .._tensor import Tensor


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
    constant_bytes: int


def _is_mode_switch(guard: Guard) -> bool:
    """Whether a broken guard is a module's `train()` or `eval()`, which a replay can repeat."""
    is_mode = guard.is_quiet and guard.key == "training" and isinstance(guard.value, bool)
    return is_mode and cast("dict[str, object]", guard.owner).get("training") is (not guard.value)


def _restore(broken: list[Guard]) -> None:
    # Whole containers go back first, so that their items have a place to go back to.
    for guard in sorted(broken, key=lambda guard: guard.access == "item"):
        guard.restore()


class Recording:
    """All that Python learns during one run of the traced function."""

    def __init__(self) -> None:
        self.watcher = Watcher()
        self.frames = Frames(self.watcher)
        self._floats: list[FloatInput] = []
        self._hyperparameters: dict[tuple[int, object, int | None], tuple[object, TracedFloat]] = {}
        self._results = Results(None, ())
        self._guards: list[Guard] = []
        self._modes: tuple[tuple[Any, bool], ...] = ()

    def _float(self, value: float, tensor: Tensor, label: str) -> TracedFloat:
        self._floats.append(FloatInput(float(value), label))
        return TracedFloat(float(value), tensor, {self._floats[-1]}, True)

    def hyperparameter(self, group: object, key: str, place: int | None, value: float) -> Any:
        """Makes `group[key]`, or its item at `place`, an input that each call reads anew."""
        if (id(group), key, place) not in self._hyperparameters:
            traced = self._float(value, _core.add_float_argument(), f"the hyperparameter {key!r}")
            self._hyperparameters[id(group), key, place] = group, traced
        return self._hyperparameters[id(group), key, place][1]

    def run(
        self,
        function: Callable[..., Any],
        structure: Structure,
        leaves: list[Any],
        given: list[Any],
    ) -> list[Tensor]:
        """Calls the function on the stand-ins `given` for `leaves`, and returns its tensors."""
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, float):
                given[place] = self._float(leaf, given[place], f"the float in argument {place}")
            self.watcher.mark_lasting(leaf)
        self.watcher.mark_lasting(function)
        args, kwargs = (given, {}) if structure is None else unflatten(structure, iter(given))
        if isinstance(function, functools.partial):
            self.watcher.use(function, "the function", None, ())
        # These would report their use in any case, but under the hook, which triples the cost.
        for part in function.args if isinstance(function, functools.partial) else (function,):
            if isinstance(part, context.Watched):
                self.watcher.watch_object(part)
        grad_mode = _core.is_grad_enabled()
        try:
            context.active.recording = self
            result = self.frames.follow(lambda: function(*args, **kwargs))
            keeps_grad_mode = _core.is_grad_enabled() == grad_mode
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
            context.active.recording = None
            _core.set_grad_enabled(grad_mode)
        self._refuse_side_effects()
        if not keeps_grad_mode:
            message = (
                "the function leaves gradient tracking switched, which a replay would not do; use "
                "`with no_grad():` or `with enable_grad():`"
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
        return self._take_apart(result)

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

    def _take_apart(self, result: object) -> list[Tensor]:
        leaves: list[Any] = []
        structure = flatten(result, leaves)
        tensors: list[Tensor] = []
        kinds: list[tuple[str, Any]] = []
        for leaf in leaves:
            if type(leaf) is TracedFloat:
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

    def entry(self, plan: _core.Plan, structure: Structure, leaves: list[Any]) -> _core.Entry:
        """Returns the entry for the plan of this recording."""
        guards = sorted(self._guards, key=lambda guard: guard.is_quiet)
        native = [[g.native() for g in guards if g.is_quiet == quiet] for quiet in (False, True)]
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
        return _core.Entry(
            plan, (structure, leaves), (sources, reads), (native[0], native[1]), rebuild, notes
        )


def record(function: Callable[..., Any], structure: Structure, leaves: list[Any]) -> _core.Entry:
    """Traces and compiles `function` for a call. A flat call has no structure."""
    # The engine may run the function again with its arrays on the GPU. Either run may fail, and
    # then the other stands, as if the failed one had never begun.
    finished: list[Recording] = []
    failed: list[Recording] = []

    def undo_failure() -> None:
        if failed:
            _restore(failed.pop().frames.finish()[1])

    def run(given: list[Any]) -> list[Tensor]:
        undo_failure()
        failed.append(Recording())
        tensors = failed[-1].run(function, structure, leaves, given)
        finished.append(failed.pop())
        return tensors

    plan = _core.trace(leaves, run)
    undo_failure()
    return finished[-1].entry(plan, structure, leaves)
