"""Reductions, scans, orderings and products."""

from .row import Row, each, rows

# The reduced axis lies last or first in memory, and is long or short.
_ALONG = "x.{}(1)", "x.{}(0)", "tall.{}(1)", "tall.{}(0)", "wide.{}(0)"
_IN_EVERY_REGIME = "sum amax argmax max logsumexp softmax log_softmax cumsum var"

ROWS = [
    *(row for form in _ALONG for row in each(form, _IN_EVERY_REGIME)),
    *each("x.{}()", "sum mean amax argmax max min median nansum nanmean std norm count_nonzero"),
    *each("x.{}(1)", "mean amin argmin min median nansum nanmean std count_nonzero argsort"),
    *each("x64.{}(1)", "sum amax argmax softmax cumsum"),
    *each("i.{}(1)", "sum amax argmax cumsum"),
    *each("i.{}(0)", "sum amax"),
    *each("mask.{}()", "sum any all"),
    *each("mask.{}(0)", "sum any all"),
    *each("mask.{}(1)", "sum any all cumsum"),
    *each("factors.{}(0)", "prod cumprod"),
    *each("factors.{}(1)", "prod cumprod"),
    *each("lib.{}(x, 1)", "var_mean std_mean"),
    *rows("""
        x.T.sum()
        x.T.sum(1)
        x.T.argmax()
        x[:, ::2].sum(1)
        x[:, 1:].sum(0)
        row.expand(n, n).sum(0)
        pairs.sum(1)
        pairs.softmax(1)
        flat.softmax(0)
        images.sum((0, 2, 3))
        images.mean((2, 3))
        images.amax((0, 2))
        images.softmax(1)
        images.argmax(1)
        x.any(1)
        factors.prod()
        tall.prod(1)
        flat.cumsum(0)
        x_.cumsum_(1)
        x.diff()
        x.diff(dim=0)
        x.norm(dim=0)
        x.norm(1, 1)
        p.norm(3, 1)
        x.dist(y)
        lib.linalg.norm(x, 1)
        lib.linalg.vector_norm(x, dim=1)
        x.sort(dim=1, stable=True)
        x.sort(dim=0, stable=True)
        tall.sort(dim=1, stable=True)
        j.sort(dim=1, stable=True)
        x.topk(5)
        x.topk(5, 0)
        flat.topk(100)
        x.topk(n // 2).values
        j.unique()
        j.unique(return_inverse=True, return_counts=True)
        j.flatten().bincount()
        lib.searchsorted(edges, x)
        lib.bucketize(x, edges)
        a @ b
        a @ b.T
        a.T.mm(b)
        a.double() @ b.double()
        whole @ whole
        tall.T @ tall
        tall @ few_rows.T[:, :8]
        row @ x
        x.mv(row)
        flat.dot(other_flat)
        row.outer(row_p)
        matrices.bmm(matrices)
        tiny_matrices @ tiny_matrices
        matrices @ forms[0]
        bias.addmm(a, b)
        a_.addmm_(b, b, beta=0.5, alpha=2)
        matrices.baddbmm(matrices, matrices, beta=0.5, alpha=2)
        lib.einsum("bij,bkj->bik", matrices, matrices)
        lib.einsum("ij,ij->i", x, y)
        lib.einsum("ik,jk,j->i", points, other_points, bias)
        lib.cdist(points, other_points)
        lib.cdist(points, other_points, 1)
    """),
    Row("lib.matmul_batch([(a, b), (x, row)])", peer_code="[a @ b, x @ row]"),
]
