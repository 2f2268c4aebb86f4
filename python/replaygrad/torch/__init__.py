"""Compiles code that is written for PyTorch.

PyTorch's tensors, modules and optimizers remain the only copy of the state. A trace (`_dialect`)
hands each of PyTorch's calls to our function for it, through one table (`_table`). An entry of that
table is a *row*, and most modules here add the rows of one part of PyTorch.
"""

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
