"""PyTorch's paths below its packages, such as `nn.modules.conv` and `optim.adam`.

They follow PyTorch's files and not ours. So each is made on demand, and gives all the public names
of the package that it lies in.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

from . import nn, optim
from ._base import tracing

_LAYER_FILES = (
    *("activation", "batchnorm", "channelshuffle", "container", "conv", "distance", "dropout"),
    *("flatten", "fold", "instancenorm", "linear", "loss", "module", "normalization", "padding"),
    *("pixelshuffle", "pooling", "rnn", "sparse", "transformer", "upsampling"),
)
# Each path, and the package whose names it gives, if it gives any.
_PATHS = {
    **dict.fromkeys(("nn.parameter", "nn.modules"), "nn"),
    **{f"nn.modules.{file}": "nn" for file in _LAYER_FILES},
    **{f"optim.{name.lower()}": "optim" for name in optim.__all__ if name[0].isupper()},
    **dict.fromkeys(("nn.parallel", "utils.tensorboard", "utils.data._utils"), None),
    **dict.fromkeys(("nn.modules.utils", "nn.utils.stateless"), None),
    **dict.fromkeys(("nn.utils.clip_grad", "nn.utils.convert_parameters"), "nn.utils"),
    "nn.parallel.data_parallel": None,
    "utils.data._utils.collate": "utils.data",
}
# The further names of a path, and where each is.
_EXTRAS = {
    "nn.modules.batchnorm": {"_BatchNorm": "nn._modules.normalization._BatchNorm"},
    # The class of attention's `out_proj`, which scripts list for `safe_globals`.
    "nn.modules.linear": {"NonDynamicallyQuantizableLinear": "nn.Linear"},
    "nn.modules.loss": {name: f"nn._modules.loss.{name}" for name in ("_Loss", "_WeightedLoss")},
    "nn.modules.utils": {
        name: f"nn._tuples.{name}" for name in ("_single", "_pair", "_triple", "_quadruple")
    },
    "nn.parallel": {
        "DataParallel": "nn._parallel.DataParallel",
        "DistributedDataParallel": "nn._parallel.DistributedDataParallel",
    },
    "nn.parallel.data_parallel": {"DataParallel": "nn._parallel.DataParallel"},
    "nn.utils.stateless": {"functional_call": "func.functional_call"},
    "optim.optimizer": {"required": "optim._optimizer.required"},
    "utils.tensorboard": {"SummaryWriter": "utils._tensorboard.SummaryWriter"},
}


def _imported(path: str) -> ModuleType:
    return tracing.unfollowed(lambda: importlib.import_module(f"{__package__}.{path}"))


def _path_of(name: str) -> str:
    """Returns a module's name within the package, or nothing for one outside it."""
    package, _, path = name.partition(".")
    return path if package == __package__ else ""


def _give_names(module: ModuleType, homes: dict[str, str]) -> None:
    """Lets a module find the paths below it, and these names, on first use."""
    path, earlier = _path_of(module.__name__), vars(module).get("__getattr__")

    def resolve(name: str) -> object:
        if f"{path}.{name}" in _PATHS:
            return _imported(f"{path}.{name}")
        if name in homes:
            home, _, own_name = homes[name].rpartition(".")
            return getattr(_imported(home), own_name)
        if earlier is not None:
            return earlier(name)
        message = f"module {module.__name__!r} has no attribute {name!r}"
        raise AttributeError(message, name=name, obj=module)

    vars(module)["__getattr__"] = resolve


class _Submodules:
    """An import hook that makes the module of each path."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if _path_of(name) not in _PATHS:
            return None
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = _path_of(module.__name__)
        package = _PATHS[path]
        names = _imported(package).__all__ if package else ()
        homes = {name: f"{package}.{name}" for name in names} | _EXTRAS.get(path, {})
        vars(module)["__all__"] = [name for name in homes if name[0] != "_"]
        _give_names(module, homes)


def install() -> None:
    """Adds the hook after all others, and makes the paths attributes of `nn` and `optim`."""
    sys.meta_path.append(_Submodules())
    for package in nn, nn.utils, optim:
        _give_names(package, {})
