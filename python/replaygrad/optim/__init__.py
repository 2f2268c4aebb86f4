"""Optimizers. In a compiled step they run inside the plan."""

import typing as _typing

from .._base import lazy as _lazy
from .._base.publishing import publish_all as _publish_all
from ._adam import Adam, AdamW
from ._optimizer import Optimizer
from ._sgd import SGD

if _typing.TYPE_CHECKING:
    from . import lr_scheduler, swa_utils
    from ._adam_variants import NAdam, RAdam
    from ._adaptive import Adadelta, Adagrad, RMSprop
    from ._lbfgs import LBFGS

_lazy.defer(
    __name__,
    {
        "_adam_variants": ["NAdam", "RAdam"],
        "_adaptive": ["Adadelta", "Adagrad", "RMSprop"],
        "_lbfgs": ["LBFGS"],
        "lr_scheduler": ["lr_scheduler"],
        "swa_utils": ["swa_utils"],
    },
)

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]

_publish_all(__name__)
