"""The loop over epochs: shuffling, the learning rate's schedule, and when to stop."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING

import numpy as np
from sklearn.model_selection import train_test_split

from ._descent import Descent
from ._network import Array, Samples

if TYPE_CHECKING:
    from ._perceptron import Perceptron

# These are scikit-learn's: the rows of an "auto" batch, and what "adaptive" does on a plateau.
_AUTO_BATCH = 200
_RATE_DIVISOR = 5
_LEAST_RATE = 1e-6


class Epochs:
    """One call's training, which it records in the estimator's fitted attributes."""

    def __init__(
        self, model: Perceptron, descent: Descent, samples: Samples, random: np.random.RandomState
    ) -> None:
        self._model, self._descent, self._samples, self._random = model, descent, samples, random
        self._order = np.arange(len(samples.y))
        self._held_out = self._hold_out() if model.early_stopping else None
        self._best: list[Array] | None = None
        self._schedule = model.learning_rate if model.solver == "sgd" else "constant"
        wanted = _AUTO_BATCH if model.batch_size == "auto" else int(model.batch_size)
        self._batch_size = min(wanted, len(self._order))
        if model.batch_size not in ("auto", self._batch_size):
            warnings.warn(
                f"batch_size={wanted} is clipped to the {len(self._order)} training samples",
                stacklevel=5,
            )

    def run(self, count: int) -> bool:
        """Trains for up to `count` epochs, and returns whether it converged or was interrupted."""
        self._model.n_iter_ = 0
        try:
            return any(self._epoch() for _ in range(count))
        except KeyboardInterrupt:
            warnings.warn("Training interrupted by user.", stacklevel=5)
            return True

    def parameters(self) -> list[Array]:
        """Returns the parameters that set a record on the validation set, or else the last."""
        return self._best or self._descent.network.snapshot()

    def _hold_out(self) -> Samples:
        self._order, rows = train_test_split(
            self._order,
            test_size=self._model.validation_fraction,
            random_state=self._random,
            stratify=self._model._strata(self._samples.y),
        )
        held_out = self._samples.take(rows)
        if len(rows) < 2 or (held_out.weights is not None and not held_out.weights.any()):
            raise ValueError(
                "The validation set is too small: early stopping needs two samples, and some "
                "weight. Raise validation_fraction, or pass more samples"
            )
        return held_out

    def _epoch(self) -> bool:
        """Trains for one epoch, and returns whether to stop."""
        model = self._model
        if model.shuffle:
            self._random.shuffle(self._order)
        model.loss_ = self._descent.epoch(self._samples, self._order, self._batch_size, model._rate)
        model.loss_curve_.append(model.loss_)
        model.n_iter_ += 1
        model.t_ += len(self._order)
        if model.verbose:
            print(f"Iteration {model.n_iter_}, loss = {model.loss_:.8f}")
        is_stalled = self._track_score(self._held_out) if self._held_out else self._track_loss()
        model._stalls = model._stalls + 1 if is_stalled else 0
        if self._schedule == "invscaling":
            model._rate = float(model.learning_rate_init / (model.t_ + 1) ** model.power_t)
        if model._stalls <= model.n_iter_no_change:
            return False
        goes_on = self._schedule == "adaptive" and model._rate > _LEAST_RATE
        if model.verbose:
            action = f"the rate falls to {model._rate / _RATE_DIVISOR:g}" if goes_on else "stopping"
            print(f"No gain of tol={model.tol:g} in {model._stalls} epochs: {action}")
        if goes_on:
            model._rate /= _RATE_DIVISOR
            model._stalls = 0
        return not goes_on

    def _track_loss(self) -> bool:
        """Notes the epoch's loss, and returns whether it gained less than `tol`."""
        model = self._model
        best = np.inf if model.best_loss_ is None else model.best_loss_
        model.best_loss_ = min(best, model.loss_)
        return bool(model.loss_ > best - model.tol)

    def _track_score(self, held_out: Samples) -> bool:
        """Notes the validation score, and returns whether it gained less than `tol`."""
        model, network = self._model, self._descent.network
        score = model._validation_score(network.predict(held_out.x), held_out)
        if model.verbose:
            print(f"Validation score: {score:f}")
        if model.validation_scores_ is None:
            model.validation_scores_ = []
        model.validation_scores_.append(score)
        best = -np.inf if model.best_validation_score_ is None else model.best_validation_score_
        if score > best:
            model.best_validation_score_, self._best = score, network.snapshot()
        return bool(score < best + model.tol)
