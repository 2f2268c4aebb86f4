"""The regressor."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils import check_array
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.metaestimators import available_if

from ._network import Array, Matrix, Samples
from ._perceptron import Perceptron, is_stochastic


@dataclass(eq=False, repr=False)
class _Loss:
    """A base class, because that makes `loss` the first parameter, as it is in scikit-learn."""

    loss: str = "squared_error"


@dataclass(eq=False, repr=False)
class MLPRegressor(RegressorMixin, Perceptron, _Loss):  # type: ignore[misc]
    """A multi-layer perceptron for one numeric target or several.

    It has the parameters and fitted attributes of `sklearn.neural_network.MLPRegressor`, and one
    more parameter: `dropout` is the probability that training zeroes a hidden unit.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Perceptron._parameter_constraints,
        "loss": [StrOptions({"squared_error", "poisson"})],
    }

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(self, X: Matrix, y: Matrix, sample_weight: Any = None) -> Self:
        """Trains for one epoch on these samples."""
        with self._undone_on_error():
            self._fit(X, y, sample_weight, is_partial=True)
        return self

    def predict(self, X: Matrix) -> Array:
        """Returns the predictions: (N,) for one target, and else (N, outputs)."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _targets(
        self, y: Matrix, weights: Array | None, is_new: bool, is_partial: bool
    ) -> tuple[Array, Array | None, str]:
        if y.dtype.kind != "f":
            y = check_array(y, dtype=np.float64, ensure_2d=False, input_name="y")
        if self.loss == "poisson" and y.min() < 0:
            raise ValueError(f"loss='poisson' needs targets of 0 or more, but y has {y.min()}")
        return y.reshape(len(y), -1), weights, "exp" if self.loss == "poisson" else "identity"

    def _validation_score(self, outputs: Array, samples: Samples) -> float:
        y = samples.y.astype(np.float64)
        weights = np.ones(len(y)) if samples.weights is None else samples.weights[:, 0]
        with np.errstate(all="ignore"):
            residual = weights @ (y - outputs) ** 2
            total_squares = weights @ (y - weights @ y / weights.sum()) ** 2
            # A constant target scores 1 if it is met, and else 0.
            return float(
                np.where(total_squares != 0, 1 - residual / total_squares, residual == 0).mean()
            )
