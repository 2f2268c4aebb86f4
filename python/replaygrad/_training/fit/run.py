"""What `fit` keeps from one epoch to the next: the history, the best weights, the checkpoint."""

import math
import numbers
import os
from typing import Any, NamedTuple, Self

from ..._base.shapes import integer
from ..._checkpoint import load, save
from ..._tensors.generators import Generator
from ..._tensors.tensor import Tensor
from ..step import TrainStep
from . import extra_state
from .history import History


class Stopping(NamedTuple):
    """Which epoch counts as the best, and how long to wait for a better one."""

    monitor: str
    mode: str | None
    patience: int | None
    min_delta: float

    def checked(self, names: list[str]) -> Self:
        """Returns these settings, or raises if they do not fit a history of `names`."""
        if self.monitor not in names:
            raise ValueError(f"fit: monitor must be one of {names}, not {self.monitor!r}")
        if self.mode not in ("min", "max"):
            raise ValueError(
                f"fit: to watch {self.monitor}, mode must be 'min' or 'max', not {self.mode!r}"
            )
        if not (isinstance(self.min_delta, numbers.Real) and self.min_delta >= 0):
            raise ValueError(f"fit: min_delta must be a number, 0 or more, not {self.min_delta!r}")
        if self.patience is not None:
            integer("fit", "patience", self.patience, 1)
        return self

    def is_latest_best(self, history: History) -> bool:
        """Whether the latest epoch beat the best before it. NaN never does."""
        values, sign = history[self.monitor], 1 if self.mode == "min" else -1
        best = math.inf if history.best_epoch is None else sign * values[history.best_epoch]
        return sign * values[-1] < best - self.min_delta

    def is_due(self, history: History) -> bool:
        """Whether patience has run out."""
        waited = history.epochs - (0 if history.best_epoch is None else history.best_epoch + 1)
        return self.patience is not None and waited >= self.patience


class Run:
    """The state of one training, which may take several calls of `fit` in several processes."""

    def __init__(
        self,
        step: TrainStep,
        scheduler: Any,
        generators: list[Generator],
        names: list[str],
        stopping: Stopping,
    ) -> None:
        self._step = step
        self._scheduler = scheduler
        self._generators = generators
        self._stopping = stopping
        self._path: str | None = None
        self._best: dict[str, Tensor] | None = None
        self._best_extra_state: dict[str, Any] | None = None
        self.history = History([*names, "lr"])

    def attach(self, checkpoint: str | os.PathLike[str] | None, resume: bool) -> None:
        """Names the file to write, and with `resume` goes on from it."""
        if checkpoint is None:
            if resume:
                raise ValueError("fit: resume needs the file to resume from; pass checkpoint=path")
            return
        if not isinstance(checkpoint, str | os.PathLike):
            raise TypeError(f"fit: checkpoint must be a path, not {type(checkpoint).__name__}")
        self._path = path = os.fspath(checkpoint)
        if os.path.isdir(path):
            raise IsADirectoryError(f"fit: the checkpoint {path} is a directory; name a file in it")
        if not os.path.isdir(os.path.dirname(path) or "."):
            raise FileNotFoundError(f"fit: the checkpoint {path} has no directory; make it first")
        if resume and os.path.exists(path):
            saved, before = load(path), self._state()
            try:
                self._check_fits(saved, before)
                self._set_state(saved)
            except (ValueError, TypeError, LookupError) as error:
                self._set_state(before)
                raise ValueError(f"fit: cannot resume from {path}: {error}") from None

    def end_epoch(self, logs: dict[str, float]) -> None:
        """Records an epoch, notes if it is the best, and writes the checkpoint."""
        history = self.history
        for name, values in history.items():
            values.append(logs[name])
        if self._stopping.is_latest_best(history):
            history.best_epoch = history.epochs - 1
            self._best = self._best_extra_state = None
            if self._stopping.patience is not None:
                snapshot = self._step._library.snapshot
                self._best = snapshot(self._step.model.state_dict())
                self._best_extra_state = snapshot(extra_state.state_of(self._step))
        history.stopped_early = self._stopping.is_due(history)
        if self._path is not None:
            save(self._state(), self._path)

    def restore_best(self) -> None:
        """Gives the model its best weights, if there is early stopping."""
        if self._best is not None and self._stopping.patience is not None:
            restored = self._step._library.restored
            self._step.model.load_state_dict(restored(self._best))
            if self._best_extra_state is not None:
                extra_state.load(self._step, restored(self._best_extra_state))

    def _state(self) -> dict[str, Any]:
        state: dict[str, Any] = self._step._library.snapshot(self._live_state())
        return state

    def _live_state(self) -> dict[str, Any]:
        return {
            "model": self._step.model.state_dict(),
            "companions": extra_state.state_of(self._step),
            "optimizer": self._step.optimizer.state_dict(),
            "scheduler": None if self._scheduler is None else self._scheduler.state_dict(),
            "generators": [generator.get_state() for generator in self._generators],
            "history": {name: list(values) for name, values in self.history.items()},
            "watched": (self._stopping.monitor, self._stopping.mode),
            "best_epoch": self.history.best_epoch,
            "best_model": self._best,
            "best_companions": self._best_extra_state,
            "skipped": self._step.skipped,
        }

    def _check_fits(self, saved: Any, own: dict[str, Any]) -> None:
        if not isinstance(saved, dict) or not saved.keys() >= own.keys():
            raise ValueError("fit did not write it; load weights with model.load_state_dict")

        def setup(state: dict[str, Any]) -> dict[str, object]:
            return {
                "figures": sorted(state["history"]),
                "monitor and mode": state["watched"],
                "scheduler": "none" if state["scheduler"] is None else "one",
                "number of generators": len(state["generators"]),
            }

        for (what, then), now in zip(setup(saved).items(), setup(own).values(), strict=True):
            if then != now:
                raise ValueError(f"as its {what} it has {then}, not {now}; call fit as before")
        if (
            self._stopping.patience is not None
            and saved["best_model"] is None
            and saved["best_epoch"] is not None
        ):
            raise ValueError(
                "it was written without patience, so it lacks the best weights; call fit as before"
            )

    def _set_state(self, snapshot: dict[str, Any]) -> None:
        state = self._step._library.restored(snapshot)
        self._step.model.load_state_dict(state["model"])
        self._step.optimizer.load_state_dict(state["optimizer"])
        extra_state.load(self._step, state["companions"])
        if self._scheduler is not None:
            self._scheduler.load_state_dict(state["scheduler"])
        for generator, position in zip(self._generators, state["generators"], strict=True):
            generator.set_state(position)
        self._step.skipped, self._best = state["skipped"], snapshot["best_model"]
        self._best_extra_state = snapshot["best_companions"]
        self.history.update(state["history"])
        self.history.best_epoch = state["best_epoch"]
        self.history.stopped_early = self._stopping.is_due(self.history)
