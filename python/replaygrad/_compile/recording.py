"""One trace of a function: stand-ins in, results out, and the entry that a call is matched to."""

from __future__ import annotations

import contextlib
import linecache
import operator
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager
from types import FunctionType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from .. import _core
from .._base import tracing
from .._base.addresses import address_ranges
from .._base.pytree import Structure, flatten, unflatten
from .._base.watched import Watched, WatchedDict
from .._core import TraceError
from .arguments import Arguments, Forms, ListForm
from .arrays import ArrayArguments, Form, name_of, stand_in_class
from .dialect import Dialect
from .following import draws
from .following.changes import Effect, Place
from .following.follower import Follower
from .following.foreign import Observation
from .following.frames import Frames, Surprise, function_of
from .following.probes import Probe, changed_container
from .guards import ABSENT, Guard, Site, Slot
from .kinds import is_installed, is_of_trace, is_users
from .lists import TracedList
from .numbers import Numbers, TracedNumber
from .program import Functions, Program, Step
from .rebuilding import Rebuilder
from .variables import Known, Variables, learn

if TYPE_CHECKING:
    from .._tensors.tensor import Tensor

_T = TypeVar("_T")

# The most functions with one code that may each cost a further run.
_MOST_SURPRISES = 32


class Knowledge:
    """What the traces of one function have found out, and the next one starts with."""

    def __init__(self, dialect: type[Dialect] = Dialect) -> None:
        # The dialect, and whatever that has found out.
        self.dialect, self.of_dialect = dialect, dict[Any, Any]()
        self.variables: Known = {}
        # The slots that the function cannot take a stand-in from.
        self.pinned: Known = {}
        # The steps that have given an input which stands for uint8. Plans check only these for
        # that, so that other functions pay nothing.
        self.byte_inputs: frozenset[str] = frozenset()
        # Functions that code with no hooks calls, which must be swapped beforehand.
        self.surprises: weakref.WeakSet[FunctionType] = weakref.WeakSet()
        # By the hashes of their code. Some is made anew by each run, and is never swapped in time.
        self.met: Counter[int] = Counter()
        self.unfollowable: set[int] = set()

    def pin(self, slots: Collection[Slot]) -> None:
        """Has these variables guarded by their values from now on."""
        self.pinned = self.pinned | {x: self.variables[x] for x in slots if x in self.variables}
        self.variables = {x: owner for x, owner in self.variables.items() if x not in slots}


class Notes(NamedTuple):
    """What is kept with an entry, to audit it and to explain a retrace."""

    functions: Functions | None
    guards: list[Guard]
    float_labels: dict[int, str]
    held_bytes: int
    variables: Known
    byte_inputs: frozenset[str]
    observations: list[Observation]
    # Whether code other than the library's ran, which alone can depend on something unseen, and
    # may run again unasked.
    is_audited: bool


class RunAgain(BaseException):
    """Ends a run that has added to the `Knowledge`. No `except Exception` catches it."""


