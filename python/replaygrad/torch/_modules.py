"""The rows of the two methods of `torch.nn.Module` that every layer passes through.

Followed as other Python is, they would take half of a trace's time, and give half of its guards.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch

from ._rows import raw

if TYPE_CHECKING:
    from ._dialect import TorchDialect

_HOOKS = "_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"
_GLOBALS = vars(sys.modules["torch.nn.modules.module"])
_STORES = "_parameters", "_buffers", "_modules"


def without_dynamo(function: Any) -> Any:
    """Returns the module or the function of which `torch.compile` has made this one, if it has."""
    if issubclass(type(function), torch.nn.Module):
        return (
            function._modules.get("_orig_mod", function)
            if type(function).__name__ == "OptimizedModule"
            else function
        )
    is_compiled = type(function) is FunctionType and "get_compiler_config" in vars(function)
    return function._torchdynamo_orig_callable if is_compiled else function


def forward_of(dialect: TorchDialect, module: torch.nn.Module) -> Callable[..., Any] | None:
    """Returns the `forward` of a module from outside, if a call of the module does no more."""
    follower, bases, own = dialect.recording.follower, type(module).__mro__, vars(module)
    places = [(own, name) for name in _HOOKS] + [(_GLOBALS, f"_global{name}") for name in _HOOKS]
    is_usual = (
        follower.origins.is_outside(module)
        and all(
            follower.swaps.member(bases, name) is vars(torch.nn.Module)[name]
            for name in ("__call__", "_call_impl")
        )
        and not any(
            owner[name] or follower.changes.is_changed(owner[name]) for owner, name in places
        )
        and not any(follower.changes.is_written((id(own), "item", name)) for name in _HOOKS)
    )
    if not is_usual:
        return None
    label = f"the hooks of {follower.origins.label(module)}"
    follower.reads.guard("empty", own, _HOOKS, label)
    follower.reads.guard("empty", _GLOBALS, tuple(name for _, name in places[4:]), "global hooks")
    return follower.callee(follower.get_attribute(module, "forward"))  # type: ignore[no-any-return]


@raw("nn.Module.__getattr__")
def _member(dialect: TorchDialect, module: torch.nn.Module, name: str) -> Any:
    follower, own = dialect.recording.follower, vars(module)
    store = next((store for store in _STORES if name in own.get(store, ())), None)
    if store is None or not follower.origins.is_outside(module):
        follower.swaps.swap(torch.nn.Module.__getattr__)
        return torch.nn.Module.__getattr__(module, name)
    # A module takes a name out of one store before it puts that into another.
    label = follower.origins.label(module)
    members = follower.reads.guard("item", own, store, f"{label}.{store}")
    if not follower.origins.is_outside(members):
        return members[name]
    return follower.reads.read("item", members, name, f"{label}.{name}")
