"""Layers, losses and the base class of models."""

import typing as _typing

from .._base import lazy as _lazy
from .._base.publishing import publish_all as _publish_all
from . import _modules, functional, init, utils
from ._modules.activation import *  # noqa: F403
from ._modules.container import *  # noqa: F403
from ._modules.conv import *  # noqa: F403
from ._modules.distance import *  # noqa: F403
from ._modules.dropout import *  # noqa: F403
from ._modules.embedding import *  # noqa: F403
from ._modules.linear import *  # noqa: F403
from ._modules.loss import *  # noqa: F403
from ._modules.module import Module
from ._modules.normalization import *  # noqa: F403
from ._modules.pooling import *  # noqa: F403
from ._modules.spatial import *  # noqa: F403
from ._parameter import Parameter

if _typing.TYPE_CHECKING:
    from ._modules.attention import MultiheadAttention
    from ._modules.recurrent import GRU, LSTM, RNN, GRUCell, LSTMCell, RNNCell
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
        "_modules.recurrent": ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNCell"],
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
__all__ += _modules.activation.__all__
__all__ += _modules.container.__all__
__all__ += _modules.conv.__all__
__all__ += _modules.distance.__all__
__all__ += _modules.dropout.__all__
__all__ += _modules.embedding.__all__
__all__ += _modules.linear.__all__
__all__ += _modules.loss.__all__
__all__ += _modules.normalization.__all__
__all__ += _modules.pooling.__all__
__all__ += _modules.spatial.__all__

_publish_all(__name__)
