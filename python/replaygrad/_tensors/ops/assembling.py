"""Tensors that are put together from others, or are turned copies of them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Unpack

from ..._base.shapes import existing_axis, integer, integers
from ..convert import operand
from .conversion import colocated
from .creation import Options, chosen_dtype, full, zeros
from .joining import cat, meshgrid, stack, tensor_list
from .rearranging import diag_embed
from .shaping import at_least_rank

if TYPE_CHECKING:
    from ..tensor import Tensor, TensorLike


def scalar_tensor(s: float, **options: Unpack[Options]) -> Tensor:
    """Returns a 0-d tensor of one number, in the default float dtype unless another is named."""
    options["dtype"] = chosen_dtype("scalar_tensor", options)
    return full((), s, **options)


def dstack(tensors: Sequence[TensorLike]) -> Tensor:
    """Joins tensors along dimension 2, each in the shape that `atleast_3d` gives it."""
    return cat([at_least_rank(part, 3) for part in tensor_list("dstack", tensors)], 2)


def block_diag(*tensors: TensorLike) -> Tensor:
    """Returns a matrix with the given ones along its diagonal, and zeros elsewhere. A vector counts
    as one row."""
    blocks = [at_least_rank(colocated(operand(tensor), *tensors), 2) for tensor in tensors]
    if any(block.ndim > 2 for block in blocks):
        raise ValueError(f"block_diag takes matrices, not shapes {[x._shape for x in blocks]}")
    bands, before, after = [], 0, sum(block._shape[1] for block in blocks)
    for block in blocks:
        rows, columns = block._shape
        after -= columns
        bands.append(cat([block.new_zeros(rows, before), block, block.new_zeros(rows, after)], 1))
        before += columns
    return cat(bands) if bands else zeros(1, 0)


def cartesian_prod(*tensors: TensorLike) -> Tensor:
    """Returns each choice (count, k) of one element from each of k vectors, in the order of
    `itertools.product`. A single vector is returned as it is."""
    vectors = tensor_list("cartesian_prod", tensors)
    if any(vector.ndim != 1 for vector in vectors):
        raise ValueError(f"cartesian_prod takes vectors, not shapes {[x._shape for x in vectors]}")
    if len(vectors) == 1:
        return vectors[0]
    return stack([grid.flatten() for grid in meshgrid(*vectors)], 1)


def diagflat(input: TensorLike, offset: int = 0) -> Tensor:
    """Returns a square matrix with the flattened input on a diagonal."""
    return diag_embed(operand(input).flatten(), offset)


def fliplr(input: TensorLike) -> Tensor:
    """Returns a copy with the order reversed along dimension 1."""
    tensor = operand(input)
    return tensor.flip(existing_axis("fliplr", 1, tensor._shape))


def flipud(input: TensorLike) -> Tensor:
    """Returns a copy with the order reversed along dimension 0."""
    tensor = operand(input)
    return tensor.flip(existing_axis("flipud", 0, tensor._shape))


def rot90(input: TensorLike, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """Returns a copy that is turned by `k` right angles, from the first of `dims` to the second."""
    tensor, turns = operand(input), integer("rot90", "k", k) % 4
    plane = [existing_axis("rot90", d, tensor._shape) for d in integers("rot90", "a dim", [dims])]
    if len(plane) != 2 or plane[0] == plane[1]:
        raise ValueError(f"rot90: dims must be two different dimensions, not {dims}")
    if turns % 2:
        return tensor.transpose(*plane).flip(plane[turns // 2])
    return tensor.flip(plane) if turns else tensor.clone()
