"""Making tensors from data, or of one number."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict, Unpack

import numpy as np

from ... import _core
from ..._base.devices import CPU, GPU, DeviceLike, device, resolve_device
from ..._base.dtypes import DTYPES, DTypeLike, dtype, resolve_dtype, uint8
from ..._base.foreign import is_from
from ..._base.shapes import integers
from ..byte_masks import holds_byte_masks, is_byte_mask, is_marked, marked, names_uint8
from ..convert import operand
from ..stand_ins import StandIn
from .conversion import check_format, converted, is_on_gpu, placed, to

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from ..tensor import Tensor, TensorLike


_Size: TypeAlias = Sequence[int] | None


class Options(TypedDict, total=False):
    """The keyword arguments of every function that makes a tensor."""

    dtype: DTypeLike | None
    device: DeviceLike | None
    requires_grad: bool
    pin_memory: bool
    layout: object
    memory_format: object


def chosen_dtype(op: str, options: Options, default: dtype | None = None) -> dtype:
    """Checks the options, and returns the dtype that they ask for."""
    for name in options.keys() - Options.__annotations__.keys():
        raise TypeError(f"{op} got an unsupported argument {name!r}; leave it out")
    check_format(options.get("memory_format"), options.get("layout"))
    return resolve_dtype(options.get("dtype"), default)


def chosen_device(options: Options, default: device = CPU) -> device:
    """Returns the device that the options ask for."""
    return resolve_device(options.get("device"), default)


def with_options(tensor: Tensor, options: Options) -> Tensor:
    """Applies `device` and `requires_grad` to a new tensor."""
    tensor = placed(tensor, chosen_device(options))
    if "dtype" in options and names_uint8(options["dtype"]):
        marked(tensor)
    return tensor.requires_grad_() if options.get("requires_grad") else tensor


def _is_tensor(data: object) -> bool:
    return isinstance(data, _core.TensorBase) and not isinstance(data, StandIn)


def _stacked(items: Sequence[Any], options: Options) -> Tensor:
    """Joins a list that holds tensors. One of a single element counts as a number."""
    kind = chosen_dtype("tensor", options, DTYPES[max(operand(item)._dtype for item in items)])
    parts = [converted(item, kind).detach() for item in items]
    if all(isinstance(x, _core.TensorBase) and math.prod(x._shape) == 1 for x in items):
        parts = [part._reshape([]) for part in parts]
    if len({part._shape for part in parts}) > 1:
        raise ValueError("cannot make a tensor of this list. Give every row the same length.")
    return _core.cat([part.unsqueeze(0) for part in parts], 0)


def tensor(data: TensorLike, **options: Unpack[Options]) -> Tensor:
    """Returns a copy of `data` with no history. Python floats take the default dtype."""
    given = data
    if isinstance(data, list | tuple) and any(map(_is_tensor, data)):
        data = _stacked(data, options)
    source = operand(data) if options.get("dtype") is None else data
    kind = chosen_dtype("tensor", options, getattr(source, "dtype", None))
    if options.get("dtype") is None and (is_marked(source) or holds_byte_masks(given)):
        options["dtype"] = uint8
    source = source.detach() if isinstance(source, _core.TensorBase) else source
    place = chosen_device(options, GPU if is_on_gpu(source) else CPU)
    return with_options(
        _core.convert(source, kind._code, place._code), {**options, "device": place}
    )


def as_tensor(
    data: TensorLike, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """Converts `data`, and shares its memory and its history where it can."""
    if isinstance(data, np.ndarray) and not _core.is_tracing():
        data = from_numpy(data)
    if isinstance(data, StandIn) and isinstance(data, _core.TensorBase):
        data = data._as_tensor(shares=True)
    if not isinstance(data, _core.TensorBase):
        return tensor(data, dtype=dtype, device=device)
    return to(data, dtype=dtype, device=device)


def from_numpy(array: NDArray[Any]) -> Tensor:
    """Returns a tensor on the array's own memory, if that is writable and of one of our dtypes.
    Any other array is copied. The tensor of one with gaps, such as `a[:, 0]`, refuses writes."""
    if isinstance(array, _core.TensorBase) and _core.is_tracing():
        # It stands for an array that was passed to a compiled function.
        return as_tensor(array)
    if not isinstance(array, np.ndarray):
        raise TypeError(f"from_numpy takes a NumPy array, not {type(array).__name__}; use tensor()")
    plain = np.asarray(array) if type(array) is np.memmap else array
    if (shared := _core.from_numpy(plain)) is not None:
        return shared
    order = np.argsort([-stride for stride in plain.strides], kind="stable")
    if (
        type(plain) is np.ndarray
        and (shared := _core.from_numpy(plain.transpose(order))) is not None
    ):
        return shared._permute(np.argsort(order).tolist())
    from .strided import read_only_view  # Few arrays come this far.

    has_gaps = plain.flags.writeable and not plain.flags.forc
    if has_gaps and type(plain) is np.ndarray and (shared := read_only_view(plain)) is not None:
        return shared
    copy = placed(_core.to_tensor(array), CPU)
    if is_byte_mask(plain):
        return marked(copy)
    return copy._unshared() if has_gaps and plain.dtype == copy.dtype._name else copy


def full(size: Sequence[int], fill_value: TensorLike, **options: Unpack[Options]) -> Tensor:
    """Returns a tensor of shape `size` with one number in every element."""
    fill = operand(fill_value.item() if isinstance(fill_value, np.generic) else fill_value)
    if fill.ndim:
        raise ValueError(f"full: fill_value must be one number, not of shape {tuple(fill.shape)}")
    is_float = (
        isinstance(fill_value, StandIn) and fill_value._is_scalar and fill.is_floating_point()
    )
    kind = chosen_dtype("full", options, None if is_float else fill.dtype)
    return _filled(integers("full", "a size", [size], 0), fill_value, kind, options)


def new_shape(op: str, sizes: Sequence[Any], size: _Size) -> list[int]:
    """Reads a shape that was given by position, or as the keyword `size`."""
    if sizes and size is not None:
        raise TypeError(f"{op} got its size twice; give it by position or by name")
    return integers(op, "a size", sizes if size is None else [size], 0)


def _filled(
    shape: Sequence[int], fill: TensorLike, kind: dtype, options: Options, order: _Size = None
) -> Tensor:
    place = chosen_device(options)._code
    return with_options(_core.full(shape, fill, kind._code, place, order), options)


def zeros(*sizes: int | Sequence[int], size: _Size = None, **options: Unpack[Options]) -> Tensor:
    """Returns zeros of shape `size`."""
    return _filled(new_shape("zeros", sizes, size), 0, chosen_dtype("zeros", options), options)


def ones(*sizes: int | Sequence[int], size: _Size = None, **options: Unpack[Options]) -> Tensor:
    """Returns ones of shape `size`."""
    return _filled(new_shape("ones", sizes, size), 1, chosen_dtype("ones", options), options)


def empty(*sizes: int | Sequence[int], size: _Size = None, **options: Unpack[Options]) -> Tensor:
    """Returns a tensor of shape `size`, to be filled. It holds zeros."""
    return _filled(new_shape("empty", sizes, size), 0, chosen_dtype("empty", options), options)


def full_like(input: TensorLike, fill_value: TensorLike, **options: Unpack[Options]) -> Tensor:
    """Returns `fill_value` in the shape, dtype and device of `input`."""
    like = operand(input)
    options = options_like("full_like", like, options)
    return _filled(
        like._shape, fill_value, chosen_dtype("full_like", options), options, like._order
    )


def zeros_like(input: TensorLike, **options: Unpack[Options]) -> Tensor:
    """Returns zeros in the shape, dtype and device of `input`."""
    return full_like(input, 0, **options)


def ones_like(input: TensorLike, **options: Unpack[Options]) -> Tensor:
    """Returns ones in the shape, dtype and device of `input`."""
    return full_like(input, 1, **options)


def empty_like(input: TensorLike, **options: Unpack[Options]) -> Tensor:
    """As `zeros_like`, for a tensor that is to be filled."""
    return full_like(input, 0, **options)


def options_like(op: str, tensor: Tensor, options: Options) -> Options:
    """Returns the options, with the dtype and device of `tensor` unless they name others."""
    kind, asked = chosen_dtype(op, options, tensor.dtype), options.get("dtype")
    if is_marked(tensor) if asked is None else names_uint8(asked):
        kind = uint8
    return {**options, "dtype": kind, "device": chosen_device(options, tensor.device)}


def new_tensor(self: Tensor, data: TensorLike, **options: Unpack[Options]) -> Tensor:
    """Returns a copy of `data` in this tensor's dtype and device."""
    return tensor(data, **options_like("new_tensor", self, options))


