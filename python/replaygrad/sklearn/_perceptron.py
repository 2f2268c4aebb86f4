"""What the two estimators share: their parameters, and the course of a fit."""

import contextlib
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import neural_network
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, column_or_1d
from sklearn.utils._param_validation import Interval
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from .._base.foreign.tables import check_columns
from ._descent import Descent, Rule
from ._epochs import Epochs
from ._lbfgs import minimised
from ._network import Array, Design, Matrix, Network, Samples, initial_parameters

_FEATURES = {"accept_sparse": "csr", "dtype": (np.float64, np.float32), "order": "C"}
# The fitted attributes that grow in place.
_CURVES = ("loss_curve_", "validation_scores_")


def is_stochastic(model: "Perceptron") -> bool:
    """Raises unless the model's solver can learn from a part of the data."""
    if model.solver == "lbfgs":
        raise AttributeError("partial_fit needs solver='adam' or 'sgd', not 'lbfgs'")
    return True


@dataclass(eq=False, repr=False, kw_only=True)
class Perceptron(BaseEstimator, ABC):  # type: ignore[misc]
    """A multi-layer perceptron, of which a subclass says what its targets mean."""

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **neural_network.MLPClassifier._parameter_constraints,
        "dropout": [Interval(Real, 0, 1, closed="left")],
    }

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    solver: str = "adam"
    alpha: float = 0.0001
    batch_size: int | str = "auto"
    learning_rate: str = "constant"
    learning_rate_init: float = 0.001
    power_t: float = 0.5
    max_iter: int = 200
    shuffle: bool = True
    random_state: int | np.random.RandomState | None = None
    tol: float = 1e-4
    verbose: bool | int = False
    warm_start: bool = False
    momentum: float = 0.9
    nesterovs_momentum: bool = True
    early_stopping: bool = False
    validation_fraction: float = 0.1
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-8
    n_iter_no_change: float = 10
    max_fun: int = 15000
    dropout: float = 0.0

    @abstractmethod
    def _targets(
        self, y: Matrix, weights: Array | None, is_new: bool, is_partial: bool
    ) -> tuple[Array, Array | None, str]:
        """Returns the targets (N, outputs), the samples' weights, and the output function."""

    @abstractmethod
    def _validation_score(self, outputs: Array, samples: Samples) -> float:
        """Returns what `score` would. It runs each epoch, so it leaves out the input checks."""

    def _strata(self, y: Array) -> Array | None:
        """Returns the groups that a validation set must take its share of."""
        return None

    def fit(self, X: Matrix, y: Matrix, sample_weight: Any = None) -> Self:
        """Trains on features (N, F), dense or sparse, and targets (N,) or (N, outputs), with a
        weight for each sample if given. A call that raises leaves the estimator as it was."""
        with self._undone_on_error():
            self._fit(X, y, sample_weight, is_partial=False)
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in super().__getstate__().items() if key != "_descent"}

    @contextlib.contextmanager
    def _undone_on_error(self) -> Iterator[None]:
        before = {key: v.copy() if key in _CURVES and v else v for key, v in vars(self).items()}
        try:
            yield
        except BaseException as error:
            # A warning that a filter has made an error is about a fit that took place.
            if not isinstance(error, ConvergenceWarning):
                self.__dict__.clear()
                self.__dict__.update(before)
            raise

    def _fit(self, X: Matrix, y: Matrix, sample_weight: Any, is_partial: bool) -> None:
        hidden = self._checked_widths(is_partial)
        is_new = not (hasattr(self, "coefs_") and (self.warm_start or is_partial))
        samples, self.out_activation_ = self._samples(X, y, sample_weight, is_new, is_partial)
        widths = [samples.x.shape[1], *hidden, samples.y.shape[1]]
        random = check_random_state(self.random_state)
        if is_new:
            self._start_records()
            parameters = initial_parameters(widths, self.activation, samples.y.dtype, random)
        else:
            parameters = self._parameters(samples.y.dtype)
            fitted = [len(parameters[0]), *map(len, parameters[1::2])]
            if fitted != widths:
                raise ValueError(
                    f"the fitted layers have widths {fitted}, but hidden_layer_sizes and the data "
                    f"ask for {widths}; call fit with warm_start=False to start again"
                )
        self.n_layers_, self.n_outputs_ = len(widths), widths[-1]
        if self.solver == "lbfgs":
            self._minimise(parameters, samples)
        else:
            self._descend(parameters, samples, random, is_partial)

    def _checked_widths(self, is_partial: bool) -> list[int]:
        """Checks all the parameters, and returns the widths of the hidden layers."""
        self._validate_params()
        if self.dropout and self.solver == "lbfgs":
            raise ValueError("dropout makes the loss random; use solver='adam' or 'sgd' with it")
        if self.early_stopping and is_partial:
            raise ValueError("partial_fit does not support early_stopping=True; use fit")
        sizes = self.hidden_layer_sizes
        widths = list(sizes) if np.iterable(sizes) else [sizes]
        if not all(isinstance(width, Integral) and int(width) > 0 for width in widths):
            raise ValueError(f"hidden_layer_sizes must be > 0 and whole numbers, got {sizes!r}")
        return [int(width) for width in widths]

    def _samples(
        self, X: Matrix, y: Matrix, weights: Any, is_new: bool, is_partial: bool
    ) -> tuple[Samples, str]:
        check_columns(X)
        X, y = validate_data(self, X, y, multi_output=True, reset=is_new, **_FEATURES)
        if not isinstance(y, np.ndarray):
            y = y.toarray()
        if y.shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        if weights is not None:
            weights = _check_sample_weight(weights, X, dtype=np.float64)
        y, weights, out_activation = self._targets(y, weights, is_new, is_partial)
        dtype = X.dtype if is_new else np.result_type(self.coefs_[0], np.float32)
        if weights is not None:
            if not weights.any():
                raise ValueError("all sample weights are zero; give some sample a weight")
            weights = weights.astype(dtype)[:, None]
        y = np.ascontiguousarray(y, dtype)
        return Samples(X.astype(dtype, copy=False), y, weights), out_activation

    def _start_records(self) -> None:
        for name in (*_CURVES, "best_loss_", "best_validation_score_", "_state", "_descent"):
            self.__dict__.pop(name, None)
        self.n_iter_, self.t_, self.loss_ = 0, 0, np.nan

    def _minimise(self, parameters: list[Array], samples: Samples) -> None:
        network = Network(self._design(), parameters)
        options = {"maxiter": self.max_iter, "maxfun": self.max_fun, "gtol": self.tol}
        result = minimised(network, samples, options)
        self.n_iter_, self.loss_ = min(result.nit, self.max_iter), float(result.fun)
        self._keep(network.snapshot())
        if self.verbose:
            print(f"Iteration {self.n_iter_}, loss = {self.loss_:.8f}: {result.message}")
        if result.status != 0:
            warnings.warn(
                f"lbfgs failed to converge in {self.n_iter_} iterations ({result.message}); raise "
                "max_iter or max_fun, or scale the features",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _descend(
        self,
        parameters: list[Array],
        samples: Samples,
        random: np.random.RandomState,
        is_partial: bool,
    ) -> None:
        if not hasattr(self, "loss_curve_"):
            self.loss_curve_: list[float] = []
            self.best_loss_: float | None = None
            self.validation_scores_: list[float] | None = None
            self.best_validation_score_: float | None = None
            self._stalls = 0
        descent, state = self._descent_for(parameters, is_partial), vars(self).get("_state")
        if is_partial and state and state["solver"] == self.solver:
            descent.load_state(state)
        else:
            self._rate = float(self.learning_rate_init)
            if self.dropout:
                descent.network.generator.manual_seed(int(random.randint(2**31 - 1)))
        epochs = Epochs(self, descent, samples, random)
        has_ended = epochs.run(1 if is_partial else self.max_iter)
        self._keep(epochs.parameters())
        self._state = descent.state()
        if is_partial:
            self._descent = descent
        elif not has_ended:
            # It opens as scikit-learn's does, since programs filter it by those words.
            warnings.warn(
                f"Stochastic Optimizer: Maximum iterations ({self.max_iter}) reached before "
                "convergence; raise max_iter or tol, or scale the features",
                ConvergenceWarning,
                stacklevel=4,
            )

    def _descent_for(self, parameters: list[Array], is_partial: bool) -> Descent:
        """Returns the solver of the last `partial_fit`, with its plans, if it still serves."""
        rule = Rule(
            self.solver,
            float(self.momentum),
            bool(self.nesterovs_momentum),
            float(self.beta_1),
            float(self.beta_2),
            float(self.epsilon),
        )
        design = self._design()
        last: Descent | None = self.__dict__.pop("_descent", None)
        if last is None or not is_partial or (last.network.design, last.rule) != (design, rule):
            return Descent(design, rule, parameters)
        last.network.load(parameters)
        return last

    def _design(self) -> Design:
        return Design(self.activation, self.out_activation_, float(self.alpha), float(self.dropout))

    def _parameters(self, dtype: np.dtype[Any]) -> list[Array]:
        layers = zip(self.coefs_, self.intercepts_, strict=True)
        return [np.asarray(values, dtype) for layer in layers for values in layer]

    def _keep(self, parameters: list[Array]) -> None:
        if not all(np.isfinite(values).all() for values in parameters):
            raise ValueError(
                "Solver produced non-finite parameter weights; scale the features and the "
                "targets, or lower learning_rate_init"
            )
        self.coefs_: list[Array] = parameters[::2]
        self.intercepts_: list[Array] = parameters[1::2]

    def _outputs(self, X: Matrix) -> Array:
        """Returns the outputs (N, outputs), in the wider of the features' and weights' dtypes."""
        check_is_fitted(self, "coefs_")
        check_columns(X)
        X = validate_data(self, X, reset=False, **_FEATURES)
        dtype = np.result_type(X.dtype, self.coefs_[0])
        return Network(self._design(), self._parameters(dtype)).predict(X.astype(dtype, copy=False))
