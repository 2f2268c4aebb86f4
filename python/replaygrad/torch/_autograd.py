"""The rows of PyTorch's autograd: backward passes, hooks, and functions with their own gradient."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint

from .. import autograd
from .._core import TraceError
from .._tensors.tensor import Tensor
from ..autograd.function import FunctionCtx
from ._rows import ROWS, Row, raw
from ._stand_in import TracedTensor, directly, kind_of
from ._translation import Translation, in_pytorchs_modes

if TYPE_CHECKING:
    from ._dialect import TorchDialect
    from ._outside import Met


def _listed(tensors: Any) -> list[Any]:
    if isinstance(tensors, dict):
        raise TraceError("replaygrad takes no dict of tensors in a backward pass; pass a list")
    return [tensors] if isinstance(tensors, torch.Tensor) else list(tensors)


def _hooks_of(dialect: TorchDialect, met: Met, name: str) -> list[Callable[..., Any]]:
    """Returns the hooks of a tensor from outside, on which the plan then depends."""
    follower, label = dialect.recording.follower, "the hooks of a tensor"
    with directly():
        hooks = getattr(met.real, name)
    if met.stand_in is not None and not hooks:
        step = follower.reads.variables.originals[id(met.stand_in)][1]
        follower.numbers.program.check(f"not {{}}.{name}", step)
        return []
    if met.stand_in is not None:
        follower.reads.variables.real(met.stand_in)
    with directly():
        follower.reads.guard("attribute", met.real, name, label)
    return [] if hooks is None else follower.reads.items(hooks, label)[len(hooks) :]


@contextlib.contextmanager
def _in_pass(dialect: TorchDialect, leaves: list[Met], accumulates: bool) -> Iterator[None]:
    """Runs the hooks of outside leaves in a pass of the function's own. In a pass through a
    compiled function, PyTorch runs them."""
    outside, reached = dialect.outside, []
    later = {
        id(x): _hooks_of(dialect, x, "_post_accumulate_grad_hooks") for x in leaves if accumulates
    }
    was_in_pass, outside.is_in_pass = outside.is_in_pass, True
    with contextlib.ExitStack() as stack:
        stack.callback(setattr, outside, "is_in_pass", was_in_pass)
        for met in leaves:
            for hook in _hooks_of(dialect, met, "_backward_hooks"):
                handle = met.ours.register_hook(functools.partial(dialect.call_back, hook))
                stack.enter_context(handle)
            if later.get(id(met)):
                stack.enter_context(met.ours.register_hook(lambda _, met=met: reached.append(met)))  # type: ignore[misc]
        with in_pytorchs_modes():
            yield
    with torch.no_grad():
        for met in reached:
            for hook in later[id(met)]:
                dialect.recording.callee(hook)(met.real if met.stand_in is None else met.stand_in)


def _leaves(dialect: TorchDialect, inputs: list[Tensor] | None) -> list[Met]:
    """Returns the leaves from outside that a pass to `inputs`, or else to all, may reach."""
    met, wanted = dialect.outside.met.values(), {id(tensor) for tensor in inputs or ()}
    chosen = [each for each in met if inputs is None or id(each.ours) in wanted]
    computed = [each for each in met if not each.is_leaf]
    if inputs is not None and any(first is not second for first in chosen for second in computed):
        raise TraceError(
            "the function takes a gradient with respect to a tensor from outside, and uses another "
            "that PyTorch may have computed from it; compute that one inside, or detach() it"
        )
    return [
        each for each in chosen if each.is_leaf and each.ours.requires_grad and each.ours.is_leaf
    ]


@raw("autograd.backward")
def _backward(
    dialect: TorchDialect,
    tensors: Any,
    grad_tensors: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    grad_variables: None = None,
    inputs: Any = None,
) -> None:
    roots, ours = _listed(tensors), Translation(dialect, "").arguments
    starts, seeds = ours((roots, grad_tensors))
    targets = None if inputs is None else ours(_listed(inputs))
    with _in_pass(dialect, _leaves(dialect, targets), accumulates=True):
        autograd.backward(starts, seeds, retain_graph, create_graph, inputs=targets)
    dialect.outside.has_passed = True
    for root in roots:
        if type(root) is TracedTensor:
            root._is_spent = not (create_graph if retain_graph is None else retain_graph)


@raw("Tensor.backward")
def _tensor_backward(
    dialect: TorchDialect,
    tensor: torch.Tensor,
    gradient: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    inputs: Any = None,
) -> None:
    _backward(dialect, [tensor], [gradient], retain_graph, create_graph, inputs=inputs)


@raw("autograd.grad")
def _grad(dialect: TorchDialect, outputs: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
    translation = Translation(dialect, "")
    given, kwargs = translation.arguments(((_listed(outputs), _listed(inputs), *args), kwargs))
    with _in_pass(dialect, _leaves(dialect, given[1]), accumulates=False):
        return translation.results(autograd.grad(*given, **kwargs))


@raw("Tensor.register_hook")
def _register_hook(dialect: TorchDialect, tensor: torch.Tensor, hook: Any) -> Any:
    dialect.outside.refuse_observer(tensor)
    return dialect.outside.ours(tensor).register_hook(functools.partial(dialect.call_back, hook))


@raw("Tensor.retain_grad")
def _retain_grad(dialect: TorchDialect, tensor: torch.Tensor) -> None:
    dialect.outside.refuse_observer(tensor)
    dialect.outside.ours(tensor).retain_grad()


@raw("utils.checkpoint.checkpoint")
def _checkpoint(dialect: TorchDialect, function: Any, *args: Any, **kwargs: Any) -> Any:
    """It changes no result, and the compiler chooses for itself what to compute again."""
    own = "use_reentrant preserve_rng_state context_fn determinism_check debug early_stop"
    kwargs = {key: value for key, value in kwargs.items() if key not in own.split()}
    return dialect.recording.follower.callee(function)(*args, **kwargs)


class _Context:
    """The `ctx` of one call of a `torch.autograd.Function`. It takes any attribute."""

    def __init__(self, dialect: TorchDialect, ours: FunctionCtx) -> None:
        self.__dialect, self.__ours = dialect, ours
        self.__kinds: list[Any] = []
        self._is_in_jvp = False
        self.needs_input_grad = ours.needs_input_grad
        self.set_materialize_grads = ours.set_materialize_grads

    def save_for_backward(self, *tensors: Any) -> None:
        self.__kinds = [None if each is None else kind_of(each) for each in tensors]
        self.__ours.save_for_backward(*map(self.__dialect.as_ours, tensors))

    def save_for_forward(self, *tensors: Any) -> None:
        self.__ours.save_for_forward(*map(self.__dialect.as_ours, tensors))

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        saved = self.__ours.saved_tensors
        pairs = zip(saved, [None] * len(saved) if self._is_in_jvp else self.__kinds, strict=True)
        return tuple(None if ours is None else TracedTensor(ours, kind) for ours, kind in pairs)

    saved_variables = saved_tensors

    def mark_dirty(self, *tensors: Any) -> None:
        self.__ours.mark_dirty(*map(self.__dialect.as_ours, tensors))

    def mark_non_differentiable(self, *tensors: Any) -> None:
        self.__ours.mark_non_differentiable(*map(self.__dialect.as_ours, tensors))


def _with_rule(
    dialect: TorchDialect,
    name: str,
    forward: Callable[[_Context], Any],
    backward: Callable[..., Any],
    args: tuple[Any, ...],
    jvp: Callable[..., Any] | None = None,
) -> Any:
    """Runs `forward(ctx)`, whose results take their gradients to `args` by `backward(ctx,
    *grads)`."""
    context: Any = None
    given: Any = None

    def our_forward(ctx: FunctionCtx, *_: Any) -> Any:
        nonlocal context, given
        context = _Context(dialect, ctx)
        with torch.no_grad():
            given = forward(context)
        return tuple(map(dialect.as_ours, given if isinstance(given, tuple) else [given]))

    def our_backward(ctx: FunctionCtx, *grads: Any) -> Any:
        context._is_in_jvp = False
        return dialect.call_back(backward, context, *grads)

    def our_jvp(ctx: FunctionCtx, *tangents: Any) -> Any:
        context._is_in_jvp = True
        return jvp and dialect.call_back(jvp, context, *tangents)

    methods = {"forward": staticmethod(our_forward), "backward": staticmethod(our_backward)}
    methods |= {"jvp": staticmethod(our_jvp)} if jvp else {}
    function: Any = type(name, (autograd.Function,), methods)
    with in_pytorchs_modes():
        results = function.apply(*map(dialect.as_ours, args))

    def result(ours: Any, theirs: Any) -> Any:
        if not isinstance(ours, Tensor) or ours is dialect.as_ours(theirs):
            return theirs
        return TracedTensor(ours, kind_of(theirs))

    if not isinstance(given, tuple):
        return result(results[0], given)
    return getattr(type(given), "_make", tuple)(map(result, results, given))


@raw("autograd.Function.apply")
def _apply(dialect: TorchDialect, cls: Any, /, *args: Any, **kwargs: Any) -> Any:
    follower = dialect.recording.follower
    method = functools.partial(follower.get_attribute, cls)
    takes_ctx = method("setup_context") is torch.autograd.Function.setup_context
    if kwargs or not takes_ctx:
        args = autograd.function._positional(cls, takes_ctx, args, kwargs)

    def forward(ctx: _Context) -> Any:
        if takes_ctx:
            return follower.callee(method("forward"))(ctx, *args)
        output = follower.callee(method("forward"))(*args)
        follower.callee(method("setup_context"))(ctx, args, output)
        return output

    has_backward = method("backward") is not torch.autograd.Function.backward
    backward = method("backward" if has_backward else "vjp")
    jvp = None if method("jvp") is torch.autograd.Function.jvp else method("jvp")
    return _with_rule(dialect, cls.__name__, forward, backward, args, jvp)


ROWS["apply"] = Row("torch.autograd.Function.apply", None, _apply, is_raw=True)


@raw("utils.hooks.BackwardHook")
class _ModuleHooks:
    """Runs the full backward hooks of one call of a module."""

    def __init__(self, dialect: TorchDialect, module: Any, hooks: Any, pre_hooks: Any) -> None:
        self._dialect, self._module, self._hooks, self._pre_hooks = (
            dialect,
            module,
            hooks,
            pre_hooks,
        )
        self._grad_output: tuple[Any, ...] | None = None
        self._inputs, self._are_inputs_watched = 0, False

    def _watched(self, values: tuple[Any, ...], rule: Callable[..., Any]) -> tuple[Any, ...] | None:
        """Returns the values with their gradients passing through `rule`, if they have any."""
        flags = [
            isinstance(x, torch.Tensor) and self._dialect.as_ours(x).requires_grad for x in values
        ]
        if not (any(flags) and torch.is_grad_enabled()):
            return None

        def forward(ctx: _Context) -> Any:
            ctx.mark_non_differentiable(
                *(x for x, flag in zip(values, flags, strict=True) if not flag)
            )
            ctx.set_materialize_grads(False)
            return tuple(values)

        passed = _with_rule(
            self._dialect, "BackwardHook", forward, lambda _, *grads: rule(grads), values
        )
        return getattr(type(values), "_make", tuple)(passed)

    def _run(self, hooks: Any, grads: tuple[Any, ...], *more: Any) -> tuple[Any, ...]:
        for hook in hooks:
            changed = self._dialect.recording.follower.callee(hook)(self._module, grads, *more)
            grads = grads if changed is None else tuple(changed)
        return grads

    def _on_output(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        self._grad_output = self._run(self._pre_hooks, grads)
        if not self._are_inputs_watched:
            self._run(self._hooks, (None,) * self._inputs, self._grad_output)
        return self._grad_output

    def _on_input(self, grads: tuple[Any, ...]) -> tuple[Any, ...]:
        grad_output, self._grad_output = self._grad_output, None
        return grads if grad_output is None else self._run(self._hooks, grads, grad_output)

    def setup_input_hook(self, args: tuple[Any, ...]) -> Any:
        watched = self._watched(args, self._on_input)
        self._inputs, self._are_inputs_watched = len(args), watched is not None
        return watched or args

    def setup_output_hook(self, result: Any) -> Any:
        if isinstance(result, tuple):
            return self._watched(result, self._on_output) or result
        return (self._watched((result,), self._on_output) or (result,))[0]
