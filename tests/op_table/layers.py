"""Products, convolutions and losses."""

import numpy as np

from .row import Row, call, functional, labels, positive

PRODUCTS = {
    "matrices": ((5, 7), (7, 19)),
    "vectors": ((7,), (7,)),
    "vector-matrix": ((7,), (7, 3)),
    "matrix-vector": ((3, 7), (7,)),
    "batch-matrix": ((2, 3, 4), (4, 5)),
    "matrix-batch": ((3, 4), (2, 4, 5)),
    "vector-batch": ((4,), (2, 4, 5)),
    "broadcast": ((2, 1, 3, 4), (3, 4, 2)),
    "no-rows": ((0, 3), (3, 2)),
    "no-terms": ((2, 0), (0, 3)),
}
REDUCTIONS = ("mean", "sum", "none")


def conv(name, image, weight, **settings):
    return Row(f"conv2d-{name}", functional("conv2d", **settings), image, weight, weight[:1])


def conv1d(name, sequence, weight, **settings):
    return Row(f"conv1d-{name}", functional("conv1d", **settings), sequence, weight, weight[:1])


def transposed(name, input, weight, **settings):
    op, bias = f"conv_transpose{len(weight) - 2}d", (weight[1] * settings.get("groups", 1),)
    return Row(f"{op}-{name}", functional(op, **settings), input, weight, bias)


def entropy(name, logits, target, **settings):
    return [
        Row(
            f"cross_entropy-{name}-{reduction}",
            functional("cross_entropy", reduction=reduction, **settings),
            logits,
            target,
        )
        for reduction in REDUCTIONS
    ]


def small_network(lib, x, filters, weight, target):
    F = lib.nn.functional
    hidden = F.conv2d(x, filters, padding=1).relu().flatten(1)
    return F.cross_entropy(F.linear(hidden, weight / 8), target)


ROWS = [
    *(Row(f"matmul-{k}", call("matmul"), *shapes) for k, shapes in PRODUCTS.items()),
    Row("matmul-transposed", lambda lib, a, b: a.T @ b.T, (4, 3), (5, 4)),
    Row("matmul-sliced", lambda lib, a, b: a[::2, 1:] @ b[:, ::2], (5, 4), (3, 6)),
    Row("matmul-gram", lambda lib, a: a @ a.mT, (2, 3, 4)),
    Row("linear", functional("linear"), (5, 7), (3, 7), (3,)),
    Row("linear-no-bias", functional("linear"), (2, 3, 4), (17, 4)),
    Row("linear-vector", functional("linear"), (4,), (3, 4), (3,)),
    Row("linear-no-rows", functional("linear"), (0, 4), (3, 4), (3,)),
    conv("plain", (2, 3, 6, 6), (4, 3, 3, 3)),
    conv("padded", (2, 1, 5, 5), (17, 1, 3, 3), padding=1),
    conv("padding-past-filter", (1, 2, 3, 3), (3, 2, 2, 2), padding=3),
    conv("unreached-edge", (1, 1, 32, 32), (2, 1, 5, 5), stride=2),
    conv("oblong", (2, 3, 9, 12), (5, 3, 2, 4), stride=(3, 2), padding=(0, 2)),
    conv("stride-past-filter", (1, 2, 7, 7), (3, 2, 1, 1), stride=3),
    conv("same", (1, 2, 5, 6), (3, 2, 3, 5), padding="same"),
    conv("same-even", (1, 2, 5, 6), (3, 2, 2, 4), padding="same"),
    conv("same-dilated", (1, 2, 7, 6), (3, 2, 3, 2), padding="same", dilation=(2, 3)),
    conv("valid", (1, 2, 4, 4), (3, 2, 4, 4), padding="valid"),
    conv("dilated", (2, 2, 9, 8), (3, 2, 3, 2), dilation=(2, 3), stride=2, padding=1),
    conv("groups", (2, 4, 5, 5), (6, 2, 3, 3), groups=2),
    conv("depthwise", (2, 3, 5, 5), (6, 1, 3, 3), groups=3, padding=1),
    conv("unbatched", (2, 5, 5), (3, 2, 3, 3)),
    conv("no-images", (0, 2, 5, 5), (3, 2, 3, 3)),
    conv("width-equals-channels", (2, 3, 5, 3), (4, 3, 2, 2)),
    conv1d("plain", (2, 3, 9), (4, 3, 3)),
    conv1d("strided", (2, 4, 11), (6, 2, 3), stride=2, padding=2, dilation=2, groups=2),
    conv1d("same-unbatched", (2, 6), (3, 2, 4), padding="same"),
    conv1d("no-rows", (0, 2, 5), (3, 2, 3)),
    transposed("plain", (2, 3, 4, 5), (3, 2, 3, 3)),
    transposed("doubling", (2, 3, 3, 3), (3, 17, 4, 4), stride=2, padding=1),
    transposed("one-pixel", (2, 5, 1, 1), (5, 3, 4, 4)),
    transposed(
        "oblong", (1, 2, 3, 4), (2, 3, 2, 3), stride=(3, 2), padding=(0, 2), output_padding=(2, 1)
    ),
    transposed("dilated", (1, 4, 3, 3), (4, 3, 2, 2), dilation=3, output_padding=2, groups=2),
    transposed("unbatched", (2, 3, 3), (2, 3, 2, 2), stride=2),
    transposed("no-images", (0, 2, 3, 3), (2, 3, 2, 2)),
    transposed("strided", (2, 3, 5), (3, 2, 3), stride=2, padding=1, output_padding=1),
    transposed("unbatched", (4, 5), (4, 1, 3), groups=4, dilation=2),
    Row("bilinear", functional("bilinear"), (2, 3, 4), (2, 3, 5), (6, 4, 5), (6,)),
    Row(
        "conv2d-permuted",
        lambda lib, x, w: lib.nn.functional.conv2d(x.permute(0, 3, 1, 2), w.mT),
        (2, 5, 6, 3),
        (4, 3, 2, 3),
    ),
    *(Row(f"mse-{r}", functional("mse_loss", reduction=r), (5, 2), (5, 2)) for r in REDUCTIONS),
    Row("mse-0d", functional("mse_loss"), (), ()),
    *entropy("indices", (6, 19), labels(19, 6)),
    *entropy("one-hot", (4, 3), np.eye(3)[[0, 2, 1, 2]]),
    *entropy("soft", (4, 3), positive(4, 3)),
    *entropy("ignored", (4, 3), [0, -100, 2, -100]),
    *entropy("ignored-class", (4, 3), [0, 1, 2, 1], ignore_index=1),
    *entropy("unbatched", (5,), labels(5)),
    *entropy("one-class", (3, 1), labels(1, 3)),
    *entropy("images", (2, 3, 4, 5), labels(3, 2, 4, 5)),
    *entropy("soft-sequences", (2, 3, 4), positive(2, 3, 4)),
    Row("cross_entropy-large", functional("cross_entropy"), [[500.0, -500], [0, 1]], [1, 0]),
    Row("cross_entropy-masked", functional("cross_entropy"), [[1, -np.inf, 0]], [2]),
    Row("network", small_network, (3, 2, 4, 4), (3, 2, 3, 3), (4, 48), labels(4, 3)),
]
