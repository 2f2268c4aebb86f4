"""The base class of layers and models."""

from __future__ import annotations

import textwrap
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, Self

from ... import _core
from ..._base import tracing
from ..._base.devices import CPU, DeviceLike
from ..._base.dtypes import DTypeLike, float32, float64, no_bfloat16
from ..._base.foreign.pytorch import check_attribute, refuse_pytorch
from ..._base.publishing import serializable
from ..._tensors.convert import operand
from ..._tensors.ops.conversion import check_format, placed, requested
from ..._tensors.tensor import Tensor, TensorLike
from ...autograd import no_grad
from ...autograd._leaves import clear_grad
from .._hooks import Hooked
from .._parameter import Parameter
from .members import Members, MembersOf

# The kinds of member. A transient buffer is left out of the state dict.
_PARAMETER, _BUFFER, _TRANSIENT, _MODULE = "parameter", "buffer", "transient buffer", "module"
# A tensor that a hook computes from other members before each call. No listing has it.
COMPUTED = "computed tensor"
_DICT_NAMES = "_buffers", "_modules", "_parameters"
# Models of earlier releases may have members of these names, which then hide those of `Module`.
_FREE_NAMES = *_DICT_NAMES, "cuda", "half", "type"


@serializable
class IncompatibleKeys(NamedTuple):
    """The keys that `load_state_dict` found on one side only."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Hooked):
    """Subclass it, assign layers and parameters in `__init__`, and define `forward`."""

    training: bool
    # Members are ordinary attributes. This holds their kinds, in the order of registration.
    _kinds: dict[str, str]
    # The members that a state dict may lack. They then keep their values.
    _optional_state: ClassVar[tuple[str, ...]] = ()
    # Private in PyTorch, but many scripts read and write them.
    _modules = MembersOf(_MODULE)
    _parameters = MembersOf(_PARAMETER)
    _buffers = MembersOf(_BUFFER, _TRANSIENT)

    def __init__(self) -> None:
        if _core.is_tracing():
            tracing.current().own(self)
        vars(self).update(training=True, _kinds={}, _hooks=())

    if TYPE_CHECKING:
        forward: Callable[..., Any]

        def __getattr__(self, name: str) -> Any: ...

    else:

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            """Computes the module's output. Call the module itself, not this."""
            raise NotImplementedError(f"{type(self).__name__} must define forward")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self._report_use()
        if vars(self).get("_hooks"):
            return self._call_with_hooks(self.forward, args, kwargs)
        return self.forward(*args, **kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _DICT_NAMES and "_kinds" in vars(self):
            view = getattr(self, name, None)
            wanted = {"_parameters": Parameter, "_modules": Module}.get(name, Tensor)
            if isinstance(view, Members) and view.is_replaced_by(value, wanted):
                view.replace(value)  # type: ignore[arg-type]
                return
        kind = vars(self).get("_kinds", {}).get(name)
        if isinstance(value, Parameter):
            kind = _PARAMETER
        elif isinstance(getattr(value, "_compiled_module", value), Module):
            kind = _MODULE
        if kind is None:
            check_attribute(type(self).__name__, name, value)
            super().__setattr__(name, value)
        else:
            self._register(name, value, kind)

    def __delattr__(self, name: str) -> None:
        self._change(name, Module._remove)

    def _remove(self, name: str) -> None:
        self._kinds.pop(name, None)
        object.__delattr__(self, name)

    def _put_member(self, name: str, value: object, kind: str) -> None:
        self._kinds[name] = kind
        object.__setattr__(self, name, value)

    def _register(self, name: str, value: Any, kind: str) -> None:
        if "_kinds" not in vars(self):
            raise AttributeError(f"call super().__init__() before assigning the {kind} {name!r}")
        if not isinstance(name, str) or not name or "." in name:
            raise ValueError(f"a {kind}'s name must be a string with no '.', not {name!r}")
        is_taken = hasattr(Module, name) and name not in _FREE_NAMES
        if is_taken or name in ("training", "_kinds", "_hooks"):
            raise ValueError(f"the name {name!r} belongs to Module; call the {kind} something else")
        if kind in (_BUFFER, _TRANSIENT) and value is not None:
            value = value if isinstance(value, Tensor) else placed(operand(value), CPU)
            value = value.clone() if value._is_snapshot else value
            value._mark_as_state()
        wanted = {_PARAMETER: Parameter, _MODULE: Module}.get(kind, Tensor)
        if value is not None and not isinstance(getattr(value, "_compiled_module", value), wanted):
            refuse_pytorch(f"as its {kind} {name!r}, {type(self).__name__}", value)
            fix = (
                "pass one instance at a time, such as nn.ReLU()"
                if kind == _MODULE
                else "wrap it, or write into the old one with copy_()"
            )
            raise TypeError(
                f"the {kind} {name!r} must be a {wanted.__name__} or None, not "
                f"{type(value).__name__}; {fix}"
            )
        self._change(name, Module._put_member, value, kind)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, or a place for one."""
        self._register(name, param, _PARAMETER)

    def register_buffer(
        self, name: str, tensor: TensorLike | None, persistent: bool = True
    ) -> None:
        """Adds state that is not trained. It is in the state dict if it is `persistent`."""
        self._register(name, tensor, _BUFFER if persistent else _TRANSIENT)

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a child module."""
        self._register(name, module, _MODULE)

    register_module = add_module

    def _find(self, op: str, target: str, *kinds: str) -> Any:
        path, _, name = target.rpartition(".")
        owner = self._find(op, path, _MODULE) if path else self
        members = dict(owner._members(*kinds))
        if name not in members:
            raise AttributeError(
                f"{op}: {type(owner).__name__} has no {kinds[0]} {name!r}; it has {list(members)}"
            )
        return members[name]

    def get_submodule(self, target: str) -> Any:
        """Returns the module with a dotted name, or this one for an empty name."""
        return self._find("get_submodule", target, _MODULE) if target else self

    def get_parameter(self, target: str) -> Any:
        """Returns the parameter with a dotted name."""
        return self._find("get_parameter", target, _PARAMETER)

    def get_buffer(self, target: str) -> Any:
        """Returns the buffer with a dotted name."""
        return self._find("get_buffer", target, _BUFFER, _TRANSIENT)

    def _members(self, *kinds: str) -> list[tuple[str, Any]]:
        self._report_use()
        own, named = vars(self), self._kinds.items()
        return [(key, own[key]) for key, kind in named if kind in kinds and own[key] is not None]

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """Yields each direct child once, with its name."""
        return _distinct(iter(self._members(_MODULE)))

    def children(self) -> Iterator[Module]:
        """Yields each direct child once."""
        return (child for _, child in self.named_children())

    def _tree(self, prefix: str) -> Iterator[tuple[str, Module]]:
        yield prefix, self
        for name, child in self._members(_MODULE):
            yield from child._tree(_joined(prefix, name))

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """Yields this module and all below it, with dotted names."""
        return _distinct(self._tree(prefix)) if remove_duplicate else self._tree(prefix)

    def modules(self) -> Iterator[Module]:
        """Yields this module and all below it."""
        return (module for _, module in self.named_modules())

    def _tensors(self, prefix: str, recurse: bool, *kinds: str) -> Iterator[tuple[str, Any]]:
        for path, module in self._tree(prefix) if recurse else [(prefix, self)]:
            # Parameters come before buffers, and each in the order of registration.
            members = module._members(*kinds)
            if _PARAMETER in kinds and kinds[1:]:
                members.sort(key=lambda member: module._kinds[member[0]] != _PARAMETER)
            for name, tensor in members:
                yield _joined(path, name), tensor

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """Yields the parameters with their dotted names."""
        named = self._tensors(prefix, recurse, _PARAMETER)
        return _distinct(named) if remove_duplicate else named

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """Yields each parameter once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """Yields the buffers with their dotted names."""
        named = self._tensors(prefix, recurse, _BUFFER, _TRANSIENT)
        return _distinct(named) if remove_duplicate else named

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """Yields each buffer once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Tensor]:
        """Returns read-only snapshots of the parameters and buffers; no later step changes them.

        With `keep_vars` it holds the tensors themselves. A `destination` is filled and returned.
        """
        state = OrderedDict() if destination is None else destination
        for name, tensor in self._tensors("", True, _PARAMETER, _BUFFER):
            state[prefix + name] = tensor if keep_vars else tensor._snapshot()
        return state

    def _former_keys(self) -> dict[str, str]:
        """Returns the present key for each other one by which a state dict may name a member."""
        return {}

    @no_grad()
    def load_state_dict(
        self, state_dict: Mapping[str, TensorLike], strict: bool = True
    ) -> IncompatibleKeys:
        """Copies tensors or arrays into the parameters and buffers. If it fails, nothing changes.

        Without `strict`, keys may be missing or unexpected, and are returned.
        """
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"load_state_dict takes a dict, not {type(state_dict).__name__}")
        own = dict(self._tensors("", True, _PARAMETER, _BUFFER))
        renamed = {
            _joined(at, old): _joined(at, new)
            for at, module in self._tree("")
            for old, new in module._former_keys().items()
            if _joined(at, new) not in state_dict
        }
        if renamed:
            state_dict = {renamed.get(name, name): value for name, value in state_dict.items()}
        optional = {_joined(at, name) for at, m in self._tree("") for name in m._optional_state}
        missing = [name for name in own if name not in state_dict and name not in optional]
        unexpected = [name for name in state_dict if name not in own]
        problems = [
            f"{what} keys {names}"
            for what, names in (("missing", missing), ("unexpected", unexpected))
            if strict and names
        ]
        loaded = {}
        for name in (name for name in own if name in state_dict):
            try:
                # A copy, so that no write below changes the source of a later one.
                value = _core.convert(state_dict[name], own[name]._dtype, own[name]._device)
            except (TypeError, ValueError, _core.DeviceError) as error:
                raise type(error)(f"load_state_dict: {name}: {error}") from None
            # Some writers give every array a dimension, as numpy.ascontiguousarray does.
            if value._shape == (1,) and not own[name]._shape:
                value = value._reshape([])
            if value._shape == own[name]._shape:
                loaded[name] = _core.to_tensor(value, own[name]._order)
            else:
                problems.append(f"{name} has shape {value._shape}, not {own[name]._shape}")
        if problems:
            files = sorted({x._file for x in state_dict.values() if hasattr(x, "_file")})
            source = " and ".join(files) or "the state"
            from . import state_keys  # Only this error needs it.

            advice = state_keys.advice(state_dict, missing, unexpected) if strict else None
            raise ValueError(
                f"load_state_dict: {source} does not fit this {type(self).__name__}: "
                f"{'; '.join(sorted(problems))}. "
                f"{advice or 'Build the model as it was when it was saved'}"
            )
        _write_all([(own[name], value) for name, value in loaded.items()])
        return IncompatibleKeys(missing, unexpected)

    def train(self, mode: bool = True) -> Self:
        """Puts this module and all below it in training mode, or takes them out of it."""
        if not isinstance(mode, bool):
            raise TypeError(f"train takes True or False, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Takes this module and all below it out of training mode."""
        return self.train(False)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on each module below this one, children first, and then on this one."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or unfreezes every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clears the gradient of every parameter."""
        for parameter in self.parameters():
            clear_grad(parameter, set_to_none)

    @no_grad()
    def to(
        self,
        *args: Any,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
        non_blocking: bool = False,
        memory_format: object = None,
    ) -> Self:
        """Moves the parameters and buffers to a device, or converts the floating ones, in place.
        Returns this module. If it fails, nothing changes. Layouts are hidden, so `memory_format`
        has no effect. A module stays where it is for `"meta"`, which serves `functional_call`."""
        check_format(memory_format)
        *given, device = (None if _is_meta(each) else each for each in (*args, device))
        kind, place = requested(tuple(given), dtype, device)
        if kind is not None and not kind.is_floating_point:
            raise TypeError(f"a module converts to float32 or float64, not {kind}")
        changes = []
        for tensor in (*self.parameters(), *self.buffers()):
            new = tensor.to(place, kind if tensor.is_floating_point() else None)
            if new is not tensor:
                changes.append((tensor, new, None if tensor.grad is None else tensor.grad.to(new)))
        for tensor, new, grad in changes:
            tensor.data, tensor.grad = new, grad
        return self

    def float(self) -> Self:
        """Converts the floating parameters and buffers to float32."""
        return self.to(float32)

    def double(self) -> Self:
        """Converts the floating parameters and buffers to float64."""
        return self.to(float64)

    def half(self) -> Self:
        """Converts the floating parameters and buffers to float32, to which float16 widens."""
        return self.to(float32)

    def bfloat16(self) -> NoReturn:
        """Raises `TypeError`: no tensor holds bfloat16, and `autocast` rounds products to it."""
        raise no_bfloat16()

    def cpu(self) -> Self:
        """Moves the module to the CPU."""
        return self.to("cpu")

    def cuda(self, device: object = None) -> Self:
        """Raises, as `to("cuda")` does: the devices are "cpu" and "gpu"."""
        return self.to("cuda")

    def type(self, dst_type: DTypeLike | Callable[..., Tensor]) -> Self:
        """Converts the floating parameters and buffers to a dtype, or to that of a constructor such
        as `FloatTensor`."""
        return self.to(Tensor().type(dst_type).dtype)

    def extra_repr(self) -> str:
        """Returns the settings that `repr` shows."""
        return ""

    def _settings(self, *names: str) -> str:
        return ", ".join(f"{name}={getattr(self, name)}" for name in names)

    def _child_reprs(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._members(_MODULE)]

    def __repr__(self) -> str:
        lines, children = self.extra_repr().splitlines(), self._child_reprs()
        if children or len(lines) > 1:
            body = textwrap.indent("\n".join(lines + children), "  ")
            return f"{type(self).__name__}(\n{body}\n)"
        return f"{type(self).__name__}({''.join(lines)})"


def _write_all(writes: list[tuple[Tensor, Tensor]]) -> None:
    """Copies each value into its tensor. If one refuses, as an expanded one does, undoes all."""
    done = []
    try:
        for tensor, value in writes:
            old = tensor.clone()
            tensor.copy_(value)
            done.append((tensor, old))
    except BaseException:
        for tensor, old in reversed(done):
            tensor.copy_(old)
        raise


def _is_meta(place: object) -> bool:
    return isinstance(place, DeviceLike) and str(place) == "meta"


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _distinct(named: Iterator[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
