"""The `Tensor` class. Its ops are the functions of `ops`, which double as methods."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeGuard, overload

import numpy as np

from .. import _core
from .._base import dtypes, shapes
from .._base.devices import CPU, DEVICES
from .._base.devices import device as Device
from .._base.forward_mode import forward_mode
from .._base.handles import TensorHandle
from .._base.publishing import serializable
from .._base.tracing import preexisting
from . import convert, ops
from .byte_masks import as_stored, carried, is_byte_mask, marked
from .copying import deep_copy
from .methods import DeferredMethods, in_place
from .ops import (
    conversion,
    creation,
    elementwise,
    gathering,
    indexing,
    joining,
    logic,
    products,
    ranges,
    rearranging,
    sampling,
    typed,
    views,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray
else:
    # For `typing.get_type_hints`, without the time that `numpy.typing` takes to load.
    NDArray = np.ndarray

_DLPACK_CPU = (1, 0)


def _reflected(op: Callable[[TensorLike, TensorLike], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: op(other, self)


def _equality(op: Callable[[TensorLike, TensorLike], Tensor]) -> Callable[[Tensor, Any], Any]:
    # `tensor == None` and `tensor in ["a"]` are plain False, as in PyTorch.
    def method(self: Tensor, other: Any) -> Any:
        is_data = isinstance(other, int | float | list | tuple) or hasattr(other, "__array__")
        return op(self, other) if is_data else NotImplemented

    return method


class Tensor(_core.TensorBase, DeferredMethods):
    """An array of numbers that can track gradients, with PyTorch's methods.

    `Tensor(data)` converts to the default dtype, and `Tensor(2, 3)` makes a tensor of that shape.
    """

    # Makes `array * tensor` call the tensor's operator.
    __array_priority__ = 1000

    def __new__(cls, *data: Any) -> Self:
        return super().__new__(
            cls, typed.from_data_or_sizes("Tensor", data, dtypes.get_default_dtype())
        )

    @property
    def shape(self) -> shapes.Size:
        """The extent of each dimension."""
        return shapes.Size(self._shape)

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def dtype(self) -> dtypes.dtype:
        """The type of the elements."""
        return dtypes.DTYPES[self._dtype]

    @property
    def device(self) -> Device:
        """Where the elements are."""
        return DEVICES[self._device]

    @property
    def layout(self) -> object:
        """`strided`: every tensor is dense."""
        from .._base.formats import strided  # Few programs ask.

        return strided

    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the elements are on the CPU."""
        return self.device == CPU

    @property
    def is_cuda(self) -> builtins.bool:
        """False: the devices are "cpu" and "gpu", which does not use CUDA."""
        return False

    @property
    def is_mps(self) -> builtins.bool:
        """False: the devices are "cpu" and "gpu"."""
        return False

    is_xpu = is_mps

    @property
    def is_meta(self) -> builtins.bool:
        """False: every tensor has elements."""
        return False

    @property
    def is_sparse(self) -> builtins.bool:
        """False: every tensor is dense."""
        return False

    def is_pinned(self) -> builtins.bool:
        """Returns False: no memory is page-locked."""
        return False

    def cuda(self, device: object = None, non_blocking: builtins.bool = False) -> Tensor:
        """Raises, as `to("cuda")` does: the devices are "cpu" and "gpu"."""
        return self.to("cuda")

    def pin_memory(self) -> Tensor:
        """Returns a copy, as in PyTorch, but in ordinary memory: no transfer here needs more."""
        return self.clone()

    @property
    def data(self) -> Tensor:
        """The same elements, outside autograd, which does not notice a write into them. Assigning
        to it replaces this tensor's storage."""
        return self._data()

    @data.setter
    def data(self, value: TensorLike) -> None:
        self._rebind(convert.operand(value))

    # PyTorch's other name for it, which would else be an attribute with no effect.
    _grad = _core.TensorBase.grad

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return self._permute(range(len(self._shape) - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.transpose(-2, -1)

    @property
    def H(self) -> Tensor:
        """The transpose of a matrix, as a view. Real numbers are their own conjugates."""
        if self.ndim not in (0, 2):
            raise ValueError(f"H takes a matrix, not shape {self._shape}; use mH for a batch")
        return self.T

    @property
    def mH(self) -> Tensor:
        """The same view as `mT`. Real numbers are their own conjugates."""
        return self.mT

    def dim(self) -> builtins.int:
        """Returns the number of dimensions."""
        return len(self._shape)

    @overload
    def size(self, dim: None = None) -> shapes.Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> shapes.Size | builtins.int:
        """Returns the shape, or the extent of one dimension."""
        if dim is not None and not self._shape:
            raise IndexError("size: a 0-d tensor has no dimensions")
        return self.shape if dim is None else self._shape[shapes.axis("size", dim, self.ndim)]

    def numel(self) -> builtins.int:
        """Returns the number of elements."""
        return math.prod(self._shape)

    def is_floating_point(self) -> builtins.bool:
        """Returns whether the dtype is float32 or float64."""
        return self.dtype.is_floating_point

    def requires_grad_(self, requires_grad: builtins.bool = True) -> Self:
        """Sets `requires_grad`, and returns this tensor."""
        self.requires_grad = requires_grad
        return self

    def backward(
        self,
        gradient: TensorLike | None = None,
        retain_graph: builtins.bool | None = None,
        create_graph: builtins.bool = False,
        inputs: Tensor | Sequence[Tensor] | None = None,
    ) -> None:
        """Adds this tensor's gradient to the `grad` of each leaf that it depends on, or only to
        that of `inputs`.

        A tensor of more than one element needs `gradient`, of its own shape.
        """
        if inputs is not None:
            from .backward import backward  # That module builds on this class.

            return backward([self], [gradient], retain_graph, create_graph, inputs=inputs)
        retain = create_graph if retain_graph is None else retain_graph
        _core.backward([(self, gradient)], None, retain, create_graph)

    def register_hook(self, hook: Callable[[Tensor], TensorLike | None]) -> TensorHandle:
        """Calls `hook(grad)` with this tensor's gradient in each backward pass. It may return
        another gradient, of the same shape and dtype. In a compiled function a hook is traced with
        the rest, and each call repeats its changes to Python's state."""
        if not callable(hook):
            raise TypeError(f"a hook must be a function, not {type(hook).__name__}")
        own = hook if _core.is_tracing() else preexisting(hook)
        return TensorHandle(
            self._register_hook(lambda grad: None if forward_mode.is_transposing else own(grad))
        )

    def numpy(self, *, force: builtins.bool = False) -> NDArray[Any]:
        """Returns a copy of the elements, from either device, with or without `force`. That of a
        parameter, a buffer or a grad is read-only."""
        array = self._numpy()
        if self._is_state or self._is_snapshot:
            array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        """Returns the elements as nested lists of Python numbers."""
        return self._numpy().tolist()

    def copy_(self, src: TensorLike, non_blocking: builtins.bool = False) -> Self:
        """Writes in `src`, broadcast, converted and moved. Returns this tensor."""
        self._write(src)
        return self

    def fill_(self, value: TensorLike) -> Self:
        """Sets every element to one number. Returns this tensor."""
        if np.shape(value) if not isinstance(value, Tensor) else value.ndim:
            raise ValueError("fill_ takes a single number; use copy_ for more")
        return self.copy_(value)

    def zero_(self) -> Self:
        """Sets every element to zero. Returns this tensor."""
        return self.copy_(0)

    def fill_diagonal_(self, fill_value: TensorLike, wrap: builtins.bool = False) -> Self:
        """Sets the diagonal of a matrix to one number. With `wrap`, that of a tall matrix starts
        again after a gap of one row. Returns this tensor."""
        if self.ndim != 2:
            raise ValueError(f"fill_diagonal_ takes a matrix, not shape {self._shape}")
        count, fill = min(self._shape), gathering.one_number("fill_diagonal_", fill_value, self)
        if wrap and count:
            rows, columns = map(ranges.positions, self._shape)
            self.masked_fill_((rows % (len(columns) + 1)).unsqueeze(1).eq(columns), fill)
            return self
        places = ranges.positions(count)._view([1, count])
        self._scatter(0, 1, places, conversion.colocated(fill, self)._expand([1, count]), False)
        return self

    def where(self, condition: TensorLike, other: TensorLike) -> Tensor:
        """Returns this tensor where the bool `condition` holds, and `other` elsewhere."""
        return elementwise.where(condition, self, other)

    def split(
        self, split_size: builtins.int | Sequence[builtins.int], dim: builtins.int = 0
    ) -> tuple[Tensor, ...]:
        """Cuts `dim` into views of the given sizes, or of one size."""
        return views.split(self, split_size, dim)

    def element_size(self) -> builtins.int:
        """Returns the bytes of one element."""
        return self.dtype.itemsize

    def __dlpack__(self, **options: Any) -> Any:
        if self.requires_grad:
            raise BufferError("DLPack cannot carry the gradient of this tensor; use detach()")
        if options.get("copy") is False:
            raise BufferError("a tensor always gives DLPack a copy; leave out copy=False")
        return self._numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[builtins.int, builtins.int]:
        return _DLPACK_CPU

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> NDArray[Any]:
        if self._is_differentiable and _core.is_grad_enabled():
            if _core.is_tracing():
                self._numpy()  # Having no value is the greater fault.
            raise RuntimeError(
                "NumPy cannot track the gradient of this tensor; use replaygrad's functions, "
                "or pass tensor.detach() or tensor.numpy() to leave the gradient behind"
            )
        if copy is False:
            raise ValueError("a tensor always gives NumPy a copy; leave out copy=False")
        return np.asarray(self._numpy() if copy else self.numpy(), dtype)

    def __len__(self) -> builtins.int:
        if not self._shape:
            raise TypeError("a 0-d tensor has no length; use item()")
        return self._shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        if self._shape and not self.numel():
            return iter(self.unbind())  # Which refuses the absurd lengths that cost no memory.
        return (self[index] for index in range(len(self)))

    def __contains__(self, element: TensorLike) -> builtins.bool:
        return builtins.bool(self.eq(element).any())

    def __pos__(self) -> Self:
        return self

    def __bool__(self) -> builtins.bool:
        return builtins.bool(self.item())

    def __int__(self) -> builtins.int:
        return builtins.int(self.item())

    def __index__(self) -> builtins.int:
        if self.is_floating_point() or self.numel() != 1:
            raise TypeError("only an integer tensor of one element can be an index")
        return operator.index(self.item())

    def __format__(self, spec: str) -> str:
        is_number = not (self._shape or self._is_traced or self._is_mapped or _core.is_tracing())
        return format(self.item(), spec) if is_number or spec else repr(self)

    # Not written in Python, where Ctrl-C could land in the middle of a guard's dict lookup.
    __hash__ = object.__hash__

    def __reduce__(self) -> tuple[object, ...]:
        flags = self.requires_grad, self._is_state, self._device
        return restore_tensor, (type(self), as_stored(self), self._order, *flags), vars(self)

    def __copy__(self) -> Self:
        new = carried(_core.TensorBase.__new__(type(self), self._data()), self)
        vars(new).update(vars(self))
        return new.requires_grad_(self.requires_grad)

    def __deepcopy__(self, memo: dict[Any, Any]) -> Self:
        return deep_copy(self, memo, with_grad=True)

    def __repr__(self) -> str:
        from .printing import describe  # No step prints.

        return describe(self)

    nelement, ndimension = numel, dim

    to, clone, contiguous = conversion.to, conversion.clone, conversion.contiguous
    float, double = conversion.as_float32, conversion.as_float64
    half, bfloat16 = conversion.as_float16, conversion.as_bfloat16
    byte = conversion.as_uint8
    char = short = conversion.as_small_integers
    long, bool, cpu = conversion.as_int64, conversion.as_bool, conversion.on_cpu

    int, type, type_as = conversion.as_int64, typed.as_type, conversion.type_as
    new_tensor, new_full, new_zeros = creation.new_tensor, creation.new_full, creation.new_zeros
    new_ones = creation.new_ones
    new_empty = creation.new_zeros

    view, reshape, flatten, permute = views.view, views.reshape, views.flatten, views.permute
    transpose, t, expand, expand_as = views.transpose, views.t, views.expand, views.expand_as
    view_as, reshape_as = views.view_as, views.reshape_as
    squeeze, unsqueeze, ravel, unflatten = ops.squeeze, ops.unsqueeze, ops.ravel, ops.unflatten
    movedim, moveaxis, swapaxes = ops.movedim, ops.movedim, ops.transpose
    broadcast_to, narrow, select, unbind = ops.broadcast_to, ops.narrow, ops.select, ops.unbind
    chunk, diagonal = ops.chunk, ops.diagonal
    repeat, unfold = joining.repeat, rearranging.unfold
    tile, repeat_interleave, flip, roll = ops.tile, ops.repeat_interleave, ops.flip, ops.roll
    tril, triu, diag, diag_embed = ops.tril, ops.triu, ops.diag, ops.diag_embed
    trace = ops.trace

    __getitem__, __setitem__ = indexing.get_item, indexing.set_item
    gather, scatter, scatter_add = ops.gather, ops.scatter, ops.scatter_add
    take_along_dim, nonzero, index_select = ops.take_along_dim, ops.nonzero, ops.index_select
    index_add, index_copy, index_fill = ops.index_add, ops.index_copy, ops.index_fill
    masked_fill, masked_select = ops.masked_fill, ops.masked_select

    all, amax, amin, any, argmax = ops.all, ops.amax, ops.amin, ops.any, ops.argmax
    argmin, count_nonzero, cumprod = ops.argmin, ops.count_nonzero, ops.cumprod
    cumsum, diff, log_softmax, logsumexp = ops.cumsum, ops.diff, ops.log_softmax, ops.logsumexp
    mean, nanmean, nansum, prod = ops.mean, ops.nanmean, ops.nansum, ops.prod
    softmax, sum, var, std, norm = ops.softmax, ops.sum, ops.var, ops.std, ops.norm
    dist, max, min, median, sort = ops.dist, ops.max, ops.min, ops.median, ops.sort
    argsort, topk = ops.argsort, ops.topk

    dot, mv, mm, bmm, outer, addmm = ops.dot, ops.mv, ops.mm, ops.bmm, ops.outer, ops.addmm
    baddbmm = ops.baddbmm
    matmul = __matmul__ = products.matmul
    __rmatmul__ = _reflected(products.matmul)
    uniform_, normal_, bernoulli_ = sampling.uniform_, sampling.normal_, sampling.bernoulli_
    exponential_, random_, bernoulli = sampling.exponential_, sampling.random_, sampling.bernoulli
    multinomial = sampling.multinomial

    abs = __abs__ = elementwise.abs
    neg = __neg__ = elementwise.neg
    add = __add__ = elementwise.add
    sub = __sub__ = elementwise.sub
    mul = __mul__ = elementwise.mul
    div = __truediv__ = elementwise.div
    pow = __pow__ = elementwise.pow
    lt = __lt__ = elementwise.lt
    le = __le__ = elementwise.le
    gt = __gt__ = elementwise.gt
    ge = __ge__ = elementwise.ge
    eq, ne = elementwise.eq, elementwise.ne
    __eq__, __ne__ = _equality(elementwise.eq), _equality(elementwise.ne)
    __radd__, __rsub__ = _reflected(elementwise.add), _reflected(elementwise.sub)
    __rmul__, __rtruediv__ = _reflected(elementwise.mul), _reflected(elementwise.div)
    __rpow__ = _reflected(elementwise.pow)
    floor_divide = __floordiv__ = elementwise.floor_divide
    remainder = __mod__ = elementwise.remainder
    __rfloordiv__, __rmod__ = _reflected(ops.floor_divide), _reflected(ops.remainder)
    bitwise_not = __invert__ = logic.bitwise_not
    bitwise_and = __and__ = __rand__ = logic.bitwise_and
    bitwise_or = __or__ = __ror__ = logic.bitwise_or
    bitwise_xor = __xor__ = __rxor__ = logic.bitwise_xor
    logical_not, logical_and, logical_or = logic.logical_not, logic.logical_and, logic.logical_or
    logical_xor, isnan, isinf = logic.logical_xor, logic.isnan, logic.isinf
    isfinite, isclose, allclose, equal = logic.isfinite, logic.isclose, logic.allclose, logic.equal
    exp, expm1, log, log1p, sqrt = ops.exp, ops.expm1, ops.log, ops.log1p, ops.sqrt
    rsqrt, square, reciprocal, sin = ops.rsqrt, ops.square, ops.reciprocal, ops.sin
    cos, tanh, sigmoid, relu, erf = ops.cos, ops.tanh, ops.sigmoid, ops.relu, ops.erf
    sign, floor, ceil, round, trunc = ops.sign, ops.floor, ops.ceil, ops.round, ops.trunc
    frac, fmod, clamp, clip, clamp_min = (
        ops.frac,
        ops.fmod,
        ops.clamp,
        ops.clamp,
        ops.clamp_min,
    )
    clamp_max, maximum, minimum, addcmul = ops.clamp_max, ops.maximum, ops.minimum, ops.addcmul
    addcdiv, lerp, multiply, divide = ops.addcdiv, ops.lerp, ops.mul, ops.div
    subtract, arctan, arctanh, acos = ops.sub, ops.atan, ops.atanh, ops.acos
    asin, atan, atan2, atanh, cosh = ops.asin, ops.atan, ops.atan2, ops.atanh, ops.cosh
    exp2, log2, log10, logaddexp = ops.exp2, ops.log2, ops.log10, ops.logaddexp
    logit, nan_to_num, sinh, tan = ops.logit, ops.nan_to_num, ops.sinh, ops.tan
    xlogy = ops.xlogy

    add_ = __iadd__ = in_place(elementwise.add)
    sub_ = __isub__ = in_place(elementwise.sub)
    mul_ = __imul__ = in_place(elementwise.mul)
    div_ = __itruediv__ = in_place(elementwise.div)
    pow_ = __ipow__ = in_place(elementwise.pow)
    floor_divide_ = __ifloordiv__ = in_place(ops.floor_divide)
    remainder_ = __imod__ = in_place(ops.remainder)
    bitwise_and_ = __iand__ = in_place(ops.bitwise_and)
    bitwise_or_ = __ior__ = in_place(ops.bitwise_or)
    bitwise_xor_ = __ixor__ = in_place(ops.bitwise_xor)
    abs_, neg_, exp_ = in_place(ops.abs), in_place(ops.neg), in_place(ops.exp)
    expm1_, log_, log1p_ = in_place(ops.expm1), in_place(ops.log), in_place(ops.log1p)
    sqrt_, rsqrt_, square_ = in_place(ops.sqrt), in_place(ops.rsqrt), in_place(ops.square)
    reciprocal_, sin_, cos_ = in_place(ops.reciprocal), in_place(ops.sin), in_place(ops.cos)
    tanh_, sigmoid_, relu_ = in_place(ops.tanh), in_place(ops.sigmoid), in_place(ops.relu)
    erf_, sign_, floor_ = in_place(ops.erf), in_place(ops.sign), in_place(ops.floor)
    ceil_, round_, trunc_ = in_place(ops.ceil), in_place(ops.round), in_place(ops.trunc)
    clamp_, clip_ = in_place(ops.clamp), in_place(ops.clamp)
    clamp_min_, clamp_max_ = in_place(ops.clamp_min), in_place(ops.clamp_max)
    addcmul_, addcdiv_ = in_place(ops.addcmul), in_place(ops.addcdiv)
    lerp_, addmm_ = in_place(ops.lerp), in_place(ops.addmm)
    nan_to_num_, cumsum_ = in_place(ops.nan_to_num), in_place(ops.cumsum)
    tril_, triu_ = in_place(ops.tril, rearranging.tril_), in_place(ops.triu, rearranging.triu_)
    masked_fill_ = in_place(ops.masked_fill)
    scatter_ = in_place(ops.scatter, gathering.scatter_)
    scatter_add_ = in_place(ops.scatter_add, gathering.scatter_add_)
    index_add_ = in_place(ops.index_add, gathering.index_add_)
    index_copy_ = in_place(ops.index_copy, gathering.index_copy_)
    index_fill_ = in_place(ops.index_fill, gathering.index_fill_)
    logical_not_, logical_and_ = in_place(ops.logical_not), in_place(ops.logical_and)
    logical_or_ = in_place(ops.logical_or)


if TYPE_CHECKING:
    TensorLike: TypeAlias = Tensor | ArrayLike
else:
    # Signatures all over the package evaluate this, and NumPy's own union is slow to load and use.
    TensorLike = Tensor | np.ndarray | np.generic | Sequence | float


@serializable
def restore_tensor(
    cls: type[Tensor],
    array: NDArray[Any],
    order: list[int],
    tracked: bool,
    is_state: bool,
    device: int | None = CPU._code,
) -> Tensor:
    tensor = _core.to_tensor(array, order)
    tensor = _core.convert(tensor, tensor._dtype, device)
    if is_state:
        tensor._mark_as_state()
    tensor = _core.TensorBase.__new__(cls, tensor).requires_grad_(tracked)
    return marked(tensor) if is_byte_mask(array) else tensor


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    """Returns whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


_core.register(Tensor, convert.prepare)
