"""Train small neural networks fast, with PyTorch's API: trace a step once, then replay it."""

import typing as _typing

from . import _core, _lazy, _ops, autograd, cpu, cuda, gpu, nn, optim
from ._compile.function import compile
from ._compile.train_step import TrainStep
from ._core import DeviceError, TraceError
from ._device import device
from ._dtypes import bool_ as bool
from ._dtypes import dtype, float32, float64, get_default_dtype, int64, set_default_dtype
from ._dtypes import float32 as float
from ._dtypes import float64 as double
from ._dtypes import int64 as long
from ._ops import *  # noqa: F403
from ._random import Generator, get_rng_state, initial_seed, manual_seed, set_rng_state
from ._shapes import Size
from ._tensor import Tensor, is_tensor
from .autograd import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from .cpu import get_num_threads, set_num_threads

if _typing.TYPE_CHECKING:
    from . import distributed as distributed
    from . import distributions, utils
    from . import onnx as onnx
    from ._batches import batches
    from ._checkpoint import load, save
    from ._fit import fit
    from ._profile import profile
    from ._reports.gradients import gradient_report
    from ._reports.summary import summary

_lazy.defer(
    __name__,
    {
        "_batches": ["batches"],
        "_checkpoint": ["load", "save"],
        "_fit": ["fit"],
        "_profile": ["profile"],
        "_reports.gradients": ["gradient_report"],
        "_reports.summary": ["summary"],
        "distributed": ["distributed"],
        "distributions": ["distributions"],
        "onnx": ["onnx"],
        "utils": ["utils"],
    },
)

__version__: str = _core.VERSION

# The packages for other libraries stay out: `onnx` and `sklearn` would hide those very libraries.
__all__ = [
    "DeviceError",
    "Generator",
    "Size",
    "Tensor",
    "TraceError",
    "TrainStep",
    "autograd",
    "batches",
    "bool",
    "compile",
    "cpu",
    "cuda",
    "device",
    "distributions",
    "double",
    "dtype",
    "enable_grad",
    "fit",
    "float",
    "float32",
    "float64",
    "get_default_dtype",
    "get_num_threads",
    "get_rng_state",
    "gpu",
    "gradient_report",
    "inference_mode",
    "initial_seed",
    "int64",
    "is_grad_enabled",
    "is_tensor",
    "load",
    "long",
    "manual_seed",
    "nn",
    "no_grad",
    "optim",
    "profile",
    "save",
    "set_default_dtype",
    "set_grad_enabled",
    "set_num_threads",
    "set_rng_state",
    "summary",
    "utils",
]
__all__ += _ops.__all__
