"""Training on several processes or machines, through MPI."""

from .._base.publishing import publish_all as _publish_all
from ._step import DataParallelStep

__all__ = ["DataParallelStep"]

_publish_all(__name__)
