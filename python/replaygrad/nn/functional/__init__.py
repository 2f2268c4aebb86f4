"""Layers and losses as functions."""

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

__all__: list[str] = []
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
