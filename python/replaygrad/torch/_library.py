"""What the native exchange of tensors asks of PyTorch, on each call of a compiled function."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import _core
from .._core import TraceError
from ._stand_in import NARROW

# Gives a result a place in PyTorch's graph even if no input can take a gradient from it.
_ANCHOR = torch.zeros(0, device="cpu", requires_grad=True)


def _widened(tensor: torch.Tensor) -> torch.Tensor:
    """Returns a row-major copy, in one of our dtypes."""
    dtype = torch.int64 if tensor.dtype in NARROW else tensor.dtype
    copy = tensor.detach().to(dtype, copy=True, memory_format=torch.contiguous_format)
    if tensor.dtype is torch.uint64 and (copy < 0).any():
        raise ValueError(
            "a uint64 tensor holds a value that does not fit int64; convert it to float"
        )
    return copy


class CompiledFunction(torch.autograd.Function):  # type: ignore[misc]
    """The node in PyTorch's graph through which its autograd calls a compiled backward plan."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
        pending, results, saved = call
        # PyTorch drops its saved tensors once no pass can come, and with this one our activations.
        holder = torch.empty(0, device="cpu")
        holder.pending = pending
        ctx.save_for_backward(holder, *saved)
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise TraceError(
                "a compiled function has no second derivative, so create_graph=True cannot pass "
                "through it; take the gradient inside the function, or call the function uncompiled"
            )
        holder, *saved = ctx.saved_tensors
        return None, *(holder.pending.gradients(seeds, saved) or [None])


def _link(
    pending: _core.PendingBackward, results: tuple[Any, ...], saved: list[Any], inputs: list[Any]
) -> Sequence[torch.Tensor]:
    if torch.is_grad_enabled():
        return CompiledFunction.apply((pending, results, saved), *inputs or [_ANCHOR])  # type: ignore[no-any-return]
    if torch.is_inference_mode_enabled():
        return results
    with torch.enable_grad():
        return _link(pending, results, saved, inputs)


def seeder(seeds: list[tuple[torch.Generator, torch.Tensor]]) -> Callable[[], Callable[[], None]]:
    """Returns a function that fills each seed from its generator, and returns its own undoing."""

    def seed() -> Callable[[], None]:
        states = [generator.get_state() for generator, _ in seeds]
        for generator, words in seeds:
            words.random_(generator=generator)

        def undo() -> None:
            for (generator, _), state in zip(seeds, states, strict=True):
                generator.set_state(state)

        return undo

    return seed


def _gomp_parallel() -> int | None:
    """Returns the address at which PyTorch's OpenMP runtime starts a parallel region, if it has
    that."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return function and ctypes.cast(function, ctypes.c_void_p).value


LIBRARY = _core.Library(
    torch.Tensor.__dlpack_c_exchange_api__,
    _widened,
    torch._C._increment_version,
    _link,
    _gomp_parallel(),
)
