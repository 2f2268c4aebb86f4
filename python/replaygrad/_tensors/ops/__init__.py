"""The functions on tensors, one module a family. Each takes anything that converts to a tensor."""

# The lists of names are packed, to be read at a glance.
# ruff: noqa: I001
# fmt: off
import inspect
from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from ..._base import lazy
from ..._base.dtypes import finfo, iinfo
from .keywords import exported
from .conversion import clone, detach, is_floating_point
from .creation import (
    as_tensor, empty, empty_like, from_dlpack, from_numpy, full, full_like, ones, ones_like, tensor,
    zeros, zeros_like,
)
from .elementwise import (
    abs, add, addcdiv, addcmul, ceil, clamp, clamp_max, clamp_min, cos, div, eq, erf, exp, expm1,
    floor, floor_divide, fmod, frac, ge, gt, le, lerp, log, log1p, lt, maximum, minimum, mul, ne,
    neg, pow, reciprocal, relu, remainder, round, rsqrt, sigmoid, sign, sin, sqrt, square, sub,
    tanh, trunc,
)
from .gathering import (
    gather, index_add, index_copy, index_fill, index_select, masked_fill, masked_select, nonzero,
    scatter, scatter_add, take_along_dim, where,
)
from .joining import cat, column_stack, hstack, meshgrid, repeat_interleave, stack, tile, vstack
from .logic import (
    allclose, bitwise_and, bitwise_not, bitwise_or, bitwise_xor, equal, isclose, isfinite, isinf,
    isnan, logical_and, logical_not, logical_or, logical_xor,
)
from .ordering import argsort, bucketize, max, median, min, searchsorted, sort, topk
from .products import addmm, baddbmm, bmm, dot, matmul, matmul_batch, mm, mv, outer
from .ranges import arange, eye, linspace, logspace
from .rearranging import diag, diag_embed, flip, roll, trace, tril, triu
from .reductions import (
    all, amax, amin, any, argmax, argmin, count_nonzero, cumprod, cumsum, diff, log_softmax,
    logsumexp, mean, nanmean, nansum, prod, softmax, sum,
)
from .sampling import (
    bernoulli, multinomial, normal, rand, rand_like, randint, randint_like, randn, randn_like,
    randperm,
)
from .special import (
    acos, asin, atan, atan2, atanh, cosh, exp2, log2, log10, logaddexp, logit, nan_to_num, sinh,
    tan, xlogy,
)
from .norms import cdist, dist, norm, std, std_mean, var, var_mean
from .typed import (
    BoolTensor, ByteTensor, CharTensor, DoubleTensor, FloatTensor, HalfTensor, IntTensor,
    LongTensor, ShortTensor,
)
from .views import (
    broadcast_tensors, broadcast_to, chunk, diagonal, flatten, movedim, narrow, numel, permute,
    ravel, reshape, select, split, squeeze, t, transpose, unbind, unflatten, unsqueeze,
)

# Layers and old pickles look for these here.
if TYPE_CHECKING:
    from .contraction import einsum as einsum
    from .counting import bincount as bincount, unique as unique

lazy.defer(__name__, {"deferred": ["bincount", "einsum", "unique"]})

arctan = atan
arctanh = atanh
clip = clamp
concat = cat
concatenate = cat
divide = div
moveaxis = movedim
multiply = mul
subtract = sub
swapaxes = transpose

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "abs",
    "acos",
    "add",
    "addcdiv",
    "addcmul",
    "addmm",
    "all",
    "allclose",
    "amax",
    "amin",
    "any",
    "arange",
    "arctan",
    "arctanh",
    "argmax",
    "argmin",
    "argsort",
    "as_tensor",
    "asin",
    "atan",
    "atan2",
    "atanh",
    "baddbmm",
    "bernoulli",
    "bitwise_and",
    "bitwise_not",
    "bitwise_or",
    "bitwise_xor",
    "bmm",
    "broadcast_tensors",
    "broadcast_to",
    "bucketize",
    "cat",
    "cdist",
    "ceil",
    "chunk",
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "clone",
    "column_stack",
    "concat",
    "concatenate",
    "cos",
    "cosh",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "detach",
    "diag",
    "diag_embed",
    "diagonal",
    "diff",
    "dist",
    "div",
    "divide",
    "dot",
    "e",
    "empty",
    "empty_like",
    "eq",
    "equal",
    "erf",
    "exp",
    "exp2",
    "expm1",
    "eye",
    "finfo",
    "flatten",
    "flip",
    "floor",
    "floor_divide",
    "fmod",
    "frac",
    "from_dlpack",
    "from_numpy",
    "full",
    "full_like",
    "gather",
    "ge",
    "gt",
    "hstack",
    "iinfo",
    "index_add",
    "index_copy",
    "index_fill",
    "index_select",
    "inf",
    "is_floating_point",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "le",
    "lerp",
    "linspace",
    "log",
    "log1p",
    "log2",
    "log10",
    "log_softmax",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logit",
    "logspace",
    "logsumexp",
    "lt",
    "masked_fill",
    "masked_select",
    "matmul",
    "matmul_batch",
    "max",
    "maximum",
    "mean",
    "median",
    "meshgrid",
    "min",
    "minimum",
    "mm",
    "moveaxis",
    "movedim",
    "mul",
    "multinomial",
    "multiply",
    "mv",
    "nan",
    "nan_to_num",
    "nanmean",
    "nansum",
    "narrow",
    "ne",
    "neg",
    "nonzero",
    "norm",
    "normal",
    "numel",
    "ones",
    "ones_like",
    "outer",
    "permute",
    "pi",
    "pow",
    "prod",
    "rand",
    "rand_like",
    "randint",
    "randint_like",
    "randn",
    "randn_like",
    "randperm",
    "ravel",
    "reciprocal",
    "relu",
    "remainder",
    "repeat_interleave",
    "reshape",
    "roll",
    "round",
    "rsqrt",
    "scatter",
    "scatter_add",
    "searchsorted",
    "select",
    "sigmoid",
    "sign",
    "sin",
    "sinh",
    "softmax",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "std",
    "std_mean",
    "sub",
    "subtract",
    "sum",
    "swapaxes",
    "t",
    "take_along_dim",
    "tan",
    "tanh",
    "tensor",
    "tile",
    "topk",
    "trace",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "unbind",
    "unflatten",
    "unsqueeze",
    "var",
    "var_mean",
    "vstack",
    "where",
    "xlogy",
    "zeros",
    "zeros_like",
]
# fmt: on

for _name in __all__:
    if inspect.isfunction(_op := globals()[_name]):
        globals()[_name] = exported(_name, _op)
