"""The loss that sums over every alignment of a label sequence with a longer one of scores."""

import math

from .... import _core
from ...._base.phases import in_phase
from ...._base.publishing import publish
from ...._base.shapes import integer
from ...._tensors import ops
from ...._tensors.convert import operand
from ...._tensors.ops.conversion import colocated
from ...._tensors.tensor import Tensor, TensorLike
from .._lengths import counting, integer_vector, known, on_device_of
from .terms import checked_reduction, predicted, reduced

_OP = "ctc_loss"


def _labels(targets: Tensor, lengths: Tensor, steps: int, blank: int) -> Tensor:
    """Returns the targets as (N, S), with the blank beyond each length."""
    is_joined = targets.ndim == 1
    _core.require(
        (lengths >= 0).all()
        & (lengths.sum() == len(targets) if is_joined else (lengths <= targets.size(1)).all()),
        f"{_OP}: target_lengths must not be negative, and must "
        f"{'add up to' if is_joined else 'be at most'} the {targets.size(-1)} labels of targets",
    )
    longest = known(lengths.amax())
    # A target that is longer than the input has no alignment, whatever its labels are.
    width = min(targets.size(-1) if longest is None else longest, steps)
    columns = counting(width, lengths)
    if is_joined:
        places = (lengths.cumsum(0) - lengths)[:, None] + columns
        targets = targets[places.clamp(max=len(targets) - 1)]
    return ops.where(columns < lengths[:, None], targets[:, :width], blank)


def _shifted(paths: Tensor, by: int) -> Tensor:
    return ops.cat([paths.new_full((len(paths), by), -math.inf), paths], 1)[:, : paths.size(1)]


def _log_likelihoods(
    scores: Tensor, labels: Tensor, is_running: Tensor, lengths: Tensor, blank: int
) -> Tensor:
    """The forward recursion of Graves et al. (2006). Its states are the labels with a blank around
    each, and a path may stay in one, go to the next, or skip the blank between unlike labels."""
    blanks = labels.new_full((len(labels), labels.size(1) + 1), blank)
    states = ops.stack([blanks, ops.cat([labels, blanks[:, :1]], 1)], 2).flatten(1)[:, :-1]
    may_skip = states != ops.cat([blanks[:, :1], blanks[:, :1], states], 1)[:, :-2]
    states = _core.checked_index(_OP, states, scores.size(2), False)
    emitted = _core.gather(scores, 2, states.expand(len(scores), -1, -1))
    state = counting(states.size(1), scores)
    paths = scores.new_zeros(states._shape).masked_fill(state > 0, -math.inf)
    for now, runs in zip(emitted.unbind(), is_running.unbind(), strict=True):
        ways = [paths, _shifted(paths, 1), ops.where(may_skip, _shifted(paths, 2), -math.inf)]
        paths = ops.where(runs, ops.stack(ways).logsumexp(0) + now, paths)
    last = 2 * lengths[:, None]
    is_end = ((state == last) | (state == last - 1)) & (last < len(state))
    return ops.where(is_end, paths, -math.inf).logsumexp(1)


@in_phase("loss")
def ctc_loss(
    log_probs: TensorLike,
    targets: TensorLike,
    input_lengths: TensorLike,
    target_lengths: TensorLike,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
) -> Tensor:
    """Returns the connectionist temporal classification loss of `log_probs` (T, N, C) or (T, C).

    They must come from `log_softmax`. `targets` is (N, S), or all the labels in one vector, and
    both lengths are (N,). "mean" first divides each loss by its target's length. A target that
    cannot be aligned gives infinity, or 0 with `zero_infinity`.
    """
    checked_reduction(_OP, reduction)
    scores = predicted(_OP, log_probs, targets)
    labels, is_batched = colocated(operand(targets), scores), scores.ndim == 3
    if scores.ndim not in (2, 3) or not scores.numel():
        raise ValueError(
            f"{_OP}: log_probs must be (T, N, C) or (T, C), and not empty, but is {scores._shape}"
        )
    scores = scores if is_batched else scores.unsqueeze(1)
    steps, count, classes = scores._shape
    if labels.ndim not in (1, 2) or labels._shape[:-1] not in ((), (count,)):
        raise ValueError(f"{_OP}: targets must be ({count}, S) or a vector, not {labels._shape}")
    blank = integer(_OP, "blank", blank, 0, classes - 1)
    durations, lengths = (
        on_device_of(integer_vector(_OP, name, operand(given).flatten(), count), scores)
        for name, given in (("input_lengths", input_lengths), ("target_lengths", target_lengths))
    )
    _core.require(
        (durations >= 0) & (durations <= steps),
        f"{_OP}: input_lengths must be from 0 to the {steps} steps of log_probs (T, N, C)",
    )
    is_running = (counting(steps, scores)[:, None] < durations).unsqueeze(2)
    scores = ops.where(is_running, scores, 0)
    labels = _labels(on_device_of(labels.long(), scores), lengths, steps, blank)
    losses = -_log_likelihoods(scores, labels, is_running, lengths, blank)
    if scores.requires_grad:
        # PyTorch's gradient has this further term, which that of `log_softmax` cancels.
        mass = scores.exp().sum((0, 2))
        losses = losses + (mass - mass.detach())
    if zero_infinity:
        losses = ops.where(losses == math.inf, 0, losses)
    losses = losses / lengths.clamp(min=1) if reduction == "mean" else losses
    return reduced(_OP, losses if is_batched else losses[0]._as_result(), reduction)


publish("replaygrad.nn.functional", ctc_loss)
