"""The classifier: labels to targets and back, and class weights."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.preprocessing import LabelBinarizer
from sklearn.utils._param_validation import StrOptions
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import type_of_target, unique_labels

from ._network import Array, Matrix, Samples
from ._perceptron import Perceptron, is_stochastic


@dataclass(eq=False, repr=False)
class MLPClassifier(ClassifierMixin, Perceptron):  # type: ignore[misc]
    """A multi-layer perceptron for binary, multiclass and multilabel targets.

    It has the parameters and fitted attributes of `sklearn.neural_network.MLPClassifier`, and two
    more parameters. `dropout` is the probability that training zeroes a hidden unit.
    `class_weight` multiplies the samples' weights: a dict by label, "balanced", or for multilabel
    targets a list with a dict for each column.
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = {
        **Perceptron._parameter_constraints,
        "class_weight": [dict, list, StrOptions({"balanced"}), None],
    }

    hidden_layer_sizes: Any = (100,)
    activation: str = "relu"
    _: KW_ONLY
    class_weight: dict[Any, float] | list[dict[int, float]] | str | None = None

    @available_if(is_stochastic)  # type: ignore[untyped-decorator]
    def partial_fit(
        self, X: Matrix, y: Matrix, sample_weight: Any = None, classes: Any = None
    ) -> Self:
        """Trains for one epoch on these samples. The first call needs all the `classes`."""
        with self._undone_on_error():
            if not hasattr(self, "classes_"):
                if classes is None:
                    raise ValueError("classes must be passed on the first call to partial_fit")
                self._learn_labels(y if type_of_target(y) == "multilabel-indicator" else classes)
            if classes is not None and not np.array_equal(unique_labels(classes), self.classes_):
                raise ValueError(
                    f"classes={classes!r} is not the same as the model's {self.classes_!r}; "
                    "call fit to start again"
                )
            self._fit(X, y, sample_weight, is_partial=True)
        return self

    def predict(self, X: Matrix) -> Any:
        """Returns the labels (N,), or for multilabel targets the indicators (N, classes)."""
        outputs = self._outputs(X)
        return self._labels.inverse_transform(outputs)

    def predict_proba(self, X: Matrix) -> Array:
        """Returns the probabilities (N, classes), in the order of `classes_`."""
        outputs = self._outputs(X)
        return np.hstack([1 - outputs, outputs]) if self.n_outputs_ == 1 else outputs

    def predict_log_proba(self, X: Matrix) -> Array:
        """Returns the logarithms of `predict_proba`."""
        with np.errstate(divide="ignore"):
            logarithms: Array = np.log(self.predict_proba(X))
        return logarithms

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _learn_labels(self, y: Matrix) -> None:
        self._labels = LabelBinarizer().fit(y)
        self.classes_ = self._labels.classes_

    def _targets(
        self, y: Matrix, weights: Array | None, is_new: bool, is_partial: bool
    ) -> tuple[Array, Array | None, str]:
        if is_new and not is_partial:
            self._learn_labels(y)
        else:
            found, known = set(unique_labels(y).tolist()), set(self.classes_.tolist())
            if not (found <= known if is_partial else found == known):
                raise ValueError(
                    f"y has the classes {sorted(found)}, but the model has {sorted(known)}; call "
                    "fit with warm_start=False to start again"
                )
        if (y.ndim == 2) != (self._labels.y_type_ == "multilabel-indicator"):
            raise ValueError(
                f"y has shape {y.shape}, but the model's targets are {self._labels.y_type_}; call "
                "fit with warm_start=False to start again"
            )
        if self.class_weight is not None:
            weights = np.ones(len(y)) if weights is None else weights
            weights = weights * self._class_factors(y, weights, is_partial)
        function = "softmax" if self._labels.y_type_ == "multiclass" else "logistic"
        return self._labels.transform(y), weights, function

    def _class_factors(self, y: Array, weights: Array, is_partial: bool) -> Any:
        """Returns what `class_weight` gives each sample."""
        if is_partial and self.class_weight == "balanced":
            raise ValueError(
                "class_weight='balanced' needs all the labels, which partial_fit does not see; "
                "pass a dict, from sklearn.utils.class_weight.compute_class_weight for instance"
            )
        if y.ndim == 2:
            return compute_sample_weight(self.class_weight, y)
        if isinstance(self.class_weight, list):
            raise ValueError("a list of class weights is for multilabel targets; pass one dict")
        places = np.searchsorted(self.classes_, y)
        if self.class_weight != "balanced":
            return self._listed_weights()[places]
        totals = np.bincount(places, weights)
        even = totals.sum() / np.count_nonzero(totals)
        return np.divide(even, totals, out=np.zeros_like(totals), where=totals != 0)[places]

    def _listed_weights(self) -> Array:
        """Returns the weight of each class, from a dict by label."""
        listed: Any = self.class_weight
        labels = self.classes_.tolist()
        if (unknown := listed.keys() - set(labels)) and not set(labels) <= listed.keys():
            raise ValueError(
                f"class_weight names {sorted(unknown, key=str)}, but the classes are {labels}; "
                "give weights by label"
            )
        return np.array([listed.get(label, 1) for label in labels], np.float64)

    def _strata(self, y: Array) -> Array | None:
        return y[:, 0] if y.shape[1] == 1 else None

    def _validation_score(self, outputs: Array, samples: Samples) -> float:
        if self.out_activation_ == "softmax":
            is_right = outputs.argmax(1) == samples.y.argmax(1)
        else:
            is_right = ((outputs > 0.5) == samples.y).all(1)
        weights = None if samples.weights is None else samples.weights[:, 0]
        return float(np.average(is_right, weights=weights))
