"""Train small neural networks fast, with PyTorch's API: trace a step once, then replay it."""

import typing as _typing

from . import _core, _old_names, _submodules, autograd, cpu, gpu, nn, optim
from ._base import lazy as _lazy
from ._base.devices import device
from ._base.dtypes import (
    bfloat16,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
    uint16,
    uint32,
    uint64,
)
from ._base.dtypes import bool_ as bool
from ._base.dtypes import float16 as half
from ._base.dtypes import float32 as float
from ._base.dtypes import float64 as double
from ._base.dtypes import int16 as short
from ._base.dtypes import int32 as int  # noqa: F401
from ._base.dtypes import int64 as long
from ._base.precision import (
    get_float32_matmul_precision,
    is_autocast_enabled,
    set_float32_matmul_precision,
)
from ._base.publishing import publish_all as _publish_all
from ._base.shapes import Size
from ._compile.compiled import compile
from ._core import DeviceError, TraceError
from ._tensors import ops as _ops
from ._tensors.generators import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
from ._tensors.ops import *  # noqa: F403
from ._tensors.ops import deferred as _deferred_ops
from ._tensors.tensor import Tensor, is_tensor
from ._training.step import TrainStep
from .autograd import enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from .cpu import get_num_threads, set_num_threads

if _typing.TYPE_CHECKING:
    from . import accelerator, amp, backends, cuda, distributions, func, linalg, special, utils
    from . import distributed as distributed
    from . import onnx as onnx
    from . import random as random
    from . import serialization as serialization
    from . import signal as signal
    from . import version as version
    from ._base.determinism import (
        are_deterministic_algorithms_enabled,
        is_deterministic_algorithms_warn_only_enabled,
        use_deterministic_algorithms,
    )
    from ._base.formats import channels_last, contiguous_format, preserve_format, strided
    from ._base.promotion import is_complex, promote_types
    from ._checkpoint import load, save
    from ._tensors.defaults import (
        get_default_device,
        get_num_interop_threads,
        set_default_device,
        set_default_tensor_type,
    )
    from ._tensors.printing import set_printoptions
    from ._training.fit import fit
    from ._training.profile import profile
    from ._training.reports.gradients import gradient_report
    from ._training.reports.summary import summary
    from .amp import autocast
    from .func import vmap
    from .nn.functional import (
        celu,
        conv1d,
        conv2d,
        conv_transpose1d,
        conv_transpose2d,
        cosine_similarity,
        hardshrink,
        pairwise_distance,
        pdist,
        pixel_shuffle,
        pixel_unshuffle,
        prelu,
        relu_,
        rms_norm,
        selu,
        threshold,
    )
    from .utils.data._batches import batches

_lazy.defer(
    __name__,
    {
        "_base.determinism": [
            "are_deterministic_algorithms_enabled",
            "is_deterministic_algorithms_warn_only_enabled",
            "use_deterministic_algorithms",
        ],
        "_base.formats": ["channels_last", "contiguous_format", "preserve_format", "strided"],
        "_base.promotion": ["is_complex", "promote_types"],
        "_checkpoint": ["load", "save"],
        "_tensors.defaults": [
            "get_default_device",
            "get_num_interop_threads",
            "set_default_device",
            "set_default_tensor_type",
        ],
        "_tensors.printing": ["set_printoptions"],
        "_training.fit": ["fit"],
        "_training.profile": ["profile"],
        "_training.reports.gradients": ["gradient_report"],
        "_training.reports.summary": ["summary"],
        "accelerator": ["accelerator"],
        "amp": ["amp", "autocast"],
        "backends": ["backends"],
        "cuda": ["cuda"],
        "distributed": ["distributed"],
        "distributions": ["distributions"],
        "func": ["func", "vmap"],
        "linalg": ["linalg"],
        "nn.functional": [
            "celu",
            "conv1d",
            "conv2d",
            "conv_transpose1d",
            "conv_transpose2d",
            "cosine_similarity",
            "hardshrink",
            "pairwise_distance",
            "pdist",
            "pixel_shuffle",
            "pixel_unshuffle",
            "prelu",
            "relu_",
            "rms_norm",
            "selu",
            "threshold",
        ],
        "onnx": ["onnx"],
        "random": ["random"],
        "serialization": ["serialization"],
        "signal": ["signal"],
        "special": ["special"],
        "utils": ["utils"],
        "utils.data._batches": ["batches"],
        "version": ["version"],
    },
)

if _typing.TYPE_CHECKING:
    from ._tensors.ops.deferred import *  # noqa: F403

_lazy.defer(__name__, {"_tensors.ops.deferred": _deferred_ops.NAMES})
_old_names.install()
_submodules.install()

__version__: str = _core.VERSION

# The packages for other libraries stay out: `onnx` and `sklearn` would hide those very libraries.
# So would `int`, `random` and `signal` hide Python's own.
__all__ = [
    "DeviceError",
    "Generator",
    "Size",
    "Tensor",
    "TraceError",
    "TrainStep",
    "accelerator",
    "amp",
    "are_deterministic_algorithms_enabled",
    "autocast",
    "autograd",
    "backends",
    "batches",
    "bfloat16",
    "bool",
    "channels_last",
    "compile",
    "contiguous_format",
    "cpu",
    "cuda",
    "default_generator",
    "device",
    "distributions",
    "double",
    "dtype",
    "enable_grad",
    "fit",
    "float",
    "float16",
    "float32",
    "float64",
    "func",
    "get_default_device",
    "get_default_dtype",
    "get_float32_matmul_precision",
    "get_num_interop_threads",
    "get_num_threads",
    "get_rng_state",
    "gpu",
    "gradient_report",
    "half",
    "inference_mode",
    "initial_seed",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_autocast_enabled",
    "is_complex",
    "is_deterministic_algorithms_warn_only_enabled",
    "is_grad_enabled",
    "is_tensor",
    "linalg",
    "load",
    "long",
    "manual_seed",
    "nn",
    "no_grad",
    "optim",
    "preserve_format",
    "profile",
    "promote_types",
    "save",
    "seed",
    "set_default_device",
    "set_default_dtype",
    "set_default_tensor_type",
    "set_float32_matmul_precision",
    "set_grad_enabled",
    "set_num_threads",
    "set_printoptions",
    "set_rng_state",
    "short",
    "special",
    "strided",
    "summary",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use_deterministic_algorithms",
    "utils",
    "vmap",
]
# PyTorch has these of `nn.functional` here too.
__all__ += [
    "celu",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "cosine_similarity",
    "hardshrink",
    "pairwise_distance",
    "pdist",
    "pixel_shuffle",
    "pixel_unshuffle",
    "prelu",
    "relu_",
    "rms_norm",
    "selu",
    "threshold",
]
__all__ += _ops.__all__
__all__ += _deferred_ops.NAMES

_publish_all(__name__)
