"""The base class of optimizers: parameter groups, state, and saving both."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from .. import _core
from .._base import tracing
from .._base.devices import CPU, GPU
from .._base.dtypes import float64
from .._base.foreign.pytorch import refuse_pytorch
from .._base.watched import Watched
from .._core import TraceError
from .._tensors.convert import operand
from .._tensors.tensor import Tensor, TensorLike
from ..autograd import enable_grad, no_grad
from ..autograd._leaves import clear_grad
from ._groups import ParamGroup, States

Params: TypeAlias = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[dict[str, Any]]


class _Required:
    """The default of a hyperparameter that each group must then give."""

    __module__ = "replaygrad.optim.optimizer"

    def __repr__(self) -> str:
        return "<required parameter>"

    def __reduce__(self) -> str:
        return "required"


required = _Required()


def _as_update(step: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a function as an update: a profile counts it so, and the arithmetic that it does under
    `no_grad` takes subnormals for zero."""

    @functools.wraps(step)
    def marked(*args: Any, **kwargs: Any) -> Any:
        return _core.call_as_update(step, *args, **kwargs)

    return marked


class Optimizer(Watched):
    """The base of optimizers. A subclass defines `step` in tensor ops, and can be compiled. Its
    arithmetic under `no_grad` takes subnormal numbers for zero."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if isinstance(step := vars(cls).get("step"), FunctionType):
            cls.step = _as_update(step)  # type: ignore[method-assign]

    def __init__(self, params: Params, defaults: dict[str, Any]) -> None:
        if _core.is_tracing():
            raise TraceError(
                "the function makes an optimizer, which a replay would not make anew; make it "
                "outside the function"
            )
        refuse_pytorch(type(self).__name__, params)
        if isinstance(params, Tensor | set | frozenset) or not isinstance(params, Iterable):
            raise TypeError(
                "an optimizer takes a list of tensors or of dicts, such as model.parameters(), "
                f"not a {type(params).__name__}"
            )
        groups: list[Any] = list(params)
        if not groups:
            raise ValueError("the optimizer got no parameters; pass model.parameters() afresh")
        self.defaults = defaults
        self.state: dict[Tensor, Any] = States()
        self._groups: list[dict[str, Any]] = []
        for group in groups if isinstance(groups[0], dict) else [{"params": groups}]:
            self.add_param_group(group)

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        """The groups: dicts of `"params"` and hyperparameters, which may be changed at any time."""
        if _core.is_tracing():
            self._report_use()
            tracing.current().use_list(self._groups, "the optimizer's groups")
        return self._groups

    @param_groups.setter
    def param_groups(self, groups: list[dict[str, Any]]) -> None:
        self._groups = [g if isinstance(g, ParamGroup) else ParamGroup(g) for g in groups]

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Adds `"params"`, with any hyperparameters that differ from the defaults."""
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise TypeError("a parameter group is a dict with the key 'params'")
        params = param_group["params"]
        if isinstance(params, set | frozenset):
            # Saved state is matched to parameters by position.
            raise TypeError("a group's params is a set, whose order differs by run; pass a list")
        params = [params] if isinstance(params, Tensor) else list(params)
        if params and all(isinstance(item, tuple) and len(item) == 2 for item in params):
            param_group = {**param_group, "param_names": [name for name, _ in params]}
            params = [parameter for _, parameter in params]
        known = {id(p) for group in self._groups for p in group["params"]}
        for parameter in params:
            if not isinstance(parameter, Tensor):
                refuse_pytorch(type(self).__name__, parameter)
                raise TypeError(f"an optimizer trains tensors, not {type(parameter).__name__}")
            if not parameter.is_leaf:
                raise ValueError("an optimizer trains leaf tensors; wrap this one in nn.Parameter")
            if id(parameter) in known:
                raise ValueError("a parameter is given to the optimizer twice; list it once")
            known.add(id(parameter))
        settings = {**self.defaults, **param_group, "params": params}
        for name, setting in settings.items():
            if setting is required:
                raise ValueError(
                    f"{type(self).__name__}: {name} is required; pass it, or put it in each group"
                )
        group = self._checked(settings)
        self._groups.append(ParamGroup(group))
        _core.note_change()

    def _checked(self, group: dict[str, Any]) -> dict[str, Any]:
        """Returns a group's settings in their usual types, or raises."""
        return group

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradient of every parameter."""
        for group in self.param_groups:
            for parameter in group["params"]:
                clear_grad(parameter, set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Updates the parameters that have a gradient. A `closure` is called first, to compute
        the gradients, and its result is returned."""
        loss = None if closure is None else _core.call_in_phase("forward", enable_grad()(closure))
        if type(self).__module__.startswith("replaygrad."):
            tracing.unfollowed(self._update_groups)
        else:
            self._update_groups()
        return loss

    @_as_update
    def _update_groups(self) -> None:
        with no_grad():
            for group in self.param_groups:
                self._update(group, [p for p in group["params"] if p.grad is not None])

    def _update(self, group: dict[str, Any], parameters: list[Tensor]) -> None:
        raise NotImplementedError(f"{type(self).__name__} must define step")

    def _new_state(self, parameter: Tensor, group: dict[str, Any]) -> dict[str, Tensor]:
        """Returns the state of a parameter before its first update. Keys that start with an
        underscore are not saved."""
        return {}

    def _has_started(self, state: dict[str, Any]) -> bool:
        return bool(state)

    def _state_of(self, parameter: Tensor, group: dict[str, Any], *keys: str) -> list[Tensor]:
        """Returns tensors of a parameter's state, which is made on first use, outside any trace."""
        state = self.state.get(parameter, {})
        is_whole = state.keys() >= set(keys)
        # Untraced, so that the graph is the same whether or not the state was there already.
        if not (is_whole and _core.untraced(lambda: _is_like(state[keys[0]], parameter))):
            old_keys = list(state)
            _core.untraced(lambda: self._adopt(parameter, self._fitted(parameter, group, state)))
            if _core.is_tracing():
                trace, state = tracing.current(), self.state[parameter]
                trace.refresh(self.state, [parameter])
                trace.refresh(state, {*old_keys, *state})
        if _core.is_tracing():
            guard, label = tracing.current().guard, "the optimizer's state"
            found = guard(self.state, parameter, label)
            return [guard(found, key, label) for key in keys]
        return [*map(self.state[parameter].__getitem__, keys)]

    def _fitted(
        self, parameter: Tensor, group: dict[str, Any], saved: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Returns a whole state for a parameter, with the values of `saved`."""
        state: dict[str, Any] = self._new_state(parameter, group)
        for key, value in saved.items():
            if key in state and value is not None:
                if operand(value)._shape != state[key]._shape:
                    raise ValueError(
                        f"the saved {key!r} has shape {operand(value)._shape}, not "
                        f"{state[key]._shape}; build the model as it was when it was saved"
                    )
                state[key].copy_(value)
            elif key not in state:
                is_data = isinstance(value, Tensor | np.ndarray)
                state[key] = (
                    copy_to_device_of(parameter, value, key) if is_data else copy.deepcopy(value)
                )
        if parameter.device == GPU:
            # State that the GPU failed to write must not be kept.
            _core.gpu_synchronize()
        return state

    def _adopt(self, parameter: Tensor, state: dict[str, Any]) -> None:
        """Writes into the tensors that are there already, so that plans go on using them."""
        own = self.state[parameter]
        for key in own.keys() - state.keys():
            del own[key]
        replaced = {}
        for key, new in state.items():
            old = own.get(key)
            is_alike = isinstance(old, Tensor) and isinstance(new, Tensor)
            if is_alike and old._shape == new._shape and _is_like(old, new):
                old.copy_(new)
            else:
                replaced[key] = new
        if replaced:
            own.update(replaced)

    def state_dict(self) -> dict[str, Any]:
        """Returns a snapshot of the state and the groups, with parameters as numbers."""

        def saved(value: object) -> object:
            return value._snapshot() if isinstance(value, Tensor) else copy.deepcopy(value)

        states, groups, count = {}, [], 0
        for group in self._groups:
            numbers = list(range(count, count + len(group["params"])))
            count += len(numbers)
            settings = {key: saved(value) for key, value in group.items() if key != "params"}
            groups.append({**settings, "params": numbers})
            for number, parameter in zip(numbers, group["params"], strict=True):
                state = self.state.get(parameter)
                if state and self._has_started(state):
                    states[number] = {
                        k: saved(v) for k, v in state.items() if not k.startswith("_")
                    }
        return {"state": states, "param_groups": groups}

    @no_grad()
    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned. If it fails, nothing changes."""
        if (
            not isinstance(state_dict, Mapping)
            or not {"state", "param_groups"} <= state_dict.keys()
            or not all("params" in group for group in state_dict["param_groups"])
        ):
            raise ValueError(
                "an optimizer's state is a dict of 'state' and 'param_groups', each group with its "
                "'params'; pass what state_dict() returned"
            )
        sizes = [
            [len(g["params"]) for g in gs] for gs in (state_dict["param_groups"], self._groups)
        ]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"the saved groups have {sizes[0]} parameters, but this optimizer's have "
                f"{sizes[1]}; build it as it was when it was saved"
            )
        settings, states = [], {}
        for own, saved in zip(self._groups, state_dict["param_groups"], strict=True):
            settings.append(self._loaded({**own, **_settings(saved, own), "params": own["params"]}))
            for parameter, number in zip(own["params"], saved["params"], strict=True):
                state = state_dict["state"].get(number, {})
                if state or parameter in self.state:
                    states[parameter] = self._fitted(parameter, settings[-1], state)
                    missing = [k for k in states[parameter] if k not in state and k[0] != "_"]
                    if state and missing:
                        raise ValueError(
                            f"the saved state of parameter {number} lacks {missing}; load it into "
                            "the kind of optimizer that saved it"
                        )
        for own, new in zip(self._groups, settings, strict=True):
            own.update(new)
            if isinstance(own, ParamGroup):
                own._is_resumed = True
        for parameter, state in states.items():
            self._adopt(parameter, state)

    def _loaded(self, group: dict[str, Any]) -> dict[str, Any]:
        # A schedule can end just below zero, as a linear cycle does, and its last state must load.
        rate = group.get("lr")
        if "initial_lr" in group and isinstance(rate, float) and rate < 0:
            return {**self._checked({**group, "lr": 0.0}), "lr": rate}
        return self._checked(group)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Subclasses written for PyTorch extend this method.
        vars(self).update(state)

    def __repr__(self) -> str:
        groups = [{k: v for k, v in group.items() if k != "params"} for group in self._groups]
        return f"{type(self).__name__}({', '.join(map(str, groups))})"


