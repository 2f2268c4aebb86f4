"""Training on several processes or machines, through MPI."""

from ._step import DataParallelStep

__all__ = ["DataParallelStep"]
