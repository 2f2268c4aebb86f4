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
    from ._modules.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
    from ._modules.spatial import (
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

_lazy.defer(
    __name__,
    {
        "_modules.attention": ["MultiheadAttention"],
        "_modules.distance": ["CosineSimilarity", "PairwiseDistance"],
        "_modules.embedding": ["Embedding"],
        "_modules.recurrent": ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"],
        "_modules.spatial": [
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
__all__ += _modules.activation.__all__
__all__ += _modules.container.__all__
__all__ += _modules.conv.__all__
__all__ += _modules.dropout.__all__
__all__ += _modules.linear.__all__
__all__ += _modules.loss.__all__
__all__ += _modules.normalization.__all__
__all__ += _modules.pooling.__all__

_publish_all(__name__)
