"""One pass over batches, to train or to measure."""

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, SupportsFloat, TypeAlias

import numpy as np

from ..._tensors.tensor import Tensor
from ...nn import Module
from ...nn._training_mode import preserve_training_mode
from ..step import TrainStep, listed_rows
from .extra_state import modules_of
from .placement import on_device_of

Metric: TypeAlias = Callable[[Any, Any], SupportsFloat]


@contextlib.contextmanager
def in_mode(step: TrainStep, training: bool) -> Iterator[None]:
    """Puts the model and the loss in a mode for a while. If one is in training mode already, any
    layer of it that was put in eval mode, such as a frozen batch norm, stays so."""
    with contextlib.ExitStack() as stack:
        for module in modules_of(step):
            stack.enter_context(preserve_training_mode(module))
            if not training:
                module.eval()
            elif not module.training:
                module.train()
        yield


class _Interrupts:
    """Holds back a first Ctrl-C while `is_held`, so that a scheduler never misses a step."""

    is_held = False
    is_pending = False

    def _handle(self, *_: object) -> None:
        if self.is_pending or not self.is_held:
            raise KeyboardInterrupt
        self.is_pending = True

    @contextlib.contextmanager
    def caught(self) -> Iterator[None]:
        is_main = threading.current_thread() is threading.main_thread()
        if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        try:
            signal.signal(signal.SIGINT, self._handle)
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)


def _rows(batch: Any) -> int:
    """Returns the weight of a batch in a mean, which is the length of its target."""
    if isinstance(batch, Mapping):
        raise TypeError(
            f"fit: a batch is a dict with the keys {list(batch)}, which does not say what the "
            "target is; have the dataset or its collate_fn give (inputs, target), where the inputs "
            "may be a dict"
        )
    if not isinstance(batch, tuple | list) or len(batch) < 2:
        raise TypeError(
            "fit: a batch must be a tuple or a list of the model's inputs and then the target, "
            f"but one is a {type(batch).__name__}; give (x, y)"
        )
    target = batch[-1]
    if type(target) is np.ndarray and target.ndim:
        return len(target)
    return _length(target) or _length(batch) or 1


def _length(part: Any) -> int:
    if hasattr(part, "shape"):
        return len(part) if part.shape else 0
    if isinstance(part, list | range) and part and np.isscalar(part[0]):
        return len(part)
    items = part.values() if isinstance(part, dict) else part
    return (
        next(filter(None, map(_length, items)), 0) if isinstance(part, tuple | list | dict) else 0
    )


def train_epoch(step: TrainStep, loader: Iterable[Any], scheduler: Any, epoch: int) -> float:
    """Steps on each batch, and returns the mean loss over the rows that were not skipped."""
    total, rows, skipped = 0.0, 0, step.skipped
    interrupts = _Interrupts()
    with interrupts.caught():
        for batch in on_device_of(step.model, loader):
            count = _rows(batch)
            interrupts.is_held = True
            loss = float(step(*batch))
            count = listed_rows(step, batch) or count
            # A skipped step returns NaN.
            if loss == loss:
                total += loss * count
                rows += count
            if scheduler is not None:
                scheduler.step()
            interrupts.is_held = False
            if interrupts.is_pending:
                raise KeyboardInterrupt
    if rows:
        return total / rows
    if step.skipped == skipped:
        raise ValueError(f"fit: data gave no batches in epoch {epoch}; each pass must start anew")
    raise FloatingPointError(
        f"fit: all {step.skipped - skipped} steps of epoch {epoch} were skipped, for a NaN or "
        "infinite loss or gradient; look for NaN in the data, or lower the learning rate"
    )


def _forward(
    model: Module, loss_fn: Callable[..., Tensor], wants_output: bool, /, *batch: Any
) -> tuple[Tensor, Any]:
    output = model(*batch[:-1])
    return loss_fn(output, batch[-1]), output if wants_output else None


class Evaluator:
    """Measures a step's loss, compiled, and any metrics, which run eagerly and may use NumPy."""

    def __init__(self, step: TrainStep, metrics: Mapping[str, Metric]) -> None:
        if not isinstance(metrics, Mapping) or not all(
            isinstance(name, str) and callable(metric) for name, metric in metrics.items()
        ):
            raise TypeError(
                "fit: metrics must be a dict of names and functions, such as "
                "{'accuracy': lambda output, y: (output.argmax(1) == y).float().mean()}"
            )
        if metrics.keys() & {"loss", "lr"}:
            raise ValueError("fit: the history has 'loss' and 'lr' already; rename the metric")
        self.metrics = metrics
        self._step = step
        self._forward = step._library.compiled(
            functools.partial(_forward, step.model, step.loss_fn, bool(metrics))
        )

    def measure(self, loader: Iterable[Any]) -> dict[str, float]:
        """Returns the mean over all rows of the loss and of each metric, in eval mode."""
        totals, rows = dict.fromkeys(("loss", *self.metrics), 0.0), 0
        library = self._step._library
        with in_mode(self._step, training=False), library.no_grad():
            for given in on_device_of(self._step.model, loader):
                count, batch = _rows(given), self._step._prepare(tuple(given))
                loss, output = self._forward(*batch)
                count = listed_rows(self._forward, given) or count
                totals["loss"] += float(loss) * count
                rows += count
                for name, metric in self.metrics.items():
                    target = (
                        library.tensor(batch[-1]) if hasattr(batch[-1], "__array__") else batch[-1]
                    )
                    totals[name] += _number(name, metric(output, target)) * count
        if not rows:
            raise ValueError("fit: there were no batches to measure; each pass must start anew")
        return {name: total / rows for name, total in totals.items()}


def _number(name: str, value: Any) -> float:
    shape = tuple(getattr(value, "shape", ()))
    if shape or not hasattr(value, "__float__"):
        got = f"shape {shape}" if shape else type(value).__name__
        raise TypeError(f"fit: the metric {name!r} must give one number, not {got}; take its mean")
    return float(value)
