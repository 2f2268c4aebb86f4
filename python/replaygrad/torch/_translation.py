"""Makes one call of PyTorch's with our function: its arguments in, and its results out."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .. import _core
from .._base import dtypes, shapes
from .._base.forward_mode import forward_mode
from .._compile.arrays.stand_in import TracedArray
from .._compile.numbers import TracedNumber
from .._core import TraceError
from .._tensors.tensor import Tensor
from ._stand_in import (
    MIXING,
    NARROW,
    WIDE,
    TracedTensor,
    check_device,
    directly,
    is_tensor,
    kind_of,
    our_dtype,
    wrapped_around,
)

if TYPE_CHECKING:
    from ._dialect import TorchDialect

# These change no result on the CPU.
_HINTS = ("non_blocking", "pin_memory", "memory_format", "_stacklevel", "cudnn_enable")
# These give a view or a copy, as the strides of their input allow.
_RESHAPES = ("reshape", "reshape_as", "flatten", "ravel")
# These take a number in the dtype of the tensor beside it, and a wider one would change their
# result.
_UNPROMOTED = ("eq", "ne", "lt", "le", "gt", "ge", "floordiv", "floor_divide", "mod", "remainder")
# PyTorch's precision of matrix products does not reach these, though its autocast does.
_NO_PRODUCTS = ("conv", "lstm", "gru", "rnn")


def rounds_products() -> bool:
    """Whether PyTorch's settings let matrix products round to bfloat16."""
    return bool(torch.backends.mkldnn.matmul.fp32_precision == "bf16")


def _is_autocast() -> bool:
    return torch.is_autocast_enabled("cpu") and torch.get_autocast_dtype("cpu") is torch.bfloat16


@contextlib.contextmanager
def in_pytorchs_modes(name: str = "") -> Iterator[None]:
    """Gives the engine PyTorch's grad mode, and its precision for the function of that name."""
    rounds = _is_autocast() or (rounds_products() and not name.startswith(_NO_PRODUCTS))
    earlier = _core.set_grad_enabled(torch.is_grad_enabled()), _core.set_autocast(rounds)
    forward_mode.cuts += earlier[0] and not torch.is_grad_enabled()
    try:
        yield
    finally:
        _core.set_grad_enabled(earlier[0])
        _core.set_autocast(earlier[1])


def mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    """Returns nested tuples, lists, dicts and slices with each other value changed."""
    kind = type(value)
    if issubclass(kind, tuple | list):
        return (list if issubclass(kind, list) else tuple)([mapped(x, change) for x in value])
    if kind is dict:
        return {key: mapped(part, change) for key, part in value.items()}
    if kind is slice:
        return slice(*mapped((value.start, value.stop, value.step), change))
    return change(value)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """Returns the tensors and stand-ins in nested tuples, lists and dicts."""
    found: list[Any] = []
    mapped(value, found.append)
    return [*filter(is_tensor, found)]


