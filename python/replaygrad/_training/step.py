"""The usual training step, compiled."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np

from .. import _core
from .._base import tracing
from .._base.foreign.pytorch import refuse_pytorch
from .._base.phases import in_phase
from .._compile.arguments import flatten_call
from .._compile.compiled import Compiled
from .._tensors.convert import is_weakly_typed, plain_array
from .._tensors.ops import tensor
from .._tensors.tensor import Tensor
from ..autograd import enable_grad
from ..nn import Module
from ..nn.utils import clip_grad_norm_
from ..optim import Optimizer
from .library import Library

Versions: TypeAlias = list[tuple[str, Tensor, int]]


def _is_batch(arg: object) -> bool:
    """Whether a list holds numbers, which make one array and not so many separate arguments."""
    if not isinstance(arg, list | range):
        return False
    return is_weakly_typed(arg) or isinstance(arg[0], np.generic | str | complex)


def prepared(batch: tuple[Any, ...]) -> tuple[Any, ...]:
    """Returns the arguments of a step, with each list of numbers as an array."""
    return tuple(plain_array(arg) if _is_batch(arg) else arg for arg in batch)


def listed_rows(step: Compiled, batch: Sequence[Any]) -> int:
    """Returns the length of a target that is a list of rows, and 0 for any other. Only a call shows
    whether a list of arrays is that, or several targets."""
    *inputs, target = batch
    if type(target) is not list:
        return 0
    if _is_batch(target):
        return len(target)
    lists = flatten_call(
        (*[None] * len(inputs), target), {}, step._opened, False, step._dialect.tensors
    ).lists
    return len(target) if (0, len(inputs)) in lists else 0


def check_batch(step: str, batch: tuple[Any, ...]) -> None:
    """Refuses a call that lacks the inputs or the target."""
    if len(batch) < 2:
        raise TypeError(f"a {step} takes the model's inputs and then the target: step(x, y)")


def checked_loss(loss: object) -> Tensor:
    """Returns what a loss function gave, which must be a tensor of one number."""
    if not isinstance(loss, Tensor):
        refuse_pytorch("as its loss, the step", loss)
        raise TypeError(f"the loss function must return a tensor, not {type(loss).__name__}")
    if loss.numel() != 1:
        raise ValueError(f"the loss must be one number, not of shape {loss._shape}; take its mean")
    return loss


def buffer_versions(model: Module) -> Versions:
    """Notes the buffers as they are, to tell later which of them the step wrote."""
    return [(name, buffer, buffer._version) for name, buffer in model.named_buffers()]


def update(
    model: Module, optimizer: Optimizer, clip_norm: float | None, loss: Tensor, buffers: Versions
) -> None:
    """The end of a step, once the gradients are there: check, clip and update."""
    tracing.unfollowed(lambda: _check(model, optimizer, loss, buffers))
    if clip_norm is not None:
        clip_grad_norm_([p for group in optimizer.param_groups for p in group["params"]], clip_norm)
    optimizer.step()


@enable_grad()
def _train(
    model: Module,
    loss_fn: Callable[..., Tensor],
    optimizer: Optimizer,
    clip_norm: float | None,
    /,
    *batch: Any,
) -> Tensor:
    check_batch("TrainStep", batch)
    optimizer.zero_grad()
    buffers = buffer_versions(model)
    loss = checked_loss(_core.call_in_phase("loss", loss_fn, model(*batch[:-1]), batch[-1]))
    loss.backward()
    update(model, optimizer, clip_norm, loss, buffers)
    return loss.detach()


@in_phase("optimizer")
def _check(model: Module, optimizer: Optimizer, loss: Tensor, buffers: Versions) -> None:
    names: dict[Tensor, str] = {p: name for name, p in model.named_parameters()}
    parameters = (p for group in optimizer.param_groups for p in group["params"])
    versions = {buffer: version for _, buffer, version in buffers}
    written = [(name, x) for name, x in model.named_buffers() if x._version != versions.get(x)]
    check_finite(loss, [(names.get(p, "a tensor"), p.grad) for p in parameters], written)


def check_finite(
    loss: Tensor, grads: list[tuple[str, Tensor | None]], written: list[tuple[str, Tensor]]
) -> None:
    """Refuses a loss, gradients or written buffers that are not finite. A buffer that the step only
    reads may hold infinities on purpose, as an attention mask does."""
    _core.check_finite([("the loss", loss)], False)
    _core.check_finite([(f"the gradient of {name}", g) for name, g in grads if g is not None], True)
    statistics = [
        (f"the running statistic {name}", x) for name, x in written if x.is_floating_point()
    ]
    if statistics:
        _core.check_finite(statistics, False)


def wrong_parts(step: str, *parts: object) -> TypeError:
    """Returns the error for what is not a model, a loss function and an optimizer."""
    given = ", ".join(type(part).__name__ for part in parts)
    return TypeError(f"{step} takes a module, a loss function and an optimizer: got {given}")


class StepParts:
    """What a training step is made of, in one process or in several."""

    def _take_parts(
        self,
        step: str,
        model: Module,
        loss_fn: Callable[..., Tensor],
        optimizer: Optimizer,
        clip_norm: float | None,
        on_nonfinite: str,
    ) -> None:
        module = self._checked_model(step, model, loss_fn, optimizer)
        if clip_norm is not None and not clip_norm > 0:
            raise ValueError(f"clip_norm must be positive or None, not {clip_norm}")
        if on_nonfinite not in ("raise", "skip"):
            raise ValueError(f"on_nonfinite must be 'raise' or 'skip', not {on_nonfinite!r}")
        self._parts = module, loss_fn, optimizer, clip_norm, on_nonfinite
        self.skipped = 0

    def _checked_model(self, step: str, model: Any, loss_fn: Any, optimizer: Any) -> Module:
        refuse_pytorch(step, model, loss_fn, optimizer)
        module = getattr(model, "_compiled_module", model)
        if not (
            isinstance(module, Module) and callable(loss_fn) and isinstance(optimizer, Optimizer)
        ):
            raise wrong_parts(step, model, loss_fn, optimizer)
        return module

    @property
    def model(self) -> Module:
        """The module that it trains."""
        return self._parts[0]

    @property
    def loss_fn(self) -> Callable[..., Tensor]:
        """The function of the model's output and the target."""
        return self._parts[1]

    @property
    def optimizer(self) -> Optimizer:
        """The optimizer."""
        return self._parts[2]

    @property
    def clip_norm(self) -> float | None:
        """The limit on the norm of the gradients."""
        return self._parts[3]

    @property
    def on_nonfinite(self) -> str:
        """What a NaN or infinite value does: "raise" or "skip"."""
        return self._parts[4]

    def _on_nonfinite(self, error: FloatingPointError) -> Tensor:
        if self.on_nonfinite == "raise":
            raise error
        self.skipped += 1
        return self._skipped_loss()

    def _skipped_loss(self) -> Tensor:
        # On the device of the other losses, so that they can be stacked.
        first = next(self.model.parameters(), None)
        return tensor(math.nan, device=None if first is None else first.device)


