"""Questions about dtypes that libraries ask before they compute."""

from .dtypes import DTYPES, DTypeLike, dtype, resolve_dtype
from .publishing import publish


def promote_types(type1: DTypeLike, type2: DTypeLike) -> dtype:
    """Returns the dtype of an op's result on tensors of these two. A narrow dtype counts as the one
    to which it widens."""
    return max(resolve_dtype(type1), resolve_dtype(type2), key=DTYPES.index)


def is_complex(input: object) -> bool:
    """Returns False: every tensor is real."""
    return False


publish("replaygrad", is_complex, promote_types)
