"""Products of tensors beyond `matmul`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ... import _core
from ..._base.shapes import broadcast, existing_axis, integer, integers
from ..convert import operand
from . import deferred
from .gathering import known_elements
from .keywords import beta_first
from .products import check_ranks, dot, matmul, mv, outer, scaled_sum
from .ranges import eye

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def _paired(first: Tensor, second: Tensor, dims: Any) -> tuple[list[int], list[int]]:
    """Returns the dimensions of each tensor that `tensordot` sums over."""
    if hasattr(dims, "ndim"):
        known = known_elements("tensordot", dims, "pass dims as an int or as lists")
        dims = known.item() if known.size == 1 else known.tolist()
    if not isinstance(dims, Sequence):
        count = integer("tensordot", "dims", dims, 0, min(first.ndim, second.ndim))
        return list(range(first.ndim - count, first.ndim)), list(range(count))
    if len(dims) == 2:
        left, right = (
            [
                existing_axis("tensordot", d, t._shape)
                for d in integers("tensordot", "a dim", [side])
            ]
            for side, t in zip(dims, (first, second), strict=True)
        )
        if len(set(left)) == len(left) == len(right) == len(set(right)):
            return left, right
    raise ValueError(f"tensordot: dims must be two equally long lists of distinct dims, not {dims}")


def tensordot(
    a: TensorLike, b: TensorLike, dims: int | Sequence[Sequence[int]] | Tensor = 2
) -> Tensor:
    """Sums the products over the last `dims` dimensions of `a` and the first of `b`, or over two
    lists of dimensions. The result has the other dimensions of `a`, and then those of `b`."""
    first, second = operand(a), operand(b)
    left, right = _paired(first, second, dims)
    rows = [dim for dim in range(first.ndim) if dim not in left]
    columns = [dim for dim in range(second.ndim) if dim not in right]
    first, second = first._permute(rows + left), second._permute(right + columns)
    before, after = first._shape[: len(rows)], second._shape[len(right) :]
    summed = broadcast("tensordot", [first._shape[len(rows) :], second._shape[: len(right)]])
    product = matmul(
        first._expand([*before, *summed]).reshape(math.prod(before), math.prod(summed)),
        second._expand([*summed, *after]).reshape(math.prod(summed), math.prod(after)),
    )
    return product._reshape(before + after)._as_result()


def inner(input: TensorLike, other: TensorLike) -> Tensor:
    """Sums the products of (*a, n) and (*b, n) over n, which gives (*a, *b). A 0-d factor scales
    the other."""
    first, second = operand(input), operand(other)
    if not first.ndim or not second.ndim:
        return first * second
    if first._shape[-1] != second._shape[-1]:
        raise ValueError(f"inner: shapes {first._shape} and {second._shape} must end in one size")
    return tensordot(first, second, ([-1], [-1]))


def vdot(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the inner product of two vectors, as `dot` does: real numbers need no conjugate."""
    return dot(input, other)


def kron(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns the Kronecker product: a block `x * other` for each element x of `input`."""
    first, second = operand(input), operand(other)
    rank = max(first.ndim, second.ndim)
    blocks, block = ((1,) * (rank - part.ndim) + part._shape for part in (first, second))
    spread = first._view([n for size in blocks for n in (size, 1)])
    product = spread * second._view([n for size in block for n in (1, size)])
    return product._reshape([m * n for m, n in zip(blocks, block, strict=True)])._as_result()


def cross(input: TensorLike, other: TensorLike, dim: int | None = None) -> Tensor:
    """Returns the cross products of the vectors along `dim`, by default the first dimension of size
    3. The other dimensions broadcast."""
    first, second = operand(input), operand(other)
    if dim is None:
        dim = first._shape.index(3) if 3 in first._shape else 0
    along = existing_axis("cross", dim, first._shape)
    if first.ndim != second.ndim or not first._shape[along] == second._shape[along] == 3:
        raise ValueError(
            f"cross takes two tensors of one rank, with size 3 in dimension {along}, not shapes "
            f"{first._shape} and {second._shape}"
        )
    (a, b, c), (x, y, z) = first.unbind(along), second.unbind(along)
    return _core.stack([b * z - c * y, c * x - a * z, a * y - b * x], along)


def matrix_power(input: TensorLike, n: int) -> Tensor:
    """Returns the product of `n` copies of each square matrix (..., m, m), by repeated squaring.
    A negative `n` takes copies of the inverse."""
    square, count = operand(input), integer("matrix_power", "n", n)
    if square.ndim < 2 or square._shape[-1] != square._shape[-2]:
        raise ValueError(f"matrix_power takes square matrices, not shape {square._shape}")
    if count < 0:
        square, count = deferred.inverse(square), -count
    if not count:
        identity = eye(square._shape[-1], dtype=square.dtype, device=square.device)
        return square.where(False, identity)
    result = square.clone()
    for bit in f"{count:b}"[1:]:
        result = result @ result @ square if bit == "1" else result @ result
    return result


def vander(x: TensorLike, N: int | None = None, increasing: bool = False) -> Tensor:
    """Returns the powers (m, N) of a vector (m,), from `N - 1` down to 0, or `increasing`. `N` is m
    by default."""
    points = operand(x)
    if points.ndim != 1:
        raise ValueError(f"vander takes a vector, not shape {points._shape}; see linalg.vander")
    powers = rising_powers(points, N)
    return powers if increasing else powers.flip(-1)


def rising_powers(points: Tensor, count: int | None) -> Tensor:
    """Returns the first powers (..., m, count) of vectors (..., m), by default m of them."""
    extent = points._shape[existing_axis("vander", -1, points._shape)]
    columns = extent if count is None else integer("vander", "N", count, 0)
    factors = points.unsqueeze(-1).expand(*points._shape, max(columns - 1, 0))
    ones = points.new_ones(*points._shape, min(columns, 1))
    return _core.cat([ones, factors], points.ndim).cumprod(-1)


@beta_first
def addmv(
    input: TensorLike, mat: TensorLike, vec: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Returns `beta * input + alpha * mv(mat, vec)`."""
    return scaled_sum(input, mv(mat, vec), beta, alpha)


@beta_first
def addr(
    input: TensorLike, vec1: TensorLike, vec2: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Returns `beta * input + alpha * outer(vec1, vec2)`."""
    return scaled_sum(input, outer(vec1, vec2), beta, alpha)


@beta_first
def addbmm(
    input: TensorLike, batch1: TensorLike, batch2: TensorLike, *, beta: float = 1, alpha: float = 1
) -> Tensor:
    """Returns `beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    check_ranks("addbmm", batch1, batch2, "bmk", "bkn")
    return scaled_sum(input, tensordot(batch1, batch2, ([0, 2], [0, 1])), beta, alpha)
