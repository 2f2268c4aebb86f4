"""Layers and losses as functions."""

import typing as _typing

from ..._base import lazy as _lazy
from ..._base.publishing import publish_all as _publish_all
from . import (
    _activation,
    _attention,
    _conv,
    _distance,
    _dropout,
    _embedding,
    _linear,
    _loss,
    _normalization,
    _padding,
    _patches,
    _pooling,
    _resizing,
)
from ._activation import *  # noqa: F403
from ._attention import *  # noqa: F403
from ._conv import *  # noqa: F403
from ._distance import *  # noqa: F403
from ._dropout import *  # noqa: F403
from ._embedding import *  # noqa: F403
from ._linear import *  # noqa: F403
from ._loss import *  # noqa: F403
from ._normalization import *  # noqa: F403
from ._padding import *  # noqa: F403
from ._patches import *  # noqa: F403
from ._pooling import *  # noqa: F403
from ._resizing import *  # noqa: F403

if _typing.TYPE_CHECKING:
    from ._bags import embedding_bag
    from ._grids import affine_grid, grid_sample
    from ._loss.alignment import ctc_loss
    from ._loss.hinges import (
        hinge_embedding_loss,
        multi_margin_loss,
        multilabel_margin_loss,
        multilabel_soft_margin_loss,
        soft_margin_loss,
        triplet_margin_with_distance_loss,
    )
    from ._neighbours import channel_shuffle, local_response_norm, lp_pool1d, lp_pool2d, pdist
    from ._noise import alpha_dropout, feature_alpha_dropout, rrelu
    from ._spellings import (
        celu_,
        elu_,
        hardtanh_,
        leaky_relu_,
        relu_,
        rrelu_,
        selu_,
        threshold_,
        upsample,
        upsample_bilinear,
        upsample_nearest,
    )
    from ._unpooling import max_unpool1d, max_unpool2d

_lazy.defer(
    __name__,
    {
        "_bags": ["embedding_bag"],
        "_grids": ["affine_grid", "grid_sample"],
        "_loss.alignment": ["ctc_loss"],
        "_loss.hinges": [
            "hinge_embedding_loss",
            "multi_margin_loss",
            "multilabel_margin_loss",
            "multilabel_soft_margin_loss",
            "soft_margin_loss",
            "triplet_margin_with_distance_loss",
        ],
        "_neighbours": [
            "channel_shuffle",
            "local_response_norm",
            "lp_pool1d",
            "lp_pool2d",
            "pdist",
        ],
        "_noise": ["alpha_dropout", "feature_alpha_dropout", "rrelu"],
        "_spellings": [
            "celu_",
            "elu_",
            "hardtanh_",
            "leaky_relu_",
            "relu_",
            "rrelu_",
            "selu_",
            "threshold_",
            "upsample",
            "upsample_bilinear",
            "upsample_nearest",
        ],
        "_unpooling": ["max_unpool1d", "max_unpool2d"],
    },
)

__all__: list[str] = []
__all__ += ["affine_grid", "ctc_loss", "embedding_bag", "grid_sample", "hinge_embedding_loss"]
__all__ += ["multi_margin_loss", "multilabel_margin_loss", "multilabel_soft_margin_loss"]
__all__ += ["channel_shuffle", "soft_margin_loss", "triplet_margin_with_distance_loss"]
__all__ += ["alpha_dropout", "local_response_norm", "lp_pool1d", "lp_pool2d", "pdist"]
__all__ += ["celu_", "elu_", "feature_alpha_dropout", "hardtanh_", "leaky_relu_", "relu_", "rrelu"]
__all__ += ["max_unpool1d", "max_unpool2d", "rrelu_", "selu_", "threshold_", "upsample"]
__all__ += ["upsample_bilinear", "upsample_nearest"]
__all__ += _activation.__all__
__all__ += _attention.__all__
__all__ += _conv.__all__
__all__ += _distance.__all__
__all__ += _dropout.__all__
__all__ += _embedding.__all__
__all__ += _linear.__all__
__all__ += _loss.__all__
__all__ += _normalization.__all__
__all__ += _padding.__all__
__all__ += _patches.__all__
__all__ += _pooling.__all__
__all__ += _resizing.__all__

_publish_all(__name__)
