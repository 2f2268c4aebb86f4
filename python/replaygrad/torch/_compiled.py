"""`compile`, for PyTorch's functions and modules."""

import copy
import functools
import inspect
from typing import Any, TypeVar

import torch

from .. import _core
from .._base.tracing import current
from .._base.watched import Watched
from .._compile.arguments import Arguments
from .._compile.compiled import Compiled
from ._dialect import TorchDialect
from ._modules import without_dynamo
from ._optimizers import NEW_STATE, STATE
from ._stand_in import MIXING

_M = TypeVar("_M", bound=torch.nn.Module)


_CPU = torch.device("cpu")


def _by_value(argument: Any) -> Any:
    """Each `x.device` is another object, and one plan must serve them all."""
    return _CPU if type(argument) is torch.device and argument == _CPU else argument


class CompiledFunction(Compiled):
    """A function of PyTorch's tensors that is traced once for each kind of call, and replayed from
    then on. It has `stats()` and `explain()`."""

    _dialect = TorchDialect

    def _call_slowly(self, args: tuple[Any, ...], kwargs: dict[str, Any] | None) -> Any:
        if _core.is_tracing() and not isinstance(current().dialect, TorchDialect):
            raise _core.TraceError(
                "replaygrad.compile cannot call a function of replaygrad.torch; compile the outer "
                "function with replaygrad.torch.compile too"
            )
        return super()._call_slowly(args, kwargs)

    def _call(self, arguments: Arguments) -> Any:
        if any(isinstance(leaf, _core.TensorBase | Watched) for leaf in arguments.leaves):
            raise TypeError(MIXING)
        arguments = arguments._replace(leaves=[*map(_by_value, arguments.leaves)])
        with self._lock():
            replays = self._replays
            try:
                return super()._call(arguments)
            finally:
                # A first step that has not run must leave the optimizer with no state.
                for undo in reversed(self._knowledge.of_dialect.pop(NEW_STATE, [])):
                    if self._replays == replays:
                        undo()

    def _trace(self, arguments: Arguments) -> _core.Entry:
        entry = super()._trace(arguments)
        self._plans[1:] = [plan for plan in self._plans[1:] if not _is_obsolete(plan)]
        return entry


def _is_obsolete(entry: _core.Entry) -> bool:
    """Whether a plan only keeps alive the memory that PyTorch has left."""
    guards = (x for x in entry.notes.guards if x.label == STATE or x.key == "state")
    assert entry.exchange is not None
    return entry.exchange.has_moved() or not all(guard.holds() for guard in guards)


class _Forward(CompiledFunction):
    """The `forward` of a compiled module, which is bound to the module already."""

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self


def _compile_module(module: _M, check: bool | None) -> _M:
    """Returns a second handle to a module: an instance of a subclass, with the very same
    attributes."""
    if "forward" in vars(module) or isinstance(module, torch.jit.ScriptModule):
        raise TypeError(
            "this module's forward is TorchScript, or has been replaced on the instance; compile "
            "a function that calls the Python module"
        )
    base = type(module)
    forward = _Forward(module.forward, check, keeps_arrays=True)
    vars(forward).update(__signature__=inspect.signature(module.forward), __name__="forward")
    members = {
        "forward": forward,
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        # A slice of a Sequential is made through its class, and is another module.
        "__new__": lambda cls, *args, **kwargs: base(*args, **kwargs),
        "__reduce_ex__": lambda self, protocol: (
            functools.partial(compile, check=check),
            (module,),
        ),
        "__copy__": lambda self: _compile_module(copy.copy(module), check),
        "__deepcopy__": None,
    }
    for name in ("stats", "explain"):
        if not hasattr(module, name):
            members[name] = staticmethod(getattr(forward, name))
    compiled: _M = object.__new__(type(base)(base.__name__, (base,), members))  # type: ignore[misc]
    object.__setattr__(compiled, "__dict__", vars(module))
    return compiled


def compile(
    function: Any = None,
    /,
    *,
    check: bool | None = None,
    mode: str | None = None,
    dynamic: bool | None = None,
    fullgraph: bool = False,
) -> Any:
    """Compiles a function, a method or a module that is written for PyTorch. It takes and returns
    PyTorch's tensors, and keeps parameters, buffers, gradients and optimizer state current.

    A compiled module is an instance of the module's class, and shares all its attributes. Its
    results are differentiable by PyTorch. The arguments are those of `replaygrad.compile`.
    """
    if function is None:
        return functools.partial(compile, check=check)
    if isinstance(function, Watched):
        raise TypeError(MIXING)
    if not callable(function):
        raise TypeError(f"compile takes a function or a module, not {type(function).__name__}")
    function = without_dynamo(function)
    if isinstance(function, torch.nn.Module):
        return _compile_module(function, check)
    compiled = CompiledFunction(function, check, keeps_arrays=True)
    return functools.update_wrapper(compiled, function, updated=())
