"""Products of vectors and matrices."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ... import _core
from ..._base.dtypes import DTypeLike, int64, resolve_dtype
from ..._base.precision import exactly
from ..._base.shapes import broadcast
from ..convert import is_weakly_typed, operand
from .elementwise import add, scaled
from .fusion import fused
from .keywords import beta_first

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


@fused
def _summed_products(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-2)


def _integer_product(first: Tensor, second: Tensor) -> Tensor:
    a, b = first._shape, second._shape
    if not a or not b or a[-1] != b[max(len(b) - 2, 0)]:
        raise ValueError(
            f"matmul: cannot multiply shapes {a} and {b}; the last size of the first must equal "
            "the row count of the second"
        )
    if len(b) == 1:
        return (first * second).sum(-1)
    broadcast("matmul", [a[:-2], b[:-2]])
    factors = first.unsqueeze(-1), second.unsqueeze(-3) if len(a) > 1 else second
    shape = broadcast("matmul", [factor._shape for factor in factors])
    return _summed_products(*(factor._expand(shape) for factor in factors))


def _factor(given: TensorLike, converted: Tensor) -> TensorLike:
    # A list takes the other factor's dtype.
    return given if given is not converted and is_weakly_typed(given) else converted


def _are_ready(a: object, b: object) -> bool:
    """Whether the engine takes both factors as they are."""
    tensor = _core.TensorBase
    return isinstance(a, tensor) and isinstance(b, tensor) and a._dtype != int64._code


def matmul(input: TensorLike, other: TensorLike) -> Tensor:
    """Multiplies (..., m, k) by (..., k, n). Leading dimensions broadcast, and either factor may
    be a vector. A transposed factor is never copied whole."""
    if _are_ready(input, other):
        return _core.matmul(input, other)
    first, second = operand(input), operand(other)
    if first.dtype is second.dtype is int64:
        return _integer_product(first, second)
    return _core.matmul(_factor(input, first), _factor(other, second))


def matmul_batch(pairs: Iterable[tuple[TensorLike, TensorLike]]) -> list[Tensor]:
    """Returns `[matmul(a, b) for a, b in pairs]`, bit for bit, from one dispatch. The pairs may
    differ in shape and dtype, and small products share the threads."""
    if not isinstance(pairs, Iterable):
        raise TypeError(f"matmul_batch takes a list of pairs (a, b), not {type(pairs).__name__}")
    given = list(pairs)
    for index, pair in enumerate(given):
        if not isinstance(pair, (tuple, list)) or len(pair) != 2:
            size = f" of {len(pair)}" if isinstance(pair, tuple | list) else ""
            raise TypeError(
                f"matmul_batch: item {index} has the type {type(pair).__name__}{size}, and is not "
                "a pair; pass [(a, b), ...]"
            )
    try:
        return _products(given)
    except (TypeError, ValueError):
        for index, (a, b) in enumerate(given):
            try:
                matmul(a, b)
            except (TypeError, ValueError) as error:
                raise type(error)(f"matmul_batch, pair {index}: {error}") from None
        raise


def _products(pairs: list[tuple[TensorLike, TensorLike]]) -> list[Tensor]:
    integers: dict[int, Tensor] = {}
    floats: list[tuple[TensorLike, TensorLike]] = []
    for index, (a, b) in enumerate(pairs):
        if _are_ready(a, b):
            floats.append((a, b))
            continue
        first, second = operand(a), operand(b)
        if first.dtype is second.dtype is int64:
            integers[index] = _integer_product(first, second)
        else:
            floats.append((_factor(a, first), _factor(b, second)))
    products = _core.matmul_batch(floats)
    for index, product in integers.items():
        products.insert(index, product)
    return products


def check_ranks(op: str, input: TensorLike, other: TensorLike, *forms: str) -> None:
    """Checks two shapes against forms such as "mk" and "kn", in which a letter is one size."""
    shapes, sizes = (operand(input)._shape, operand(other)._shape), dict[str, int]()
    for form, shape in zip(forms, shapes, strict=True):
        pairs = zip(form, shape, strict=False)
        if len(form) != len(shape) or any(sizes.setdefault(name, n) != n for name, n in pairs):
            expected = " and ".join(f"({', '.join(form)})" for form in forms)
            raise ValueError(f"{op} takes shapes {expected}, not {shapes[0]} and {shapes[1]}")


def dot(input: TensorLike, tensor: TensorLike) -> Tensor:
    """Returns the inner product of two vectors of one length."""
    check_ranks("dot", input, tensor, "n", "n")
    return exactly(matmul, input, tensor)


def mv(input: TensorLike, vec: TensorLike) -> Tensor:
    """Multiplies (m, k) by (k,)."""
    check_ranks("mv", input, vec, "mk", "k")
    return exactly(matmul, input, vec)


def _of_dtype(product: Tensor, out_dtype: DTypeLike | None) -> Tensor:
    """PyTorch's `out_dtype` asks for float32 from narrower floats, which are float32 here."""
    if out_dtype is not None and resolve_dtype(out_dtype) is not product.dtype:
        raise TypeError(
            f"out_dtype must be the factors' own {product.dtype}, not {out_dtype}; convert the "
            "factors or the result with to()"
        )
    return product


def mm(input: TensorLike, mat2: TensorLike, out_dtype: DTypeLike | None = None) -> Tensor:
    """Multiplies (m, k) by (k, n). `out_dtype` can only be the dtype of the factors."""
    check_ranks("mm", input, mat2, "mk", "kn")
    return _of_dtype(matmul(input, mat2), out_dtype)


def bmm(input: TensorLike, mat2: TensorLike, out_dtype: DTypeLike | None = None) -> Tensor:
    """Multiplies (b, m, k) by (b, k, n). `out_dtype` can only be the dtype of the factors."""
    check_ranks("bmm", input, mat2, "bmk", "bkn")
    return _of_dtype(matmul(input, mat2), out_dtype)


def outer(input: TensorLike, vec2: TensorLike) -> Tensor:
    """Returns the products (m, n) of vectors (m,) and (n,)."""
    check_ranks("outer", input, vec2, "m", "n")
    return operand(input).unsqueeze(1) * vec2


@fused
def scaled_sum(input: TensorLike, product: Tensor, beta: float, alpha: float) -> Tensor:
    """Returns `beta * input + alpha * product`. With beta 0 it ignores the input, even a NaN."""
    if beta == 0:
        return product * alpha
    return add(scaled(operand(input).expand(product._shape), beta), product, alpha=alpha)


@beta_first
def addmm(
    input: TensorLike,
    mat1: TensorLike,
    mat2: TensorLike,
    out_dtype: DTypeLike | None = None,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> Tensor:
    """Returns `beta * input + alpha * mm(mat1, mat2)`."""
    return scaled_sum(input, mm(mat1, mat2, out_dtype), beta, alpha)


@beta_first
def baddbmm(
    input: TensorLike,
    batch1: TensorLike,
    batch2: TensorLike,
    out_dtype: DTypeLike | None = None,
    *,
    beta: float = 1,
    alpha: float = 1,
) -> Tensor:
    """Returns `beta * input + alpha * bmm(batch1, batch2)`."""
    return scaled_sum(input, bmm(batch1, batch2, out_dtype), beta, alpha)
