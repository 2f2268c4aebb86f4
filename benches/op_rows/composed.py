"""The ops that load on first use."""

from .row import rows

_OF_ONE = "asinh deg2rad erfc fliplr flipud i0 msort nanmedian rad2deg rot90 sinc adjoint"
_OF_TWO = "copysign float_power fmax fmin hypot logaddexp2 rsub"
_ALONG = "cummax cummin logcumsumexp"

_WITH_BACKWARD = [
    *(f"lib.{name}(x)" for name in _OF_ONE.split()),
    *(f"lib.{name}(p, y)" for name in _OF_TWO.split()),
    *(f"x.{name}(1)" for name in _ALONG.split()),
    *(f"lib.atleast_{rank}d(flat)" for rank in (1, 2, 3)),
    *(f"x.scatter_reduce(1, places // 2, y, '{op}')" for op in ("mean", "amax", "prod")),
    """
    (p + 1).acosh()
    p.lgamma()
    p.digamma()
    p.polygamma(1)
    lib.polygamma(2, p)
    (p + 1).mvlgamma(2)
    p.erfinv()
    x.ldexp(y)
    x.quantile(0.3, 1)
    x.nanquantile(0.3, 1)
    x.kthvalue(3)
    x.renorm(2, 0, 1.0)
    lib.trapezoid(x)
    lib.cumulative_trapezoid(x)
    lib.gradient(x)
    a.cov()
    a.corrcoef()
    lib.tensordot(a, b, 1)
    a.inner(b)
    flat.vdot(other_flat)
    points[:8].kron(other_points)
    tall[:, :3].cross(tall[:, 3:6], 1)
    lib.linalg.cross(tall[:, :3], tall[:, 3:6])
    a.matrix_power(3)
    lib.linalg.matrix_power(a, 3)
    lib.linalg.matmul(a, b)
    lib.linalg.multi_dot([a, b, bias])
    lib.linalg.vecdot(x, y)
    lib.linalg.matrix_norm(x, 1)
    lib.linalg.diagonal(x)
    lib.linalg.vander(tall, N=3)
    row.addmv(x, row_p)
    x.addr(row, row_p)
    channels.addbmm(matrices, matrices)
    x.index_reduce(0, labels, y, 'amax')
    x.take(flat_places)
    x.put(flat_places, flat[: len(flat_places)], True)
    x.index_put((order,), y)
    x_.index_put_((labels,), y, True)
    x.masked_scatter(mask, y)
    x.select_scatter(row, 1, 0)
    x.slice_scatter(y[1:], 0, 1)
    x.diagonal_scatter(row)
    x.narrow_copy(1, 1, n // 2)
    x.sum_to_size(1, n)
    x.H
    x.mH
    x.tensor_split(3)
    x.split_with_sizes([1, n - 1])
    x.hsplit(2)
    x.vsplit(2)
    images.dsplit(2)
    lib.dstack([x, y])
    lib.block_diag(a, b)
    row.diagflat()
    lib.cartesian_prod(row, row_p)
    lib.combinations(row)
    """,
]
_FORWARD_ONLY = """
    x.signbit()
    x.isposinf()
    x.isneginf()
    x.heaviside(y)
    x.frexp()[0]
    x.nextafter(y)
    i.gcd(j)
    i.lcm(j)
    i.bitwise_left_shift(j % 8)
    i.bitwise_right_shift(j % 8)
    i.bitwise_left_shift(3)
    i.bitwise_right_shift(3)
    x.aminmax(dim=1)
    i.mode()[0]
    x.histc(64, -4, 4)
    x.histogram(edges)
    lib.isin(i, labels)
    mask.argwhere()
    mask.nonzero_static(size=n)
    i.unique_consecutive()
    lib.unravel_index(flat_places, (n, n))
    lib.tril_indices(n, n)
    lib.triu_indices(n, n)
    lib.vander(flat, 3)
"""

ROWS = [*rows("\n".join(_WITH_BACKWARD)), *rows(_FORWARD_ONLY, backward=False)]

IN_PLACE = """
    absolute_ acos_ acosh_ addbmm_ addmv_ addr_ arccos_ arccosh_ arcsin_ arcsinh_ arctan2_ arctan_
    arctanh_ asin_ asinh_ atan2_ atan_ atanh_ baddbmm_ bitwise_left_shift_ bitwise_not_
    bitwise_right_shift_ copysign_ cosh_ cumprod_ deg2rad_ divide_ eq_ erfc_ exp2_ fix_ fmod_ frac_
    gcd_ ge_ greater_ greater_equal_ gt_ heaviside_ hypot_ i0_ index_reduce_ lcm_ ldexp_ le_ less_
    less_equal_ log10_ log2_ logical_xor_ logit_ lt_ masked_scatter_ multiply_ ne_ negative_
    nextafter_ not_equal_ put_ rad2deg_ renorm_ scatter_reduce_ sgn_ sinc_ sinh_ subtract_ tan_
    true_divide_ xlogy_ __ilshift__ __irshift__
    digamma_ erfinv_ lgamma_ mvlgamma_ polygamma_"""
