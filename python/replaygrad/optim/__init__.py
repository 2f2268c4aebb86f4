"""Optimizers. In a compiled step they run inside the plan."""

from ._adam import Adam
from ._optimizer import Optimizer
from ._sgd import SGD

__all__ = ["SGD", "Adam", "Optimizer"]
