"""What scripts ask about PyTorch's process groups, which they import even for one process."""

from typing import Any, NoReturn


def is_available() -> bool:
    """Returns False: there are no process groups. `DataParallelStep` needs none."""
    return False


def is_initialized() -> bool:
    """Returns False: there are no process groups."""
    return False


def init_process_group(*args: Any, **kwargs: Any) -> NoReturn:
    """Raises `NotImplementedError`, and names `DataParallelStep`."""
    raise NotImplementedError(
        "replaygrad has no process groups; run the script as one process, or use "
        "replaygrad.distributed.DataParallelStep under mpiexec"
    )


def destroy_process_group(group: object = None) -> None:
    """Does nothing, as no group can exist."""
