"""Runs PyTorch's code in a trace, by handing each of its calls to our function in the table.

The tracer's hooks show it the calls of followed code, before PyTorch has parsed their arguments, so
traced numbers pass. A `TorchFunctionMode` shows it the operators, the properties, and the calls of
code that is not followed.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from types import BuiltinMethodType, FunctionType, MethodType, MethodWrapperType
from typing import TYPE_CHECKING, Any

import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode, resolve_name

from .. import _core
from .._compile.dialect import Dialect
from .._compile.following.calls import ARITHMETIC
from .._compile.following.invocation import Call, plain
from .._compile.guards import ABSENT
from .._compile.kinds import dict_of
from .._core import TraceError
from .._tensors.generators import Generator
from ._exchange import LIBRARY, seeder
from ._func import made_outside
from ._modules import forward_of, without_dynamo
from ._optimizers import is_scheduler_step, read_floats_anew, step_after_replay
from ._outside import Outside
from ._rows import Row, find
from ._stand_in import ESCAPED, NARROW, TracedTensor, directly, is_tensor, kind_of, our_dtype
from ._table import ROWS
from ._translation import Translation, mapped, tensors_in

if TYPE_CHECKING:
    from .._compile.program import Step
    from .._compile.rebuilding import Rebuilder
    from .._compile.recording import Recording

# PyTorch's settings that select a plan: how each is read, and its name in the reason for a trace.
_SETTINGS = (
    (torch.is_grad_enabled, (), "PyTorch's grad mode"),
    (torch.is_autocast_enabled, ("cpu",), "torch.autocast"),
    (torch.is_inference_mode_enabled, (), "torch.inference_mode"),
    (torch.get_default_dtype, (), "PyTorch's default dtype"),
    (torch._C._get_fp32_precision_getter, ("mkldnn", "matmul"), "PyTorch's matmul precision"),
)
# Their tensors and their state are out of a trace's reach.
_REFUSED_MODULES = (
    *("torch._functorch.", "torch.func.", "torch.autograd.forward_ad.", "torch.random."),
    *("torch.serialization.", "torch.distributed.distributed_c10d."),
)
_HARMLESS = ("is_initialized", "get_rank", "get_world_size", "is_available", "initial_seed")
_TESTS = ("has_torch_function", "has_torch_function_unary", "has_torch_function_variadic")


@functools.cache
def _body(function: FunctionType) -> FunctionType:
    """Returns a copy of one of PyTorch's Python functions that does its work itself, and does not
    hand the call to a mode."""
    scope = function.__globals__ | dict.fromkeys(_TESTS, lambda *tensors: False)
    copy = FunctionType(function.__code__, scope, None, function.__defaults__, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    return copy


def _is_in_rule() -> bool:
    """Whether PyTorch itself is running the `forward` of a `Function`, which turns forward mode
    off."""
    return not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())


def _is_apply(method: BuiltinMethodType) -> bool:
    """Whether it is `apply` of an `autograd.Function`, which newer versions have in C++."""
    owner = method.__self__
    return method.__name__ == "apply" and isinstance(owner, torch.autograd.function.FunctionMeta)


def _name_of(function: Any) -> str:
    name = resolve_name(function) or getattr(function, "__qualname__", None) or repr(function)
    return str(name).removesuffix(".__get__")


class _Mode(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, dialect: TorchDialect) -> None:
        self._dialect = dialect

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return self._dialect.intercept(function, args, kwargs or {})


class TorchDialect(Dialect):
    """PyTorch, in one run of a function."""

    tensors = (torch.Tensor,)
    variable_tensors = (torch.Tensor,)

    def __init__(self, recording: Recording) -> None:
        self.recording, self.outside, self.mode = recording, Outside(recording), _Mode(self)
        # Our stream for each of PyTorch's generators, and the seeds that each call must draw.
        self._generators: dict[int, tuple[torch.Generator, Generator]] = {}
        self._seeds: list[tuple[torch.Generator, torch.Tensor]] = []
        self._settings: list[object] = []
        self._was_in_rule = False
        # Whether the call in hand is from code that cannot take a traced number.
        self.is_intercepting = False
        # The Python functions of PyTorch's that run now, because the table lacks them.
        self._decomposed: list[Any] = []

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        guard = functools.partial(self.recording.follower.reads.guard, "call")
        self._settings = [guard(*setting) for setting in _SETTINGS]
        if torch.is_autocast_enabled("cpu"):
            guard(torch.get_autocast_dtype, ("cpu",), "the dtype of torch.autocast")
        if (
            self.recording.follower.reads.guard(
                "item", vars(forward_ad), "_current_level", "forward mode"
            )
            >= 0
        ):
            raise TraceError(
                "a compiled function has no forward mode; call it outside dual_level()"
            )
        self._was_in_rule, earlier = _is_in_rule(), _core.get_default_dtype()
        try:
            _core.set_default_dtype(our_dtype(torch.get_default_dtype())._code)
            with self.mode:
                yield
        finally:
            _core.set_default_dtype(earlier)
            torch.set_grad_enabled(bool(self._settings[0]))
            torch.set_autocast_enabled("cpu", bool(self._settings[1]))

    def finish(self) -> None:
        for (read, arguments, label), before in zip(_SETTINGS, self._settings, strict=True):
            if read(*arguments) != before:
                raise TraceError(
                    f"the function leaves {label} switched, which a replay would not do; use a "
                    "`with` block, or set it outside"
                )
        self.outside.write_back()

    # Tensors.

    def argument(self, place: int, tensor: Any) -> Any:
        if type(tensor) is TracedTensor:
            raise TraceError(ESCAPED)
        step = self.recording.follower.numbers.program.step(f"leaves[{place}]")
        return self.outside.borrow(tensor, step, is_argument=True)

    def variable(self, tensor: Any, step: Step) -> Any:
        return self.outside.borrow(tensor, step, is_argument=False)

    def as_ours(self, value: Any) -> Any:
        return self.outside.ours(value) if is_tensor(value) else value

    def type_of(self, value: Any) -> type:
        if type(value) is not TracedTensor:
            return type(value)
        return torch.Tensor if value._real is None else type(value._real)

    def meet(self, value: Any) -> None:
        if issubclass(type(value), torch.optim.Optimizer):
            read_floats_anew(self, value)

    def built(self, tensor: Any, builder: Rebuilder, is_result: bool) -> Step | str:
        ours, is_traced = self.outside.ours(tensor), type(tensor) is TracedTensor
        attributes = vars(tensor) if is_traced else {}
        if not is_result:
            if attributes.get("_is_param"):
                raise TraceError(
                    "the function makes a parameter and keeps it, which a replay cannot do; make "
                    "it outside, or call the model once before it is compiled"
                )
            builder.refuse_stored_view(ours)
        is_done = self.outside.has_passed and ours.is_leaf and ours.requires_grad
        is_new_leaf = is_done and is_traced and not ours._aliases_outside
        step = builder.output(
            ours.detach() if is_new_leaf or (is_traced and tensor._is_spent) else ours
        )
        if is_new_leaf:
            grad = None if ours.grad is None else TracedTensor(ours.grad.detach())
            attributes = attributes | {"requires_grad": True, "grad": grad}
        if (dtype := kind_of(tensor)) in NARROW:
            step = builder.call(torch.Tensor.to, step, builder.stored(dtype))
        builder.remember(tensor, step, attributes)
        return step

    def exchange(self, plan: _core.Plan, leaves: list[Any]) -> _core.Exchange:
        return self.outside.exchange(plan, leaves, seeder(self._seeds) if self._seeds else None)

    def generator(self, theirs: Any = None) -> Generator:
        """Returns our stream for one of PyTorch's generators, from which each call seeds it."""
        theirs = theirs or torch.default_generator
        if id(theirs) not in self._generators:
            origins, known = self.recording.follower.origins, self.recording.knowledge.of_dialect
            # An audit must find the same tensors.
            key = "generator", len(self._generators)
            with directly(), torch.inference_mode(False):
                made = Generator(), torch.zeros(2, dtype=torch.int64, device="cpu")
                ours, seed = known.setdefault(key, made)
                if theirs is torch.default_generator or origins.is_outside(theirs):
                    self._seeds.append((theirs, seed))
                    # A trace may not read what the function writes, so it cannot branch on a draw.
                    words = self.outside.ours(seed, has_role=False).data.add_(0)
                else:
                    words = made[1].random_(generator=theirs).tolist()
            ours.set_state(words)
            self._generators[id(theirs)] = theirs, ours
        return self._generators[id(theirs)][1]

    # Calls.

    def replacement(self, function: Any) -> Callable[..., Any] | None:
        kind = type(function)
        receiver: tuple[Any, ...] = ()
        if (uncompiled := without_dynamo(function)) is not function:
            return self.recording.callee(uncompiled)
        if issubclass(kind, torch.nn.Module):
            return forward_of(self, function)
        if kind is FunctionType and (transformed := made_outside(self, function)):
            return transformed
        if kind is MethodType and is_scheduler_step(function):
            return functools.partial(step_after_replay, self, function)
        if kind is BuiltinMethodType and _is_apply(function):
            return functools.partial(self._followed_call, ROWS["apply"], function.__self__)
        if kind is MethodType:
            function, receiver = function.__func__, (function.__self__,)
        elif kind in (BuiltinMethodType, MethodWrapperType) and is_tensor(function.__self__):
            unbound = getattr(torch.Tensor, function.__name__, None)
            function, receiver = unbound, (function.__self__,)
        elif kind is torch.jit.ScriptFunction and hasattr(function, "_torchdynamo_inline"):
            return self.recording.callee(function._torchdynamo_inline)
        row = ROWS.get(id(function))
        return row and functools.partial(self._followed_call, row, *receiver)

    def _followed_call(self, row: Row, /, *args: Any, **kwargs: Any) -> Any:
        if not row.is_raw:
            self.recording.follower.use((args, kwargs))
        earlier, self.is_intercepting = self.is_intercepting, False
        try:
            return self._run(row, args, kwargs)
        finally:
            self.is_intercepting = earlier

    def translate(self, name: str, ours: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Makes a call of PyTorch's function of this name with ours, on behalf of a raw row."""
        self.recording.follower.use((args, kwargs))
        return self._run(Row(f"torch.{name}", find(name), ours, False), args, kwargs)

    def _run(self, row: Row, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            if row.is_raw:
                return row.ours(self, *args, **kwargs)
            if _is_in_rule() and not self._was_in_rule:
                raise TraceError(
                    "code that a trace does not follow has called the apply() of an "
                    "autograd.Function, whose backward would be lost; call it from your own code"
                )
            if row.name.rpartition(".")[2].strip("_") not in ARITHMETIC:
                args = plain(args, keeps_floats=True)
                kwargs = {key: plain(value, keeps_floats=True) for key, value in kwargs.items()}
            translation = Translation(self, row.name, row.theirs)
            return self.recording.unfollowed(lambda: translation.run(row.ours, args, kwargs))
        except TraceError as error:
            raise self.recording.follower.refuse(str(error)).with_traceback(
                error.__traceback__
            ) from None

    def intercept(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes a call that the mode has seen."""
        if not _core.is_tracing() or self.recording.frames.is_aside:
            return function(*args, **kwargs)
        is_property = type(function) is MethodWrapperType
        key = (id(function.__self__), function.__name__) if is_property else id(function)
        if row := ROWS.get(key):
            earlier, self.is_intercepting = self.is_intercepting, True
            try:
                # A raw row may run the user's code.
                with self.mode if row.is_raw else contextlib.nullcontext():
                    return self._run(row, args, kwargs)
            finally:
                self.is_intercepting = earlier
        if type(function) is FunctionType and function not in self._decomposed:
            self._decomposed.append(function)
            try:
                with self.mode:
                    return _body(function)(*plain(args), **kwargs)
            finally:
                self._decomposed.pop()
        if not tensors_in((args, kwargs)):
            with directly():
                state = torch.default_generator.get_state()
                result = function(*plain(args), **kwargs)
                if torch.equal(state, torch.default_generator.get_state()):
                    return self._as_constants(result)
                torch.default_generator.set_state(state)
        raise self.lacks(_name_of(self._decomposed[0] if self._decomposed else function))

    def lacks(self, name: str) -> TraceError:
        """Returns the error for a function that is not in the table."""
        return self.recording.follower.refuse(
            f"replaygrad has no {name}; write it with other ops, or call it outside the function"
        )

    def call(self, call: Call) -> Any:
        if call.package != "torch":
            return ABSENT
        follower = self.recording.follower
        is_generators = type(call.receiver) is torch.Generator
        # Dynamo wraps some functions, which then keep only the names of their modules.
        module = getattr(call.function, "__module__", None) or call.module
        if call.name not in _HARMLESS and (
            f"{module}.".startswith(_REFUSED_MODULES)
            or (is_generators and follower.origins.is_outside(call.receiver))
        ):
            raise self.lacks(f"{'torch.Generator' if is_generators else module}.{call.name}")
        is_stateful = type(call.function) is MethodType and dict_of(call.receiver)
        if (
            is_stateful
            and not is_tensor(call.receiver)
            and follower.origins.is_outside(call.receiver)
        ):
            raise self.lacks(f"{module}.{type(call.receiver).__name__}.{call.name}")
        follower.use((call.args, call.kwargs))
        result = call.plain().make()
        is_new = is_tensor(result) and not any(result is x for x in call.all_args)
        return self._as_constants(result) if is_new else result

    def _as_constants(self, result: Any) -> Any:
        """Turns the tensors that PyTorch has made from no others into constants of the plan."""

        def constant(tensor: Any) -> Any:
            if type(tensor) is TracedTensor or not is_tensor(tensor):
                return tensor
            with directly():
                dtype, is_tracked = tensor.dtype, tensor.requires_grad
                our_dtype(dtype)
                numbers = _core.untraced(lambda: _core.borrow(LIBRARY, tensor, tensor)[0]._numpy())
            return TracedTensor(_core.to_tensor(numbers).requires_grad_(is_tracked), dtype)

        return mapped(result, constant) if tensors_in(result) else result

    def call_back(self, function: Callable[..., Any], *args: Any) -> Any:
        """Calls the user's code for the engine, as a hook or a backward rule is called."""
        translation = Translation(self, "")
        with torch.set_grad_enabled(_core.is_grad_enabled()):
            result = self.recording.follower.callee(function)(*translation.results(args))
        return translation.arguments(result)
