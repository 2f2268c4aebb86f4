"""Optimizers. In a compiled step they run inside the plan."""

from . import lr_scheduler
from ._adam import Adam, AdamW
from ._adaptive import Adadelta, Adagrad, RMSprop
from ._lbfgs import LBFGS
from ._optimizer import Optimizer
from ._sgd import SGD

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
]