class Recording:
    """All that Python learns during one run of the traced function. Unless it `is_replayed`, it is
    only for its graph: its changes are dropped, and it may not carry state from call to call."""

    def __init__(
        self, forms: Forms, keeps_arrays: bool, knowledge: Knowledge, is_replayed: bool = True
    ) -> None:
        self._forms, self._keeps_arrays = dict(forms), keeps_arrays
        self._is_replayed, self.knowledge = is_replayed, knowledge
        self.arrays = ArrayArguments()
        self._lists: list[TracedList] = []
        self._program = Program()
        self.dialect = knowledge.dialect(self)
        self._numbers = Numbers(self._program, self.dialect.tensors)
        self._variables = Variables(
            self._numbers, knowledge.variables, self.dialect, knowledge.byte_inputs
        )
        self.follower = Follower(self._numbers, self._variables)
        self.frames = Frames(self.follower, self.knowledge.unfollowable)
        self._hyperparameters: dict[
            tuple[int, object, int | None], tuple[object, TracedNumber]
        ] = {}
        self._float_places: list[int] = []
        self._functions: Functions | None = None
        self._guards: list[Guard] = []
        # An audit must trace just as its plan was traced.
        self.may_learn = True
        # The slots that it both reads and changes.
        self.varying: Known = {}

    def variables_read(self) -> list[Slot]:
        """Returns the variables for which it got stand-ins, in that order."""
        known = self._variables.known
        slots = (x if x in known else (x[0], "elements", None) for x in self._variables.made)
        return list(dict.fromkeys(slots))

    # What the library tells a trace.

    def hyperparameter(self, group: object, key: str, place: int | None, value: float) -> Any:
        """Makes `group[key]`, or its item at `place`, an input that each call reads anew."""
        if any(group is each for each in self.follower.deferred):
            raise self.follower.refuse_deferred()
        if self.follower.changes.is_written((id(group), "item", key)):
            return value
        if (id(group), key, place) not in self._hyperparameters:
            program = self._program
            text = "float({}({}, {})" + ("" if place is None else f"[{place}]") + ")"
            step = program.step(text, *map(program.constant, (dict.__getitem__, group, key)))
            program.arguments.append(step)
            label = f"the hyperparameter {key!r}"
            traced = self._numbers.input(float(value), step, _core.add_float_argument(), label)
            self._hyperparameters[id(group), key, place] = group, traced
        return self._hyperparameters[id(group), key, place][1]

    def guard(self, owner: dict[Any, Any], key: object, label: str) -> Any:
        """Makes the plan depend on an item of an outside dict, and returns that."""
        reads, slot = self.follower.reads, (id(owner), "item", key)
        is_new, value = slot not in reads.guards, reads.read("item", owner, key, label)
        # A counter is changed with no announcement.
        if is_new and slot in reads.guards and type(value) is not int:
            reads.guards[slot].is_announced = isinstance(owner, WatchedDict)
        return value

    def use(self, value: object, label: str) -> None:
        """Makes the plan depend on all of an outside value that the library reads or calls."""
        self.follower.origins.mark(value, label)
        self.follower.use(value)

    def use_list(self, items: list[Any], label: str) -> None:
        """Makes the plan depend on which objects an outside list holds."""
        self.follower.origins.mark(items, label)
        self.follower.reads.elements(items, label)

    def watch(self, value: Watched) -> None:
        """Makes the plan depend on what the library reads of a module or an optimizer."""
        self.follower.wholes.watch(value)

    def watch_array(self, array: Any) -> None:
        """Makes the plan depend on an array that became a constant, if that outlives the trace."""
        self.follower.wholes.watch_array(array)

    def own(self, value: Watched) -> None:
        """Leaves unguarded a module that the trace itself is making."""
        self.follower.origins.own(value)

    def refresh(self, owner: object, keys: Iterable[object]) -> None:
        """Renews the guards on a dict whose `keys` the library has written for good."""
        self.follower.reads.forget(owner, keys)

    def changing(self, owner: Watched, name: str) -> AbstractContextManager[None]:
        """Notes how the library sets or deletes an attribute, unless for a signal handler."""
        if not self.frames.is_own_doing():
            return contextlib.nullcontext()
        return self.follower.attributes.changing(owner, name)

    def store(self, owner: dict[Any, Any], key: object, value: object, label: str) -> None:
        """Sets an item of an outside dict, as each replay will."""
        self.follower.store(self.follower.item_place(owner, key, label), value)

    def unfollowed(self, call: Callable[[], _T]) -> _T:
        """Makes a call on the library's own behalf, with the profile hook out of the way."""
        return self.frames.unfollowed(call)

    def callee(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Returns what to call in the place of a function that the library holds."""
        self.follower.origins.mark(function, "the function")
        return self.follower.callee(function)  # type: ignore[no-any-return]

    # The run.

    def _stand_in(self, place: int, leaf: object, tensor: Any) -> object:
        """Returns what the function gets for a leaf, for which the engine gave `tensor`."""
        form, program = self._forms.get(place), self._program
        if isinstance(form, ListForm):
            self._lists.append(TracedList(tensor, *form))
            return self._lists[-1]
        if isinstance(leaf, float):
            kind = form.type if form else np.float64 if type(leaf) is np.float64 else float
            kind = kind if self._keeps_arrays else float
            step = program.step(f"{{}}(leaves[{place}])", program.constant(kind))
            self._float_places.append(place)
            return self._numbers.input(kind(leaf), step, tensor, f"the float in argument {place}")
        if isinstance(leaf, self.dialect.tensors):
            return self.dialect.argument(place, leaf)
        is_itself = isinstance(leaf, _core.TensorBase)
        if self._keeps_arrays and isinstance(leaf, np.ndarray):
            is_itself, form = form is None, form or Form(np.ndarray, name_of(leaf.dtype))
            if cls := stand_in_class(form):
                tensor = cls(tensor, form, self.arrays)
        if is_itself:
            self._variables.stands_for(tensor, leaf, program.step(f"leaves[{place}]"))
        return tensor

    def run(
        self,
        function: Callable[..., Any],
        structure: Structure,
        leaves: list[Any],
        given: list[Any],
    ) -> list[Tensor]:
        """Calls the function on the stand-ins `given` for `leaves`, and returns the tensors that
        the plan must give. However it ends, Python's state is then as it was."""
        made: dict[int, object] = {}
        self._variables.may_learn = self.may_learn and self._is_replayed
        for place, leaf in enumerate(leaves):
            if isinstance(leaf, float) or id(leaf) not in made:
                made[id(leaf)] = self._stand_in(place, leaf, given[place])
            given[place] = made[id(leaf)]
            if given[place] is leaf:
                self.follower.origins.mark(leaf, f"argument {place}")
        grad_mode, autocast = _core.is_grad_enabled(), _core.is_autocast_enabled()
        try:
            tracing.active.trace = self
            with self.dialect.running():
                tensors = self._follow(function, structure, given)
        except Surprise:
            self._learn_surprises()
            raise RunAgain from None
        except Exception as error:
            if self.frames.surprises:
                self._learn_surprises()
                raise RunAgain from None
            if isinstance(error, TraceError):
                error.args = (self._located(str(error), self._site_of(error)),)
            raise
        finally:
            try:
                self.follower.changes.undo()
            finally:
                tracing.active.trace = None
                self._numbers.is_open = False
                _core.set_grad_enabled(grad_mode)
                _core.set_autocast(autocast)
                self.arrays.finish()
                self.follower.swaps.restore()
        self.knowledge.byte_inputs = self._variables.byte_inputs
        self.follower.wholes.finish()
        self.follower.calls.foreign.guard_caches()
        self._guards = self.follower.reads.finish()
        # NumPy does not say when it reads an array, so the read counts as the function's last act.
        for guard in self._guards:
            if isinstance(guard.owner, Probe) and guard.owner.is_container and not guard.holds():
                raise TraceError(self._located(changed_container(guard.label), None))
            if isinstance(guard.expected, np.ndarray) and guard.key == 0:
                for start, end in address_ranges(guard.found()):
                    _core.note_array_read(start, end)
        return tensors

    def _follow(
        self, function: Callable[..., Any], structure: Structure, given: list[Any]
    ) -> list[Tensor]:
        follower = self.follower
        args, kwargs = (given, {}) if structure is None else unflatten(structure, iter(given))
        modes = _core.is_grad_enabled(), _core.is_autocast_enabled()
        for surprise in list(self.knowledge.surprises):
            follower.swaps.swap(surprise)
        # This would happen in any case, but under the profile hook, which triples the cost.
        self.use(function, "the function")
        callee = self.callee(function)
        result = self.frames.follow(lambda: callee(*args, **kwargs))
        follower.site = None
        self._refuse_what_no_replay_does(modes)
        after: list[Any] = []
        if structure is not None and (
            flatten((args, kwargs), after, tensors=self.dialect.tensors) != structure
            or any(map(operator.is_not, after, given))
        ):
            raise TraceError(
                "the function changes a list or a dict that is an argument, which a replay would "
                "not do; change a copy of it, such as dict(batch)"
            )
        self._note_lazy_attributes()
        self.dialect.finish()
        if miscopied := self._variables.miscopied(follower.changes.is_changed):
            self.knowledge.pin(miscopied)
            raise RunAgain
        self.varying = dict(follower.reads.varying())
        slots = *self.varying.items(), *follower.reads.opened()
        known = learn(self._variables.known, slots, self.knowledge.pinned)
        if known is not self._variables.known and not self._is_replayed:
            label = next(follower.reads.guards[slot].label for slot in known)
            raise TraceError(f"the function changes {label}, which it also reads")
        if known is not self._variables.known and self.may_learn:
            self.knowledge.variables = known
            raise RunAgain
        return self._write_program(result, given) if self._is_replayed else list(result)

    def _refuse_what_no_replay_does(self, modes: tuple[bool, bool]) -> None:
        if self.arrays.refusal:
            raise self.arrays.refusal
        for each in self._lists:
            if each.is_opened:
                each.open()
        self.follower.calls.refuse_written_arrays()
        if self.follower.refusal:
            error, self.follower.site = self.follower.refusal
            raise error
        if self.frames.unseeded:
            self.follower.site = self.frames.unseeded
            raise TraceError(draws.REFUSAL)
        if _core.is_grad_enabled() != modes[0]:
            raise TraceError(
                "the function leaves gradient tracking switched, which a replay would not do; use "
                "`with no_grad():` or `with enable_grad():`"
            )
        if _core.is_autocast_enabled() != modes[1]:
            raise TraceError(
                "the function leaves autocast switched, which a replay would not do; use "
                "`with autocast('cpu'):`"
            )
        if not self.frames.is_complete:
            raise TraceError(
                "the profile hook that follows the function was removed, so what it reads is "
                "unknown; start profilers outside the function"
            )

    def _note_lazy_attributes(self) -> None:
        """The library's objects compute some attributes on first use, as a distribution does."""
        follower = self.follower
        for watched in follower.wholes.watched.values():
            own = vars(watched)
            for name in [] if "_kinds" in own else [x for x in own if is_of_trace(own[x])]:
                if not follower.changes.is_written((id(own), "item", name)):
                    place = Place.item(own, name, f"{type(watched).__name__}.{name}", True)
                    follower.reads.guards[place.slot] = Guard(
                        "item", own, name, place.label, ABSENT
                    )
                    follower.changes.found_changed(place, ABSENT, None)

    def _write_program(self, result: object, given: list[Any]) -> list[Tensor]:
        program, follower = self._program, self.follower
        originals = self._variables.originals
        builder = Rebuilder(program, follower, originals, given)
        built = builder.result(result)
        calls: list[tuple[Step | str, ...]] = []
        effects = follower.reads.effects()
        for effect in effects:
            follower.site = effect.site
            _, target = originals.get(id(effect.target)) or (None, program.constant(effect.target))
            arguments = map(builder.stored, effect.arguments)
            calls.append((program.constant(effect.function), target, *arguments))
        follower.site = None
        calls += self._announcement(effects)
        owners = (guard.owner for guard in follower.reads.guards.values())
        self._variables.keep_apart(owners, (effect.target for effect in effects))
        builder.items()
        self._prepare_backward(builder.tensors)
        self._functions = program.finish(built, calls)
        is_one_tensor = isinstance(built, Step) and built.text == "tensors[0]"
        if is_one_tensor and len(builder.tensors) == 1 and self._functions.prepare is None:
            self._functions = None
        return builder.tensors

    def _announcement(self, effects: list[Effect]) -> list[tuple[Step | str, ...]]:
        """Returns the last call of a commit, if the effects may need one."""
        constant = self._program.constant
        if any(effect.announces is True for effect in effects):
            return [(constant(_core.note_change),)]
        tests = [(x.announces, x.target, x.arguments[0]) for x in effects if x.announces]
        text = "{} if " + " or ".join(["{}({}, {})"] * len(tests)) + " else tuple"
        parts = (constant(part) for test in tests for part in test)
        return [(self._program.step(text, constant(_core.note_change), *parts),)] if tests else []

    def _prepare_backward(self, results: list[Tensor]) -> None:
        """Traces the backward pass from the results, which may run the user's rules and hooks."""
        follower = self.follower
        effects, items = dict(follower.changes.effects), len(self._numbers.items)
        self.frames.follow(lambda: _core.prepare_backward(results))
        new = [x for key, x in follower.changes.effects.items() if effects.get(key) is not x]
        if follower.refusal:
            _core.refuse_backward(self._located(str(follower.refusal[0]), follower.refusal[1]))
        elif new or len(self._numbers.items) > items:
            message = (
                "a hook or a rule of this backward pass changes Python's state, which is repeated "
                "only if backward() is inside the compiled function; compile the whole step"
            )
            _core.refuse_backward(self._located(message, new[0].site if new else follower.site))

    def _learn_surprises(self) -> None:
        knowledge = self.knowledge
        for frame in self.frames.surprises:
            function = function_of(frame)
            knowledge.met[hash(frame.f_code)] += 1
            if function is None or knowledge.met[hash(frame.f_code)] > _MOST_SURPRISES:
                knowledge.unfollowable.add(hash(frame.f_code))
            else:
                knowledge.surprises.add(function)
        self.frames.surprises.clear()

    def _site_of(self, error: TraceError) -> Site | None:
        import traceback  # Slow to import, and only errors need it.

        frames = traceback.walk_tb(error.__traceback__)
        sites = [Site(frame.f_code.co_filename, line) for frame, line in frames if is_users(frame)]
        sites = [site for site in sites if not is_installed(site.file)] or sites
        return sites[-1] if sites else self.follower.site

    def _located(self, message: str, site: Site | None) -> str:
        site = site or self.frames.first
        if site is None:
            return message
        source = linecache.getline(site.file, site.line).strip()
        return f"{message}\n  at {site}" + (f": {source}" if source else "")

    def _typed(self, leaves: list[Any]) -> list[int]:
        """Returns the places where the plan is wrong for another type of data, or of float."""
        pairs = zip(self._float_places, self._numbers.inputs, strict=False)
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
        prepare, rebuild = self._functions[:2] if self._functions else (None, None)
        sources = [
            (group, key, place) for (_, key, place), (group, _) in self._hyperparameters.items()
        ]
        inputs = self._numbers.inputs
        reads = [
            (x.place, x.value, not x.is_read) for x in inputs if x.is_read or x.is_tested_for_zero
        ]
        calls = self.follower.calls
        is_repeatable = not (calls.reports.writes_files or calls.foreign.fills_cache)
        notes = Notes(
            self._functions,
            guards,
            {source.place: source.label for source in inputs},
            plan.stats()[1][-1],
            self._variables.known,
            self._variables.byte_inputs,
            calls.foreign.observations,
            self.frames.first is not None and is_repeatable,
        )
        call = arguments.outline, arguments.leaves
        typed = self._typed(arguments.leaves) if arguments.keeps_arrays else []
        floats = [] if prepare else sources, reads
        exchange = self.dialect.exchange(plan, arguments.leaves)
        return _core.Entry(
            plan, call, floats, (native[0], native[1]), rebuild, notes, typed, prepare, exchange
        )
