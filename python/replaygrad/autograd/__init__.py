"""Automatic differentiation."""

import typing as _typing

from .._base import lazy as _lazy
from .._base.publishing import publish_all as _publish_all
from .._tensors.backward import backward, grad
from ._mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled

if _typing.TYPE_CHECKING:
    from . import function, functional
    from ._anomaly import set_detect_anomaly
    from ._gradcheck import gradcheck, gradgradcheck
    from ._variable import Variable
    from .function import Function

_lazy.defer(
    __name__,
    {
        "_anomaly": ["set_detect_anomaly"],
        "_gradcheck": ["gradcheck", "gradgradcheck"],
        "_variable": ["Variable"],
        "function": ["Function", "function"],
        "functional": ["functional"],
    },
)

__all__ = [
    "Function",
    "Variable",
    "backward",
    "enable_grad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

_publish_all(__name__)
