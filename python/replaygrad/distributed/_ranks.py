"""The ranks of a communicator, which succeed together or raise together."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from numpy.typing import NDArray

_T = TypeVar("_T")


class Ranks:
    """The collective calls that a step needs. Every rank must make each, in the same order."""

    def __init__(self, comm: Any) -> None:
        try:
            from mpi4py import MPI
        except (ImportError, RuntimeError) as error:  # The latter is for a missing MPI library.
            raise ImportError(
                "DataParallelStep needs mpi4py and an MPI library: pip install mpi4py mpich"
            ) from error
        self.comm = MPI.COMM_WORLD if comm is None else comm
        if not isinstance(self.comm, MPI.Intracomm) or not self.comm:
            raise TypeError(
                "comm must be an mpi4py communicator that this process is in, such as "
                f"MPI.COMM_WORLD, not {comm!r}"
            )
        self.rank: int = self.comm.Get_rank()
        self.size: int = self.comm.Get_size()
        self._in_place = MPI.IN_PLACE

    def add_up(self, array: NDArray[Any]) -> None:
        """Replaces an array with its sum over the ranks."""
        self.comm.Allreduce(self._in_place, array)

    def gather(self, value: _T) -> list[_T]:
        """Returns the value of each rank."""
        return list(self.comm.allgather(value))

    def from_first(self, value: _T) -> _T:
        """Returns the value of rank 0."""
        first: _T = self.comm.bcast(value)
        return first

    def together(self, work: Callable[[], _T]) -> _T:
        """Does work that holds no collective call. If it raises on any rank, this does on all."""
        try:
            result = work()
        except BaseException as error:
            self.raise_any(error)
            raise
        self.raise_any(None)
        return result

    def raise_any(self, own: BaseException | None) -> None:
        """Raises the error of the first rank that has one.

        It has one class on all ranks, so that they all take the same `except` branch.
        """
        report = None if own is None else (type(own).__module__, type(own).__qualname__, str(own))
        for rank, found in enumerate(self.gather(report)):
            if found is not None:
                error = _rebuilt(rank, *found)
                if rank == self.rank and own is not None and type(own) is type(error):
                    raise own
                raise error from own


def _rebuilt(rank: int, module: str, name: str, message: str) -> BaseException:
    """Returns an error of the named class, or a `RuntimeError` if a message cannot make one."""
    kind: object = sys.modules.get(module)
    for part in name.split("."):
        kind = getattr(kind, part, None)
    if isinstance(kind, type) and issubclass(kind, BaseException):
        with suppress(Exception):
            return kind(f"on rank {rank}: {message}")
    return RuntimeError(f"on rank {rank}: {name}: {message}")
