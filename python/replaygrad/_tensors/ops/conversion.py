"""Copies, and changes of dtype and device."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NoReturn

from ... import _core
from ..._base import dtypes
from ..._base.devices import CPU, DEVICES, GPU, DeviceLike, resolve_device
from ..._base.devices import device as Device
from ..._base.dtypes import DTypeLike, resolve_dtype
from ..._base.foreign import is_from
from ..byte_masks import carried, is_marked, marked, names_uint8
from ..convert import operand

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def requested(
    args: tuple[Any, ...], dtype: DTypeLike | None, device: DeviceLike | None
) -> tuple[dtypes.dtype | None, Device | None]:
    """Reads the arguments of `to`: a device, a dtype, both, or a tensor to take them from."""
    for position, arg in enumerate(args):
        if isinstance(arg, _core.TensorBase):
            dtype, device = dtypes.DTYPES[arg._dtype], DEVICES[arg._device]
        elif isinstance(arg, Device) or (isinstance(arg, str) and not _names_dtype(arg)):
            device = arg
        elif is_from("torch", "device", arg):
            device = str(arg)
        elif arg is not None and not (position and type(arg) is bool):
            dtype = arg
    place = None if device is None else resolve_device(device)
    return None if dtype is None else resolve_dtype(dtype), place


def check_format(memory_format: object = None, layout: object = None) -> None:
    """Checks the hints of these names, which may be ours or PyTorch's."""
    formats = "preserve_format", "contiguous_format", "channels_last"
    if memory_format is not None and str(memory_format).rpartition(".")[2] not in formats:
        raise TypeError(f"memory_format is one of {', '.join(formats)}, not {memory_format!r}")
    if layout is not None and str(layout).rpartition(".")[2] != "strided":
        raise TypeError(f"every tensor is dense, so layout can only be strided, not {layout!r}")


def _names_dtype(name: str) -> bool:
    return name.startswith(("float", "bfloat", "double", "int", "uint", "long", "bool", "half"))


def to(
    input: TensorLike,
    *args: Any,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    non_blocking: bool = False,
    copy: bool = False,
    memory_format: object = None,
) -> Tensor:
    """Converts to a dtype, a device, or those of another tensor; copies only if need be."""
    tensor = operand(input)
    kind, place = requested(args, dtype, device)
    check_format(memory_format)
    # By position, `non_blocking` and `copy` come last.
    copy = copy or (len(args) > 2 and args[-1] is True and type(args[-2]) is bool)
    is_bytes = was_bytes = is_marked(tensor)
    if kind is dtypes.int64:
        is_bytes = any(names_uint8(arg) or is_marked(arg) for arg in (*args, dtype))
    kind = kind or tensor.dtype
    if place is not None and place != tensor.device:
        result = _core.convert(input, kind._code, place._code)
    elif kind is tensor.dtype and is_bytes == was_bytes and not copy:
        return tensor
    else:
        result = _core.cast(input, kind._code)
    return marked(result) if is_bytes and kind is dtypes.int64 else result


def placed(tensor: Tensor, device: Device) -> Tensor:
    """Returns a tensor on `device`, and unlike `to` gives that to one which is unplaced."""
    return tensor if tensor.device is device else _core.convert(tensor, tensor._dtype, device._code)


def is_on_gpu(data: object) -> bool:
    """Returns whether `data` is a tensor on the GPU."""
    return isinstance(data, _core.TensorBase) and data._device == GPU._code


def colocated(tensor: Tensor, *others: object) -> Tensor:
    """Takes an unplaced or 0-d tensor to the GPU if one of `others` is there, float64 as float32.

    An elementwise op does that unasked. This is for code that first reads the tensor's dtype or
    device, or expands it.
    """
    is_free = tensor._device is None or (not tensor._shape and tensor._device == CPU._code)
    if not is_free or not any(map(is_on_gpu, others)):
        return tensor
    kind = dtypes.float32 if tensor.is_floating_point() else tensor.dtype
    return _core.convert(tensor, kind._code, GPU._code)


def converted(input: TensorLike, dtype: dtypes.dtype) -> Tensor:
    """Returns a tensor of `dtype`: the input itself, if it is one."""
    if isinstance(input, _core.TensorBase) and input._dtype == dtype._code:
        return operand(input)
    return _core.cast(input, dtype._code)


def as_float32(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Converts to float32."""
    check_format(memory_format)
    return converted(input, dtypes.float32)


def as_float64(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Converts to float64."""
    check_format(memory_format)
    return converted(input, dtypes.float64)


def as_float16(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Returns a copy in float32, to which float16 widens."""
    return to(input, dtypes.float16, copy=True, memory_format=memory_format)


def as_bfloat16(input: TensorLike) -> NoReturn:
    """Raises `TypeError`: no tensor holds bfloat16, and `autocast` rounds products to it."""
    raise dtypes.no_bfloat16()


def as_int64(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Converts to int64, rounding toward zero."""
    check_format(memory_format)
    return _core.to_tensor(input) if is_marked(input) else converted(input, dtypes.int64)


def as_small_integers(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Returns a copy in int64, to which int8 and int16 widen."""
    return to(input, dtypes.int64, copy=True, memory_format=memory_format)


def as_uint8(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Converts as `to(uint8)` does: to int64, with no wrapping around."""
    return to(input, dtypes.uint8, memory_format=memory_format)


def as_bool(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Converts to bool: true where not zero."""
    check_format(memory_format)
    return converted(input, dtypes.bool_)


def on_cpu(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Returns the tensor on the CPU."""
    check_format(memory_format)
    return to(input, CPU)


def clone(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Returns a copy, through which gradients flow."""
    check_format(memory_format)
    return carried(_core.to_tensor(operand(input)), input)


def detach(input: TensorLike) -> Tensor:
    """Returns a tensor that shares the elements of `input`, and takes no part in gradients."""
    return operand(input).detach()


def promoted(input: TensorLike, other: TensorLike) -> tuple[Tensor, Tensor]:
    """Returns both in the shape, the dtype and the device that their sum would have."""
    first, second = (_core.elementwise("where", takes, input, other) for takes in (True, False))
    return first, second


def contiguous(input: TensorLike, *, memory_format: object = None) -> Tensor:
    """Returns a tensor that `view` can give any shape: this one, or a copy."""
    check_format(memory_format)
    tensor = operand(input)
    return tensor if tensor.is_contiguous() else clone(tensor)


def floating(input: TensorLike) -> Tensor:
    """Returns floats as they are, and converts integers and bools."""
    tensor = operand(input)
    return tensor if tensor.is_floating_point() else converted(tensor, dtypes.get_default_dtype())


def in_dtype(input: TensorLike, dtype: DTypeLike | None) -> Tensor:
    """Returns a tensor in the dtype that an optional argument names."""
    return operand(input) if dtype is None else converted(input, resolve_dtype(dtype))


def type_as(self: Tensor, other: TensorLike) -> Tensor:
    """Converts to the dtype and device of `other`."""
    return to(self, operand(other))


def is_floating_point(input: TensorLike) -> bool:
    """Returns whether the dtype is float32 or float64."""
    return operand(input).is_floating_point()
