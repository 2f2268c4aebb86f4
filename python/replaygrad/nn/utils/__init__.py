"""Clipping gradients, packing sequences, and computing a layer's weights from other tensors."""

import typing as _typing

from ..._base import lazy as _lazy
from ..._base.publishing import publish_all as _publish_all
from ._parameters import (
    clip_grad_norm_,
    clip_grad_value_,
    parameters_to_vector,
    vector_to_parameters,
)

if _typing.TYPE_CHECKING:
    from . import parametrizations, parametrize, rnn
    from ._norm_hooks import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm

# The older spelling.
clip_grad_norm = clip_grad_norm_

_lazy.defer(
    __name__,
    {
        "_norm_hooks": [
            "remove_spectral_norm",
            "remove_weight_norm",
            "spectral_norm",
            "weight_norm",
        ],
        "parametrizations": ["parametrizations"],
        "parametrize": ["parametrize"],
        "rnn": ["rnn"],
    },
)

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

_publish_all(__name__)
