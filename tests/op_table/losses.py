"""Losses, with each of their options. The plain cross-entropy and squared error are in `layers`."""

import warnings

import numpy as np

from .row import Row, labels, positive

CLASS_WEIGHTS = [0.5, 2.0, 1.25]


def probabilities(*shape):
    return lambda rng: rng.uniform(0.05, 0.95, shape)


def loss(name, case, *inputs, reductions=("mean", "sum", "none"), smooth=True, **settings):
    """One row for each reduction. A setting that is a list becomes a tensor with no gradient."""

    def row(reduction):
        def function(lib, input, *others):
            options = {
                key: input.new_tensor(x) if isinstance(x, list) else x
                for key, x in settings.items()
            }
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "reduction: 'mean' divides")
                call = getattr(lib.nn.functional, name)
                return call(input, *others, reduction=reduction, **options)

        return Row(f"{name}-{case}-{reduction}", function, *inputs, smooth=smooth)

    return [row(reduction) for reduction in reductions]


def once(name, case, *inputs, **settings):
    return loss(name, case, *inputs, reductions=["mean"], **settings)


def fixed_target(name, case, input, target, **settings):
    """For targets at the ends of their range, where the gradient by them is not finite."""

    def function(lib, x):
        return getattr(lib.nn.functional, name)(x, x.new_tensor(target), **settings)

    return Row(f"{name}-{case}", function, input)


def binary(case, *inputs):
    """PyTorch's second derivative of this loss is off by an epsilon, so it runs the definition."""

    def function(lib, x, y):
        if lib.__name__ == "torch":
            return -(y * x.log() + (1 - y) * (1 - x).log())
        return lib.nn.functional.binary_cross_entropy(x, y, reduction="none")

    return Row(f"binary_cross_entropy-{case}", function, *inputs)


def transposed(name, first, second):
    def function(lib, a, b):
        return getattr(lib.nn.functional, name)(a.T[::2], b, reduction="sum")

    return Row(f"{name}-strided", function, first, second)


def classes(name, **settings):
    case = "-".join(settings) or "plain"
    return [
        *loss(name, case, (5, 3), [0, 2, -100, 1, 2], **settings),
        *once(name, f"{case}-images", (2, 3, 2, 4), labels(3, 2, 2, 4), ignore_index=1, **settings),
        *once(name, f"{case}-unbatched", (3,), labels(3), **settings),
        *loss(name, f"{case}-empty", (0, 3), labels(3, 0), reductions=["sum"], **settings),
    ]


def elementwise(name, kind=lambda *shape: shape, target=lambda *shape: shape):
    return [
        *loss(name, "plain", kind(4, 3), target(4, 3)),
        *once(name, "0d", kind(), target()),
        *loss(name, "empty", kind(0, 3), target(0, 3), reductions=["sum"]),
        transposed(name, kind(3, 4), target(2, 3)),
    ]


LOGITS = "binary_cross_entropy_with_logits"
SMOOTHED = {"label_smoothing": 0.2}
WEIGHTED = {"weight": CLASS_WEIGHTS}
TERM_WEIGHTS = {"weight": [CLASS_WEIGHTS, CLASS_WEIGHTS[::-1]]}
SIGNS = [1, -1, -1, 1]
TRUTHS = [[0, 1, 0.25], [1, 0, 0.5]]

ROWS = [
    *classes("nll_loss"),
    *classes("nll_loss", **WEIGHTED),
    *classes("cross_entropy", **WEIGHTED),
    *classes("cross_entropy", **SMOOTHED),
    *classes("cross_entropy", **WEIGHTED, **SMOOTHED),
    *loss("cross_entropy", "soft", (4, 3, 2), positive(4, 3, 2), **WEIGHTED, **SMOOTHED),
    *once("cross_entropy", "one-hot-smoothed", (4, 3), np.eye(3)[[0, 2, 1, 2]], **SMOOTHED),
    *once("cross_entropy", "weighted-masked", [[1, -np.inf, 0]], [2], **WEIGHTED),
    *once("nll_loss", "ignored-impossible", [[-np.inf, 0], [-1, -2]], [-100, 1]),
    transposed("nll_loss", (3, 4), labels(3, 2)),
    *elementwise("l1_loss"),
    *elementwise("huber_loss"),
    *elementwise("smooth_l1_loss"),
    *elementwise(LOGITS, target=probabilities),
    *elementwise("kl_div", target=probabilities),
    *loss("mse_loss", "weighted", (2, 3), (2, 3), **TERM_WEIGHTS),
    *loss("l1_loss", "weighted", (2, 3), (2, 3), **TERM_WEIGHTS),
    *loss("huber_loss", "weighted", (2, 3), (2, 3), delta=0.5, **TERM_WEIGHTS),
    *once("smooth_l1_loss", "wide", (4, 3), (4, 3), beta=2.5),
    *once("smooth_l1_loss", "sharp", (4, 3), (4, 3), beta=0.0),
    *(
        binary(f"{shape}", probabilities(*shape), probabilities(*shape))
        for shape in [(2, 3), (), (0, 2)]
    ),
    *loss(
        LOGITS, "weighted", (2, 3), probabilities(2, 3), pos_weight=CLASS_WEIGHTS, **TERM_WEIGHTS
    ),
    fixed_target(LOGITS, "extreme", [[0.0, 0, 0], [-200, 200, 40]], TRUTHS),
    *loss("kl_div", "batch", (4, 3), probabilities(4, 3), reductions=["batchmean"]),
    *loss("kl_div", "logs", (4, 3), (4, 3), reductions=["batchmean", "none"], log_target=True),
    fixed_target("kl_div", "impossible", (2, 3), TRUTHS, reduction="batchmean"),
    *loss("gaussian_nll_loss", "plain", (4, 3), (4, 3), positive(4, 3)),
    *once("gaussian_nll_loss", "row-variance", (3, 3), (3, 3), positive(3), full=True),
    *once("gaussian_nll_loss", "column-variance", (4, 3), (4, 3), positive(4, 1)),
    *once("gaussian_nll_loss", "number", (4, 3), (4, 3), var=0.3),
    *once("gaussian_nll_loss", "floor", (3,), (3,), [0.0, 0.1, 2], eps=0.5, smooth=False),
    *elementwise("poisson_nll_loss", target=positive),
    *once("poisson_nll_loss", "rates", positive(4, 3), positive(4, 3), log_input=False, full=True),
    *loss("margin_ranking_loss", "plain", (4,), (4,), SIGNS, margin=0.5),
    *loss("cosine_embedding_loss", "plain", (4, 3), (4, 3), SIGNS, margin=-0.5),
    *once("cosine_embedding_loss", "unbatched", (3,), (3,), 1),
    *loss("triplet_margin_loss", "plain", (4, 3), (4, 3), (4, 3)),
    *once("triplet_margin_loss", "swapped", (4, 3), (4, 3), (4, 3), p=3, swap=True, margin=0.5),
]