def _settings(saved: Mapping[str, Any], own: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a copy of a saved group, with each tensor where the one that it replaces is."""
    return {
        key: value.to(getattr(own.get(key), "device", CPU)) if isinstance(value, Tensor) else value
        for key, value in copy.deepcopy(saved).items()
    }


def copy_to_device_of(parameter: Tensor, saved: TensorLike, key: str = "") -> Tensor:
    """Returns a copy of saved state on its parameter's device. A count stays on the CPU."""
    value = operand(saved)
    is_double = value.dtype is float64
    if parameter.device != GPU or (not value._shape and (key == "step" or is_double)):
        return value.to(CPU, copy=True)
    return value.to(GPU, parameter.dtype if is_double else None, copy=True)


def _is_like(a: Tensor, b: Tensor) -> bool:
    return a._dtype == b._dtype and a._device == b._device


def new_count() -> Tensor:
    """Returns a count of updates. It is float64, which stays exact in a long run, on the CPU."""
    return _core.full((), 0, float64._code, CPU._code)


def new_moment(parameter: Tensor) -> Tensor:
    """Returns zeros in the shape, dtype and memory order of a parameter."""
    return _core.full(parameter._shape, 0, parameter._dtype, parameter._device, parameter._order)


def descent_gradient(parameter: Tensor, group: dict[str, Any], decays: bool = True) -> Tensor:
    """Returns the gradient to descend: turned round to maximize, and with the weight decay."""
    grad = parameter.grad
    assert grad is not None
    grad = -grad if group["maximize"] else grad
    # A decay of zero is applied too, as in Adam's kernel, so that raising it needs no new trace.
    return grad.add(parameter * group["weight_decay"]) if decays else grad


def check_range(group: dict[str, Any], *names: str, below: float = float("inf")) -> None:
    """Turns hyperparameters into floats, and refuses those outside [0, below)."""
    for name in names:
        value = group[name]
        items = value if isinstance(value, tuple | list) else [value]
        if not all(isinstance(item, SupportsFloat) for item in items):
            raise TypeError(f"{name} must be a number, not {value!r}")
        numbers = tuple(map(float, items))
        if not all(0 <= number < below for number in numbers):
            raise ValueError(f"{name} must be in [0, {below}), not {value!r}")
        if not isinstance(value, Tensor):
            group[name] = numbers if isinstance(value, tuple | list) else numbers[0]
