"""The two compiled halves of a step: before the all-reduce, and after it.

The first leaves the model and the optimizer as they were, so that any rank can still call the step
off. The second sees the same numbers on every rank, so its checks pass on all or fail on all.
"""

import functools
from collections.abc import Callable
from typing import Any

from .. import _core
from .._compile.arguments import Arguments
from .._compile.compiled import Compiled
from .._compile.tracer import Tracer
from .._tensors.ops import stack, tensor, where
from .._tensors.ops.conversion import converted
from .._tensors.tensor import Tensor
from .._training import step as train_step
from ..autograd import enable_grad, grad, no_grad
from ..nn import Module
from ..optim import Optimizer
from ._growth import grown_terms
from ._losses import Denominator, Shape, first_shape, is_inferred, rows_of, share_of
from ._message import OutdatedError, Places
from ._replica import Replica


@enable_grad()
def _send(
    model: Module,
    loss_fn: Callable[..., Tensor],
    optimizer: Optimizer,
    denominator: Denominator,
    places: Places,
    grown: Shape | None,
    /,
    *batch: Any,
) -> None:
    train_step.check_batch("DataParallelStep", batch)
    replica = Replica(model, loss_fn, optimizer)
    places.check(replica)
    if 0 in first_shape(batch[:-1]) and 0 in first_shape(batch[-1]):
        for slot in (*places.gradients, *places.buffers.values()):
            slot.write(None)
        places.figures.zero_()
        places.senders.zero_()
        return

    tensors = replica.tensors()
    versions = {name: each._version for name, each in tensors.items()}
    before = {name: slot.tensor.detach().clone() for name, slot in places.buffers.items()}
    output, target = model(*batch[:-1]), batch[-1]
    share = _core.call_in_phase("loss", share_of, loss_fn, denominator, output, target, grown)
    grads = grad(share.total, [slot.tensor for slot in places.gradients], allow_unused=True)
    written = {name for name, each in tensors.items() if each._version != versions[name]}
    if weights := written - replica.buffers().keys():
        raise ValueError(
            f"the forward pass writes into {min(weights)}, which would then differ by rank; change "
            "it between steps on every rank, or make it a buffer"
        )
    if written - places.buffers.keys():
        raise OutdatedError(written)

    def counted(value: Tensor) -> Tensor:
        return value if share.is_defined is None else where(share.is_defined, value, 0)

    rows, dtype = rows_of(target), places.figures.dtype
    with no_grad():
        for slot, gradient in zip(places.gradients, grads, strict=True):
            slot.write(None if gradient is None else counted(gradient))
        for name, slot in places.buffers.items():
            value = slot.tensor
            if not value.is_floating_point():
                # A count goes as its change, which stays exact however long the run.
                value = value.long() - before[name].long()
            slot.write(value * rows if name in written else None)
            slot.tensor.copy_(before[name])
        is_sum = share.denominator is None
        count = 0 if share.denominator is None else share.denominator
        figures = rows, counted(share.total), count, int(is_sum)
        places.figures.copy_(stack([converted(x, dtype).reshape(()) for x in figures]))
        has = [g is not None for g in grads] + [name in written for name in places.buffers]
        places.senders.copy_(tensor([rows * flag for flag in has]))


@no_grad()
def _receive(
    model: Module,
    loss_fn: Callable[..., Tensor],
    optimizer: Optimizer,
    clip_norm: float | None,
    places: Places,
    /,
    sent: bytes,
) -> Tensor:
    """`sent` has a byte for each slot, which is 0 if no rank had anything for it."""
    places.check(Replica(model, loss_fn, optimizer))
    _, total, denominator, sums = places.figures.unbind()
    _core.require(
        (sums == 0) | (denominator == 0),
        "the loss is a sum on some ranks and a mean on others; give them one reduction",
    )
    scale = where(sums > 0, 1, 1 / denominator)
    optimizer.zero_grad()
    for slot, is_sent in zip(places.gradients, sent, strict=False):
        if is_sent:
            slot.tensor.grad = converted(slot.read() * scale, slot.tensor.dtype)
    versions = train_step.buffer_versions(model)
    for number, slot in enumerate(places.buffers.values(), len(places.gradients)):
        if sent[number]:
            mean, buffer = slot.read() / places.senders[number], slot.tensor
            buffer.copy_(
                mean if buffer.is_floating_point() else buffer.long() + mean.round().long()
            )
    loss = total * scale
    train_step.update(model, optimizer, clip_norm, loss, versions)
    return loss


class Sender(Compiled):
    """Forward and backward on this rank's rows, into the message."""

    def __init__(self, replica: Replica, denominator: Denominator, places: Places) -> None:
        super().__init__(functools.partial(_send, *replica, denominator, places))
        self._replica, self._denominator = replica, denominator

    def _record(self, arguments: Arguments) -> _core.Entry:
        model, loss_fn, _ = self._replica
        is_needed = is_inferred(loss_fn, self._denominator)
        grown = grown_terms(model, loss_fn, arguments) if is_needed else None
        return Tracer(functools.partial(self._function, grown), arguments, self._knowledge).entry()

    @property
    def latest(self) -> _core.Plan:
        """The plan of the latest call."""
        return self._plans[0].plan

    def _prepare(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return train_step.prepared(args)


class Receiver(Compiled):
    """The checks and the update, from the sum of the ranks' messages."""

    def __init__(self, replica: Replica, clip_norm: float | None, places: Places) -> None:
        super().__init__(functools.partial(_receive, *replica, clip_norm, places))

    def get_ready(self, sent: bytes) -> _core.Plan:
        """Returns the call's plan, traced now while an error can still reach the other ranks."""
        for entry in self._plans:
            if entry.objection(None, [sent]) is None:
                return entry.plan
        return self._trace(Arguments(None, [sent])).plan
