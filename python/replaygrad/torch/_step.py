"""The usual training step, for PyTorch's modules and optimizers."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import torch

from .. import _core
from .._base.pytree import flatten, unflatten
from .._base.tracing import current
from .._tensors.tensor import Tensor
from .._training import step as training
from .._training.library import Library
from ..nn.utils import clip_grad_norm_
from ._compiled import CompiledFunction
from ._dialect import TorchDialect
from ._optimizers import groups_of
from ._stand_in import MIXING


def _train(model: Any, loss_fn: Any, optimizer: Any, clip_norm: Any, /, *batch: Any) -> Any:
    training.check_batch("TrainStep", batch)
    dialect: TorchDialect = current().dialect
    follower = dialect.recording.follower

    def call(owner: Any, name: str, *args: Any) -> Any:
        return follower.callee(follower.get_attribute(owner, name))(*args)

    call(optimizer, "zero_grad")
    with torch.enable_grad():
        loss = follower.callee(loss_fn)(follower.callee(model)(*batch[:-1]), batch[-1])
        ours = training.checked_loss(dialect.as_ours(loss))
        call(loss, "backward")
    groups = groups_of(dialect, optimizer)
    parameters = [dialect.as_ours(each) for _, group in groups for each in group]
    dialect.recording.unfollowed(lambda: _check(dialect, model, parameters, ours))
    if clip_norm is not None:
        clip_grad_norm_(parameters, clip_norm)
    call(optimizer, "step")
    return loss


def _check(dialect: TorchDialect, model: Any, parameters: list[Tensor], loss: Tensor) -> None:
    met = dialect.outside.met

    def named(pairs: Any) -> list[tuple[str, Tensor]]:
        ours = (
            (name, met[id(x)].ours if id(x) in met else getattr(x, "_ours", None))
            for name, x in pairs
        )
        return [(name, tensor) for name, tensor in ours if tensor is not None]

    names = {tensor: name for name, tensor in named(model.named_parameters())}
    buffers = named(model.named_buffers())
    written = [
        (name, x) for name, x in buffers if x._version or (not x._aliases_outside and x._is_traced)
    ]
    training.check_finite(loss, [(names.get(x, "a tensor"), x.grad) for x in parameters], written)


def _converted(value: Any, kind: Any, convert: Callable[[Any], Any]) -> Any:
    """Returns a copy of nested data, with each thing of a kind converted."""
    if isinstance(value, Mapping):
        return {key: _converted(part, kind, convert) for key, part in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_converted(part, kind, convert) for part in value)
    return convert(value) if isinstance(value, kind) else value


def _as_pytorchs(data: Any) -> Any:
    if isinstance(data, Tensor):
        return torch.from_numpy(data._numpy())
    if isinstance(data, torch.Tensor | np.generic) or not hasattr(type(data), "__array__"):
        return data
    array = np.asarray(data)
    is_shareable = array.flags.writeable and array.flags.c_contiguous and array.dtype.isnative
    is_numeric = array.dtype.kind in "biuf" and array.dtype != np.float16
    return torch.from_numpy(
        array if is_shareable and is_numeric else Tensor._numpy(_core.to_tensor(data))
    )


class _PyTorch(Library):
    module = torch.nn.Module
    optim = torch.optim
    no_grad = torch.no_grad
    compiled = CompiledFunction

    def refuse_others(self, op: str, *given: object) -> None:
        if any(type(each).__module__.startswith("replaygrad.") for each in given):
            raise TypeError(f"{op}: {MIXING}")

    def tensor(self, data: Any) -> Any:
        return _as_pytorchs(data)

    def snapshot(self, state: Any) -> Any:
        return _converted(state, torch.Tensor, lambda tensor: tensor.numpy(force=True).copy())

    def restored(self, snapshot: Any) -> Any:
        return _converted(snapshot, np.ndarray, torch.tensor)

    def seed(self) -> int:
        return int(torch.empty((), dtype=torch.int64).random_())

    def generators(self, *loaders: Any) -> list[Any]:
        owners = (x for each in loaders for x in (each, getattr(each, "sampler", None)))
        found = (getattr(owner, "generator", None) for owner in owners)
        return [torch.default_generator, *(x for x in found if isinstance(x, torch.Generator))]


class TrainStep(training.TrainStep, CompiledFunction):
    """A compiled step for one of PyTorch's modules, a loss and one of its optimizers. It has the
    arguments and the checks of `replaygrad.TrainStep`, and `replaygrad.fit` takes it."""

    _library = _PyTorch()

    def __init__(
        self,
        model: torch.nn.Module,
        loss_fn: Callable[..., torch.Tensor],
        optimizer: torch.optim.Optimizer,
        *,
        clip_norm: float | None = None,
        on_nonfinite: Literal["raise", "skip"] = "raise",
    ) -> None:
        super().__init__(model, loss_fn, optimizer, clip_norm=clip_norm, on_nonfinite=on_nonfinite)

    def _checked_model(self, step: str, model: Any, loss_fn: Any, optimizer: Any) -> Any:
        is_compiled = isinstance(loss_fn, CompiledFunction)
        self._library.refuse_others(step, model, optimizer, *[loss_fn] * (not is_compiled))
        if not (
            isinstance(model, torch.nn.Module)
            and callable(loss_fn)
            and not isinstance(loss_fn, type)
            and isinstance(optimizer, torch.optim.Optimizer)
        ):
            raise training.wrong_parts(step, model, loss_fn, optimizer)
        return model

    def _step_function(self) -> Callable[..., Any]:
        return functools.partial(_train, *self._parts[:4])

    def _skipped_loss(self) -> Any:
        return torch.tensor(math.nan)

    def _prepare(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        leaves: list[Any] = []
        structure = flatten(super()._prepare(args), leaves)
        return unflatten(structure, map(_as_pytorchs, leaves))  # type: ignore[no-any-return]

    if TYPE_CHECKING:

        def __call__(self, *batch: Any) -> torch.Tensor: ...
