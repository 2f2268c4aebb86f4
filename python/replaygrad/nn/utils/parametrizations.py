"""Weight and spectral normalization, and orthogonality, as parametrizations."""

from typing import TypeVar

from ..._tensors.tensor import Tensor
from .._modules.module import Module
from ..functional import normalize
from . import _norms
from ._orthogonal import MAPS, Orthogonal
from .parametrize import register_parametrization

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]

_M = TypeVar("_M", bound=Module)
# PyTorch's number, so that a model is normalized even if it is evaluated before any training.
_FIRST_ITERATIONS = 15


class _WeightNorm(Module):
    # What `nn.utils.weight_norm` calls the two originals, whose checkpoints therefore load.
    _former_suffixes = "_g", "_v"

    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return _norms.rescaled(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return _norms.magnitudes(weight, self.dim), weight


def weight_norm(module: _M, name: str = "weight", dim: int | None = 0) -> _M:
    """Trains a parameter as its magnitude and its direction, `original0` and `original1` of
    `module.parametrizations[name]`. Returns the module.

    Each slice along `dim` has a magnitude, or with None the whole has one.
    """
    return register_parametrization(module, name, _WeightNorm(dim), unsafe=True)


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations = _norms.iteration_count(n_power_iterations)
        self.dim, self.eps = dim, eps
        if weight.ndim > 1:
            matrix = _norms.as_matrix(weight.detach(), dim)
            left, right = _norms.random_directions(matrix, eps)
            _norms.iterate(matrix, left, right, _FIRST_ITERATIONS, eps)
            self.register_buffer("_u", left)
            self.register_buffer("_v", right)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return normalize(weight, 2, 0, self.eps)
        matrix = _norms.as_matrix(weight, self.dim)
        if self.training:
            _norms.iterate(matrix, self._u, self._v, self.n_power_iterations, self.eps)
        return weight / _norms.singular_value(matrix, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: _M,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> _M:
    """Divides a parameter by its largest singular value. Returns the module.

    In training, each read of it refines that estimate by power iteration. `dim` gives the matrix
    its rows, and is by default that of the outputs.
    """
    layer = _norms.plain_module("spectral_norm", module)
    weight = getattr(layer, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"spectral_norm: {type(layer).__name__} has no parameter {name!r}")
    norm = _SpectralNorm(weight, n_power_iterations, _norms.output_axis(layer, weight, dim), eps)
    return register_parametrization(module, name, norm)


def orthogonal(
    module: _M,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> _M:
    """Keeps the columns of a parameter (..., m, n) orthonormal, or its rows if it is wide. Returns
    the module.

    The map is "matrix_exp", which is the default for a square weight, "cayley" or "householder".
    `use_trivialization` keeps a square base that the map's result turns, so any map can be assigned
    to.
    """
    layer = _norms.plain_module("orthogonal", module)
    weight = getattr(layer, name, None)
    if not isinstance(weight, Tensor):
        raise ValueError(f"orthogonal: {type(layer).__name__} has no parameter {name!r}")
    if weight.ndim < 2:
        raise ValueError(f"orthogonal takes matrices, but {name!r} has shape {weight._shape}")
    if orthogonal_map is None:
        orthogonal_map = "matrix_exp" if weight._shape[-2] == weight._shape[-1] else "householder"
    if not isinstance(orthogonal_map, str) or orthogonal_map not in MAPS:
        raise ValueError(
            f"orthogonal: orthogonal_map must be one of {', '.join(MAPS)}, not {orthogonal_map!r}"
        )
    parametrization = Orthogonal(weight, orthogonal_map, use_trivialization)
    return register_parametrization(module, name, parametrization, unsafe=True)
