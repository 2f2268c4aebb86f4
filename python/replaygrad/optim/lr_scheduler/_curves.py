"""Schedules that scale the rate along a fixed curve."""

import math
from collections.abc import Iterable

from .._optimizer import Optimizer
from ._base import LRScheduler


class _Curve(LRScheduler):
    """Each step scales the present rate by the curve's change, so that several schedulers, and
    the user's own assignments, add up."""

    # Whether a scheduler that is made with `last_epoch` applies the change of the next epoch.
    _steps_on_resume = False

    def _multiplier(self, epoch: float) -> float:
        raise NotImplementedError

    def _lowest_rate(self) -> float:
        return 0.0

    def _multiplier_ratio(self, epoch: int) -> float | None:
        """Returns the multiplier over the one before, unless that is zero."""
        before = self._multiplier(epoch - 1) if epoch else 1.0
        return self._multiplier(epoch) / before if before else None

    def get_lr(self) -> list[float]:
        epoch, rates, floor = self.last_epoch, self._rates(), self._lowest_rate()
        change = self._multiplier_ratio(epoch)
        if change == 1 or (self._is_initial and epoch and not self._steps_on_resume):
            return rates
        if change is None:
            pairs = zip(rates, self.base_lrs, strict=True)
            return [rate + (base - floor) * self._multiplier(epoch) for rate, base in pairs]
        return [floor + (rate - floor) * change for rate in rates]

    def _get_closed_form_lr(self) -> list[float]:
        floor, multiplier = self._lowest_rate(), self._multiplier(self.last_epoch)
        return [floor + (base - floor) * multiplier for base in self.base_lrs]


class _Geometric(_Curve):
    """A power of `gamma`. Its change is exact even where the power itself underflows."""

    gamma: float

    def _decays(self, epoch: float) -> float:
        raise NotImplementedError

    def _multiplier(self, epoch: float) -> float:
        return math.pow(self.gamma, self._decays(epoch))

    def _multiplier_ratio(self, epoch: int) -> float:
        return math.pow(self.gamma, self._decays(epoch) - (self._decays(epoch - 1) if epoch else 0))


class StepLR(_Geometric):
    """Multiplies the rate by `gamma` every `step_size` steps."""

    _steps_on_resume = True

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size: int = self._number("step_size", step_size, 1)
        self.gamma = self._number("gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _decays(self, epoch: float) -> float:
        return epoch // self.step_size


class MultiStepLR(_Geometric):
    """Multiplies the rate by `gamma` at each of the `milestones`."""

    _steps_on_resume = True

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = sorted(self._number("a milestone", each, 0) for each in milestones)
        self.gamma = self._number("gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _decays(self, epoch: float) -> float:
        return sum(1 for milestone in self.milestones if milestone <= epoch)


class ExponentialLR(_Geometric):
    """Multiplies the rate by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = self._number("gamma", gamma, 0)
        super().__init__(optimizer, last_epoch)

    def _decays(self, epoch: float) -> float:
        return epoch


class ConstantLR(_Curve):
    """Holds the rate at `factor` times its own for the first `total_iters` steps."""

    _steps_on_resume = True

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.factor: float = self._number("factor", factor, 0, 1)
        self.total_iters: int = self._number("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _multiplier(self, epoch: float) -> float:
        return self.factor if epoch < self.total_iters else 1.0


class LinearLR(_Curve):
    """Takes the rate in a straight line from `start_factor` to `end_factor` times its own, over
    `total_iters` steps. It is the usual warm-up."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor: float = self._number("start_factor", start_factor, 0, 1)
        self.end_factor: float = self._number("end_factor", end_factor, 0, 1)
        self.total_iters: int = self._number("total_iters", total_iters, 0)
        super().__init__(optimizer, last_epoch)

    def _multiplier(self, epoch: float) -> float:
        done = _progress(epoch, self.total_iters)
        return self.start_factor * (1 - done) + self.end_factor * done


class PolynomialLR(_Curve):
    """Takes the rate to zero over `total_iters` steps, as the part that is left to that `power`."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters: int = self._number("total_iters", total_iters, 0)
        self.power: float = self._number("power", power, 0)
        super().__init__(optimizer, last_epoch)

    def _multiplier(self, epoch: float) -> float:
        return math.pow(1 - _progress(epoch, self.total_iters), self.power)


class CosineAnnealingLR(_Curve):
    """Takes the rate to `eta_min` along half a cosine of `T_max` steps, and then up again."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max: int = self._number("T_max", T_max, 1)
        self.eta_min: float = self._number("eta_min", eta_min, 0)
        super().__init__(optimizer, last_epoch)

    def _lowest_rate(self) -> float:
        return self.eta_min

    def _multiplier(self, epoch: float) -> float:
        return half_cosine(epoch / self.T_max)


def _progress(epoch: float, total: float) -> float:
    return min(epoch, total) / total if total else 0.0


def half_cosine(done: float) -> float:
    """Falls from 1 to 0 as `done` goes from 0 to 1."""
    return (1 + math.cos(math.pi * done)) / 2
