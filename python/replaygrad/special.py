"""Special functions of each element, as in `torch.special`. All have gradients."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from ._base.publishing import publish_all
from ._tensors.ops import (
    erf,
    exp2,
    expm1,
    log1p,
    log_softmax,
    logit,
    logsumexp,
    round,
    softmax,
    xlogy,
)
from ._tensors.ops import sigmoid as expit
from ._tensors.ops.bessel import (
    i0e,
    i1,
    i1e,
    modified_bessel_k0,
    modified_bessel_k1,
    scaled_modified_bessel_k0,
    scaled_modified_bessel_k1,
)
from ._tensors.ops.conversion import floating, promoted
from ._tensors.ops.deferred import digamma, erfc, erfinv, i0, lgamma, mvlgamma, polygamma, sinc
from ._tensors.ops.elementwise import where
from ._tensors.ops.fusion import fused
from ._tensors.ops.normal_tails import erfcx, log_ndtr, ndtr, ndtri
from ._tensors.ops.orthogonal import (
    chebyshev_polynomial_t,
    chebyshev_polynomial_u,
    chebyshev_polynomial_v,
    chebyshev_polynomial_w,
    hermite_polynomial_h,
    hermite_polynomial_he,
    laguerre_polynomial_l,
    legendre_polynomial_p,
    shifted_chebyshev_polynomial_t,
    shifted_chebyshev_polynomial_u,
    shifted_chebyshev_polynomial_v,
    shifted_chebyshev_polynomial_w,
)
from ._tensors.ops.unary import sine_ratio

if TYPE_CHECKING:
    from ._tensors.tensor import Tensor, TensorLike

__all__ = [
    "chebyshev_polynomial_t",
    "chebyshev_polynomial_u",
    "chebyshev_polynomial_v",
    "chebyshev_polynomial_w",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "exp2",
    "expit",
    "expm1",
    "gammaln",
    "hermite_polynomial_h",
    "hermite_polynomial_he",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "laguerre_polynomial_l",
    "legendre_polynomial_p",
    "log1p",
    "log_ndtr",
    "log_softmax",
    "logit",
    "logsumexp",
    "modified_bessel_i0",
    "modified_bessel_i1",
    "modified_bessel_k0",
    "modified_bessel_k1",
    "multigammaln",
    "ndtr",
    "ndtri",
    "polygamma",
    "psi",
    "round",
    "scaled_modified_bessel_k0",
    "scaled_modified_bessel_k1",
    "shifted_chebyshev_polynomial_t",
    "shifted_chebyshev_polynomial_u",
    "shifted_chebyshev_polynomial_v",
    "shifted_chebyshev_polynomial_w",
    "sinc",
    "softmax",
    "spherical_bessel_j0",
    "xlog1py",
    "xlogy",
]

gammaln = lgamma
modified_bessel_i0 = i0
modified_bessel_i1 = i1
multigammaln = mvlgamma
psi = digamma


@fused
def entr(input: TensorLike) -> Tensor:
    """Returns `-input * log(input)`, which is 0 at 0, and -inf below."""
    x = floating(input)
    return where(x < 0, -math.inf, -x * where(x <= 0, 1, x).log())


@fused
def xlog1py(input: TensorLike, other: TensorLike) -> Tensor:
    """Returns `input * log1p(other)`, and 0 where `input` is 0."""
    x, y = map(floating, promoted(input, other))
    return x * where(x.eq(0) & ((y <= -1) | y.isinf()), 0, y).log1p()


@fused
def spherical_bessel_j0(x: TensorLike) -> Tensor:
    """Returns `sin(x) / x`, which is 1 at 0, and 0 at the infinities."""
    angle = floating(x)
    return where(angle.isinf(), 0, sine_ratio(where(angle.isinf(), 0, angle)))


publish_all(__name__)