class Translation:
    """One call, of the function `theirs` that is known by `name`."""

    def __init__(self, dialect: TorchDialect, name: str, theirs: Any = None) -> None:
        self._dialect, self._name, self._theirs = dialect, name, theirs
        self._short = name.rpartition(".")[2]
        # What was given for each of our tensors, by its address.
        self._given: dict[int, torch.Tensor] = {}
        # The narrow dtypes of the tensors among the arguments, and any dtype that is one itself.
        self._narrow: list[torch.dtype] = []
        self._asked: torch.dtype | None = None

    def _ours(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, torch.Tensor):
            ours = self._dialect.outside.ours(value)
            self._given[id(ours)] = value
            if ours._dtype == dtypes.int64._code and (dtype := kind_of(value)) in NARROW:
                self._narrow.append(dtype)
            return ours
        if kind is torch.dtype or value is int or value is float or value is bool:
            self._asked = {int: torch.int64, float: torch.float64, bool: torch.bool}.get(
                value, value
            )
            return our_dtype(self._asked)
        if kind is torch.Generator:
            return self._dialect.generator(value)
        if issubclass(kind, TracedArray | np.ndarray | np.generic):
            name = value._form.dtype if issubclass(kind, TracedArray) else value.dtype.name
            dtype = getattr(torch, name, None)
            self._narrow += [dtype] if dtype in NARROW else []
        elif issubclass(kind, _core.TensorBase):
            raise TraceError(MIXING)
        return value

    def arguments(self, value: Any) -> Any:
        """Returns arguments as our functions take them."""
        return mapped(value, self._ours)

    def results(self, value: Any, kinds: Any = None) -> Any:
        """Returns results as PyTorch gives them. `kinds` has their dtypes, if any may be narrow."""
        kind = type(value)
        if issubclass(kind, _core.TensorBase):
            if id(value) in self._given:
                return self._given[id(value)]
            dtype = kinds if kinds in NARROW and value.dtype is dtypes.int64 else None
            if dtype and not self._is_view(value):
                value = wrapped_around(value, dtype)
            return TracedTensor(value, dtype)
        if kind is shapes.Size:
            return torch.Size(value)
        if issubclass(kind, tuple | list):
            kinds = kinds if isinstance(kinds, tuple | list) else []
            kinds = [*kinds, *kinds[-1:] * len(value), *[None] * len(value)]
            parts = list(map(self.results, value, kinds))
            plain = list if kind is list else tuple
            prefix = "linalg_" if ".linalg." in self._name else ""
            named = getattr(torch.return_types, prefix + self._short, plain)
            return (named if hasattr(kind, "_fields") else plain)(parts)
        return WIDE[value._code] if kind is dtypes.dtype else value

    def _is_view(self, result: Tensor) -> bool:
        given = (self._dialect.outside.ours(x) for x in self._given.values())
        return any(x._storage_id == result._storage_id for x in given)

    def run(self, ours: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Makes the call with our function."""
        given = {key: value for key, value in kwargs.items() if key not in _HINTS}
        check_device(given.pop("device", None))
        if (layout := given.pop("layout", None)) not in (None, torch.strided):
            raise TraceError(f"replaygrad has no {layout} tensors; use dense ones")
        out = given.pop("out", None)
        our_args, our_kwargs = self.arguments((args, given))
        narrow = [x for x in self._given.values() if self._narrow and kind_of(x) in NARROW]
        versions = [self._dialect.outside.ours(x)._version for x in narrow]
        if narrow and self._short.strip("_") in _UNPROMOTED and type(our_args[-1]) is int:
            number = wrapped_around(_core.to_tensor(our_args[-1]), kind_of(narrow[0]))
            our_args = *our_args[:-1], number.item()
        with in_pytorchs_modes(self._short):
            try:
                result = ours(*our_args, **our_kwargs)
            except (TraceError, MemoryError):
                raise
            except Exception as error:
                raise self._explained(error, args, kwargs) from None
            for tensor, version in zip(narrow, versions, strict=True):
                if (written := self._dialect.outside.ours(tensor))._version != version:
                    written.copy_(wrapped_around(written, kind_of(tensor)))
            if self._short in ("any", "all") and self._narrow == [torch.uint8]:
                result, self._asked = result.long(), torch.uint8
            if our_args and id(our_args[0]) in self._dialect.outside.strided and self._theirs:
                result = self._as_strides_allow(result, our_args[0], args, given)
            result = self.results(result, self._kinds(result, args, given))
        return result if out is None else self._written(out, result)

    def _as_strides_allow(self, result: Any, source: Tensor, args: Any, kwargs: Any) -> Any:
        """The engine takes a tensor from outside to be row-major, so PyTorch decides what is a
        view."""
        outside, parts = self._dialect.outside, result if type(result) is tuple else (result,)
        is_view = any(type(x) is Tensor and x._storage_id == source._storage_id for x in parts)
        if result is source or not (is_view or self._short in _RESHAPES):
            return result
        real = outside.strided[id(source)][1]
        found = self._tried(args, kwargs, {id(args[0]): real})
        if isinstance(found, Exception):
            return result
        settled = []
        for ours, theirs in zip(parts, tensors_in(found), strict=True):
            with directly():
                is_view = torch._C._is_alias_of(theirs, real)
            settled.append(outside.as_view(ours, source, is_view))
            if is_view:
                outside.strided[id(settled[-1])] = settled[-1], theirs
        return tuple(settled) if type(result) is tuple else settled[0]

    def _written(self, out: Any, result: Any) -> Any:
        if not isinstance(out, torch.Tensor):
            return type(result)([self._written(*pair) for pair in zip(out, result, strict=True)])
        if not torch.can_cast(kind_of(result), kind_of(out)):
            raise RuntimeError(f"{self._name} gives {kind_of(result)}, which its `out` cannot hold")
        if self._dialect.outside.ours(out)._shape != result._ours._shape:
            raise TraceError(f"{self._name} would resize its `out`; give that the result's shape")
        return Translation(self._dialect, "Tensor.copy_").run(Tensor.copy_, (out, result), {})

    def _kinds(self, result: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Returns the dtypes that PyTorch would give, if they may be narrow."""
        if kwargs.get("out_int32"):
            return torch.int32
        if self._short in ("frexp", "cholesky_ex", "inv_ex", "solve_ex"):
            return None, torch.int32
        if self._asked is not None or not self._narrow:
            return self._asked
        parts = result if isinstance(result, tuple | list) else [result]
        is_open = (isinstance(x, Tensor) and id(x) not in self._given for x in parts)
        if not any(
            is_new and x.dtype is dtypes.int64 for is_new, x in zip(is_open, parts, strict=True)
        ):
            return None
        found = self._tried(args, kwargs)
        if isinstance(found, Exception):
            return self._narrow[0]
        with directly():
            return mapped(found, lambda x: getattr(x, "dtype", None))

    def _explained(self, error: Exception, args: Any, kwargs: Any) -> Exception:
        """Returns PyTorch's own error for the call, or if it has none the refusal of the call."""
        if self._theirs is None:
            return error
        theirs = self._tried(args, kwargs)
        if isinstance(theirs, Exception):
            return theirs.with_traceback(None)
        return TraceError(f"replaygrad cannot make this call of {self._name}: {error}")

    def _tried(self, args: Any, kwargs: Any, real: dict[int, Any] | None = None) -> Any:
        """Returns what PyTorch gives or raises for tensors like these, or for those that `real`
        has by their addresses. Zeros suit an index, and
        ones a divisor."""
        facts: dict[int, tuple[Any, ...]] = {}

        def note(value: Any) -> None:
            if is_tensor(value):
                ours = self._dialect.outside.ours(value)
                facts[id(value)] = ours._shape, kind_of(value), ours.requires_grad, ours.is_leaf

        def sample(value: Any, fill: int) -> Any:
            if real and id(value) in real:
                return real[id(value)]
            if issubclass(type(value), TracedArray):
                return np.full(value._tensor._shape, fill, value._form.dtype)
            if type(value) is torch.Generator:
                return torch.Generator()
            if id(value) not in facts:
                return value._value if type(value) is TracedNumber else value
            shape, dtype, is_tracked, is_leaf = facts[id(value)]
            tensor = torch.full(shape, fill, dtype=dtype, requires_grad=is_tracked)
            return tensor if is_leaf else tensor.clone()

        def attempt(fill: int) -> Any:
            try:
                samples = mapped((args, kwargs), lambda value: sample(value, fill))
                return self._theirs(*samples[0], **samples[1])
            except Exception as error:
                return error

        def attempts() -> Any:
            with directly(), torch.random.fork_rng(devices=[]), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                first = attempt(0)
                second = attempt(1) if isinstance(first, Exception) else first
            return first if isinstance(second, Exception) else second

        mapped((args, kwargs), note)
        return self._dialect.recording.unfollowed(lambda: _core.untraced(attempts))
