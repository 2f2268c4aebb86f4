"""The schedule that follows a metric."""

import math
from typing import Literal, SupportsFloat

from .._optimizer import Optimizer
from ._base import LRScheduler


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rate by `factor` once a metric has failed to improve for more than `patience`
    steps, and then rests for `cooldown` steps. Call `step(metric)`.

    An improvement must exceed `threshold`, which is relative to the best so far, or absolute. The
    rate stays above `min_lr`, and a change of at most `eps` is not made.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: Literal["min", "max"] = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: Literal["rel", "abs"] = "rel",
        cooldown: int = 0,
        min_lr: float | list[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        if mode not in ("min", "max") or threshold_mode not in ("rel", "abs"):
            raise ValueError(
                "ReduceLROnPlateau: mode must be 'min' or 'max', and threshold_mode 'rel' or "
                f"'abs'; got {mode!r} and {threshold_mode!r}"
            )
        self.mode, self.threshold_mode = mode, threshold_mode
        self.factor: float = self._number("factor", factor, 0)
        if factor >= 1:
            raise ValueError(f"ReduceLROnPlateau: factor must be below 1, not {factor}")
        self.patience: int = self._number("patience", patience, 0)
        self.threshold: float = self._number("threshold", threshold, -math.inf)
        self.cooldown: int = self._number("cooldown", cooldown, 0)
        self.eps: float = self._number("eps", eps, 0)
        self.min_lrs = [self._number("min_lr", x, 0) for x in self._per_group("min_lr", min_lr)]
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else self.min_lrs[0]
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    @property
    def in_cooldown(self) -> bool:
        """Whether it is resting after a reduction."""
        return self.cooldown_counter > 0

    def _improves(self, metric: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = self.best * (1 + margin) if self.threshold_mode == "rel" else self.best + margin
        return metric < bar if self.mode == "min" else metric > bar

    def step(self, metrics: SupportsFloat) -> None:  # type: ignore[override]
        """Takes the latest value of the metric, a number or a tensor of one element."""
        self._refuse_trace()
        metric, rates = float(metrics), self._rates()
        if len(self.min_lrs) != len(rates):
            # A group has been added.
            given = self.min_lrs if self.default_min_lr is None else self.default_min_lr
            self.min_lrs = self._per_group("min_lr", given)
        self.last_epoch += 1
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            rates = list(map(self._reduced, rates, self.min_lrs))
        self._set_rates(rates)

    def _reduced(self, rate: float, floor: float) -> float:
        lower = max(rate * self.factor, floor)
        return lower if rate - lower > self.eps else rate
