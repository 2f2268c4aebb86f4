"""The chi-squared distribution."""

from typing import ClassVar

from .._tensors.tensor import Tensor, TensorLike
from . import constraints
from .distribution import parameters
from .gamma import Gamma

__all__ = ["Chi2"]


class Chi2(Gamma):
    """Sums of `df` squared standard normals. `df` has shape `batch_shape`, and need not be
    whole."""

    arg_constraints: ClassVar = {"df": constraints.positive}
    _shown = ("df",)

    def __init__(self, df: TensorLike, validate_args: bool | None = None) -> None:
        super().__init__(parameters("Chi2", df)[0] / 2, 0.5, validate_args)

    @property
    def df(self) -> Tensor:
        """The degrees of freedom, of shape `batch_shape`."""
        return self.concentration * 2
