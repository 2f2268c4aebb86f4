"""The `Tensor` class. Its ops are the functions of `_ops`, which double as methods."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable, Iterator
from typing import Any, Concatenate, ParamSpec, Self, TypeAlias, TypeGuard, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _convert, _core, _device, _dtypes, _shapes
from ._ops import conversion, creation, elementwise, indexing, products, reductions, sampling, views
from ._printing import describe

_P = ParamSpec("_P")


def _in_place(
    op: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    def method(self: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        self._update(lambda old: op(old, *args, **kwargs))
        return self

    method.__name__ = f"{op.__name__}_"
    method.__qualname__ = f"Tensor.{method.__name__}"
    method.__doc__ = f"The in-place form of `{op.__name__}`. Returns this tensor."
    return method


def _reflected(op: Callable[[TensorLike, TensorLike], Tensor]) -> Callable[[Tensor, Any], Tensor]:
    return lambda self, other: op(other, self)


def _equality(op: Callable[[TensorLike, TensorLike], Tensor]) -> Callable[[Tensor, Any], Any]:
    # `tensor == None` and `tensor in ["a"]` are plain False, as in PyTorch.
    def method(self: Tensor, other: Any) -> Any:
        is_data = isinstance(other, int | float | list | tuple) or hasattr(other, "__array__")
        return op(self, other) if is_data else NotImplemented

    return method


class Tensor(_core.TensorBase):
    """An array of numbers that can track gradients, with PyTorch's methods.

    `Tensor(data)` converts to float32, and `Tensor(2, 3)` makes a tensor of that shape.
    """

    # Makes `array * tensor` call the tensor's operator.
    __array_priority__ = 1000

    def __new__(cls, *data: Any) -> Self:
        are_sizes = all(isinstance(size, int | np.integer) for size in data)
        if are_sizes or type(data[0]) is _shapes.Size:
            return super().__new__(cls, creation.empty(*(data or (0,))))
        if len(data) > 1:
            raise TypeError(
                "Tensor takes one sequence of data, or sizes; put the numbers in a list"
            )
        return super().__new__(cls, creation.tensor(data[0], dtype=_dtypes.float32))

    @property
    def shape(self) -> _shapes.Size:
        """The extent of each dimension."""
        return _shapes.Size(self._shape)

    @property
    def ndim(self) -> builtins.int:
        """The number of dimensions."""
        return len(self._shape)

    @property
    def dtype(self) -> _dtypes.dtype:
        """The type of the elements."""
        return _dtypes.DTYPES[self._dtype]

    @property
    def device(self) -> _device.device:
        """Where the elements are."""
        return _device.CPU

    @property
    def data(self) -> Tensor:
        """The same elements, outside autograd. Assigning to it replaces this tensor's storage."""
        return self.detach()

    @data.setter
    def data(self, value: TensorLike) -> None:
        self._rebind(_convert.operand(value))

    @property
    def T(self) -> Tensor:
        """A view with the dimensions reversed."""
        return self._permute(range(self.ndim - 1, -1, -1))

    @property
    def mT(self) -> Tensor:
        """A view with the last two dimensions swapped."""
        return self.transpose(-2, -1)

    def dim(self) -> builtins.int:
        """Returns the number of dimensions."""
        return len(self._shape)

    @overload
    def size(self, dim: None = None) -> _shapes.Size: ...
    @overload
    def size(self, dim: builtins.int) -> builtins.int: ...
    def size(self, dim: builtins.int | None = None) -> _shapes.Size | builtins.int:
        """Returns the shape, or the extent of one dimension."""
        if dim is not None and not self._shape:
            raise IndexError("size: a 0-d tensor has no dimensions")
        return self.shape if dim is None else self._shape[_shapes.axis("size", dim, self.ndim)]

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
    ) -> None:
        """Adds this tensor's gradient to the `grad` of each leaf that it depends on.

        A tensor of more than one element needs `gradient`, of its own shape.
        """
        retain = create_graph if retain_graph is None else retain_graph
        _core.backward(self, gradient, retain, create_graph)

    def numpy(self) -> NDArray[Any]:
        """Returns a copy of the elements. That of a parameter or a buffer is read-only."""
        array = self._numpy()
        if self._is_state or self._is_snapshot:
            array.flags.writeable = False
        return array

    def tolist(self) -> Any:
        """Returns the elements as nested lists of Python numbers."""
        return self._numpy().tolist()

    def copy_(self, src: TensorLike, non_blocking: builtins.bool = False) -> Self:
        """Overwrites the elements with `src`, broadcast and converted. Returns this tensor."""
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

    def __array__(self, dtype: Any = None, copy: builtins.bool | None = None) -> NDArray[Any]:
        if self._is_differentiable and _core.is_grad_enabled() and not _core.is_tracing():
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
        return (self[index] for index in range(len(self)))

    def __contains__(self, element: TensorLike) -> builtins.bool:
        return builtins.bool(self.eq(element).sum())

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
        is_number = not self._shape and not self._is_traced and not _core.is_tracing()
        return format(self.item(), spec) if is_number or spec else repr(self)

    def __hash__(self) -> builtins.int:
        return id(self)

    def __reduce__(self) -> tuple[object, ...]:
        flags = self.requires_grad, self._is_state
        return _restore, (type(self), self._numpy(), self._order, *flags), vars(self)

    __repr__ = describe

    to, clone, contiguous = conversion.to, conversion.clone, conversion.contiguous
    float, double = conversion.as_float32, conversion.as_float64
    long, bool, cpu = conversion.as_int64, conversion.as_bool, conversion.on_cpu

    view, reshape, flatten = views.view, views.reshape, views.flatten
    permute, transpose, t = views.permute, views.transpose, views.t
    squeeze, unsqueeze, expand = views.squeeze, views.unsqueeze, views.expand
    __getitem__, __setitem__ = indexing.get_item, indexing.set_item

    sum, mean, amax, amin = reductions.sum, reductions.mean, reductions.amax, reductions.amin
    argmax, argmin = reductions.argmax, reductions.argmin
    softmax, log_softmax = reductions.softmax, reductions.log_softmax
    matmul = __matmul__ = products.matmul
    __rmatmul__ = _reflected(products.matmul)
    uniform_, normal_ = sampling.uniform_, sampling.normal_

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
    exp, log, sqrt, square = elementwise.exp, elementwise.log, elementwise.sqrt, elementwise.square
    sin, cos, tanh = elementwise.sin, elementwise.cos, elementwise.tanh
    sigmoid, relu, clamp = elementwise.sigmoid, elementwise.relu, elementwise.clamp
    maximum, minimum = elementwise.maximum, elementwise.minimum

    add_ = __iadd__ = _in_place(elementwise.add)
    sub_ = __isub__ = _in_place(elementwise.sub)
    mul_ = __imul__ = _in_place(elementwise.mul)
    div_ = __itruediv__ = _in_place(elementwise.div)
    pow_ = __ipow__ = _in_place(elementwise.pow)
    relu_, clamp_ = _in_place(elementwise.relu), _in_place(elementwise.clamp)


TensorLike: TypeAlias = Tensor | ArrayLike


def _restore(
    cls: type[Tensor], array: NDArray[Any], order: list[int], tracked: bool, is_state: bool
) -> Tensor:
    tensor = _core.to_tensor(array, order)
    if is_state:
        tensor._mark_as_state()
    return _core.TensorBase.__new__(cls, tensor).requires_grad_(tracked)


def is_tensor(obj: object) -> TypeGuard[Tensor]:
    """Returns whether `obj` is a tensor."""
    return isinstance(obj, Tensor)


_core.register(Tensor, _convert.prepare)
