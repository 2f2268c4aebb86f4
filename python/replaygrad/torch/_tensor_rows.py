"""The rows that ask about a tensor, convert it, or change what it is and not what it holds."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from .. import _core
from .._compile.numbers import read
from .._core import TraceError
from .._tensors import ops
from .._tensors.ops import deferred
from .._tensors.ops.indexing import is_tuple_in_pytorch
from .._tensors.tensor import Tensor
from ._rows import add, raw, row
from ._stand_in import NARROW, TracedTensor, check_device, directly, is_tensor, kind_of
from ._translation import Translation, in_pytorchs_modes

if TYPE_CHECKING:
    from ._dialect import TorchDialect

_CPU = torch.device("cpu")
_FIXED_ANSWERS = {
    **{"device": _CPU, "layout": torch.strided, "is_cpu": True, "output_nr": 0},
    **dict.fromkeys(("is_cuda", "is_mps", "is_xpu", "is_xla", "is_meta", "is_mkldnn"), False),
    **dict.fromkeys(("is_sparse", "is_sparse_csr", "is_nested", "is_quantized"), False),
}
_FALSE = "is_complex Tensor.is_complex is_conj Tensor.is_conj is_neg Tensor.is_neg Tensor.is_pinned"
_CASTS = {
    **{"bool": torch.bool, "byte": torch.uint8, "char": torch.int8, "short": torch.int16},
    **{"int": torch.int32, "long": torch.int64, "float": torch.float32, "double": torch.float64},
    **{"half": torch.float16, "bfloat16": torch.bfloat16},
}

for _name, _answer in _FIXED_ANSWERS.items():
    add(f"Tensor.{_name}", lambda tensor, answer=_answer: answer)
for _name in (
    "shape",
    "ndim",
    "T",
    "mT",
    "H",
    "mH",
    "data",
    "requires_grad",
    "is_leaf",
    "retains_grad",
):
    add(f"Tensor.{_name}", functools.partial(lambda name, tensor: getattr(tensor, name), _name))
# What Dynamo's graphs call for those.
row("ops.aten.numpy_T ops.aten.matrix_H")(lambda tensor: tensor.T)
row("ops.aten.mT ops.aten.mH")(lambda tensor: tensor.mT)
row("_C._autograd._get_data_attr")(lambda tensor: tensor.data)
add("Tensor.requires_grad=", Tensor.requires_grad_)
add("Tensor.data=", Tensor._rebind)
row(_FALSE)(lambda tensor: False)
row("Tensor.get_device")(lambda tensor: -1)
row("Tensor.real real conj resolve_conj resolve_neg")(lambda input: input)
row("_has_compatible_shallow_copy_type")(lambda tensor, other: True)


def _grad(dialect: TorchDialect, tensor: torch.Tensor) -> Any:
    dialect.outside.refuse_observer(tensor)
    ours = dialect.outside.ours(tensor)
    grad = ours.grad if ours.is_leaf or ours.retains_grad else None
    return None if grad is None else TracedTensor(grad)


for _name in ("grad", "_grad"):
    add(f"Tensor.{_name}", _grad, True)
    add(f"Tensor.{_name}=", lambda tensor, grad: setattr(tensor, "grad", grad))


def _sample(dialect: TorchDialect, tensor: Any) -> Any:
    """Returns a real tensor of this dtype, with one element, and with dimensions if it has any."""
    if not isinstance(tensor, torch.Tensor):
        return read(tensor)
    shape = (1,) * dialect.outside.ours(tensor).ndim
    with directly():
        return torch.zeros(shape, dtype=kind_of(tensor), device="cpu")


def _ask_sample(function: Callable[..., Any], dialect: TorchDialect, /, *args: Any) -> Any:
    samples = [_sample(dialect, each) for each in args]
    with directly():
        return function(*samples)


for _name in ("Tensor.element_size", "Tensor.is_signed", "is_signed", "result_type"):
    add(
        _name,
        functools.partial(_ask_sample, functools.reduce(getattr, _name.split("."), torch)),
        True,
    )
add("Tensor.itemsize", functools.partial(_ask_sample, torch.Tensor.element_size), True)
raw("Tensor.nbytes")(lambda dialect, x: dialect.outside.ours(x).numel() * kind_of(x).itemsize)
add("Tensor.dtype", functools.partial(_ask_sample, lambda tensor: tensor.dtype), True)


class _History:
    """The `grad_fn` of a traced tensor, which says only that there is one."""

    def __getattr__(self, name: str) -> Any:
        raise TraceError(
            f"replaygrad has no grad_fn.{name}; use register_full_backward_hook or a tensor's hook"
        )


add("Tensor.grad_fn", lambda tensor: None if tensor.is_leaf else _History())


@raw("Tensor.item")
def _item(dialect: TorchDialect, tensor: torch.Tensor) -> Any:
    ours = dialect.outside.ours(tensor)
    if ours.numel() != 1:
        raise RuntimeError(f"a Tensor with {ours.numel()} elements cannot be converted to Scalar")
    number = dialect.recording.follower.numbers.item(ours)
    return number.read() if dialect.is_intercepting else number


@raw("Tensor.is_contiguous")
def _is_contiguous(
    dialect: TorchDialect, tensor: torch.Tensor, memory_format: Any = torch.contiguous_format
) -> bool:
    ours = dialect.outside.ours(tensor)
    if id(ours) in dialect.outside.strided:
        with directly():
            real = dialect.outside.strided[id(ours)][1]
            return bool(real.is_contiguous(memory_format=memory_format))
    if memory_format == torch.contiguous_format:
        return ours.is_contiguous()
    is_image = memory_format == torch.channels_last and ours.ndim == 4
    return is_image and ours.permute(0, 2, 3, 1).is_contiguous()


@raw("Tensor.stride")
def _stride(dialect: TorchDialect, tensor: torch.Tensor, dim: int | None = None) -> Any:
    if not _is_contiguous(dialect, tensor):
        raise dialect.lacks("torch.Tensor.stride of a tensor that is not contiguous")
    shape = dialect.outside.ours(tensor)._shape
    strides = tuple(math.prod(max(x, 1) for x in shape[axis + 1 :]) for axis in range(len(shape)))
    return strides if dim is None else strides[dim]


@raw("as_strided Tensor.as_strided")
def _as_strided(
    dialect: TorchDialect, input: Any, size: Any, stride: Any, storage_offset: Any = None
) -> Any:
    """PyTorch may lay out the result of an op otherwise than we do, so only a tensor from outside
    is known to have the same element at each place."""
    is_outside = type(input) is not TracedTensor or input._real is not None
    reads_first = all(extent <= 1 or not step for extent, step in zip(size, stride, strict=False))
    if storage_offset is not None:
        raise dialect.lacks("torch.as_strided with a storage_offset")
    if not (reads_first or (is_outside and _is_contiguous(dialect, input))):
        raise dialect.lacks("torch.as_strided of a tensor that is computed, or not contiguous")
    return dialect.translate("as_strided", deferred.as_strided, input, size, stride)


@raw("Tensor.contiguous")
def _contiguous(
    dialect: TorchDialect, tensor: torch.Tensor, memory_format: Any = torch.contiguous_format
) -> Any:
    if _is_contiguous(dialect, tensor, memory_format):
        return tensor
    ours = dialect.outside.ours(tensor)
    with in_pytorchs_modes():
        if memory_format == torch.channels_last:
            copy = ours.permute(0, 2, 3, 1).clone().permute(0, 3, 1, 2)._as_result()
        else:
            copy = ours.clone()
    return TracedTensor(copy, kind_of(tensor))


@raw("Tensor.view")
def _view(dialect: TorchDialect, tensor: torch.Tensor, *shape: Any, **keywords: Any) -> Any:
    def view(ours: Tensor, *sizes: Any, size: Any = None) -> Tensor:
        reshaped = ours.reshape(*sizes) if size is None else ours.reshape(size)
        # An op of PyTorch's may give other strides than ours, and then this is a view there.
        return dialect.outside.as_view(reshaped, ours, is_view=True)

    if "dtype" in keywords or (shape and type(shape[0]) is torch.dtype):
        if (shape[0] if shape else keywords["dtype"]) is not kind_of(tensor):
            raise dialect.lacks("torch.Tensor.view of another dtype")
        return dialect.translate("detach", ops.detach, tensor)
    return dialect.translate("Tensor.view", view, tensor, *shape, **keywords)


@raw("Tensor.view_as")
def _view_as(dialect: TorchDialect, tensor: torch.Tensor, other: torch.Tensor) -> Any:
    return _view(dialect, tensor, dialect.outside.ours(other)._shape)


def _cast(
    dtype: torch.dtype, dialect: TorchDialect, tensor: Any, copy: bool = False, **hints: Any
) -> Any:
    if dtype is kind_of(tensor) and not copy:
        return tensor
    return Translation(dialect, "Tensor.to").run(
        lambda ours, kind: ours.to(kind, copy=True), (tensor, dtype), {}
    )


for _name, _dtype in _CASTS.items():
    add(f"Tensor.{_name}", functools.partial(_cast, _dtype), True)


@raw("Tensor.to")
def _to(dialect: TorchDialect, tensor: Any, *args: Any, copy: bool = False, **keywords: Any) -> Any:
    memory_format = keywords.pop("memory_format", torch.preserve_format)
    for target in (*args, *keywords.values()):
        if isinstance(target, str | torch.device) or type(target) is int:
            check_device(target)
    flags = [each for each in args if type(each) is bool]
    targets = {key: _sample(dialect, value) for key, value in keywords.items()}
    dtype = _ask_sample(
        lambda *given: torch.Tensor.to(*given, **targets).dtype, dialect, tensor, *args
    )
    result = _cast(dtype, dialect, tensor, copy or flags[1:] == [True])
    if memory_format in (None, torch.preserve_format):
        return result
    return _contiguous(dialect, result, memory_format)


@raw("Tensor.type")
def _type(dialect: TorchDialect, tensor: Any, dtype: Any = None, non_blocking: bool = False) -> Any:
    found = _ask_sample(lambda sample: sample.type(dtype), dialect, tensor)
    return found if dtype is None else _cast(kind_of(found), dialect, tensor)


raw("Tensor.type_as")(lambda dialect, tensor, other: _cast(kind_of(other), dialect, tensor))
raw("Tensor.cuda")(lambda dialect, *args, **kwargs: check_device("cuda"))


def _constructed(
    dtype: torch.dtype | None, dialect: TorchDialect, *args: Any, **keywords: Any
) -> Any:
    """`torch.Tensor(...)` and its kin take data, or the sizes of a tensor."""
    check_device(keywords.pop("device", None))
    dtype = dtype or torch.get_default_dtype()
    if len(args) == 1 and isinstance(args[0], torch.Tensor):
        return _cast(dtype, dialect, args[0])
    is_data = len(args) == 1 and not isinstance(args[0], int | torch.Size)
    name, ours = ("tensor", ops.tensor) if is_data else ("zeros", ops.zeros)
    return dialect.translate(name, ours, *args or [0], dtype=dtype, **keywords)


add("Tensor", functools.partial(_constructed, None), True)
for _name, _dtype in _CASTS.items():
    add(f"{_name.title()}Tensor", functools.partial(_constructed, _dtype), True)
raw("Tensor.new")(
    lambda dialect, x, *args, **kwargs: _constructed(kind_of(x), dialect, *args, **kwargs)
)


@row("autograd.Variable")
def _variable(data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:
    return data.detach().requires_grad_(requires_grad)


def _reassigned(op: Callable[..., Tensor], dialect: TorchDialect, tensor: Any, *args: Any) -> Any:
    """Makes a stand-in stand for a view of what it stood for."""
    is_outside = type(tensor) is not TracedTensor or tensor._real is not None
    if is_outside and op is ops.detach and dialect.outside.ours(tensor).is_leaf:
        dialect.outside.ours(tensor).requires_grad_(False)
    elif is_outside:
        raise TraceError(
            f"the function calls {op.__name__}_() on a tensor from outside, which a replay would "
            f"not do; use {op.__name__}()"
        )
    else:
        tensor._ours = dialect.translate(op.__name__, op, tensor, *args)._ours
    return tensor


for _name in ("squeeze", "unsqueeze", "t", "transpose", "swapaxes", "detach"):
    add(f"Tensor.{_name}_", functools.partial(_reassigned, getattr(ops, _name)), True)
add("Tensor.swapdims_", functools.partial(_reassigned, ops.transpose), True)
add("detach_", functools.partial(_reassigned, ops.detach), True)


def _index(dialect: TorchDialect, key: Any) -> Any:
    """PyTorch takes some lists for tuples, and bytes for a mask."""
    if type(key) is tuple or is_tuple_in_pytorch(key):
        return tuple(_as_mask(dialect, part) for part in key)
    return _as_mask(dialect, key)


def _as_mask(dialect: TorchDialect, key: Any) -> Any:
    is_bytes = is_tensor(key) and kind_of(key) is torch.uint8
    return _cast(torch.bool, dialect, key) if is_bytes else key


@raw("Tensor.__getitem__")
def _get_item(dialect: TorchDialect, tensor: Any, key: Any) -> Any:
    return dialect.translate("Tensor.__getitem__", Tensor.__getitem__, tensor, _index(dialect, key))


@raw("Tensor.__setitem__")
def _set_item(dialect: TorchDialect, tensor: Any, key: Any, value: Any) -> None:
    dialect.translate("Tensor.__setitem__", Tensor.__setitem__, tensor, _index(dialect, key), value)


@raw("Tensor.numpy Tensor.__array__")
def _numpy(dialect: TorchDialect, tensor: Any, dtype: Any = None, **hints: Any) -> Any:
    array, kind = dialect.outside.ours(tensor)._numpy(), kind_of(tensor)
    array = array.astype(
        dtype or (str(kind).removeprefix("torch.") if kind in NARROW else array.dtype)
    )
    # It is a copy, so a write would not reach the tensor as it does in PyTorch.
    array.flags.writeable = False
    return array


@raw("Tensor.__repr__")
def _repr(dialect: TorchDialect, tensor: Any, **options: Any) -> str:
    return repr(TracedTensor(dialect.outside.ours(tensor), kind_of(tensor)))


@raw("Tensor.__iter__")
def _iter(dialect: TorchDialect, tensor: Any) -> Any:
    if not dialect.outside.ours(tensor).ndim:
        raise TypeError("iteration over a 0-d tensor")
    return iter(dialect.translate("unbind", ops.unbind, tensor))


@row("Tensor.__deepcopy__")
def _deep_copy(tensor: Tensor, memo: object) -> Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


@row("_is_all_true Tensor._is_all_true")
def _is_all_true(valid: Tensor) -> bool:
    """It is how a distribution validates, which the plan then does on each call."""
    _core.require(
        valid.all(),
        "a distribution got a parameter or a value outside its support, such as a NaN or a "
        "negative scale; run the function uncompiled to see which",
    )
    return True


@row("_assert _assert_async")
def _assert(condition: Any, message: str = "an assertion failed") -> None:
    if isinstance(condition, Tensor):
        _core.require(condition.bool(), message)
    elif not condition:
        raise AssertionError(message)
