"""Composed reductions, scans, norms, and ops that order elements."""

from math import inf, nan

from .row import Row, call, labels, mask

CUBE = (3, 4, 5)
TIES = [[1.0, 2, 2, 1, 2], [3, 3, 3, 0, 0]]
ALONG = "prod var std logsumexp cumsum cumprod any all nansum nanmean count_nonzero argsort"
ORDERS = (1, 2, 3, 0.5, -1, inf, -inf)


def joined(name, *args, **kwargs):
    """The pair that an op returns, as one tensor."""

    def function(lib, x):
        first, second = getattr(lib, name)(x, *args, **kwargs)
        return lib.stack([first, second.to(first.dtype)])

    return function


def linalg(name, *args, **kwargs):
    return lambda lib, x: getattr(lib.linalg, name)(x, *args, **kwargs)


def cdist(p):
    """PyTorch's has no second derivative, so its side takes the norms of the differences."""

    def function(lib, a, b):
        if lib.__name__ == "torch":
            return (a.unsqueeze(-2) - b.unsqueeze(-3)).norm(p, -1)
        return lib.cdist(a, b, p)

    return function


ROWS = [
    *(
        row
        for op in ALONG.split()
        for row in (
            Row(f"{op}-last", call(op, -1), (2, 7)),
            Row(f"{op}-permuted", lambda lib, x, op=op: getattr(x.mT, op)(axis=1), CUBE),
        )
    ),
    *(
        Row(f"{op}-{k}", call(op, 0), shape)
        for op in ("prod", "logsumexp", "cumsum", "cumprod", "any", "all", "argsort")
        for k, shape in {"0d": (), "one": (1, 3), "no-columns": (3, 0)}.items()
    ),
    *(
        Row(f"{op}-of-nothing", lambda lib, x, op=op: getattr(x.detach(), op)(0), (0, 3))
        for op in ("prod", "logsumexp", "cumsum", "cumprod", "any", "all")
    ),
    *(Row(f"{op}-all", call(op), (3, 4)) for op in ("prod", "var", "std", "max", "min", "median")),
    *(Row(f"{op}-bool", call(op, 1), mask(9, 2)) for op in ("any", "all", "prod", "cumsum")),
    *(Row(f"{op}-int", call(op, 1), labels(4, 2, 5)) for op in ("prod", "cumprod", "logsumexp")),
    *(Row(f"{op}-zeros", call(op, 1), [[2.0, 0, 3], [0, 4, 0]]) for op in ("prod", "cumprod")),
    *(Row(f"{op}-nan", call(op), [1.0, nan, 2]) for op in ("nansum", "nanmean")),
    Row("prod-keepdim", call("prod", 1, keepdim=True), CUBE),
    Row("sum-numpy-names", call("sum", axis=(0, 2), keepdims=True), CUBE),
    Row("var-biased", call("var", (0, 2), unbiased=False, keepdim=True), CUBE),
    Row("var-flag", call("var", False), CUBE),
    Row("var-far-from-zero", lambda lib, x: (x + 4096).var(), [1.0, 2, 3, 6]),
    Row("std-correction", call("std", 1, correction=2), CUBE),
    *(Row(op, joined(op, 1), CUBE) for op in ("var_mean", "std_mean")),
    Row("logsumexp-dims", call("logsumexp", (0, 2), True), CUBE),
    Row("logsumexp-large", call("logsumexp", 0), [100.0, 99, -inf]),
    Row("logsumexp-infinite", lambda lib, x: x.detach().logsumexp(1), [[-inf, -inf], [inf, 1]]),
    Row("diff", call("diff", 2, 1), CUBE),
    *(Row(f"norm-{p}", call("norm", p, -1), (3, 5)) for p in ORDERS),
    Row("norm-0", lambda lib, x: x.detach().norm(0), [0.0, 2, 3]),
    Row("norm-all", call("norm"), CUBE),
    Row("norm-0d", call("norm"), ()),
    Row("norm-dims", call("norm", dim=(0, 2), keepdim=True), CUBE),
    *(Row(f"matrix-norm-{p}", linalg("norm", p), (3, 5)) for p in (None, "fro", 1, -1, inf)),
    Row("linalg-norm-rows", linalg("norm", 3, dim=1, keepdim=True), CUBE),
    Row("vector_norm", linalg("vector_norm", 1), CUBE),
    Row("dist", call("dist"), (3, 4), (4,)),
    *(Row(f"cdist-{p}", cdist(p), (2, 3, 4), (5, 4)) for p in (0.5, 1, 2, 3, inf)),
    Row("cdist-0", lambda lib, a: lib.cdist(a, a.flip(1), 0).detach(), TIES),
    Row("norm-ties", call("norm", inf, 1), TIES, smooth=False),
    *(
        Row(f"{op}-columns", joined(op, (0, 2), keepdim=True), CUBE)
        for op in ("var_mean", "std_mean")
    ),
    Row("var_mean-mean", lambda lib, x: lib.var_mean(x, 0)[1], CUBE),
    Row(
        "searchsorted-mixed",
        lambda lib, a, b: lib.searchsorted(a.cumsum(0), b),
        labels(3, 6),
        (2, 5),
    ),
    *(
        row
        for op in ("max", "min", "sort", "median")
        for row in (
            Row(f"{op}-middle", joined(op, 1), CUBE),
            Row(f"{op}-flag", joined(op, -1, True), CUBE),
            Row(f"{op}-0d", joined(op, 0), ()),
            Row(f"{op}-no-rows", joined(op, 1), (0, 3)),
            Row(f"{op}-nan", lambda lib, x, op=op: joined(op, 0)(lib, x.detach()), [1, nan, 2]),
            Row(f"{op}-fields", lambda lib, x, op=op: getattr(x.T, op)(dim=0).values, (3, 4)),
        )
    ),
    *(Row(f"{op}-ties", joined(op, 1), TIES, smooth=False) for op in ("max", "min")),
    *(Row(f"{op}-all-ties", call(op), TIES, smooth=False) for op in ("max", "min", "median")),
    *(Row(f"{op}-pair", call(op), (3, 4), (4,)) for op in ("max", "min")),
    Row("max-bool", lambda lib, m: m.max(1).indices, mask(5, 3)),
    Row("sort-ties", joined("sort", descending=True, stable=True), TIES, smooth=False),
    *(Row(f"topk-{k}", joined("topk", k), CUBE) for k in (0, 2, 5)),
    Row("topk-smallest", joined("topk", 2, 0, largest=False), CUBE),
    *(
        Row(
            f"searchsorted-{right}",
            lambda lib, a, b, right=right: lib.searchsorted(a.cumsum(1), b, right=right),
            labels(3, 2, 6),
            labels(9, 2, 11),
        )
        for right in (False, True)
    ),
    Row("bucketize", call("bucketize"), (3, 4), [-1.0, 0, 0.5]),
]
