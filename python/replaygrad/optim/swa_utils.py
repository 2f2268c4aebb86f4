"""Averaging a model's weights over training: stochastic weight averaging, and moving averages."""

import copy
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

from .. import _core
from .._base.devices import DeviceLike
from .._base.dtypes import int64
from .._base.phases import in_phase
from .._base.shapes import integer
from .._tensors import ops
from .._tensors.tensor import Tensor
from ..autograd import no_grad
from ..nn import Module
from ..nn._modules.normalization import BatchNorm1d, BatchNorm2d
from ..nn._training_mode import preserve_training_mode
from ..nn.utils._norms import plain_module
from ._optimizer import Optimizer
from .lr_scheduler import LRScheduler

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

_Average: TypeAlias = Callable[[Tensor, Tensor, Any], Tensor]
_Update: TypeAlias = Callable[[Sequence[Tensor], Sequence[Tensor], Any], None]


def get_ema_avg_fn(decay: float = 0.999) -> _Average:
    """Returns an `avg_fn` for the exponential moving average, which keeps `decay` of the old."""
    if not 0 <= decay <= 1:
        raise ValueError(f"the decay of a moving average must be from 0 to 1, not {decay}")

    @no_grad()
    def average(averaged: Tensor, current: Tensor, count: Any) -> Tensor:
        return averaged * decay + current * (1 - decay)

    return average


def get_swa_avg_fn() -> _Average:
    """Returns an `avg_fn` for the mean in which every update counts the same."""

    @no_grad()
    def average(averaged: Tensor, current: Tensor, count: Any) -> Tensor:
        return averaged.add((current - averaged) / (count + 1))

    return average


def _in_place(average: _Average) -> _Update:
    @no_grad()
    def update(averaged: Sequence[Tensor], current: Sequence[Tensor], count: Any) -> None:
        for old, new in zip(averaged, current, strict=True):
            old.copy_(average(old, new, count))

    return update


def get_ema_multi_avg_fn(decay: float = 0.999) -> _Update:
    """As `get_ema_avg_fn`, for a `multi_avg_fn`, which updates a list of tensors in place."""
    return _in_place(get_ema_avg_fn(decay))


def get_swa_multi_avg_fn() -> _Update:
    """As `get_swa_avg_fn`, for a `multi_avg_fn`, which updates a list of tensors in place."""
    return _in_place(get_swa_avg_fn())


def _matched(own: Iterable[Tensor], given: Iterable[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
    """Returns both with no history, and each given tensor on the device of its average."""
    averages, sources = [x.detach() for x in own], [x.detach() for x in given]
    shapes = [[x._shape for x in tensors] for tensors in (sources, averages)]
    if shapes[0] != shapes[1]:
        raise ValueError(
            f"update_parameters: the model has tensors of shapes {shapes[0]}, but the average has "
            f"{shapes[1]}; pass the model that the AveragedModel was made from"
        )
    return averages, [x.to(to.device) for x, to in zip(sources, averages, strict=True)]


class AveragedModel(Module):
    """A copy of `model`, as `module`, whose parameters are the average of those that it is shown.

    That is their mean, unless `avg_fn(averaged, current, count)` returns another average, or
    `multi_avg_fn` writes one into a list of tensors. Buffers are averaged too if `use_buffers`, and
    are otherwise copied.
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: _Average | None = None,
        multi_avg_fn: _Update | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        plain_module("AveragedModel", model)
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("AveragedModel got both avg_fn and multi_avg_fn; give one of them")
        self.module = copy.deepcopy(model)
        if device is not None:
            self.module.to(device)
        self.register_buffer("n_averaged", ops.zeros((), dtype=int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Calls the averaged model."""
        return self.module(*args, **kwargs)

    @in_phase("optimizer")
    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Adds the model's present parameters to the average. It may be part of a compiled step."""
        plain_module("update_parameters", model)
        averages, sources = _matched(self.module.parameters(), model.parameters())
        copies, buffers = _matched(self.module.buffers(), model.buffers())
        if self.use_buffers:
            averages, sources, copies, buffers = averages + copies, sources + buffers, [], []
        update = self.multi_avg_fn or _in_place(self.avg_fn or get_swa_avg_fn())
        is_first = self.n_averaged == 0
        if _core.is_tracing():
            # A plan cannot branch on the count, so the first call averages too, and drops that.
            update(averages, sources, self.n_averaged)
            for average, source in zip(averages, sources, strict=True):
                average.copy_(ops.where(is_first, source, average))
        elif is_first:
            copies, buffers = averages + copies, sources + buffers
        else:
            update(averages, sources, self.n_averaged)
        for tensor, source in zip(copies, buffers, strict=True):
            tensor.copy_(source)
        self.n_averaged.add_(1)


@no_grad()
def update_bn(loader: Iterable[Any], model: Module, device: DeviceLike | None = None) -> None:
    """Measures the running statistics of the model's batch norms anew, in one pass over `loader`.

    Each batch is the model's input, or a list or a tuple that starts with that.
    """
    plain_module("update_bn", model)
    norms = [(x, x.momentum) for x in model.modules() if isinstance(x, BatchNorm1d | BatchNorm2d)]
    if not norms:
        return
    with preserve_training_mode(model):
        try:
            model.train()
            for norm, _ in norms:
                norm.reset_running_stats()
                norm.momentum = None
            for batch in loader:
                input = batch[0] if isinstance(batch, list | tuple) else batch
                model(input if device is None else ops.as_tensor(input).to(device))
        finally:
            for norm, momentum in norms:
                norm.momentum = momentum


class SWALR(LRScheduler):
    """Moves each rate to `swa_lr` in `anneal_epochs` steps, and keeps it there. `anneal_strategy`
    is "cos" or "linear"."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(
                f"SWALR: anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}"
            )
        self.anneal_epochs = integer("SWALR", "anneal_epochs", anneal_epochs, 0)
        self._anneal_strategy = anneal_strategy
        rates = [float(self._number("swa_lr", x, 0)) for x in self._per_group("swa_lr", swa_lr)]
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["swa_lr"] = rate
        super().__init__(optimizer, last_epoch)

    def _way_left(self, steps: int) -> float:
        """Returns the share of the first rate's distance from `swa_lr` that is left."""
        done = max(steps, 0) / self.anneal_epochs if steps < self.anneal_epochs else 1
        return 1 - done if self._anneal_strategy == "linear" else (1 + math.cos(math.pi * done)) / 2

    def get_lr(self) -> list[float]:
        steps = self._step_count - 1
        left = self._way_left(steps)
        kept = left and left / self._way_left(steps - 1)
        targets = (group["swa_lr"] for group in self.optimizer.param_groups)
        return [to + (rate - to) * kept for rate, to in zip(self._rates(), targets, strict=True)]
