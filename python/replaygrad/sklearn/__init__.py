"""Multi-layer perceptrons with scikit-learn's interface, which train by compiled steps."""

try:
    from sklearn.utils.validation import validate_data as _  # noqa: F401
except ImportError as error:
    raise ImportError(
        "replaygrad.sklearn needs scikit-learn 1.7 or later; run `pip install -U scikit-learn`"
    ) from error

from .._base.publishing import publish_all as _publish_all
from ._classifier import MLPClassifier
from ._regressor import MLPRegressor

__all__ = ["MLPClassifier", "MLPRegressor"]

_publish_all(__name__)
