"""The arithmetic of weight and spectral normalization, which both of their forms share."""

from ..._base.foreign.pytorch import refuse_pytorch
from ..._base.shapes import MOST_LAYERS, existing_axis, integer
from ..._tensors import ops
from ..._tensors.tensor import Tensor
from ...autograd import no_grad
from .._modules.conv import ConvTranspose1d, ConvTranspose2d
from .._modules.module import Module
from ..functional import normalize


def plain_module(op: str, module: object) -> Module:
    """Returns a module, or the one that has been compiled."""
    inner = getattr(module, "_compiled_module", module)
    if not isinstance(inner, Module):
        refuse_pytorch(op, module)
        raise TypeError(f"{op} takes a module, not {type(module).__name__}")
    return inner


def magnitudes(weight: Tensor, dim: int | None) -> Tensor:
    """Returns the norm of each slice along `dim`, in a shape that broadcasts. As in PyTorch, -1
    means what None does: one norm of the whole."""
    if dim is None or dim == -1:
        return weight.norm()
    along = existing_axis("weight_norm", dim, weight._shape)
    others = [axis for axis in range(weight.ndim) if axis != along]
    return weight.norm(2, others, keepdim=True) if others else weight.abs()


def rescaled(magnitude: Tensor, direction: Tensor, dim: int | None) -> Tensor:
    """Returns the weight that has this magnitude and this direction."""
    return direction * (magnitude / magnitudes(direction, dim))


def output_axis(module: Module, weight: Tensor, dim: int | None) -> int:
    """Returns the dimension of a weight that gives its matrix the rows."""
    default = int(isinstance(module, ConvTranspose1d | ConvTranspose2d))
    return existing_axis("spectral_norm", default if dim is None else dim, weight._shape)


def iteration_count(n_power_iterations: int) -> int:
    """Checks the number of power iterations. A trace unrolls them."""
    return integer("spectral_norm", "n_power_iterations", n_power_iterations, 1, MOST_LAYERS)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    """Returns a weight with `dim` for its rows, and all else for its columns."""
    return weight.movedim(dim, 0).unsqueeze(-1).flatten(1)


def random_directions(matrix: Tensor, eps: float) -> list[Tensor]:
    """Returns first guesses of the left and the right singular vector."""
    draws = (ops.randn(size, dtype=matrix.dtype, device=matrix.device) for size in matrix._shape)
    return [normalize(draw, 2, 0, eps) for draw in draws]


@no_grad()
def iterate(matrix: Tensor, left: Tensor, right: Tensor, count: int, eps: float) -> None:
    """Takes both vectors toward the first singular ones, in place, and the left one first."""
    for _ in range(count):
        left.copy_(normalize(ops.mv(matrix, right), 2, 0, eps))
        right.copy_(normalize(ops.mv(matrix.t(), left), 2, 0, eps))


def singular_value(matrix: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """Returns the estimate of the largest singular value."""
    # A GAN calls its critic twice before one backward pass, and the second call writes the vectors.
    return ops.dot(left.clone(), ops.mv(matrix, right.clone()))