def new_full(
    self: Tensor, size: Sequence[int], fill_value: TensorLike, **options: Unpack[Options]
) -> Tensor:
    """Returns `fill_value` in shape `size` and this tensor's dtype and device."""
    return full(size, fill_value, **options_like("new_full", self, options))


def new_zeros(
    self: Tensor, *sizes: int | Sequence[int], size: _Size = None, **options: Unpack[Options]
) -> Tensor:
    """Returns zeros of shape `size`, in this tensor's dtype and device."""
    return zeros(*sizes, size=size, **options_like("new_zeros", self, options))


def new_ones(
    self: Tensor, *sizes: int | Sequence[int], size: _Size = None, **options: Unpack[Options]
) -> Tensor:
    """Returns ones of shape `size`, in this tensor's dtype and device."""
    return ones(*sizes, size=size, **options_like("new_ones", self, options))


def from_dlpack(
    ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """Returns a tensor of any CPU object with `__dlpack__`, sharing memory as `from_numpy` does.

    That holds for NumPy's arrays and PyTorch's tensors. Any other object is shared only if NumPy
    knows that it is writable, which takes DLPack 1.0 and NumPy 2.2.5, and is else copied.
    `copy=True` always copies.
    """
    if copy is False:
        raise ValueError("from_dlpack cannot promise to share the memory; leave out copy=False")
    if copy or device is not None:
        return to(from_dlpack(ext_tensor), device=device, copy=bool(copy))
    if isinstance(ext_tensor, _core.TensorBase):
        return ext_tensor.detach()
    if not hasattr(ext_tensor, "__dlpack__"):
        raise TypeError(
            f"from_dlpack takes an object with __dlpack__, not {type(ext_tensor).__name__}; pass "
            "the array or tensor itself"
        )
    if isinstance(ext_tensor, np.ndarray):
        return as_tensor(ext_tensor)
    array = np.from_dlpack(ext_tensor)
    # An older NumPy marks all that it gets from DLPack as read-only.
    return as_tensor(ext_tensor.numpy() if is_from("torch", "Tensor", ext_tensor) else array)
