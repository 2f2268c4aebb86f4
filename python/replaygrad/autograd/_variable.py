"""The wrapper that tensors needed for gradients before PyTorch 0.4."""

import warnings

from .._base.publishing import publish
from .._tensors.convert import operand
from .._tensors.tensor import Tensor, TensorLike


class _EveryTensor(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)


class Variable(metaclass=_EveryTensor):
    """Gives a tensor that shares the elements of `data`, and has no history. Every tensor counts as
    an instance."""

    def __new__(  # type: ignore[misc]
        cls, data: TensorLike, requires_grad: bool = False, volatile: bool = False
    ) -> Tensor:
        if volatile:
            warnings.warn("Variable: volatile has no effect; use `with no_grad():`", stacklevel=2)
        return operand(data).detach().requires_grad_(requires_grad)


publish("replaygrad.autograd", Variable)
