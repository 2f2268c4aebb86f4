"""Schedules that are made of others."""

import bisect
from collections.abc import Mapping, Sequence
from typing import Any

from ..._base.foreign.pytorch import refuse_pytorch
from .._optimizer import Optimizer
from ._base import LRScheduler
from ._plateau import ReduceLROnPlateau


class _Composed(LRScheduler):
    def __init__(self, optimizer: Optimizer | None, schedulers: Sequence[LRScheduler]) -> None:
        name, self._schedulers = type(self).__name__, list(schedulers)
        if not self._schedulers:
            raise ValueError(f"{name} got no schedulers; give it at least one")
        for part in self._schedulers:
            if not isinstance(part, LRScheduler):
                refuse_pytorch(name, part)
                raise TypeError(f"{name} takes schedulers, not a {type(part).__name__}")
            if isinstance(part, ReduceLROnPlateau):
                raise ValueError(f"{name} has no metric for ReduceLROnPlateau; step that by itself")
        self._attach(self._schedulers[0].optimizer if optimizer is None else optimizer)
        if any(part.optimizer is not self.optimizer for part in self._schedulers):
            raise ValueError(f"{name}: a scheduler belongs to another optimizer; give all the same")

    def state_dict(self) -> dict[str, Any]:
        parts = [part.state_dict() for part in self._schedulers]
        return {**super().state_dict(), "_schedulers": parts}

    def _check_state(self, state: Mapping[str, Any]) -> None:
        super()._check_state(state)
        if len(state["_schedulers"]) != len(self._schedulers):
            raise ValueError(
                f"{type(self).__name__}: the saved state has {len(state['_schedulers'])} "
                f"schedulers, not {len(self._schedulers)}; build it as it was when it was saved"
            )
        for part, saved in zip(self._schedulers, state["_schedulers"], strict=True):
            part._check_state(saved)

    def _load(self, state: dict[str, Any]) -> None:
        for part, saved in zip(self._schedulers, state.pop("_schedulers"), strict=True):
            part.load_state_dict(saved)
        super()._load(state)


def _rewind(scheduler: LRScheduler) -> None:
    """Takes back the step that its constructor took."""
    if hasattr(scheduler, "last_epoch"):
        scheduler.last_epoch -= 1
    for part in scheduler._schedulers if isinstance(scheduler, _Composed) else ():
        _rewind(part)


class SequentialLR(_Composed):
    """Runs `schedulers` one after another. At each of the `milestones` the next one starts, from
    the optimizer's first rate."""

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, schedulers)
        self._milestones = [self._number("a milestone", each, 0) for each in milestones]
        if len(milestones) != len(schedulers) - 1 or self._milestones != sorted(self._milestones):
            raise ValueError(
                f"SequentialLR: {len(schedulers)} schedulers need {len(schedulers) - 1} milestones "
                f"in rising order, not {self._milestones}"
            )
        self.last_epoch = last_epoch
        # Each part has applied its first factor, and only that of the first must count.
        first = [group["initial_lr"] for group in self.optimizer.param_groups]
        self._set_rates(first, is_initial=True)
        for part in self._schedulers:
            _rewind(part)
        self._initial_step()

    def _at(self, epoch: int) -> LRScheduler:
        return self._schedulers[bisect.bisect_right(self._milestones, epoch)]

    def _initial_step(self) -> None:
        self._at(0)._initial_step()
        self.last_epoch, self._last_lr = self.last_epoch + 1, self._rates()

    def _restart(self) -> None:
        self._at(0)._restart()
        self.last_epoch, self._last_lr = 0, self._rates()

    def step(self) -> None:  # type: ignore[override]
        """Moves on by one step."""
        self._refuse_trace()
        epoch = self.last_epoch + 1
        if epoch in self._milestones:
            self._at(epoch)._restart()
        else:
            self._at(epoch).step()
        self.last_epoch, self._last_lr = epoch, self._rates()


class ChainedScheduler(_Composed):
    """Steps all of `schedulers` at every step, so that their factors multiply."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        super().__init__(optimizer, schedulers)

    def _initial_step(self) -> None:
        for part in self._schedulers:
            part._initial_step()
        self._last_lr = self._rates()

    def _restart(self) -> None:
        self._set_rates(group["initial_lr"] for group in self.optimizer.param_groups)
        for part in self._schedulers:
            part.last_epoch = -1
        self._initial_step()

    def step(self) -> None:  # type: ignore[override]
        """Moves on by one step."""
        for part in self._schedulers:
            part.step()
        self._last_lr = self._rates()
