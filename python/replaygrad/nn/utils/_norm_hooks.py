"""The older form of weight and spectral normalization: a hook sets the weight before each call."""

from typing import TypeVar

from ..._base.publishing import publish, serializable
from ..._tensors.tensor import Tensor
from ...autograd import no_grad
from .._hooks import RemovableHandle
from .._modules.module import COMPUTED, Module
from .._parameter import Parameter
from . import _norms

_M = TypeVar("_M", bound=Module)


class _WeightHook:
    # What the names of the members that stand for the weight add to its own.
    suffixes: tuple[str, ...]
    name: str

    def weight(self, module: Module, iterates: bool = False) -> Tensor:
        raise NotImplementedError

    def _members(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    def __call__(self, module: Module, args: object) -> None:
        # As a member, unlike a plain attribute, it may change between the calls of one plan.
        module._register(self.name, self.weight(module, module.training), COMPUTED)


@serializable
class WeightNorm(_WeightHook):
    """The hook of `weight_norm`."""

    suffixes = "_g", "_v"

    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, dim

    def weight(self, module: Module, iterates: bool = False) -> Tensor:
        magnitude, direction = self._members(module)
        return _norms.rescaled(magnitude, direction, self.dim)


@serializable
class SpectralNorm(_WeightHook):
    """The hook of `spectral_norm`."""

    suffixes = "_orig", "_u", "_v"

    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def weight(self, module: Module, iterates: bool = False) -> Tensor:
        original, left, right = self._members(module)
        matrix = _norms.as_matrix(original, self.dim)
        if iterates:
            _norms.iterate(matrix.t(), right, left, self.n_power_iterations, self.eps)
        return original / _norms.singular_value(matrix, left, right)


def _parameter(op: str, module: Module, name: str) -> Parameter:
    parameters = dict(module.named_parameters(recurse=False, remove_duplicate=False))
    if name not in parameters:
        raise ValueError(
            f"{op}: {type(module).__name__} has no parameter {name!r}; it has {list(parameters)}. "
            "A weight can be normalized only once"
        )
    return parameters[name]


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Trains a parameter as its magnitude `name_g` and its direction `name_v`. Returns the module.

    Each slice along `dim` has a magnitude, or with None the whole has one. The attribute `name` is
    computed before each call. `parametrizations.weight_norm` is the newer form.
    """
    layer = _norms.plain_module("weight_norm", module)
    weight, hook = _parameter("weight_norm", layer, name).detach(), WeightNorm(name, dim)
    magnitude = _norms.magnitudes(weight, dim)
    delattr(layer, name)
    layer.register_parameter(f"{name}_g", Parameter(magnitude))
    layer.register_parameter(f"{name}_v", Parameter(weight))
    hook(layer, ())
    layer.register_forward_pre_hook(hook)
    return module


def spectral_norm(
    module: _M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _M:
    """Divides a parameter by its largest singular value before each call. Returns the module.

    The parameter becomes `name_orig`. In training, each call refines the singular vectors `name_u`
    and `name_v` by power iteration. `dim` gives the matrix its rows, and is by default that of the
    outputs. `parametrizations.spectral_norm` is the newer form.
    """
    layer = _norms.plain_module("spectral_norm", module)
    weight = _parameter("spectral_norm", layer, name)
    count = _norms.iteration_count(n_power_iterations)
    hook = SpectralNorm(name, count, _norms.output_axis(layer, weight, dim), eps)
    left, right = _norms.random_directions(_norms.as_matrix(weight.detach(), hook.dim), eps)
    delattr(layer, name)
    layer.register_parameter(f"{name}_orig", weight)
    # Until the first call it shares the parameter's memory, so an initialiser may still follow.
    layer._register(name, weight.data, COMPUTED)
    layer.register_buffer(f"{name}_u", left)
    layer.register_buffer(f"{name}_v", right)
    layer.register_forward_pre_hook(hook)
    return module


@no_grad()
def _remove(op: str, kind: type[_WeightHook], module: Module, name: str) -> None:
    layer = _norms.plain_module(f"remove_{op}", module)
    for hook in layer._hooks:
        if isinstance(norm := hook.function, kind) and norm.name == name:
            weight = Parameter(norm.weight(layer))
            for suffix in ("", *norm.suffixes):
                delattr(layer, name + suffix)
            layer.register_parameter(name, weight)
            return RemovableHandle(layer, hook).remove()
    raise ValueError(
        f"remove_{op}: {type(layer).__name__} has no {op} on {name!r}; for that of "
        "nn.utils.parametrizations, use parametrize.remove_parametrizations"
    )


def remove_weight_norm(module: _M, name: str = "weight") -> _M:
    """Makes the weight that `weight_norm` computes a parameter again. Returns the module."""
    _remove("weight_norm", WeightNorm, module, name)
    return module


def remove_spectral_norm(module: _M, name: str = "weight") -> _M:
    """Makes the weight that `spectral_norm` computes a parameter again. Returns the module."""
    _remove("spectral_norm", SpectralNorm, module, name)
    return module


publish("replaygrad.nn.utils", remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm)
