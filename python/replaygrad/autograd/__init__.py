"""Automatic differentiation."""

from . import function
from ._gradcheck import gradcheck, gradgradcheck
from ._mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from ._passes import backward, grad
from .function import Function

__all__ = [
    "Function",
    "backward",
    "enable_grad",
    "function",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
