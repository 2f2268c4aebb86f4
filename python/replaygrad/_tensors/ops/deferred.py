"""The ops that load on first use. The package shows each of `NAMES`, and `methods.py` makes methods
of them."""

from typing import TYPE_CHECKING

from ..._base import lazy
from .keywords import exported

# ruff: noqa: F403
if TYPE_CHECKING:
    from .aliases import *
    from .assembling import *
    from .bessel import *
    from .calculus import *
    from .contraction import *
    from .counting import *
    from .exponents import *
    from .gamma import *
    from .histograms import *
    from .integers import *
    from .listing import *
    from .matrix_functions import *
    from .multilinear import *
    from .normal_tails import *
    from .pairwise import *
    from .placing import *
    from .ranks import *
    from .rejection import *
    from .scans import *
    from .segments import *
    from .shaping import *
    from .statistics import *
    from .striding import *
    from .unary import *

_FAMILIES = {
    "aliases": """
        absolute arccos arcsin arctan2 fix ger greater greater_equal less less_equal negative
        not_equal row_stack sgn swapdims true_divide""",
    "assembling": "block_diag cartesian_prod diagflat dstack fliplr flipud rot90 scalar_tensor",
    "bessel": "i0",
    "calculus": "cumulative_trapezoid gradient trapezoid trapz",
    "contraction": "einsum",
    "counting": "bincount unique",
    "exponents": "frexp ldexp nextafter",
    "gamma": "digamma erfinv lgamma mvlgamma polygamma",
    "histograms": "histc histogram",
    "integers": "bitwise_left_shift bitwise_right_shift gcd lcm",
    "listing": """
        argwhere combinations isin nonzero_static tril_indices triu_indices unique_consecutive
        unravel_index""",
    "matrix_functions": """
        cholesky_inverse cholesky_solve det inverse logdet matrix_exp pinverse singular_norm
        slogdet svd triangular_solve""",
    "multilinear": "addbmm addmv addr cross inner kron matrix_power tensordot vander vdot",
    "normal_tails": "erfc",
    "pairwise": "copysign float_power fmax fmin heaviside hypot logaddexp2 rsub",
    "placing": """
        diagonal_scatter index_put index_put_ masked_scatter put select_scatter slice_scatter
        take""",
    "ranks": "kthvalue mode msort nanmedian nanquantile quantile",
    "rejection": "poisson",
    "scans": "cummax cummin logcumsumexp",
    "segments": "index_reduce scatter_reduce",
    "shaping": """
        adjoint atleast_1d atleast_2d atleast_3d broadcast_shapes dsplit hsplit narrow_copy
        split_with_sizes sum_to_size tensor_split vsplit""",
    "statistics": "aminmax corrcoef cov renorm",
    "striding": "as_strided stride",
    "unary": "acosh arccosh arcsinh asinh deg2rad isneginf isposinf positive rad2deg signbit sinc",
}
# Three are only methods, and one serves `norm`.
_UNSHOWN = ("index_put_", "stride", "sum_to_size", "singular_norm")
NAMES = [name for name in " ".join(_FAMILIES.values()).split() if name not in _UNSHOWN]

lazy.defer(__name__, {family: names.split() for family, names in _FAMILIES.items()}, exported)
