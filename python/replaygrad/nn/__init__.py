"""Layers, losses and the base class of models."""

from . import _modules, functional, init, utils
from ._modules.activation import *  # noqa: F403
from ._modules.attention import *  # noqa: F403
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
from ._modules.recurrent import *  # noqa: F403
from ._modules.spatial import *  # noqa: F403
from ._modules.transformer import *  # noqa: F403
from ._parameter import Parameter

__all__ = ["Module", "Parameter", "functional", "init", "utils"]
__all__ += _modules.activation.__all__
__all__ += _modules.attention.__all__
__all__ += _modules.container.__all__
__all__ += _modules.conv.__all__
__all__ += _modules.distance.__all__
__all__ += _modules.dropout.__all__
__all__ += _modules.embedding.__all__
__all__ += _modules.linear.__all__
__all__ += _modules.loss.__all__
__all__ += _modules.normalization.__all__
__all__ += _modules.pooling.__all__
__all__ += _modules.recurrent.__all__
__all__ += _modules.spatial.__all__
__all__ += _modules.transformer.__all__
