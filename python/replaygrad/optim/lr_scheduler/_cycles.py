"""Schedules that raise the rate as well as lower it."""

import math
from typing import Any, Literal

from .._optimizer import Optimizer
from ._base import LRScheduler
from ._curves import half_cosine


class CosineAnnealingWarmRestarts(LRScheduler):
    """Takes the rate to `eta_min` along half a cosine, and starts again. The first run has `T_0`
    steps, and each is `T_mult` times as long as the one before."""

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_0: int = self._number("T_0", T_0, 1)
        self.T_mult: int = self._number("T_mult", T_mult, 1)
        self.eta_min: float = self._number("eta_min", eta_min, 0)
        self._seek(last_epoch)
        super().__init__(optimizer, last_epoch)

    def _seek(self, epoch: float) -> None:
        """Finds the length of the run that holds `epoch`, and the place in it."""
        length = self.T_0
        if self.T_mult == 1 and epoch > 0:
            epoch %= length
        while epoch >= length:
            epoch, length = epoch - length, length * self.T_mult
        self.T_cur: float = epoch
        self.T_i: int = length

    def get_lr(self) -> list[float]:
        multiplier = half_cosine(self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * multiplier for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Moves on by one step, or to `epoch`, which may be a fraction."""
        self._refuse_trace()
        if epoch is None:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_cur, self.T_i = self.T_cur - self.T_i, self.T_i * self.T_mult
        else:
            epoch = self._number("epoch", epoch, 0)
            if math.isinf(epoch):
                raise ValueError("CosineAnnealingWarmRestarts: epoch must be finite")
            self.last_epoch = math.floor(epoch)
            self._seek(epoch)
        self._set_rates(self.get_lr())


class OneCycleLR(LRScheduler):
    """Raises the rate from `max_lr / div_factor` to `max_lr` over the first `pct_start` of the
    steps, and lowers it to `final_div_factor` below its start. Step it after every batch.

    Give `total_steps`, or `epochs` and `steps_per_epoch`. With `cycle_momentum`, the momentum, or
    Adam's first beta, goes the opposite way. `three_phase` comes down as fast as it went up, and
    spends the other steps below the first rate.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | list[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: Literal["cos", "linear"] = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | list[float] = 0.85,
        max_momentum: float | list[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or both epochs and steps_per_epoch")
            total_steps = self._number("epochs", epochs, 1) * steps_per_epoch
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                f"OneCycleLR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}"
            )
        if cycle_momentum and optimizer.defaults.keys().isdisjoint(("momentum", "betas")):
            raise ValueError(
                f"OneCycleLR: {type(optimizer).__name__} has no momentum; pass cycle_momentum=False"
            )
        if not (div_factor > 0 and final_div_factor > 0):
            raise ValueError("OneCycleLR: div_factor and final_div_factor must be positive")
        self.total_steps: int = self._number("total_steps", total_steps, 1)
        self.pct_start: float = self._number("pct_start", pct_start, 0, 1)
        self.anneal_strategy = anneal_strategy
        self.cycle_momentum, self.three_phase = bool(cycle_momentum), bool(three_phase)

        given = {"max_lr": max_lr}
        if cycle_momentum:
            given |= {"base_momentum": base_momentum, "max_momentum": max_momentum}
        levels = {
            name: [float(self._number(name, each, 0)) for each in self._per_group(name, value)]
            for name, value in given.items()
        }
        if last_epoch == -1:
            for place, group in enumerate(optimizer.param_groups):
                group.update({name: values[place] for name, values in levels.items()})
                group["initial_lr"] = group["max_lr"] / div_factor
                group["min_lr"] = group["initial_lr"] / final_div_factor
        super().__init__(optimizer, last_epoch)

    def _between(self, group: dict[str, Any], first: str, peak: str, last: str) -> float:
        """Returns the present point on the path through three of a group's settings."""
        rise = self.pct_start * self.total_steps - 1
        corners = [(rise, peak), *[(2 * rise, first)] * self.three_phase]
        start, source = 0.0, first
        for end, target in corners:
            if self.last_epoch <= end:
                break
            start, source = end, target
        else:
            end, target = self.total_steps - 1, last
        done = (self.last_epoch - start) / (end - start) if end != start else 1.0
        left = half_cosine(done) if self.anneal_strategy == "cos" else 1 - done
        return float(group[target] + (group[source] - group[target]) * left)

    def get_lr(self) -> list[float]:
        if self.last_epoch > self.total_steps:
            raise ValueError(
                f"OneCycleLR: this is step {self.last_epoch} of a cycle of {self.total_steps}; "
                "set total_steps to the number of batches in all epochs"
            )
        groups = self.optimizer.param_groups
        for group in groups if self.cycle_momentum else ():
            momentum = self._between(group, "max_momentum", "base_momentum", "max_momentum")
            if "betas" in self.optimizer.defaults:
                group["betas"] = (momentum, *group["betas"][1:])
            else:
                group["momentum"] = momentum
        return [self._between(group, "initial_lr", "max_lr", "min_lr") for group in groups]
