"""What training needs of the library whose modules and tensors a step has."""

from typing import Any

from .. import optim
from .._base.foreign.pytorch import refuse_pytorch
from .._compile.compiled import Compiled
from .._tensors.convert import operand
from ..autograd import no_grad
from ..nn import Module


class Library:
    """This one is replaygrad itself."""

    module: Any = Module
    optim: Any = optim
    no_grad: Any = no_grad
    compiled: type[Compiled] = Compiled

    def refuse_others(self, op: str, *given: object) -> None:
        """Raises if any of these is another library's."""
        refuse_pytorch(op, *given)

    def tensor(self, data: Any) -> Any:
        """Returns an array as one of its tensors."""
        return operand(data)

    def snapshot(self, state: Any) -> Any:
        """Returns a state dict in a form that training does not change, and that `save` takes."""
        return state

    def restored(self, snapshot: Any) -> Any:
        """Returns the state dict of a snapshot."""
        return snapshot

    def seed(self) -> int | None:
        """Returns a seed for shuffling rows, unless our default generator is to do that."""
        return None

    def generators(self, *loaders: Any) -> list[Any]:
        """Returns those of its generators that a step or the loaders use, beside ours."""
        return []
