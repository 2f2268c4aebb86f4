"""Order statistics, running extremes, histograms and the calculus of samples."""

from math import inf, nan

from .row import Row, call, flattened, labels, positive, within

GAPS = [[1.0, nan, 3, 2, 7], [4, 2, 9, 0, 5]]
VOTES = [[1, 2, 2, 1, 0], [3, 0, 3, 3, 0]]
INTERPOLATIONS = ("lower", "higher", "nearest", "midpoint")


def parts(name, *args, **kwargs):
    return flattened(call(name, *args, **kwargs))


def interpolations(lib, x):
    return [x.quantile(0.4, interpolation=kind) for kind in INTERPOLATIONS]


def histogram(lib, x, weight):
    return lib.histogram(x.detach(), 3, weight=weight.detach(), density=True)


def slopes(lib, y, x):
    return lib.gradient(y, spacing=[x.cumsum(0)], dim=[1], edge_order=2)


ROWS = [
    Row("quantile", call("quantile", 0.3, 0, keepdim=True), (5, 2)),
    Row("quantile-vector", call("quantile", 1), (2, 5, 2), [0.1, 0.6]),
    Row("quantile-interpolations", flattened(interpolations), (2, 4)),
    Row("quantile-nan", lambda lib, x: x.detach().quantile(0.3, 1), GAPS),
    Row("nanquantile", call("nanquantile", 0.4, 1), GAPS),
    Row("nanmedian", parts("nanmedian", 1), GAPS),
    Row("nanmedian-all", call("nanmedian"), [1.0, nan, 3, 2]),
    Row("kthvalue", parts("kthvalue", 2, 0, True), (4, 2)),
    Row("mode", parts("mode"), VOTES),
    Row("msort", call("msort"), (4, 2)),
    Row("aminmax", lambda lib, x: parts("aminmax", dim=1)(lib, x.detach()), (2, 3)),
    Row("cummax", parts("cummax", 0), (5, 2)),
    Row("cummin", parts("cummin", -1), VOTES),
    Row("logcumsumexp", call("logcumsumexp", 1), (2, 5)),
    Row("renorm", call("renorm", 2, 0, 1.5), [[1.0, 2, -3], [0.1, 0.2, 0.5]]),
    *(Row(f"matrix_norm-{p}", within("linalg", "matrix_norm", p), (2, 2, 3)) for p in (1, -inf)),
    Row("histc", lambda lib, x: x.detach().histc(4, -1, 1), (19,)),
    Row("histogram", flattened(histogram), (9,), positive(9)),
    *(Row(op, call(op), (2, 4), (4,)) for op in ("trapezoid", "trapz")),
    Row("cumulative_trapezoid", call("cumulative_trapezoid", dx=0.5, dim=0), (4, 2)),
    Row("gradient", parts("gradient", spacing=0.5), (2, 4)),
    Row("gradient-coordinates", flattened(slopes), (2, 4), positive(4)),
    Row("isin", call("isin"), labels(6, 2, 4), labels(6, 3)),
    Row("diff-ends", lambda lib, x, a: x.diff(2, prepend=a, append=a), (2, 3), (2, 1)),
    Row(
        "searchsorted-sorter",
        lambda lib, a, b: lib.searchsorted(a, b, side="right", sorter=a.argsort()),
        *(labels(5, 6), labels(5, 2, 3)),
    ),
]
