"""How ops become methods: in their in-place forms, and as methods that load on first use."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeAlias, TypeVar, cast

from . import ops
from .ops import deferred, fusion, typed
from .ops.keywords import exported

if TYPE_CHECKING:
    from .tensor import Tensor

_P = ParamSpec("_P")
_F = TypeVar("_F", bound=Callable[..., Any])

if TYPE_CHECKING:
    _Op: TypeAlias = Callable[Concatenate[Tensor, _P], Tensor]


def in_place(op: _Op[_P], write: Callable[..., object] | None = None) -> _Op[_P]:
    """Makes the method of `op`. An op that changes only a part brings its own `write`."""

    def method(self: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        if write is None:
            fusion.update(self, op, *args, **kwargs)
        else:
            write(self, *args, **kwargs)
        return self

    method.__name__ = f"{op.__name__}_"
    method.__qualname__ = f"Tensor.{method.__name__}"
    method.__doc__ = f"The in-place form of `{op.__name__}`. Returns this tensor."
    return method


class _Placeholder:
    """Stands for a method until that is first read, and then puts the method in its own place."""

    __slots__ = ("_find", "_name")

    def __init__(self, find: Callable[[], Callable[..., Any]]) -> None:
        self._find = find

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        method = exported(self._name, self._find())
        method.__qualname__ = f"Tensor.{self._name}"
        setattr(DeferredMethods, self._name, method)
        return method.__get__(instance, owner)


def _method(find: Callable[[], _F]) -> _F:
    return cast("_F", _Placeholder(find))


def _in_place(find: Callable[[], _Op[_P]]) -> _Op[_P]:
    return _method(lambda: in_place(find()))


def _both(find: Callable[[], _Op[_P]]) -> tuple[_Op[_P], _Op[_P]]:
    return _method(find), _in_place(find)


def polygamma(self: Tensor, n: int) -> Tensor:
    """Returns the `n`-th derivative of `digamma`. The function of this name takes `n` first."""
    return deferred.polygamma(n, self)


class DeferredMethods:
    """The methods of `Tensor` that are made on first use. Each names its op inside a lambda, which
    type checkers read, and which loads nothing until it is called."""

    __slots__ = ()

    absolute, absolute_ = _both(lambda: ops.abs)
    acosh, acosh_ = _both(lambda: deferred.acosh)
    addbmm, addbmm_ = _both(lambda: deferred.addbmm)
    addmv, addmv_ = _both(lambda: deferred.addmv)
    addr, addr_ = _both(lambda: deferred.addr)
    arccos, arccos_ = _both(lambda: ops.acos)
    arccosh, arccosh_ = _both(lambda: deferred.acosh)
    arcsin, arcsin_ = _both(lambda: ops.asin)
    arcsinh, arcsinh_ = _both(lambda: deferred.asinh)
    arctan2, arctan2_ = _both(lambda: ops.atan2)
    asinh, asinh_ = _both(lambda: deferred.asinh)
    bitwise_left_shift, bitwise_left_shift_ = _both(lambda: deferred.bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = _both(lambda: deferred.bitwise_right_shift)
    copysign, copysign_ = _both(lambda: deferred.copysign)
    deg2rad, deg2rad_ = _both(lambda: deferred.deg2rad)
    digamma, digamma_ = _both(lambda: deferred.digamma)
    erfc, erfc_ = _both(lambda: deferred.erfc)
    erfinv, erfinv_ = _both(lambda: deferred.erfinv)
    fix, fix_ = _both(lambda: ops.trunc)
    gcd, gcd_ = _both(lambda: deferred.gcd)
    greater, greater_ = _both(lambda: ops.gt)
    greater_equal, greater_equal_ = _both(lambda: ops.ge)
    heaviside, heaviside_ = _both(lambda: deferred.heaviside)
    hypot, hypot_ = _both(lambda: deferred.hypot)
    i0, i0_ = _both(lambda: deferred.i0)
    index_reduce, index_reduce_ = _both(lambda: deferred.index_reduce)
    lcm, lcm_ = _both(lambda: deferred.lcm)
    ldexp, ldexp_ = _both(lambda: deferred.ldexp)
    less, less_ = _both(lambda: ops.lt)
    less_equal, less_equal_ = _both(lambda: ops.le)
    lgamma, lgamma_ = _both(lambda: deferred.lgamma)
    masked_scatter, masked_scatter_ = _both(lambda: deferred.masked_scatter)
    mvlgamma, mvlgamma_ = _both(lambda: deferred.mvlgamma)
    negative, negative_ = _both(lambda: ops.neg)
    nextafter, nextafter_ = _both(lambda: deferred.nextafter)
    not_equal, not_equal_ = _both(lambda: ops.ne)
    polygamma, polygamma_ = _both(lambda: polygamma)
    put, put_ = _both(lambda: deferred.put)
    rad2deg, rad2deg_ = _both(lambda: deferred.rad2deg)
    renorm, renorm_ = _both(lambda: deferred.renorm)
    scatter_reduce, scatter_reduce_ = _both(lambda: deferred.scatter_reduce)
    sgn, sgn_ = _both(lambda: ops.sign)
    sinc, sinc_ = _both(lambda: deferred.sinc)
    true_divide, true_divide_ = _both(lambda: ops.div)

    adjoint = _method(lambda: deferred.adjoint)
    aminmax = _method(lambda: deferred.aminmax)
    argwhere = _method(lambda: deferred.argwhere)
    as_strided = _method(lambda: deferred.as_strided)
    bincount = _method(lambda: deferred.bincount)
    cholesky_inverse = _method(lambda: deferred.cholesky_inverse)
    cholesky_solve = _method(lambda: deferred.cholesky_solve)
    corrcoef = _method(lambda: deferred.corrcoef)
    cov = _method(lambda: deferred.cov)
    cross = _method(lambda: deferred.cross)
    cummax = _method(lambda: deferred.cummax)
    cummin = _method(lambda: deferred.cummin)
    det = _method(lambda: deferred.det)
    diagflat = _method(lambda: deferred.diagflat)
    diagonal_scatter = _method(lambda: deferred.diagonal_scatter)
    dsplit = _method(lambda: deferred.dsplit)
    fliplr = _method(lambda: deferred.fliplr)
    flipud = _method(lambda: deferred.flipud)
    float_power = _method(lambda: deferred.float_power)
    fmax = _method(lambda: deferred.fmax)
    fmin = _method(lambda: deferred.fmin)
    frexp = _method(lambda: deferred.frexp)
    ger = _method(lambda: ops.outer)
    histc = _method(lambda: deferred.histc)
    histogram = _method(lambda: deferred.histogram)
    hsplit = _method(lambda: deferred.hsplit)
    index_put = _method(lambda: deferred.index_put)
    inner = _method(lambda: deferred.inner)
    inverse = _method(lambda: deferred.inverse)
    isneginf = _method(lambda: deferred.isneginf)
    isposinf = _method(lambda: deferred.isposinf)
    kron = _method(lambda: deferred.kron)
    kthvalue = _method(lambda: deferred.kthvalue)
    logaddexp2 = _method(lambda: deferred.logaddexp2)
    logcumsumexp = _method(lambda: deferred.logcumsumexp)
    logdet = _method(lambda: deferred.logdet)
    matrix_exp = _method(lambda: deferred.matrix_exp)
    matrix_power = _method(lambda: deferred.matrix_power)
    mode = _method(lambda: deferred.mode)
    msort = _method(lambda: deferred.msort)
    nanmedian = _method(lambda: deferred.nanmedian)
    nanquantile = _method(lambda: deferred.nanquantile)
    narrow_copy = _method(lambda: deferred.narrow_copy)
    nonzero_static = _method(lambda: deferred.nonzero_static)
    pinverse = _method(lambda: deferred.pinverse)
    positive = _method(lambda: deferred.positive)
    quantile = _method(lambda: deferred.quantile)
    rot90 = _method(lambda: deferred.rot90)
    select_scatter = _method(lambda: deferred.select_scatter)
    signbit = _method(lambda: deferred.signbit)
    slice_scatter = _method(lambda: deferred.slice_scatter)
    slogdet = _method(lambda: deferred.slogdet)
    split_with_sizes = _method(lambda: deferred.split_with_sizes)
    svd = _method(lambda: deferred.svd)
    swapdims = _method(lambda: ops.transpose)
    take = _method(lambda: deferred.take)
    tensor_split = _method(lambda: deferred.tensor_split)
    triangular_solve = _method(lambda: deferred.triangular_solve)
    unique = _method(lambda: deferred.unique)
    unique_consecutive = _method(lambda: deferred.unique_consecutive)
    vdot = _method(lambda: deferred.vdot)
    vsplit = _method(lambda: deferred.vsplit)

    acos_ = _in_place(lambda: ops.acos)
    arctan_ = _in_place(lambda: ops.atan)
    arctanh_ = _in_place(lambda: ops.atanh)
    asin_ = _in_place(lambda: ops.asin)
    atan_ = _in_place(lambda: ops.atan)
    atan2_ = _in_place(lambda: ops.atan2)
    atanh_ = _in_place(lambda: ops.atanh)
    baddbmm_ = _in_place(lambda: ops.baddbmm)
    bitwise_not_ = _in_place(lambda: ops.bitwise_not)
    cosh_ = _in_place(lambda: ops.cosh)
    cumprod_ = _in_place(lambda: ops.cumprod)
    divide_ = _in_place(lambda: ops.div)
    eq_ = _in_place(lambda: ops.eq)
    exp2_ = _in_place(lambda: ops.exp2)
    fmod_ = _in_place(lambda: ops.fmod)
    frac_ = _in_place(lambda: ops.frac)
    ge_ = _in_place(lambda: ops.ge)
    gt_ = _in_place(lambda: ops.gt)
    le_ = _in_place(lambda: ops.le)
    log2_ = _in_place(lambda: ops.log2)
    log10_ = _in_place(lambda: ops.log10)
    logical_xor_ = _in_place(lambda: ops.logical_xor)
    logit_ = _in_place(lambda: ops.logit)
    lt_ = _in_place(lambda: ops.lt)
    multiply_ = _in_place(lambda: ops.mul)
    ne_ = _in_place(lambda: ops.ne)
    sinh_ = _in_place(lambda: ops.sinh)
    subtract_ = _in_place(lambda: ops.sub)
    tan_ = _in_place(lambda: ops.tan)
    xlogy_ = _in_place(lambda: ops.xlogy)

    index_put_ = _method(lambda: deferred.index_put_)
    new = _method(lambda: typed.new)
    stride = _method(lambda: deferred.stride)
    sum_to_size = _method(lambda: deferred.sum_to_size)

    __lshift__, __ilshift__ = _both(lambda: deferred.bitwise_left_shift)
    __rshift__, __irshift__ = _both(lambda: deferred.bitwise_right_shift)

    def __rlshift__(self: Any, other: Any) -> Tensor:
        return deferred.bitwise_left_shift(other, self)

    def __rrshift__(self: Any, other: Any) -> Tensor:
        return deferred.bitwise_right_shift(other, self)
