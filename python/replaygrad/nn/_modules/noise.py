"""Random regularisers other than plain dropout. After `eval()` they draw nothing."""

from ..._base.publishing import publish
from ..._tensors.tensor import Tensor, TensorLike
from ..functional._noise import alpha_dropout, feature_alpha_dropout, rrelu
from .dropout import _Dropout
from .module import Module


class AlphaDropout(_Dropout):
    """The dropout of SELU networks, which keeps a mean of 0 and a variance of 1."""

    def forward(self, input: TensorLike) -> Tensor:
        return alpha_dropout(input, self.p, self.training, self.inplace)


class FeatureAlphaDropout(_Dropout):
    """`AlphaDropout` of whole channels of (N, C, ...)."""

    def forward(self, input: TensorLike) -> Tensor:
        return feature_alpha_dropout(input, self.p, self.training, self.inplace)


class RReLU(Module):
    """A leaky ReLU whose slopes are drawn from [lower, upper] in training, and else their
    middle."""

    def __init__(
        self, lower: float = 1.0 / 8, upper: float = 1.0 / 3, inplace: bool = False
    ) -> None:
        super().__init__()
        self.lower, self.upper, self.inplace = lower, upper, inplace

    def forward(self, input: TensorLike) -> Tensor:
        return rrelu(input, self.lower, self.upper, self.training, self.inplace)

    def extra_repr(self) -> str:
        return self._settings("lower", "upper", *["inplace"] * bool(self.inplace))


publish("replaygrad.nn", AlphaDropout, FeatureAlphaDropout, RReLU)
