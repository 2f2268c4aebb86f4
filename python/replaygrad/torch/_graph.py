"""The nodes in PyTorch's graph through which its autograd calls a compiled backward plan."""

import weakref
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

import torch

from .. import _core
from .._core import TraceError

# Gives a result a place in PyTorch's graph even if no input can take a gradient from it.
_ANCHOR = torch.zeros(0, device="cpu", requires_grad=True)
_PARTIAL = (
    "the gradient of one result of a compiled function is wanted, by grad(), a hook or "
    "retain_grad(), but part of it comes from another result inside the function; call backward() "
    "inside it, or compile the parts before and after that tensor separately"
)


class CompiledCall(torch.autograd.Function):  # type: ignore[misc]
    """One call. It keeps what it reads by itself, since `saved_tensors_hooks` would move that."""

    @staticmethod
    def forward(ctx: Any, call: tuple[Any, ...], *inputs: torch.Tensor) -> Any:
        ctx.pending, results, ctx.saved = call
        ctx.versions, ctx.unfinished = [x._version for x in ctx.saved], len(results)
        # For each result that feeds others: those, its hooks, and a weak reference to it.
        ctx.feeders = []
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        _check_pass(ctx, seeds)
        keeps = torch._C._autograd._get_current_graph_task_keep_graph()
        grads = ctx.pending.gradients(seeds, ctx.saved, keeps)
        ctx.unfinished -= 0 if keeps else sum(seed is not None for seed in seeds)
        if ctx.unfinished <= 0:
            ctx.pending = ctx.saved = None
        return None, *(grads or [None])


def _check_pass(ctx: Any, seeds: Sequence[torch.Tensor | None]) -> None:
    if torch.is_grad_enabled():
        raise TraceError(
            "a compiled function has no second derivative, so create_graph=True cannot pass "
            "through it; take the gradient inside the function, or call the function uncompiled"
        )
    if ctx.pending is None:
        raise RuntimeError(
            "backward cannot go through a compiled function a second time, since the first pass "
            "freed what it had saved; pass retain_graph=True to the first"
        )
    for tensor, version in zip(ctx.saved, ctx.versions, strict=True):
        if tensor._version != version:
            raise RuntimeError(
                f"a tensor of shape {tuple(tensor.shape)} that a compiled function read has been "
                "modified by an inplace operation; call backward() first, or pass a clone()"
            )
    _check_observers(ctx, {place for place, seed in enumerate(seeds) if seed is not None})


def _check_observers(call: Any, seeded: set[int]) -> None:
    for fed, hooks, find in call.feeders:
        is_observed = hooks or getattr(find(), "retains_grad", False)
        if is_observed and not seeded.isdisjoint(fed):
            raise TraceError(_PARTIAL)


class Fed(torch.autograd.Function):  # type: ignore[misc]
    """Follows the results that are computed from other results. A pass that ends at one of those
    others never runs `CompiledCall`, and would lack the part from inside it."""

    @staticmethod
    def forward(ctx: Any, *results: torch.Tensor) -> Any:
        ctx.set_materialize_grads(False)
        return tuple(result.detach() for result in results)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor | None) -> Any:
        call, places = ctx.next_functions[0][0], (place for _, place in ctx.next_functions)
        # A hook would run before the call's own node could refuse it.
        _check_observers(
            call, {x for x, seed in zip(places, seeds, strict=True) if seed is not None}
        )
        if not any(_is_reached(node) for node, _ in call.next_functions if node is not None):
            raise TraceError(_PARTIAL)
        return seeds


def _is_reached(node: Any) -> bool:
    try:
        return bool(torch._C._will_engine_execute_node(node))
    except RuntimeError:
        # It refuses to answer for just those leaves that `grad` is asked for.
        return True


def link(
    pending: _core.PendingBackward,
    results: tuple[Any, ...],
    saved: list[Any],
    inputs: list[Any],
    fed: list[list[int]],
) -> Sequence[torch.Tensor]:
    """Returns the results with their history. `fed` has, for each, those that are computed from
    it."""
    if torch.is_inference_mode_enabled():
        return results
    if not torch.is_grad_enabled():
        with torch.enable_grad():
            return link(pending, results, saved, inputs, fed)
    linked = [*CompiledCall.apply((pending, results, saved), *inputs or [_ANCHOR])]
    if not any(fed):
        return linked
    for result, places in zip(linked, fed, strict=True):
        if places:
            # Its hooks outlive it, so they get their dict now, as `register_hook` would give it.
            hooks = result._backward_hooks = OrderedDict()
            result.grad_fn._register_hook_dict(result)
            result.grad_fn.feeders.append((places, hooks, weakref.ref(result)))
    last = sorted({place for places in fed for place in places if not fed[place]})
    for place, result in zip(last, Fed.apply(*(linked[place] for place in last)), strict=True):
        linked[place] = result
    return linked
