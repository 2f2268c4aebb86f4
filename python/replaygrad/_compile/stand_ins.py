"""What the stand-ins for floats, lists and arrays share."""

from __future__ import annotations

from types import FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .._tensor import Tensor


class StandIn:
    """An argument that is an input of the plan, and is no tensor in the eager call."""

    __slots__ = ()

    @property
    def _is_scalar(self) -> bool:
        """Whether it is a number of Python's or of NumPy's."""
        return False

    def _as_operand(self) -> Tensor:
        """Returns what an op computes with, which promotes as the argument itself would."""
        raise NotImplementedError

    def _as_tensor(self, shares: bool = False) -> Tensor:
        """Returns a tensor of the argument's own dtype: a copy, unless it `shares` an array."""
        raise NotImplementedError


def runs_in(frame: FrameType, package: str) -> bool:
    """Whether a frame runs the code of a module in that package.

    A stand-in passes the user's `isinstance` tests for the type that it stands for. It must not
    pass the library's, after which the library would read its elements.
    """
    return str(frame.f_globals.get("__name__")).startswith(f"{package}.")
