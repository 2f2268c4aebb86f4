"""Functions whose gradient the user writes, in tensor ops."""

import functools
import inspect
import weakref
from collections.abc import Callable
from typing import Any, NoReturn

from .. import _core
from .._base.forward_mode import forward_mode
from .._base.precision import Settings
from .._tensors.tensor import Tensor
from ._mode import no_grad

__all__ = ["Function", "FunctionCtx", "once_differentiable"]


def _to_keep(op: str, tensors: tuple[Tensor | None, ...]) -> tuple[Tensor | None, ...]:
    for tensor in tensors:
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(
                f"{op} takes tensors and None, not {type(tensor).__name__}; keep anything else as "
                "an attribute of ctx"
            )
    return tensors


class FunctionCtx:
    """What one call's `forward` hands to its `backward`. It takes any attribute.

    `needs_input_grad` tells, for each argument, whether it is a tensor that requires grad.
    """

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self._to_save: tuple[Tensor | None, ...] = ()
        self._for_forward: tuple[Tensor | None, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._materializes = True
        self._restored: tuple[Tensor | None, ...] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `backward`, which raises if one has been changed in place."""
        self._to_save = _to_keep("save_for_backward", tensors)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keeps tensors for `jvp`, which finds them in `saved_tensors`."""
        self._for_forward = _to_keep("save_for_forward", tensors)

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        """The tensors that were given to `save_for_backward`."""
        if self._restored is None:
            raise RuntimeError("saved_tensors can be read only while backward runs")
        return self._restored

    def mark_non_differentiable(self, *outputs: Tensor) -> None:
        """Names the outputs that carry no gradient."""
        self._constant = outputs

    def mark_dirty(self, *inputs: Tensor) -> None:
        """Names the inputs that `forward` has changed in place. It must return them."""
        self._dirty = inputs

    def set_materialize_grads(self, value: bool) -> None:
        """Chooses what `backward` gets for an output that nothing used: zeros, or else `None`."""
        self._materializes = value


def _place(tensor: object, among: list[Any] | tuple[Any, ...]) -> int | None:
    return next((place for place, other in enumerate(among) if other is tensor), None)


def _type(value: object) -> Any:
    return (value._shape, value._dtype, value._device) if isinstance(value, Tensor) else None


def _zeros(kind: Any) -> Tensor:
    return _core.full(kind[0], 0, *kind[1:])


def _held(tensor: Tensor | None) -> Callable[[], Tensor | None]:
    return lambda: tensor


class _Rule:
    """Calls the user's `backward`. The tape owns it where Python's collector cannot look, so it
    must hold no tensor that leads back to the tape: the tape itself keeps what was saved."""

    def __init__(
        self,
        function: type["Function"],
        ctx: FunctionCtx,
        args: tuple[Any, ...],
        results: list[Any],
    ) -> None:
        self._function, self._ctx = function, ctx
        self._precision = Settings.current()
        self._argument_types, self._types = ([_type(x) for x in each] for each in (args, results))
        # The saved tensors from here on are for `jvp`.
        self._backward_count = len(ctx._to_save)
        # The places of the arguments and of the results that carry gradients.
        self._inputs = [place for place, needs in enumerate(ctx.needs_input_grad) if needs]
        self._outputs = [
            place
            for place, result in enumerate(results)
            if isinstance(result, Tensor)
            and result.is_floating_point()
            and _place(result, ctx._constant) is None
        ]
        # For each saved tensor, the way to that very object. Without it, the tape's own serves.
        self._saved: list[Callable[[], Tensor | None] | None] = []

    def attach(self, args: tuple[Any, ...], results: list[Any]) -> None:
        """Replaces the results that carry gradients by tensors on the tape."""
        ctx, kept = self._ctx, []
        inputs, outputs = [args[i] for i in self._inputs], [results[i] for i in self._outputs]
        for tensor in ctx._to_save + ctx._for_forward * _core.is_transforming():
            source, output = _place(tensor, inputs), _place(tensor, outputs)
            if tensor is None:
                self._saved.append(None)
                continue
            if source is not None and _place(tensor, ctx._dirty) is None:
                kept.append((False, source))
                self._saved.append(_held(tensor) if tensor.is_leaf else weakref.ref(tensor))
            elif output is not None and (source is not None or not tensor.requires_grad):
                kept.append((True, output))
                self._saved.append(_held(None))
            else:
                # As one more input, it is checked for writes and freed like the others. One with
                # a history of its own, which `backward` may want to walk, is held as it is.
                kept.append((False, len(inputs)))
                inputs.append(tensor.detach())
                self._saved.append(_held(tensor) if tensor.requires_grad else weakref.ref(tensor))
        attached = _core.attach_rule(self, inputs, outputs, kept)
        for place, tracked in zip(self._outputs, attached, strict=True):
            is_dirty = _place(results[place], ctx._dirty) is not None
            results[place] = results[place].copy_(tracked) if is_dirty else tracked

    def detach_others(self, results: list[Any]) -> None:
        """Cuts the history of the results that carry no gradient."""
        for place, result in enumerate(results):
            if place not in self._outputs:
                results[place] = _without_history(result)

    def __call__(self, grads: list[Tensor | None], kept: list[Tensor]) -> list[Any]:
        saved, name = self._restore(kept), self._function.__name__
        if forward_mode.is_transposing and hasattr(self._function, "jvp"):
            return self._transposed(grads, saved[self._backward_count :])
        reached = dict(zip(self._outputs, grads, strict=True))
        found = self._checked(
            self._run("backward", reached, self._types, saved[: self._backward_count])
        )
        if forward_mode.is_transposing and not all(
            getattr(x, "requires_grad", x is None) for x in found
        ):
            raise RuntimeError(
                f"forward mode differentiates {name}.backward, which gives a gradient with no "
                f"history; write that in tensor ops, or give {name} a jvp method"
            )
        return found

    def _run(
        self, method: str, reached: dict[int, Any], types: list[Any], saved: tuple[Any, ...]
    ) -> list[Any]:
        ctx, given = self._ctx, [reached.get(place) for place in range(len(types))]
        for place, kind in enumerate(types):
            if given[place] is None and kind is not None and ctx._materializes:
                given[place] = _zeros(kind)
        earlier, ctx._restored = ctx._restored, saved
        try:
            found = self._precision.call(getattr(self._function, method), ctx, *given)
        finally:
            ctx._restored = earlier
        return list(found) if isinstance(found, tuple | list) else [found]

    def _transposed(self, seeds: list[Tensor | None], saved: tuple[Any, ...]) -> list[Tensor]:
        """Returns placeholders for the gradients, whose own gradient by the seeds is `jvp`."""
        seeded = {
            place: seed
            for place, seed in zip(self._outputs, seeds, strict=True)
            if seed is not None
        }

        def pushed(tangents: list[Tensor | None], _: object) -> list[Any]:
            reached = dict(zip(self._inputs, tangents, strict=True))
            found = self._run("jvp", reached, self._argument_types, saved)
            return [found[place] for place in seeded]

        placeholders = [_zeros(self._argument_types[place]) for place in self._inputs]
        return _core.attach_rule(pushed, list(seeded.values()), placeholders, [])

    def _restore(self, kept: list[Tensor]) -> tuple[Tensor | None, ...]:
        copies = iter(kept)
        restored: list[Tensor | None] = []
        for find in self._saved:
            copy, original = (None, None) if find is None else (next(copies), find())
            restored.append(copy if original is None else original)
        return tuple(restored)

    def _checked(self, grads: list[Any]) -> list[Any]:
        name, count = f"{self._function.__name__}.backward", len(self._argument_types)
        if len(grads) < count or any(grad is not None for grad in grads[count:]):
            raise RuntimeError(
                f"{name} returned {len(grads)} gradients for {count} arguments; return one for "
                "each argument of forward, with None for those that have none"
            )
        for place, (grad, kind) in enumerate(zip(grads, self._argument_types, strict=False)):
            if grad is not None and kind is None:
                raise RuntimeError(
                    f"{name} returned a gradient for argument {place}, which is not a tensor; "
                    "return None there"
                )
        return [grads[place] for place in self._inputs]


def _without_history(result: Any) -> Any:
    return result.detach() if isinstance(result, Tensor) and result.requires_grad else result


class Function:
    """The base of a function with its own gradient. Call it as `MyFunction.apply(*args)`.

    A subclass defines the static methods `forward(ctx, *args)` and `backward(ctx, *grads)`. If it
    defines `setup_context(ctx, inputs, output)`, then `forward` takes no `ctx`. When both are
    written in tensor ops, the function compiles, and can be differentiated twice. `backward` runs
    under the `autocast` that `forward` was called in. Forward mode calls `jvp(ctx, *tangents)` if
    the subclass has it, and otherwise transposes `backward`.
    """

    @staticmethod
    def forward(*args: Any, **kwargs: Any) -> Any:
        """Computes a tensor, or a tuple of results. Gradient tracking is off."""
        raise NotImplementedError("a subclass of Function must define the static method forward")

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> Any:
        """Fills `ctx` from the arguments and the result of a `forward` that takes no `ctx`."""
        raise NotImplementedError

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Any) -> Any:
        """Takes a gradient for each result, of its shape, and returns one for each argument, of
        its shape, or `None`."""
        raise NotImplementedError("to be differentiated, a Function must define backward")

    def __call__(self, *args: Any, **kwargs: Any) -> NoReturn:
        name = type(self).__name__
        raise RuntimeError(f"a Function is not called as an instance; use {name}.apply(...)")

    @classmethod
    def apply(cls, *args: Any, **kwargs: Any) -> Any:
        """Runs `forward`, and notes `backward` as the gradient of its results."""
        takes_ctx = cls.setup_context is Function.setup_context
        if kwargs or not takes_ctx:
            args = _positional(cls, takes_ctx, args, kwargs)
        ctx = FunctionCtx(tuple(isinstance(arg, Tensor) and arg.requires_grad for arg in args))
        with no_grad():
            output = cls.forward(ctx, *args) if takes_ctx else cls.forward(*args)
            if not takes_ctx:
                cls.setup_context(ctx, args, output)
        results = list(output) if isinstance(output, tuple) else [output]
        if any(None in (_place(each, args), _place(each, results)) for each in ctx._dirty):
            raise RuntimeError(
                f"{cls.__name__}: mark_dirty takes arguments of forward, which must return them"
            )
        if _core.is_grad_enabled() and any(ctx.needs_input_grad):
            rule = _Rule(cls, ctx, args, results)
            rule.attach(args, results)
            rule.detach_others(results)
        else:
            results = [_without_history(result) for result in results]
        ctx._to_save = ctx._for_forward = ctx._constant = ctx._dirty = ()
        if not isinstance(output, tuple):
            return results[0]
        return getattr(type(output), "_make", tuple)(results)


