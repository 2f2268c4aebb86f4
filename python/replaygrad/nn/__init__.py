"""Layers, losses and the base class of models."""

import typing as _typing

from .._base import lazy as _lazy
from .._base.publishing import publish_all as _publish_all
from . import _modules, functional, init, utils
from ._modules.activation import *  # noqa: F403
from ._modules.container import *  # noqa: F403
from ._modules.conv import *  # noqa: F403
from ._modules.dropout import *  # noqa: F403
from ._modules.linear import *  # noqa: F403
from ._modules.loss import *  # noqa: F403
from ._modules.module import Module
from ._modules.normalization import *  # noqa: F403
from ._modules.pooling import *  # noqa: F403
from ._parameter import Parameter

if _typing.TYPE_CHECKING:
    from ._modules.attention import MultiheadAttention
    from ._modules.distance import CosineSimilarity, PairwiseDistance
    from ._modules.embedding import Embedding
    from ._modules.embedding_bag import EmbeddingBag
    from ._modules.neighbours import (
        ChannelShuffle,
        LocalResponseNorm,
        LPPool1d,
        LPPool2d,
        MaxUnpool1d,
        MaxUnpool2d,
        Softmax2d,
    )
    from ._modules.noise import AlphaDropout, FeatureAlphaDropout, RReLU
    from ._modules.rarer_losses import (
        CTCLoss,
        HingeEmbeddingLoss,
        MultiLabelMarginLoss,
        MultiLabelSoftMarginLoss,
        MultiMarginLoss,
        SoftMarginLoss,
        TripletMarginWithDistanceLoss,
    )
    from ._modules.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
    from ._modules.spatial import (
        CircularPad1d,
        CircularPad2d,
        ConstantPad1d,
        ConstantPad2d,
        Fold,
        PixelShuffle,
        PixelUnshuffle,
        ReflectionPad1d,
        ReflectionPad2d,
        ReplicationPad1d,
        ReplicationPad2d,
        Unfold,
        Upsample,
        UpsamplingBilinear2d,
        UpsamplingNearest2d,
        ZeroPad1d,
        ZeroPad2d,
    )
    from ._modules.transformer import (
        Transformer,
        TransformerDecoder,
        TransformerDecoderLayer,
        TransformerEncoder,
        TransformerEncoderLayer,
    )
    from ._parallel import DataParallel

_lazy.defer(
    __name__,
    {
        "_modules.attention": ["MultiheadAttention"],
        "_modules.distance": ["CosineSimilarity", "PairwiseDistance"],
        "_modules.embedding": ["Embedding"],
        "_modules.embedding_bag": ["EmbeddingBag"],
        "_modules.neighbours": [
            "ChannelShuffle",
            "LPPool1d",
            "LPPool2d",
            "LocalResponseNorm",
            "MaxUnpool1d",
            "MaxUnpool2d",
            "Softmax2d",
        ],
        "_modules.noise": ["AlphaDropout", "FeatureAlphaDropout", "RReLU"],
        "_modules.rarer_losses": [
            "CTCLoss",
            "HingeEmbeddingLoss",
            "MultiLabelMarginLoss",
            "MultiLabelSoftMarginLoss",
            "MultiMarginLoss",
            "SoftMarginLoss",
            "TripletMarginWithDistanceLoss",
        ],
        "_modules.recurrent": ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"],
        "_modules.spatial": [
            "CircularPad1d",
            "CircularPad2d",
            "ConstantPad1d",
            "ConstantPad2d",
            "Fold",
            "PixelShuffle",
            "PixelUnshuffle",
            "ReflectionPad1d",
            "ReflectionPad2d",
            "ReplicationPad1d",
            "ReplicationPad2d",
            "Unfold",
            "Upsample",
            "UpsamplingBilinear2d",
            "UpsamplingNearest2d",
            "ZeroPad1d",
            "ZeroPad2d",
        ],
        "_modules.transformer": [
            "Transformer",
            "TransformerDecoder",
            "TransformerDecoderLayer",
            "TransformerEncoder",
            "TransformerEncoderLayer",
        ],
        "_parallel": ["DataParallel"],
    },
)

__all__ = ["Module", "MultiheadAttention", "Parameter", "functional", "init", "utils"]
__all__ += ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"]
__all__ += ["Transformer", "TransformerDecoder", "TransformerEncoder"]
__all__ += ["TransformerDecoderLayer", "TransformerEncoderLayer"]
__all__ += ["ConstantPad1d", "ConstantPad2d", "Fold", "PixelShuffle", "PixelUnshuffle"]
__all__ += ["ReflectionPad1d", "ReflectionPad2d", "ReplicationPad1d", "ReplicationPad2d", "Unfold"]
__all__ += ["Upsample", "ZeroPad1d", "ZeroPad2d"]
__all__ += ["CosineSimilarity", "Embedding", "PairwiseDistance"]
__all__ += ["CircularPad1d", "CircularPad2d", "UpsamplingBilinear2d", "UpsamplingNearest2d"]
__all__ += ["ChannelShuffle", "EmbeddingBag", "LPPool1d", "LPPool2d", "LocalResponseNorm"]
__all__ += ["AlphaDropout", "FeatureAlphaDropout", "MaxUnpool1d", "MaxUnpool2d", "Softmax2d"]
__all__ += ["CTCLoss", "HingeEmbeddingLoss", "MultiLabelMarginLoss", "RReLU"]
__all__ += ["MultiLabelSoftMarginLoss", "MultiMarginLoss", "SoftMarginLoss"]
__all__ += ["DataParallel", "TripletMarginWithDistanceLoss"]
__all__ += _modules.activation.__all__
__all__ += _modules.container.__all__
__all__ += _modules.conv.__all__
__all__ += _modules.dropout.__all__
__all__ += _modules.linear.__all__
__all__ += _modules.loss.__all__
__all__ += _modules.normalization.__all__
__all__ += _modules.pooling.__all__

_publish_all(__name__)
