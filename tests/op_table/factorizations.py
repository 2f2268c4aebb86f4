"""Linear algebra, on matrices that are well conditioned and whose values lie well apart.

The signs of eigenvectors and singular vectors are arbitrary, so rows multiply them in pairs.
"""

import numpy as np

from .row import Row, call, flattened, within


def regular(*shape):
    """Near diag(1, 2, ...) with its first two rows swapped, so that elimination must pivot."""

    def draw(rng):
        matrices = dominant(*shape)(rng)
        return matrices[..., [1, 0, *range(2, shape[-2])], :]

    return draw


def dominant(*shape):
    diagonal = np.eye(*shape[-2:]) * np.arange(1, shape[-1] + 1)
    return lambda rng: diagonal + rng.uniform(-0.2, 0.2, shape)


def linalg(name, *args, **kwargs):
    return within("linalg", name, *args, **kwargs)


def symmetric(function):
    return lambda lib, x: function(lib, (x + x.mT) / 2)


def eigenpairs(lib, x):
    values, vectors = lib.linalg.eigh(x, "U")
    return values, vectors * vectors[..., :1, :]


def singular(full):
    def triplets(lib, x):
        U, S, Vh = lib.linalg.svd(x, full)
        U, Vh = U[..., : S.shape[-1]], Vh[..., : S.shape[-1], :]
        return S, U * U, U @ Vh, Vh * Vh

    return flattened(triplets)


def older_svd(lib, x):
    parts = x.svd()
    return (parts.U * parts.S.sqrt()) @ parts.V.mT


def low_rank(lib, a, b):
    return lib.linalg.pinv(a @ b, rtol=1e-4)


def fitted(driver):
    return flattened(lambda lib, a, b: lib.linalg.lstsq(a, b, driver=driver)[:2])


def normal(form):
    def make(lib, loc, x):
        matrix = x.tril() if form == "scale_tril" else (x + x.mT) / 2
        return lib.distributions.MultivariateNormal(loc, **{form: matrix})

    return make


def density(form):
    return lambda lib, loc, x, value: normal(form)(lib, loc, x).log_prob(value)


def divergence(lib, a, x, b, y):
    p, q = normal("scale_tril")(lib, a, x), normal("covariance_matrix")(lib, b, y)
    return lib.distributions.kl_divergence(p, q)


ROWS = [
    Row("solve", linalg("solve"), regular(2, 3, 3), (2, 3, 2)),
    Row("solve-vectors", linalg("solve"), regular(2, 3, 3), (2, 3)),
    Row("solve-broadcast", linalg("solve"), regular(2, 1, 3, 3), (4, 3, 2)),
    Row("solve-right", linalg("solve", left=False), regular(3, 3), (2, 3)),
    Row("solve_ex", flattened(linalg("solve_ex")), regular(2, 3, 3), (3,)),
    Row("triangular", linalg("solve_triangular", upper=True), dominant(3, 3), (2, 3, 2)),
    Row(
        "triangular-unit",
        linalg("solve_triangular", upper=False, left=False, unitriangular=True),
        *(dominant(2, 3, 3), (2, 3)),
    ),
    Row("inv", linalg("inv"), regular(2, 3, 3)),
    Row("inv_ex", lambda lib, x: lib.linalg.inv_ex(x).inverse, regular(2, 2)),
    Row("det", call("det"), regular(2, 3, 3)),
    Row("slogdet", flattened(linalg("slogdet")), regular(2, 3, 3)),
    Row("logdet", call("logdet"), dominant(3, 3)),
    Row("cholesky", symmetric(linalg("cholesky")), dominant(2, 3, 3)),
    Row("cholesky_ex", symmetric(flattened(linalg("cholesky_ex", upper=True))), dominant(3, 3)),
    Row("cholesky_solve", lambda lib, b, x: b.cholesky_solve(x.tril()), (2, 3, 2), dominant(3, 3)),
    Row("cholesky_inverse", lambda lib, x: x.triu().cholesky_inverse(True), dominant(3, 3)),
    Row("qr-tall", flattened(linalg("qr")), regular(2, 4, 3)),
    Row("qr-wide", flattened(linalg("qr", "complete")), regular(2, 4)),
    Row("householder_product", linalg("householder_product"), dominant(2, 4, 3), (2, 2)),
    Row("eigh", symmetric(flattened(eigenpairs)), dominant(2, 3, 3)),
    Row("eigvalsh", symmetric(linalg("eigvalsh")), dominant(3, 3)),
    Row("svd-tall", singular(True), regular(2, 4, 3)),
    Row("svd-wide", singular(False), regular(2, 4)),
    Row("svd-older", older_svd, regular(3, 3)),
    Row("svdvals", linalg("svdvals"), regular(2, 3, 2)),
    Row("pinv", linalg("pinv"), regular(2, 2, 3)),
    Row("pinv-low-rank", low_rank, regular(4, 2), dominant(2, 3)),
    Row("pinv-hermitian", symmetric(linalg("pinv", hermitian=True)), regular(3, 3)),
    Row("lstsq", fitted("gelsd"), regular(2, 4, 2), (2, 4, 3)),
    Row("lstsq-wide", lambda lib, a, b: lib.linalg.lstsq(a, b).solution, regular(2, 3), (2,)),
    Row("matrix_rank", linalg("matrix_rank", atol=1.5), regular(2, 3, 4)),
    Row("matrix_exp", lambda lib, x: (x / 2).matrix_exp(), regular(2, 3, 3)),
    Row("matrix_power", call("matrix_power", -2), regular(3, 3)),
    Row("cond", linalg("cond"), regular(2, 3, 3)),
    # PyTorch's has no gradient.
    Row("cond-fro", lambda lib, x: lib.linalg.cond(x.detach(), "fro"), regular(2, 3, 3)),
    Row("matrix_norm-2", linalg("matrix_norm", 2), regular(2, 3, 2)),
    Row("norm--2", linalg("norm", -2, (1, 0), True), regular(3, 2)),
    Row("norm-nuc", call("norm", "nuc", (0, 2)), (2, 2, 4)),
    Row("normal-covariance", density("covariance_matrix"), (2, 3), dominant(3, 3), (4, 1, 3)),
    Row("normal-precision", density("precision_matrix"), (3,), dominant(2, 3, 3), (3,)),
    Row("normal-entropy", lambda *xs: normal("scale_tril")(*xs).entropy(), (2, 3), dominant(3, 3)),
    Row("normal-kl", divergence, (3,), dominant(2, 3, 3), (2, 3), dominant(3, 3)),
]
