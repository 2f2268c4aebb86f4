"""Losses that ask for a margin between scores, or between the distances of embeddings."""

from ...._base.call_log import logged
from ...._base.phases import in_phase
from ...._tensors import ops
from ...._tensors.ops.fusion import fused
from ...._tensors.tensor import Tensor, TensorLike
from .._distance import pairwise_distance
from .terms import broadcastable, checked_reduction, paired, reduced

# Added to each squared norm, as in PyTorch, so that a vector of zeros has a cosine.
_LEAST_SQUARE = 1e-12


@logged
@in_phase("loss")
@fused
def margin_ranking_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns `max(0, margin - target * (input1 - input2))`, for three tensors of one shape.

    `target` is 1 where the first input should be the higher, and -1 where the second should.
    """
    op = "margin_ranking_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    first, second = paired(op, input1, input2, target)
    _, sign = paired(op, first, target)
    return reduced(op, (margin - sign * (first - second)).clamp(min=0), reduction)


@logged
@in_phase("loss")
@fused
def cosine_embedding_loss(
    input1: TensorLike,
    input2: TensorLike,
    target: TensorLike,
    margin: float = 0,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns `1 - cosine` where `target` is 1, and `max(0, cosine - margin)` where it is -1.

    The inputs are (N, D) or (D,), and `target` is (N,) or one number.
    """
    op = "cosine_embedding_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    first, second = paired(op, input1, input2, target)
    if first.ndim not in (1, 2):
        raise ValueError(f"{op}: the inputs must be (N, D) or (D,), not {first._shape}")
    lengths = [(x.square().sum(-1) + _LEAST_SQUARE).sqrt() for x in (first, second)]
    cosine = (first * second).sum(-1) / (lengths[0] * lengths[1])
    sign = broadcastable(op, "the target", target, cosine)
    apart = ops.where(sign == -1, (cosine - margin).clamp(min=0), 0)
    return reduced(op, ops.where(sign == 1, 1 - cosine, apart), reduction)


@logged
@in_phase("loss")
def triplet_margin_loss(
    anchor: TensorLike,
    positive: TensorLike,
    negative: TensorLike,
    margin: float = 1.0,
    p: float = 2,
    eps: float = 1e-6,
    swap: bool = False,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Returns by how much `positive` fails to be nearer to `anchor` than `negative` by `margin`.

    All three are (N, D) or (D,), and distances are `p`-norms. With `swap`, the negative's distance
    is that to the nearer of the other two.
    """
    op = "triplet_margin_loss"
    reduction = checked_reduction(op, reduction, size_average, reduce)
    if not margin > 0:
        raise ValueError(f"{op}: margin must be positive, not {margin}")
    anchor, positive = paired(op, anchor, positive, negative)
    _, negative = paired(op, anchor, negative)
    near, far = (pairwise_distance(anchor, other, p, eps) for other in (positive, negative))
    if swap:
        far = far.minimum(pairwise_distance(positive, negative, p, eps))
    return reduced(op, (margin + near - far).clamp(min=0), reduction)
