"""Training on several processes or machines, through MPI."""

from .._base.publishing import publish_all as _publish_all
from ._process_groups import destroy_process_group, init_process_group, is_available, is_initialized
from ._step import DataParallelStep

__all__ = [
    "DataParallelStep",
    "destroy_process_group",
    "init_process_group",
    "is_available",
    "is_initialized",
]

_publish_all(__name__)
