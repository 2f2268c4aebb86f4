"""Tells apart the kinds of code and of object that a trace meets."""

import functools
import io
import os
import sys
from collections.abc import Iterator
from types import FrameType, ModuleType, SimpleNamespace
from typing import Any

from .. import _core
from .._tensors.stand_ins import StandIn

# Libraries that keep their data and their caches behind compiled code, where no hook reaches. A
# trace reads whole what is handed to them, and leaves their own state alone.
_COMPILED_PACKAGES = frozenset(
    (
        *("replaygrad", "numpy", "scipy", "pandas", "polars", "pyarrow", "xarray", "h5py"),
        *("sklearn", "torch", "jax", "jaxlib", "PIL", "cv2", "matplotlib", "mpi4py", "numba"),
    )
)
# The parts of PyTorch that are plain Python over its ops, and are followed as the user's code is.
_FOLLOWED_PARTS = (
    *("torch.nn.modules", "torch.nn.utils", "torch.nn.parallel", "torch.distributions"),
    *("torch.optim", "torch.amp.grad_scaler", "torch.cpu.amp.grad_scaler"),
    *("torch.utils.data.dataset", "torch.ao.nn", "torch.ao.quantization.stubs"),
    "torch._functorch.functional_call",
)
# Libraries that only report. They run in the trace alone.
REPORTING_PACKAGES = frozenset(
    ("logging", "warnings", "tqdm", "rich", "loguru", "tensorboard", "tensorboardX", "wandb")
)
# The standard containers that are written in Python. They are followed when the user's code calls
# them, which makes their guards exact.
_CONTAINER_MODULES = frozenset(("collections", "collections.abc", "_collections_abc", "os"))


@functools.lru_cache(maxsize=4096)
def is_library(module: str) -> bool:
    """Whether a module's code is not followed, and its state is taken to stay as it is."""
    package = module.partition(".")[0]
    if module.startswith(_FOLLOWED_PARTS):
        return False
    if package not in sys.stdlib_module_names:
        is_generated = package.startswith("namedtuple_")
        return is_generated or package in _COMPILED_PACKAGES or package in REPORTING_PACKAGES
    # The user's own `trace.py` or `code/` hides the standard module of that name.
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file.endswith(".py") or file.startswith(os.path.dirname(functools.__file__))


def module_of(namespace: dict[str, Any]) -> str:
    """Returns the name of the module that has these globals."""
    name = namespace.get("__name__")
    return name if type(name) is str else ""


def is_container_code(module: str, name: str) -> bool:
    """Whether a function or a class of this qualified name belongs to a standard container."""
    return module in _CONTAINER_MODULES and (module != "os" or name.startswith(("_Env", "getenv")))


def is_installed(file: str) -> bool:
    """Whether a file belongs to an installed package, to which an error had better not point."""
    return "site-packages" in file or "dist-packages" in file


def is_users(frame: FrameType) -> bool:
    """Whether a frame runs code that is followed."""
    return not is_library(module_of(frame.f_globals))


def is_users_class(cls: type) -> bool:
    """Whether a class was defined by code that is followed."""
    module = cls.__dict__.get("__module__", "builtins")
    # Before Python 3.12, `make_dataclass` gives its class to the module that builds it.
    is_made = module == "types" and "__dataclass_fields__" in cls.__dict__
    return type(module) is str and (is_made or not is_library(module))


def is_namespace(cls: type) -> bool:
    """Whether it is a standard class whose instances only hold their attributes."""
    return cls is SimpleNamespace or (cls.__module__, cls.__name__) == ("argparse", "Namespace")


def asker(frame: FrameType) -> FrameType:
    """Returns the frame on whose behalf one runs, which for a hook is the user's."""
    while "__follows__" in frame.f_globals and frame.f_back:
        frame = frame.f_back
    return frame


def runs_in(frame: FrameType, package: str) -> bool:
    """Whether a frame runs the code of a module in that package.

    A stand-in passes the user's `isinstance` tests for the type that it stands for. It must not
    pass the library's, after which the library would read its elements.
    """
    return module_of(frame.f_globals).startswith(f"{package}.")


def is_library_module(value: object) -> bool:
    """Whether it is a module whose code is not followed."""
    return issubclass(type(value), ModuleType) and is_library(module_of(vars(value)))


def dict_of(value: object) -> dict[str, Any] | None:
    """Returns the dict of an instance's attributes, without running any code of its class."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return None
    return found if isinstance(found, dict) else None


def is_opaque_iterator(value: object) -> bool:
    """Whether it is an iterator whose position no guard can read."""
    kind = type(value)
    is_iterator = issubclass(kind, Iterator) and not issubclass(kind, io.IOBase)
    return is_iterator and not is_users_class(kind)


def is_of_trace(value: object) -> bool:
    """Whether it holds a stand-in, which means nothing once the trace has ended."""
    kind = type(value)
    if kind is tuple:
        return any(map(is_of_trace, value))  # type: ignore[call-overload]
    return issubclass(kind, StandIn) or (issubclass(kind, _core.TensorBase) and value._is_traced)  # type: ignore[attr-defined]
