"""Compiles code that is written for PyTorch. Its tensors, modules and optimizers stay the truth."""

try:
    import torch as _torch
except ModuleNotFoundError as _error:
    raise ImportError("replaygrad.torch needs PyTorch; pip install 'replaygrad[torch]'") from _error

if not hasattr(_torch.Tensor, "__dlpack_c_exchange_api__"):
    raise ImportError(
        f"replaygrad.torch needs PyTorch 2.10 or later, not {_torch.__version__}; upgrade it"
    )

from .._base.publishing import publish_all as _publish_all
from .._core import TraceError
from ._compiled import compile
from ._dynamo import backend
from ._step import TrainStep

__all__ = ["TraceError", "TrainStep", "backend", "compile"]

_publish_all(__name__)
