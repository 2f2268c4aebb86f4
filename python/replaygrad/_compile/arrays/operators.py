"""NumPy's operators. Each takes the dtype of its result, and then its operands."""

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._base.precision import exactly
from ..._tensors import ops
from ..._tensors.tensor import Tensor
from .dtypes import Kind, fitted
from .values import Value, number_or_tensor

_INT64 = np.dtype(np.int64)


def arithmetic(op: Callable[..., Tensor], kind: Kind, *operands: Any) -> Tensor:
    """Computes in the dtype of the result. Bools count as integers, and then become bools again."""
    work = _INT64 if kind.kind == "b" else kind
    return fitted(op(*(number_or_tensor(x, work) for x in operands)), kind)


def _matmul(left: Tensor, right: Tensor) -> Tensor:
    """NumPy's product is exact under any precision of ours."""
    return exactly(ops.matmul, left, right)


def _dividing(op: Callable[..., Tensor], kind: Kind, *operands: Any) -> Tensor:
    def or_zero(dividend: Any, divisor: Any) -> Tensor:
        if isinstance(divisor, int) and divisor:
            return op(dividend, divisor)
        is_zero = ops.eq(divisor, 0)
        return ops.where(is_zero, 0, op(dividend, ops.where(is_zero, 1, divisor)))

    return arithmetic(op if kind.kind == "f" else or_zero, kind, *operands)


def _bitwise(op: Callable[..., Tensor], kind: Kind, *operands: Any) -> Tensor:
    return fitted(op(*(x.to(kind) if isinstance(x, Value) else x for x in operands)), kind)


def _comparing(op: Callable[..., Tensor], kind: Kind, *operands: Any) -> Tensor:
    common = np.result_type(*(x.sample if isinstance(x, Value) else x for x in operands))
    work = common if common.kind == "f" else _INT64
    return op(*(number_or_tensor(x, work) for x in operands))


def _named(rule: Callable[..., Tensor], **named: Callable[..., Tensor]) -> dict[str, Any]:
    return {name: functools.partial(rule, op) for name, op in named.items()}


# By the names that they have in the module `operator`.
BINARY = {
    **_named(arithmetic, add=ops.add, sub=ops.sub, mul=ops.mul, truediv=ops.div),
    **_named(arithmetic, pow=ops.pow, matmul=_matmul),
    **_named(_dividing, floordiv=ops.floor_divide, mod=ops.remainder),
    **_named(_bitwise, xor=operator.xor, **{"and": operator.and_, "or": operator.or_}),
}
COMPARISONS = _named(_comparing, lt=ops.lt, le=ops.le, gt=ops.gt, ge=ops.ge, eq=ops.eq, ne=ops.ne)
UNARY = {
    **_named(arithmetic, neg=ops.neg, abs=ops.abs, pos=ops.clone),
    **_named(_bitwise, invert=operator.invert),
}
