"""What NumPy's operators and methods are written on."""

from typing import Any, NamedTuple

import numpy as np

from ..._tensors.tensor import Tensor
from .dtypes import Kind, fitted, stored


class Value(NamedTuple):
    """An array of a trace."""

    tensor: Tensor
    kind: Kind
    # What NumPy is given in its place, to find how it promotes.
    sample: Any

    def to(self, kind: Kind) -> Tensor:
        """Converts as `astype` does, and copies only if need be."""
        is_exact = np.can_cast(self.kind, kind)
        return stored(self.tensor, kind) if is_exact else fitted(self.tensor, kind)


def number_or_tensor(operand: Any, kind: Kind) -> Any:
    """Converts a `Value` or a number for an op that computes in `kind`."""
    if isinstance(operand, Value):
        return operand.to(kind)
    return kind.type(operand).item() if kind.kind == "f" else int(operand)
