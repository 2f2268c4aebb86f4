"""The rows of `torch.optim` and of clipping.

An optimizer that we have runs as our update, on PyTorch's state tensors. Any other is followed
through its tensor ops. Either way, the floats of its groups are inputs of the plan.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import sys
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

import torch

from .. import _core, optim
from .._compile.following.invocation import Call
from .._compile.guards import ABSENT
from .._tensors import ops
from .._tensors.tensor import Tensor
from ..nn import utils
from ._rows import add, raw
from ._stand_in import TracedTensor, directly
from ._translation import in_pytorchs_modes

if TYPE_CHECKING:
    from ._dialect import TorchDialect

STATE = "the optimizer's state"
# The key, among what the dialect knows, of the state that a call's traces have made.
NEW_STATE = "new state"


def groups_of(dialect: TorchDialect, optimizer: Any) -> list[tuple[dict[str, Any], list[Any]]]:
    """Returns each group of an optimizer with its parameters, on which the plan then depends."""
    follower = dialect.recording.follower
    groups = follower.iterate(follower.get_attribute(optimizer, "param_groups"))
    return [(group, follower.iterate(follower.get_item((group, "params")))) for group in groups]


def read_floats_anew(dialect: TorchDialect, optimizer: Any) -> None:
    """Makes each float in the groups of an optimizer an input of the plan, wherever it is read."""
    recording = dialect.recording

    def setting(group: dict[str, Any], key: Any) -> Any:
        value = dict.get(group, key)
        if recording.follower.changes.is_written((id(group), "item", key)):
            return ABSENT
        if isinstance(value, float):
            return recording.hyperparameter(group, key, None, value)
        if type(value) is tuple and value and all(isinstance(item, float) for item in value):
            return tuple(recording.hyperparameter(group, key, *item) for item in enumerate(value))
        return ABSENT

    for group in vars(optimizer).get("param_groups", ()):
        recording.follower.reads.readers[id(group)] = functools.partial(setting, group)


def is_scheduler_step(method: MethodType) -> bool:
    """Whether it is the `step` of a scheduler."""
    is_schedulers = issubclass(type(method.__self__), torch.optim.lr_scheduler.LRScheduler)
    return is_schedulers and getattr(method, "__name__", "") == "step"


def step_after_replay(dialect: TorchDialect, step: Any, /, *args: Any, **kwargs: Any) -> None:
    """Leaves a scheduler's step to each replay, which then calls it last."""
    follower = dialect.recording.follower
    follower.deferred += [vars(step.__self__), *step.__self__.optimizer.param_groups]
    follower.calls.reports.defer(Call.of(step, args, kwargs))


def _clear(dialect: TorchDialect, parameters: Any, set_to_none: bool) -> None:
    """Unlike PyTorch's, it does not look at a gradient that it drops, so no plan depends on
    that."""
    for parameter in parameters:
        ours = dialect.outside.ours(parameter)
        if set_to_none:
            ours.grad = None
        elif ours.grad is not None:
            ours.grad.detach().zero_()


@raw("optim.Optimizer.zero_grad")
def _zero_grad(dialect: TorchDialect, optimizer: Any, set_to_none: bool = True) -> None:
    for _, parameters in groups_of(dialect, optimizer):
        _clear(dialect, parameters, set_to_none)


@raw("nn.Module.zero_grad")
def _zero_module_grad(dialect: TorchDialect, module: Any, set_to_none: bool = True) -> None:
    follower = dialect.recording.follower
    _clear(dialect, follower.callee(follower.get_attribute(module, "parameters"))(), set_to_none)


def _clipped(name: str, dialect: TorchDialect, parameters: Any, *args: Any, **kwargs: Any) -> Any:
    is_one = isinstance(parameters, torch.Tensor)
    listed = [parameters] if is_one else list(dialect.recording.follower.iterate(parameters))
    return dialect.translate(f"nn.utils.{name}", getattr(utils, name), listed, *args, **kwargs)


for _name in ("clip_grad_norm_", "clip_grad_value_"):
    add(f"nn.utils.{_name}", functools.partial(_clipped, _name), True)


@raw("nn.utils.vector_to_parameters")
def _vector_to_parameters(dialect: TorchDialect, vec: Any, parameters: Any) -> None:
    """PyTorch's assigns to `data`, which a replay cannot do. Ours copies."""
    listed = list(dialect.recording.follower.iterate(parameters))
    dialect.translate("nn.utils.vector_to_parameters", utils.vector_to_parameters, vec, listed)


class _Group:
    """One of PyTorch's groups, as our updates read it."""

    def __init__(self, dialect: TorchDialect, group: dict[str, Any]) -> None:
        self._dialect, self._group = dialect, group

    def __getitem__(self, key: str) -> Any:
        follower = self._dialect.recording.follower
        value = follower.iterate(follower.get_item((self._group, key)))
        values = value if isinstance(value, tuple | list) else [value]
        numbers = [
            x.reshape(()) if type(x) is Tensor else x for x in map(self._dialect.as_ours, values)
        ]
        return numbers if values is value else numbers[0]


