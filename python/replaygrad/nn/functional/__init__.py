"""Layers and losses as functions."""

from ..._ops.reductions import log_softmax, softmax
from ._activation import relu
from ._conv import conv2d
from ._linear import linear
from ._loss import cross_entropy, mse_loss

__all__ = ["conv2d", "cross_entropy", "linear", "log_softmax", "mse_loss", "relu", "softmax"]
