"""Linear algebra, of one large matrix and of many tiny ones. It works in float64, and a matrix has
one thread, so the bound on the ratio leaves it out."""

from .row import rows

# A row pays for making these well conditioned, in both libraries.
_LARGE, _TINY = "(a @ a.mT / n + lib.eye(n // 2))", "(tiny_matrices / 8 + lib.eye(4))"

# Spectra are summed, since in float32 the libraries differ on the vectors of close values.
ROWS = [
    *rows(
        f"""
        lib.linalg.solve({_LARGE}, b)
        lib.linalg.solve({_TINY}, tiny_matrices)
        lib.linalg.solve_ex({_LARGE}, bias).result
        lib.linalg.solve_triangular({_LARGE}, b, upper=True)
        b.triangular_solve({_LARGE}).solution
        lib.linalg.inv({_LARGE})
        lib.linalg.inv_ex({_TINY}).inverse
        {_TINY}.inverse()
        lib.linalg.det({_TINY})
        {_TINY}.det()
        lib.linalg.slogdet({_LARGE}).logabsdet
        {_TINY}.slogdet().logabsdet
        {_LARGE}.logdet()
        lib.linalg.cholesky({_LARGE})
        lib.linalg.cholesky_ex(tiny_matrices @ tiny_matrices.mT + lib.eye(4)).L
        b.cholesky_solve({_LARGE}.tril())
        {_LARGE}.tril().cholesky_inverse()
        lib.linalg.qr(points)
        lib.linalg.householder_product(points / n, channel_p)
        lib.linalg.eigh({_LARGE}).eigenvalues.log().sum()
        lib.linalg.eigvalsh(tiny_matrices + tiny_matrices.mT).exp().sum(-1)
        lib.linalg.svd(points, False).S.sum(-1)
        lib.linalg.svdvals({_TINY}).sum(-1)
        {_TINY}.svd().S.sum(-1)
        lib.linalg.pinv(points)
        {_TINY}.pinverse()
        lib.linalg.lstsq(points, b).solution
        lib.linalg.cond({_TINY})
        lib.linalg.matrix_exp(a / n)
        tiny_matrices.matrix_exp()
        """,
        exempt=True,
    ),
    *rows("lib.linalg.matrix_rank(points)", backward=False, exempt=True),
]
