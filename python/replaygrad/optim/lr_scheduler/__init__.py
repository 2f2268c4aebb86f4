"""Learning-rate schedulers. A compiled step sees a new rate with no new trace. Call `step()`
outside it, or as its last use of the optimizer."""

from ..._base.publishing import publish_all as _publish_all
from ._base import LRScheduler
from ._composed import ChainedScheduler, SequentialLR
from ._curves import (
    ConstantLR,
    CosineAnnealingLR,
    ExponentialLR,
    LinearLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)
from ._cycles import CosineAnnealingWarmRestarts, OneCycleLR
from ._lambdas import LambdaLR, MultiplicativeLR
from ._plateau import ReduceLROnPlateau

# Many scripts subclass the base by its older name.
_LRScheduler = LRScheduler

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]

_publish_all(__name__)
