"""Computing a module's parameter or buffer from other tensors, each time that it is read."""

import contextlib
import copy
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from ..._base import tracing
from ..._tensors.convert import operand
from ..._tensors.tensor import Tensor, TensorLike
from ...autograd import no_grad
from .._modules.container import ModuleDict, ModuleList
from .._modules.module import Module
from .._parameter import Parameter
from ._norms import plain_module

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
    "type_before_parametrizations",
]

_M = TypeVar("_M", bound=Module)


def _add_tensor(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


@no_grad()
def _overwrite(tensor: Tensor, value: Tensor) -> None:
    """Keeps the tensor itself, which an optimizer may hold, and if it can its memory too."""
    if (value._shape, value.dtype) != (tensor._shape, tensor.dtype):
        tensor.data = value.clone()
    elif value is not tensor:
        tensor.copy_(value)


def _check_alike(what: str, found: object, expected: Tensor, in_shape: bool = True) -> None:
    if not isinstance(found, Tensor):
        raise ValueError(f"{what} must return a tensor, not {type(found).__name__}")
    if found.dtype is not expected.dtype or (in_shape and found._shape != expected._shape):
        raise ValueError(
            f"{what} turns {expected.dtype} of shape {expected._shape} into {found.dtype} of shape "
            f"{found._shape}; keep them as they are" + ", or pass unsafe=True" * in_shape
        )


def _inverted(parametrization: Any, value: Any) -> Any:
    """One with no `right_inverse` starts from the value as it is."""
    if hasattr(parametrization, "right_inverse"):
        with contextlib.suppress(NotImplementedError):
            return parametrization.right_inverse(value)
    return value


def _tensors_of(inverse: object) -> list[Tensor]:
    parts: list[Any] = list(inverse) if isinstance(inverse, Sequence) else [inverse]
    if not all(isinstance(part, Tensor) for part in parts):
        raise ValueError(f"right_inverse must return a tensor or a list of them, not {inverse!r}")
    return parts


class ParametrizationList(ModuleList):
    """The parametrizations of one tensor, in order, and what they compute it from: `original`, or
    `original0`, `original1` and so on. `register_parametrization` makes it."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        if not len(self) or not isinstance(original, Tensor):
            raise ValueError("a ParametrizationList takes at least one module, and a tensor")
        self.unsafe, before = unsafe, original.detach().clone()
        with no_grad():
            inverse = functools.reduce(
                lambda x, each: _inverted(each, x), list(self)[::-1], original
            )
        parts = _tensors_of(inverse)
        self.is_tensor, self.ntensors = isinstance(inverse, Tensor), len(parts)
        if self.is_tensor:
            _check_alike("right_inverse", inverse, original, in_shape=False)
            _overwrite(original, inverse)
            parts = [original]
        elif isinstance(original, Parameter):
            parts = [Parameter(part, original.requires_grad) for part in parts]
        for name, part in zip(self._original_names(), parts, strict=True):
            _add_tensor(self, name, part)
        try:
            if not unsafe:
                _check_alike("the parametrization", self(), before)
        except BaseException:
            _overwrite(original, before)
            raise

    def _original_names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{i}" for i in range(self.ntensors)]

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._original_names()]

    def forward(self) -> Any:
        """Computes the tensor."""
        values = self._originals()
        for parametrization in self:
            values = [parametrization(*values)]
        return values[0]

    @no_grad()
    def right_inverse(self, value: TensorLike) -> None:
        """Sets the originals to those from which `value` is computed."""
        inverse: Any = operand(value)
        for parametrization in list(self)[::-1]:
            if not hasattr(parametrization, "right_inverse"):
                raise RuntimeError(
                    f"{type(parametrization).__name__} has no right_inverse, so the tensor that it "
                    "computes cannot be assigned; define one, or write into the original"
                )
            inverse = parametrization.right_inverse(inverse)
        parts, originals = _tensors_of(inverse), self._originals()
        if len(parts) != len(originals):
            raise ValueError(f"right_inverse gave {len(parts)} tensors for {len(originals)}")
        for part, original in zip(parts, originals, strict=True):
            _check_alike("right_inverse", part, original, in_shape=False)
        for part, original in zip(parts, originals, strict=True):
            _overwrite(original, part)


class _Cache(threading.local):
    # The tensors by the trace that they belong to, which is None in eager mode.
    tensors: dict[object, dict[ParametrizationList, Tensor]]

    def __init__(self) -> None:
        self.tensors = {}


_cache = _Cache()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Inside it each parametrized tensor is computed once, as suits a weight that a loop reads. To
    hold in a compiled function, it must be entered there."""
    trace = tracing.active.trace
    if trace in _cache.tensors:
        yield
        return
    _cache.tensors[trace] = {}
    try:
        yield
    finally:
        del _cache.tensors[trace]


def _computed(name: str) -> property:
    def read(module: Module) -> Any:
        module._report_use()
        chain, tensors = module.parametrizations[name], _cache.tensors.get(tracing.active.trace, {})
        if chain not in tensors:
            tensors[chain] = chain()
        return tensors[chain]

    def write(module: Module, value: TensorLike) -> None:
        module.parametrizations[name].right_inverse(value)

    return property(read, write)


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    new = memo[id(module)] = object.__new__(type(module))
    vars(new).update(copy.deepcopy(vars(module), memo))
    return new


def _refuse_pickle(module: Module) -> NoReturn:
    raise RuntimeError(
        "a parametrized module cannot be pickled; save its state_dict(), or call "
        "remove_parametrizations first"
    )


def _former_keys(module: Module) -> dict[str, str]:
    return {
        name + suffix: f"parametrizations.{name}.original{index}"
        for name, chain in module.parametrizations.items()
        for index, suffix in enumerate(getattr(chain[0], "_former_suffixes", ()))
    }


@functools.cache
def _parametrized(base: type[Module], names: tuple[str, ...]) -> type[Module]:
    """Returns the subclass in which `names` are computed. It is never changed, since the copies of
    a module share it."""

    def register(module: Module, name: str, value: object, kind: str) -> None:
        if name in names:
            raise ValueError(
                f"{name!r} is parametrized, and cannot become a {kind}; assign a plain tensor, or "
                "call remove_parametrizations first"
            )
        base._register(module, name, value, kind)

    members: dict[str, Any] = {name: _computed(name) for name in names}
    members |= {"_register": register, "_former_keys": _former_keys}
    members |= {"_unparametrized": base, "__getstate__": _refuse_pickle}
    members["__deepcopy__"] = getattr(base, "__deepcopy__", _deep_copy)
    return type(f"Parametrized{base.__name__}", (base,), members)


def _update_class(module: Module) -> None:
    base: Any = type_before_parametrizations(module)
    names = tuple(module.parametrizations)
    module.__class__ = _parametrized(base, names) if names else base


def register_parametrization(
    module: _M, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> _M:
    """Makes each read of a parameter or a buffer give `parametrization(original)`. Returns the
    module, whose `parametrizations[tensor_name]` then holds both.

    A `right_inverse` method gives the first original, or several, and lets the tensor be assigned.
    A further parametrization applies after the earlier ones. Unless it is `unsafe`, it must keep
    the shape and the dtype.
    """
    op = "register_parametrization"
    layer = plain_module(op, module)
    plain_module(op, parametrization).train(layer.training)
    if is_parametrized(layer, tensor_name):
        if not unsafe:
            before = getattr(layer, tensor_name)
            _check_alike("the parametrization", after := parametrization(before), before)
            _check_alike("right_inverse", _inverted(parametrization, after), before)
        chain = layer.parametrizations[tensor_name].append(parametrization)
        chain.unsafe |= unsafe
        return module
    tensors = dict(layer.named_parameters("", False, False)) | dict(
        layer.named_buffers("", False, False)
    )
    if tensor_name not in tensors:
        raise ValueError(
            f"{op}: {type(layer).__name__} has no parameter or buffer {tensor_name!r}; it has "
            f"{list(tensors)}"
        )
    chains = (
        layer.parametrizations if is_parametrized(layer) else ModuleDict().train(layer.training)
    )
    chains[tensor_name] = ParametrizationList([parametrization], tensors[tensor_name], unsafe)
    delattr(layer, tensor_name)
    layer.parametrizations = chains
    _update_class(layer)
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Returns whether the module has a parametrized tensor, or one of this name."""
    chains = getattr(module, "parametrizations", None)
    if not isinstance(chains, ModuleDict):
        return False
    return len(chains) > 0 if tensor_name is None else tensor_name in chains


def remove_parametrizations(module: _M, tensor_name: str, leave_parametrized: bool = True) -> _M:
    """Makes a parametrized tensor a parameter or a buffer again. Returns the module.

    It keeps its computed value if `leave_parametrized`, and else gets that of the original. A
    single original stays the same object, so an optimizer goes on training it.
    """
    op = "remove_parametrizations"
    layer = plain_module(op, module)
    if not isinstance(tensor_name, str) or not is_parametrized(layer, tensor_name):
        raise ValueError(f"{op}: {type(layer).__name__} has no parametrized tensor {tensor_name!r}")
    chain = layer.parametrizations[tensor_name]
    if not (chain.is_tensor or leave_parametrized):
        raise ValueError(
            f"{op}: {tensor_name!r} has several originals, so none can take its place; pass "
            "leave_parametrized=True"
        )
    tensor = chain._originals()[0]
    if leave_parametrized:
        with no_grad():
            value = chain()
        if chain.is_tensor:
            _overwrite(tensor, value)
        elif isinstance(tensor, Parameter):
            tensor = Parameter(value, tensor.requires_grad)
        else:
            tensor = value
    del layer.parametrizations[tensor_name]
    _update_class(layer)
    if not is_parametrized(layer):
        del layer.parametrizations
    _add_tensor(layer, tensor_name, tensor)
    return module


def type_before_parametrizations(module: Module) -> type[Module]:
    """Returns the class that the module had before any of its tensors was parametrized."""
    return vars(type(module)).get("_unparametrized", type(module))  # type: ignore[no-any-return]