class _Update:
    """One step of one of our optimizers, on the state of one of PyTorch's."""

    def __init__(self, dialect: TorchDialect, optimizer: Any) -> None:
        self._dialect, self._follower = dialect, dialect.recording.follower
        self._states = self._follower.get_attribute(optimizer, "state")
        self._defaults = optimizer.defaults
        # Our tensor for each parameter that has a gradient leads to PyTorch's.
        self._theirs: dict[int, torch.Tensor] = {}

    def may_make_state(self, parameter: torch.Tensor) -> bool:
        """Whether the function cannot tell that a parameter's state is made before the plan
        runs."""
        state, reads = dict.get(self._states, parameter), self._follower.reads
        slots = (id(self._states), "item", parameter), (id(self._states), "length", None)
        is_seen = any(
            slot in reads.guards or self._follower.changes.is_written(slot) for slot in slots
        )
        return bool(state) or not is_seen

    def _make_state(self, parameter: torch.Tensor, keys: list[str]) -> None:
        """It is made for good, so one plan serves the first step and the later ones."""
        if parameter not in self._states:
            self._states[parameter] = {}
            self._undo(functools.partial(self._states.pop, parameter, None))
        state = self._states[parameter]
        is_double = torch.get_default_dtype() is torch.float64
        with directly(), torch.inference_mode(False):
            for key in [key for key in keys if state.get(key) is None]:
                count = torch.zeros((), dtype=torch.float64 if is_double else torch.float32)
                state[key] = (
                    count if key == "step" else torch.full_like(parameter, self._first(key))
                )
                self._undo(functools.partial(state.pop, key, None))
        self._dialect.recording.refresh(state, keys)

    def _first(self, key: str) -> float:
        return float(self._defaults.get("initial_accumulator_value", 0) if key == "sum" else 0)

    def _undo(self, undo: Callable[[], object]) -> None:
        self._dialect.recording.knowledge.of_dialect.setdefault(NEW_STATE, []).append(undo)

    def state_of(self, ours: Tensor, group: object, *keys: str) -> list[Tensor]:
        """Takes the place of our optimizer's own method."""
        parameter, guard = self._theirs[id(ours)], self._follower.reads.guard
        saved = sorted((key for key in keys if key != "_started"), key=lambda key: key != "step")
        self._make_state(parameter, saved)
        state = guard("item", self._states, parameter, STATE)
        found = {
            key: self._dialect.outside.ours(guard("item", state, key, STATE), has_role=False)
            for key in saved
        }
        return [found[key] if key in found else ops.tensor(True) for key in keys]

    def run(self, cls: type[optim.Optimizer], group: Any, parameters: list[torch.Tensor]) -> None:
        """Updates those of a group's parameters that have a gradient."""
        ours = [self._dialect.outside.ours(parameter) for parameter in parameters]
        real = map(self._follower.reads.variables.real, parameters)
        self._theirs.update(zip(map(id, ours), real, strict=True))
        updater: Any = object.__new__(cls)
        vars(updater)["_state_of"] = self.state_of
        updater._update(_Group(self._dialect, group), [x for x in ours if x.grad is not None])


def _step(name: str, step: Any, dialect: TorchDialect, optimizer: Any, closure: Any = None) -> Any:
    follower = dialect.recording.follower
    groups, update = groups_of(dialect, optimizer), _Update(dialect, optimizer)

    def is_as_ours(group: dict[str, Any], parameters: list[Any]) -> bool:
        settings = _Group(dialect, group)
        # PyTorch takes a first gradient whole, which a momentum that starts at zero would dampen.
        if name == "SGD" and settings["momentum"] != 0 and settings["dampening"] != 0:
            states = (optimizer.state.get(parameter, {}) for parameter in parameters)
            if any(state.get("momentum_buffer") is None for state in states):
                return False
        return not settings["differentiable"] and all(map(update.may_make_state, parameters))

    # Dynamo wraps the method anew for each class.
    own, usual = (
        inspect.unwrap(x._init_group) for x in (type(optimizer), getattr(torch.optim, name))
    )
    if not (own is usual and all(is_as_ours(*each) for each in groups)):
        follower.swaps.swap(step)
        return step(optimizer, closure)
    loss = None
    if closure is not None:
        with torch.enable_grad():
            loss = follower.callee(closure)()
    with torch.no_grad(), in_pytorchs_modes():
        for group, parameters in groups:
            run = functools.partial(update.run, getattr(optim, name), group, parameters)
            _core.call_as_update(dialect.recording.unfollowed, run)
    return loss


for _name in ("Adam", "SGD", "RMSprop", "Adagrad", "Adadelta"):
    _theirs = inspect.unwrap(getattr(torch.optim, _name).step)
    add(f"optim.{_name}.step", functools.partial(_step, _name, _theirs), True, _theirs)


def _count(dialect: TorchDialect, step: Any) -> Any:
    """PyTorch computes its corrections from a step count in Python's floats, as a plan then
    does."""
    ours = dialect.as_ours(step)
    return TracedTensor(ours.double()) if isinstance(ours, Tensor) else step


def _without_branches(
    update: Any, dialect: TorchDialect, *tensors: list[Any], **settings: Any
) -> None:
    """RAdam and ASGD branch on their step counts, unless asked for the form that a graph can
    hold."""
    counts = [_count(dialect, step) for step in tensors[-1]]
    dialect.recording.follower.swaps.swap(update)
    update(*tensors[:-1], counts, **settings | {"capturable": True})
    for step, count in zip(tensors[-1], counts, strict=True):
        dialect.as_ours(step).copy_(count._ours)


add("optim._get_value", _count, True, sys.modules["torch.optim.optimizer"]._get_value)
for _name, _form in itertools.product(("radam", "asgd"), ("single", "multi")):
    _module = vars(sys.modules[f"torch.optim.{_name}"])
    _ours = functools.partial(_without_branches, _module[f"_single_tensor_{_name}"])
    add(f"optim._{_form}_tensor_{_name}", _ours, True, _module[f"_{_form}_tensor_{_name}"])
