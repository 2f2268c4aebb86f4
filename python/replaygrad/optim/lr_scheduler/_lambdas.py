"""Schedules that a function of the user's defines."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._optimizer import Optimizer
from ._base import LRScheduler, plain

_Factor = Callable[[int], float]


class _Lambdas(LRScheduler):
    def __init__(
        self, optimizer: Optimizer, lr_lambda: _Factor | Sequence[_Factor], last_epoch: int = -1
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas: list[_Factor] = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(
                f"{type(self).__name__}: lr_lambda must be a function of the step, or a list of "
                f"them, not {lr_lambda!r}"
            )
        super().__init__(optimizer, last_epoch)

    def _scaled(self, rates: list[float]) -> list[float]:
        pairs = zip(rates, self.lr_lambdas, strict=False)
        return [rate * float(factor(self.last_epoch)) for rate, factor in pairs]

    def state_dict(self) -> dict[str, Any]:
        """Returns a snapshot as plain data. Functions are left out; of a callable object it holds
        the attributes."""
        attributes = [
            None if inspect.isroutine(each) else plain(getattr(each, "__dict__", None))
            for each in self.lr_lambdas
        ]
        return {**super().state_dict(), "lr_lambdas": attributes}

    def _load(self, state: dict[str, Any]) -> None:
        for factor, attributes in zip(self.lr_lambdas, state.pop("lr_lambdas"), strict=True):
            if attributes:
                vars(factor).update(attributes)
        super()._load(state)


class LambdaLR(_Lambdas):
    """Sets the rate to its first value times `lr_lambda(step)`. Each group may have its own."""

    def get_lr(self) -> list[float]:
        return self._scaled(self.base_lrs)


class MultiplicativeLR(_Lambdas):
    """Multiplies the rate by `lr_lambda(step)` at every step. Each group may have its own."""

    def get_lr(self) -> list[float]:
        return self._rates() if self._is_initial else self._scaled(self._rates())
