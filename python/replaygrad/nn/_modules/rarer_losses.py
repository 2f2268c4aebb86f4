"""The losses that load on first use. Each calls the function that describes its arguments."""

from collections.abc import Callable

from ..._base.publishing import publish
from ..._tensors.tensor import Tensor, TensorLike
from ..functional._loss import hinges
from ..functional._loss.alignment import ctc_loss
from .loss import _Loss, _WeightedLoss


class CTCLoss(_Loss):
    """The connectionist temporal classification loss of log-probabilities (T, N, C), for targets
    (N, S) or all in one vector, and the lengths (N,) of both."""

    def __init__(
        self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False
    ) -> None:
        super().__init__(reduction=reduction)
        self.blank, self.zero_infinity = blank, zero_infinity

    def forward(
        self,
        log_probs: TensorLike,
        targets: TensorLike,
        input_lengths: TensorLike,
        target_lengths: TensorLike,
    ) -> Tensor:
        settings = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings)


class HingeEmbeddingLoss(_Loss):
    """Shrinks distances where a target of their shape is 1, and takes them to `margin` where it is
    -1."""

    def __init__(
        self,
        margin: float = 1.0,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(size_average, reduce, reduction)
        self.margin = margin

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return hinges.hinge_embedding_loss(input, target, self.margin, reduction=self.reduction)


class SoftMarginLoss(_Loss):
    """The logistic loss of scores, for a target of 1 or -1 in their shape."""

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return hinges.soft_margin_loss(input, target, reduction=self.reduction)


class MultiLabelSoftMarginLoss(_WeightedLoss):
    """The mean binary cross-entropy of logits (N, C), for a target of 0 and 1 in their shape."""

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return hinges.multilabel_soft_margin_loss(
            input, target, self.weight, reduction=self.reduction
        )


class MultiMarginLoss(_WeightedLoss):
    """The hinge loss of scores (N, C), for labels (N,)."""

    def __init__(
        self,
        p: int = 1,
        margin: float = 1.0,
        weight: TensorLike | None = None,
        size_average: bool | None = None,
        reduce: bool | None = None,
        reduction: str = "mean",
    ) -> None:
        super().__init__(weight, size_average, reduce, reduction)
        hinges.check_power("MultiMarginLoss", p)
        self.p, self.margin = p, margin

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        settings = self.p, self.margin, self.weight
        return hinges.multi_margin_loss(input, target, *settings, reduction=self.reduction)


class MultiLabelMarginLoss(_Loss):
    """The hinge loss of scores (N, C), for a target (N, C) that lists labels up to a -1."""

    def forward(self, input: TensorLike, target: TensorLike) -> Tensor:
        return hinges.multilabel_margin_loss(input, target, reduction=self.reduction)


class TripletMarginWithDistanceLoss(_Loss):
    """As `TripletMarginLoss`, with any function that gives the distances (N,) of two batches."""

    def __init__(
        self,
        *,
        distance_function: Callable[[Tensor, Tensor], Tensor] | None = None,
        margin: float = 1.0,
        swap: bool = False,
        reduction: str = "mean",
    ) -> None:
        super().__init__(reduction=reduction)
        self.distance_function, self.margin, self.swap = distance_function, margin, swap

    def forward(self, anchor: TensorLike, positive: TensorLike, negative: TensorLike) -> Tensor:
        return hinges.triplet_margin_with_distance_loss(
            anchor,
            positive,
            negative,
            distance_function=self.distance_function,
            margin=self.margin,
            swap=self.swap,
            reduction=self.reduction,
        )


publish(
    "replaygrad.nn", CTCLoss, HingeEmbeddingLoss, MultiLabelMarginLoss, MultiLabelSoftMarginLoss
)
publish("replaygrad.nn", MultiMarginLoss, SoftMarginLoss, TripletMarginWithDistanceLoss)
