"""PyTorch's home for `data` and `checkpoint`, and torchvision's two functions for showing
images."""

from .._base.publishing import publish_all as _publish_all
from . import backcompat, checkpoint, data
from ._images import make_grid, save_image

__all__ = ["backcompat", "checkpoint", "data", "make_grid", "save_image"]

_publish_all(__name__)