def _positional(
    function: type[Function], takes_ctx: bool, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    """Returns the arguments of `forward` in order, with its defaults."""
    bound = inspect.signature(function.forward).bind(*[None] * takes_ctx, *args, **kwargs)
    bound.apply_defaults()
    if bound.kwargs:
        raise TypeError(
            f"{function.__name__}.forward has the keyword-only arguments {list(bound.kwargs)}; "
            "make them positional, so that backward can give each a gradient"
        )
    return bound.args[takes_ctx:]


def once_differentiable(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Marks a `backward` that cannot itself be differentiated, so that an attempt raises."""

    def refuse(*_: object) -> NoReturn:
        raise RuntimeError(
            f"{backward.__qualname__} is marked once_differentiable, and so has no gradient; write "
            "it in tensor ops, and remove the mark"
        )

    @functools.wraps(backward)
    def run(ctx: FunctionCtx, *grads: Any) -> Any:
        with no_grad():
            found = backward(ctx, *grads)
        sources = [each for each in (*grads, *ctx.saved_tensors) if isinstance(each, Tensor)]
        return tuple(
            _core.attach_rule(refuse, sources, [grad], [])[0] if isinstance(grad, Tensor) else grad
            for grad in (found if isinstance(found, tuple | list) else [found])
        )

    return run
