"""The rows of `torch.func` and `torch.autograd.functional`, which run as our transforms.

A transform such as `vmap(f)` is often made once, outside the compiled function. It is then one of
PyTorch's closures, which is known by its code, and whose cells hold the arguments that made it.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch

from .. import func
from .._base.pytree import flatten, unflatten
from .._core import is_grad_enabled
from .._tensors.tensor import Tensor
from ..autograd import functional
from ._rows import add
from ._stand_in import TracedTensor, is_tensor, kind_of
from ._translation import in_pytorchs_modes

if TYPE_CHECKING:
    from ._dialect import TorchDialect

# These return a function. PyTorch makes `hessian` of two others.
_MAKERS = "vmap", "grad", "grad_and_value", "jacrev", "jacfwd"
_BY_CODE = {getattr(torch.func, name)(abs).__code__: getattr(func, name) for name in _MAKERS}


def _changed(tree: Any, change: Callable[[Any], Any]) -> Any:
    leaves: list[Any] = []
    return (
        tree if type(tree) is torch.Size else unflatten(flatten(tree, leaves), map(change, leaves))
    )


class _Call:
    """One call of a transformed function, across which trees of tensors go both ways."""

    def __init__(self, dialect: TorchDialect) -> None:
        self._dialect = dialect
        # What PyTorch's code holds for each of our tensors, by its address.
        self._known: dict[int, torch.Tensor] = {}
        # The dtypes of the last tree that came from PyTorch's code.
        self._kinds: list[torch.dtype | None] = []
        # Those of the arguments, with which each chunk of a `vmap` starts.
        self._given: list[torch.dtype | None] = []

    def ours(self, tree: Any) -> Any:
        def change(leaf: Any) -> Any:
            self._kinds.append(kind_of(leaf) if is_tensor(leaf) else None)
            if is_tensor(leaf):
                self._known[id(self._dialect.as_ours(leaf))] = leaf
            return self._dialect.as_ours(leaf)

        self._kinds = []
        return _changed(tree, change)

    def theirs(self, tree: Any, is_mapped: bool = False) -> Any:
        """`vmap` gives a new tensor for each that it takes, whose dtype may be a narrow one."""
        kinds = iter(self._kinds if is_mapped else ())

        def change(leaf: Any) -> Any:
            kind = next(kinds, None)
            if id(leaf) in self._known:
                return self._known[id(leaf)]
            return TracedTensor(leaf, kind) if isinstance(leaf, Tensor) else leaf

        return _changed(tree, change)

    def callee(self, function: Callable[..., Any], is_mapped: bool = False) -> Callable[..., Any]:
        """Returns the user's function, as one of our tensors."""

        def call(*args: Any, **kwargs: Any) -> Any:
            self._kinds = self._given = self._given or self._kinds
            given = self.theirs(args, is_mapped), self.theirs(kwargs)
            with torch.set_grad_enabled(is_grad_enabled()):
                result = self._dialect.recording.follower.callee(function)(*given[0], **given[1])
            return self.ours(result)

        return call

    def run(self, ours: Callable[..., Any], args: Any, kwargs: Any, is_mapped: bool = False) -> Any:
        """Calls a function of our tensors with PyTorch's."""
        self._dialect.recording.follower.use((args, kwargs))
        kwargs = self.ours(kwargs)
        with in_pytorchs_modes():
            return self.theirs(ours(*self.ours(args), **kwargs), is_mapped)


def _transformed(
    maker: Callable[..., Any], dialect: TorchDialect, func: Any, *settings: Any, **named: Any
) -> Callable[..., Any]:
    named.pop("_preallocate_and_copy", None)
    dialect.recording.follower.use((settings, named))
    is_mapped = maker.__name__ == "vmap"

    def transformed(*args: Any, **kwargs: Any) -> Any:
        call = _Call(dialect)
        ours = maker(call.callee(func, is_mapped), *settings, **named)
        return call.run(ours, args, kwargs, is_mapped)

    return transformed


def made_outside(dialect: TorchDialect, function: FunctionType) -> Callable[..., Any] | None:
    """Returns our transform in the place of a function that one of PyTorch's has made."""
    if (maker := _BY_CODE.get(function.__code__)) is None:
        return None
    cells = inspect.getclosurevars(function).nonlocals
    settings = {name: cells[name] for name in inspect.signature(maker).parameters}
    dialect.recording.follower.origins.mark(tuple(settings.values()), "a transformed function")
    return _transformed(maker, dialect, **settings)


def _applied(
    ours: Callable[..., Any], dialect: TorchDialect, func: Any, *args: Any, **kwargs: Any
) -> Any:
    call = _Call(dialect)
    return call.run(functools.partial(ours, call.callee(func)), args, kwargs)


def _with_function(
    ours: Callable[..., Any], dialect: TorchDialect, *args: Any, **kwargs: Any
) -> Any:
    """For `vjp` and `linearize`, whose second result is a function."""
    value, linear, *aux = _applied(ours, dialect, *args, **kwargs)
    return value, lambda *vectors, **flags: _Call(dialect).run(linear, vectors, flags), *aux


for _name in (*_MAKERS, "hessian"):
    add(f"func.{_name}", functools.partial(_transformed, getattr(func, _name)), is_raw=True)
for _name in "vjp", "linearize":
    add(f"func.{_name}", functools.partial(_with_function, getattr(func, _name)), is_raw=True)
for _name in functional.__all__:
    _ours = functools.partial(_applied, getattr(functional, _name))
    add(f"autograd.functional.{_name}", _ours, is_raw=True)
add("func.jvp", functools.partial(_applied, func.jvp), is_raw=True)
add("vmap", functools.partial(_transformed, func.vmap), is_raw=True)
