"""Automatic differentiation."""

from ._mode import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from ._passes import backward, grad

__all__ = [
    "backward",
    "enable_grad",
    "grad",
    "inference_mode",
    "is_grad_enabled",
    "no_grad",
    "set_grad_enabled",
]
