"""The base class of schedulers: counting steps, setting the rates, and saving the count."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from ... import _core
from ..._base import tracing
from ..._base.foreign.pytorch import refuse_pytorch
from ..._core import TraceError
from ..._tensors.tensor import Tensor
from .._groups import ParamGroup
from .._optimizer import Optimizer


class LRScheduler:
    """The base of schedulers. A subclass sets its attributes, calls this `__init__`, and defines
    `get_lr` in terms of `last_epoch` and `base_lrs`.

    To resume, make the optimizer and the scheduler as before, and load the state of both, in any
    order.
    """

    # True while the constructor takes the step that sets the first rates.
    _is_initial = False
    # A compiled function leaves its call of `step` to each replay.
    _steps_after_replay = True

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        if last_epoch == -1:
            for group in optimizer.param_groups:
                group.setdefault("initial_lr", float(group["lr"]))
        elif not all("initial_lr" in group for group in optimizer.param_groups):
            raise KeyError(
                f"{type(self).__name__}: last_epoch={last_epoch} needs an 'initial_lr' in each "
                "group; load the optimizer's state first, or leave last_epoch out"
            )
        self.base_lrs = [float(group["initial_lr"]) for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self._initial_step()

    def _attach(self, optimizer: Optimizer) -> None:
        self._refuse_trace()
        if not isinstance(optimizer, Optimizer):
            refuse_pytorch(type(self).__name__, optimizer)
            raise TypeError(
                f"{type(self).__name__} takes an optimizer, not a {type(optimizer).__name__}"
            )
        self.optimizer = optimizer
        self._last_lr = self._rates()
        for group in optimizer.param_groups:
            if isinstance(group, ParamGroup) and group._is_resumed and not group._before_schedulers:
                group._before_schedulers = _resumed_settings(group)

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            del self._is_initial

    def _refuse_trace(self) -> None:
        if _core.is_tracing():
            raise TraceError(
                f"the function makes, loads or indirectly steps a {type(self).__name__}, which a "
                "replay would not do; do that outside the function"
            )

    def _rates(self) -> list[float]:
        return [float(group["lr"]) for group in self.optimizer.param_groups]

    def _set_rates(self, rates: Iterable[float], is_initial: bool = False) -> None:
        groups, rates = self.optimizer.param_groups, [float(rate) for rate in rates]
        if len(rates) != len(groups):
            raise ValueError(
                f"{type(self).__name__} gave {len(rates)} rates for {len(groups)} parameter "
                "groups; give one for each, and make the scheduler after adding the groups"
            )
        for group, rate in zip(groups, rates, strict=True):
            before = getattr(group, "_before_schedulers", None)
            _set(group, "lr", rate)
            if isinstance(group, ParamGroup):
                group._is_resumed &= is_initial or self._is_initial
                group._before_schedulers = before if group._is_resumed else None
        self._last_lr = self._rates()

    def _per_group(self, name: str, value: Any) -> list[Any]:
        count = len(self.optimizer.param_groups)
        values = list(value) if isinstance(value, list | tuple) else [value] * count
        if len(values) != count:
            raise ValueError(
                f"{type(self).__name__}: {name} has {len(values)} items for {count} parameter "
                "groups; give one, or one for each"
            )
        return values

    def _number(self, name: str, value: Any, low: float, high: float = float("inf")) -> Any:
        """Returns an argument as a Python number, once it is known to lie in [low, high]."""
        value = plain(value)
        if not isinstance(value, Real):
            raise TypeError(f"{type(self).__name__}: {name} must be a number, not {value!r}")
        if not low <= float(value) <= high:
            raise ValueError(
                f"{type(self).__name__}: {name} must be in [{low}, {high}], not {value}"
            )
        return value

    def get_lr(self) -> list[float]:
        """Computes each group's rate for `last_epoch`. To read the rates, use `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr")

    def _get_closed_form_lr(self) -> list[float]:
        """As `get_lr`, when the present rates need not be those of the epoch before."""
        return self.get_lr()

    def get_last_lr(self) -> list[float]:
        """Returns the rates that it set last, one for each group."""
        if _core.is_tracing():
            as_input = tracing.current().hyperparameter
            return [as_input(vars(self), "_last_lr", *pair) for pair in enumerate(self._last_lr)]
        return list(self._last_lr)

    def step(self, epoch: int | None = None) -> None:
        """Moves on by one step, or to `epoch`, and sets the optimizer's rates."""
        self._refuse_trace()
        before = self.last_epoch, self._step_count
        self.last_epoch = self.last_epoch + 1 if epoch is None else plain(epoch)
        self._step_count += 1
        try:
            self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())
        except Exception as error:
            self.last_epoch, self._step_count = before
            if isinstance(error, OverflowError):
                raise ValueError(
                    f"{type(self).__name__}: the rate overflows; end it sooner"
                ) from None
            raise

    def _restart(self) -> None:
        self.step(0)

    def state_dict(self) -> dict[str, Any]:
        """Returns a snapshot of every attribute but the optimizer, as plain data."""
        return {key: plain(value) for key, value in vars(self).items() if key != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Restores what `state_dict` returned; if it fails, nothing changes. The present rates
        belong to the optimizer's state, so load that too. If that was loaded before this scheduler
        was made, the constructor's change of the rates is taken back."""
        self._check_state(state_dict)
        self._load(plain(dict(state_dict)))
        for group in self.optimizer.param_groups:
            for key, value in (getattr(group, "_before_schedulers", None) or {}).items():
                _set(group, key, value)

    def _check_state(self, state: Mapping[str, Any]) -> None:
        self._refuse_trace()
        name = type(self).__name__
        if not isinstance(state, Mapping):
            raise TypeError(f"{name}: a state is a dict, not a {type(state).__name__}")
        # A subclass of the user's may gain attributes as it runs.
        is_own = type(self).__module__ == __package__
        missing = sorted(self.state_dict().keys() - state.keys()) if is_own else []
        if missing:
            raise ValueError(
                f"{name}: the saved state lacks {missing}; load it into the kind of scheduler "
                "that saved it"
            )
        if "_last_lr" in state:
            self._per_group("the saved state", state["_last_lr"])

    def _load(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


def _resumed_settings(group: dict[str, Any]) -> dict[str, Any]:
    """Returns what a schedule can change in a group that has been under one, and else nothing."""
    if "initial_lr" not in group:
        return {}
    found = {key: group[key] for key in ("lr", "momentum", "betas") if key in group}
    return {key: x.item() if isinstance(x, Tensor) else x for key, x in found.items()}


def _set(group: dict[str, Any], key: str, value: Any) -> None:
    if isinstance(group[key], Tensor):
        group[key].fill_(value)
    else:
        group[key] = value


def plain(value: Any) -> Any:
    """Copies lists, tuples and dicts, and turns NumPy's numbers into Python's."""
    if type(value) in (list, tuple):
        return type(value)(map(plain, value))
    if type(value) is dict:
        return {key: plain(item) for key, item in value.items()}
    return value.item() if isinstance(value, np.generic) else value