class TrainStep(StepParts, Compiled):
    """A compiled step: clear the gradients, forward, loss, backward, and update.

    `step(x, y)` returns the loss. With more arguments, the last is the target and the others go to
    the model. `clip_norm` limits the norm of the gradients. A loss, a gradient, a squared gradient
    norm or a running statistic that is NaN or infinite raises `FloatingPointError` with nothing
    changed; with `on_nonfinite="skip"` the step returns NaN instead, and is counted in `skipped`.
    The model and the loss get the arrays of a batch as tensors.
    """

    _keeps_arrays = False
    _library = Library()

    def __init__(
        self,
        model: Module,
        loss_fn: Callable[..., Tensor],
        optimizer: Optimizer,
        *,
        clip_norm: float | None = None,
        on_nonfinite: Literal["raise", "skip"] = "raise",
    ) -> None:
        self._take_parts("TrainStep", model, loss_fn, optimizer, clip_norm, on_nonfinite)
        super().__init__(self._step_function(), check=None)

    def _step_function(self) -> Callable[..., Tensor]:
        return functools.partial(_train, *self._parts[:4])

    def _pickled_state(self) -> dict[str, Any]:
        return {**super()._pickled_state(), "_function": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._function = self._step_function()

    if TYPE_CHECKING:

        def __call__(self, *batch: Any) -> Tensor: ...

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self

    def _prepare(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return prepared(args)
