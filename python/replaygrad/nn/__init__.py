"""Layers, losses and the base class of models."""

from . import functional, init, utils
from ._modules.activation import ReLU
from ._modules.container import Sequential
from ._modules.conv import Conv2d
from ._modules.linear import Flatten, Identity, Linear
from ._modules.module import Module
from ._parameter import Parameter

__all__ = [
    "Conv2d",
    "Flatten",
    "Identity",
    "Linear",
    "Module",
    "Parameter",
    "ReLU",
    "Sequential",
    "functional",
    "init",
    "utils",
]
