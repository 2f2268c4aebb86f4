"""One rank's copy of what is trained, and how the copies are compared and made equal."""

import itertools
import pickle
import zlib
from collections.abc import Callable, Collection
from typing import NamedTuple

from .._base.devices import GPU
from .._core import DeviceError
from .._tensors.tensor import Tensor
from ..autograd import no_grad
from ..cpu import instruction_set
from ..nn import Module
from ..optim import Optimizer
from ._losses import title, unwrapped
from ._ranks import Ranks


class Replica(NamedTuple):
    """The parts of a step that every rank must have alike."""

    model: Module
    loss_fn: Callable[..., Tensor]
    optimizer: Optimizer

    def _modules(self) -> dict[str, Module]:
        loss = unwrapped(self.loss_fn)[0]
        return {"": self.model} | ({"the loss's ": loss} if isinstance(loss, Module) else {})

    def buffers(self) -> dict[str, Tensor]:
        """Returns the buffers of the model and of the loss."""
        return {owner + n: b for owner, m in self._modules().items() for n, b in m.named_buffers()}

    def optimized(self) -> list[Tensor]:
        """Returns the optimizer's tensors."""
        return [p for group in self.optimizer.param_groups for p in group["params"]]

    def tensors(self) -> dict[str, Tensor]:
        """Returns the parameters and buffers, and whatever else the optimizer trains."""
        modules = self._modules().items()
        weights = {owner + n: p for owner, m in modules for n, p in m.named_parameters()}
        named = {**weights, **self.buffers()}
        known = set(named.values())
        others = ((n, p) for n, p in enumerate(self.optimized()) if p not in known)
        return named | {f"the optimizer's tensor {n}": p for n, p in others}

    def form(self) -> list[str]:
        """Describes all that must be the same before any numbers are exchanged."""
        named = self.tensors()
        for name, tensor in named.items():
            if tensor.device == GPU:
                raise DeviceError(
                    f"DataParallelStep trains on the CPU, but {name} is on the GPU; use "
                    "model.to('cpu'), or a TrainStep"
                )
        names = {tensor: name for name, tensor in named.items()}
        return [
            *(
                f"{name} of shape {t._shape} and {t.dtype}, laid out as {t._order}"
                + (", which requires a gradient" if t.requires_grad else "")
                for name, t in named.items()
            ),
            *(
                f"the layer {n or 'model'}, a {type(m).__name__}"
                for n, m in self.model.named_modules()
            ),
            f"the loss {title(self.loss_fn)}",
            f"the optimizer {type(self.optimizer).__name__}",
            *(
                f"{names[p]} in the optimizer's group {number}"
                for number, group in enumerate(self.optimizer.param_groups)
                for p in group["params"]
            ),
            # Another one may round the update in another way.
            f"the instruction set {instruction_set()}, which REPLAYGRAD_ISA sets",
        ]

    def hyperparameters(self) -> list[tuple[int, str, float]]:
        """Returns the floats of the optimizer's groups, each with its group and its key."""
        return [
            (number, key, value)
            for number, group in enumerate(self.optimizer.param_groups)
            for key, value in dict.items(group)
            if isinstance(value, float)
        ]


def _compare(ranks: Ranks, describe: Callable[[], list[str]], fix: str) -> None:
    """Raises on all ranks unless they all give the same description."""
    first, *others = ranks.gather(ranks.together(describe))
    for rank, lines in enumerate(others, 1):
        for expected, found in itertools.zip_longest(first, lines, fillvalue="nothing"):
            if expected != found:
                raise ValueError(
                    f"the ranks differ: rank 0 has {expected}, where rank {rank} has {found}; "
                    + fix
                )


def compare_forms(ranks: Ranks, replica: Replica, options: str) -> None:
    """Raises on all ranks unless their models, losses, optimizers and options are built alike."""
    _compare(ranks, lambda: [*replica.form(), options], "make them the same on every rank")


def compare_values(ranks: Ranks, replica: Replica, but: Collection[str]) -> None:
    """Raises on all ranks unless their hyperparameters and tensors are equal, `but` for some."""

    def describe() -> list[str]:
        return [f"{key}={x} in group {n}" for n, key, x in sorted(replica.hyperparameters())] + [
            f"{name} with the checksum {zlib.crc32(tensor.numpy().tobytes()):08x}"
            for name, tensor in replica.tensors().items()
            if name not in but
        ]

    _compare(ranks, describe, "make each change on every rank, or call step.broadcast() on all")


def broadcast(ranks: Ranks, replica: Replica) -> None:
    """Gives every rank the tensors and the optimizer state of rank 0. The forms must agree."""

    def pack() -> bytes:
        if ranks.rank:
            return b""
        arrays = [tensor.numpy() for tensor in replica.tensors().values()]
        return pickle.dumps((arrays, replica.optimizer.state_dict()))

    @no_grad()
    def unpack() -> None:
        if ranks.rank:
            arrays, state = pickle.loads(packed)
            replica.optimizer.load_state_dict(state)
            for tensor, array in zip(replica.tensors().values(), arrays, strict=True):
                tensor.copy_(array)

    packed = ranks.from_first(ranks.together(pack))
    ranks.together(unpack)
