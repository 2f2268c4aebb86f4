"""The parametrization of matrices that have orthonormal columns or rows."""

from ..._base.precision import exactly
from ..._tensors import ops
from ..._tensors.ops.matrices import hosted, identities
from ..._tensors.ops.solving import solve
from ..._tensors.ops.spectra import householder_product, matrix_exp, qr
from ..._tensors.tensor import Tensor
from .._modules.module import Module

MAPS = ("matrix_exp", "cayley", "householder")


def _signs(x: Tensor) -> Tensor:
    return ops.ones_like(x).where(x >= 0, -1)


@hosted
def _reflections(tall: Tensor) -> Tensor:
    """Returns the vectors of Householder's QR below the diagonal, and the signs of R on it."""
    work = tall.clone()
    for j in range(work._shape[-1]):
        rest = work[..., j:, j:]
        head, tail = rest[..., :1, :1], rest[..., 1:, :1]
        sign, length = _signs(head), rest[..., :1].norm(2, -2, True)
        vector = ops.cat(
            [ops.ones_like(head), tail / (head + sign * length).where(length > 0, 1)], -2
        )
        rest -= vector @ (vector.mT @ rest * (2 / (vector.mT @ vector)))
        head.copy_(-sign)
        tail.copy_(vector[..., 1:, :])
    return work


class Orthogonal(Module):
    """Maps the lower triangle of a tall matrix to orthonormal columns. A wide one is transposed.

    With a trivialization, the result is turned by the buffer `base`, so that any matrix can be
    assigned while the original starts at the map's simplest point.
    """

    def __init__(self, weight: Tensor, orthogonal_map: str, use_trivialization: bool) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight._shape, orthogonal_map
        self._has_base = bool(use_trivialization)
        if use_trivialization:
            self.register_buffer("base", None)

    def _tall(self, matrix: Tensor) -> Tensor:
        """It is its own inverse."""
        return matrix.mT if self.shape[-2] < self.shape[-1] else matrix

    def forward(self, X: Tensor) -> Tensor:
        tall = self._tall(X)
        below, (*batch, n, k) = tall.tril(-1), tall._shape
        if self.orthogonal_map == "householder":
            Q = householder_product(below, 2 / (1 + below.square().sum(-2)))
            Q = Q * tall.detach().diagonal(0, -2, -1).trunc().unsqueeze(-2)
        else:
            square = ops.cat([below, below.new_zeros(*batch, n, n - k)], -1)
            skew, identity = square - square.mT, identities(square)
            if self.orthogonal_map == "cayley":
                Q = solve(identity - skew / 2, (identity + skew / 2)[..., :k])
            else:
                Q = matrix_exp(skew)[..., :k]
        return self._tall(exactly(ops.matmul, self.base, Q) if self._has_base else Q)

    def right_inverse(self, Q: Tensor) -> Tensor:
        if Q._shape != self.shape:
            raise ValueError(f"orthogonal: the weight has shape {self.shape}, not {Q._shape}")
        tall = self._tall(Q.detach())
        if not self._has_base:
            if self.orthogonal_map != "householder":
                raise NotImplementedError(
                    f"orthogonal: the map {self.orthogonal_map} cannot be assigned to; pass "
                    "use_trivialization=True"
                )
            return self._tall(_reflections(tall))
        (base, R), k = qr(tall, "complete"), tall._shape[-1]
        base[..., :k] *= _signs(R.diagonal(0, -2, -1)).unsqueeze(-2)
        self.base = base
        return ops.zeros_like(Q) - ops.eye(*self.shape[-2:], dtype=Q.dtype, device=Q.device)
