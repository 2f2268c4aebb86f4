"""Packed sequences, bags, grids, and the rarer layers and losses."""

import itertools
import warnings

import numpy as np

from .row import Row, functional, labels, positive

SIGNS = np.array([[1, -1, 1, 1], [-1, -1, 1, -1], [1, 1, -1, -1]])
IMAGES = (2, 2, 3, 4)


def recurrent(name, is_sorted=False, **settings):
    """A module with fixed weights over a packed batch: its padded output and its last state."""

    def function(lib, x, lengths):
        rnn = lib.nn.utils.rnn
        module = getattr(lib.nn, name)(2, 3, dtype=x.dtype, device=x.device, **settings)
        for i, weight in enumerate(module.requires_grad_(False).parameters()):
            weight.copy_(lib.tensor(np.cos(np.arange(weight.numel()) ** 2 + i) / 2).view_as(weight))
        output, state = module(rnn.pack_padded_sequence(x, lengths, enforce_sorted=is_sorted))
        parts = rnn.pad_packed_sequence(output, total_length=5)[0], *state
        return lib.cat([part.flatten() for part in parts])

    def lengths(rng):
        drawn = rng.integers(1, 5, 3)
        return -np.sort(-drawn) if is_sorted else drawn

    return Row("-".join(["packed-network", name, *settings]), function, (4, 3, 2), lengths)


def packed_data(lib, x):
    return lib.nn.utils.rnn.pack_padded_sequence(x, [2, 4, 1], True, False).data


def padded(**settings):
    return lambda lib, *parts: lib.nn.utils.rnn.pad_sequence(parts, **settings).clone()


def unpacked(lib, *parts):
    rnn = lib.nn.utils.rnn
    return lib.cat(rnn.unpack_sequence(rnn.pack_sequence(parts, enforce_sorted=False)))


def unpooled(dims, *windows):
    def function(lib, x):
        F = lib.nn.functional
        values, indices = getattr(F, f"max_pool{dims}d")(x, *windows, return_indices=True)
        return getattr(F, f"max_unpool{dims}d")(values, indices, *windows, output_size=x.shape)

    return function


def in_place(name, *settings):
    return Row(name, lambda lib, x: getattr(lib.nn.functional, name)(x * 1, *settings), (3, 4))


def upsampled(lib, x):
    with warnings.catch_warnings(action="ignore"):
        return lib.nn.functional.upsample(x, scale_factor=2, mode="bilinear", align_corners=True)


def triplets(lib, *tensors):
    return lib.nn.functional.triplet_margin_with_distance_loss(
        *tensors, distance_function=lambda a, b: (a - b).square().sum(1), swap=True, margin=2.0
    )


def weighted_bags(**settings):
    def function(lib, indices, weight, scales, *offsets):
        return lib.nn.functional.embedding_bag(
            indices, weight, *offsets, mode="sum", per_sample_weights=scales, **settings
        )

    return function


def ctc(**settings):
    def function(lib, x, *rest):
        return lib.nn.functional.ctc_loss(x.log_softmax(-1), *rest, **settings)

    return function


def weighted_margins(lib, x, target, weight):
    return lib.nn.functional.multi_margin_loss(x, target, 2, 0.5, weight.detach(), reduction="none")


def grid(rng):
    return rng.uniform(-2.5, 2.5, (2, 3, 5, 2))


def offsets(rng):
    """One bag is empty."""
    return np.array([0, *[rng.integers(1, 4)] * 2, 6])


BAGS, RAGGED = (labels(5, 3, 4), (5, 3)), (labels(5, 8), (5, 3), offsets)
MODES = "sum", "mean", "max"
TARGETS = np.array([[1, 1, 2], [3, 0, 0], [0, 0, 0]])

# PyTorch has no second derivative of these. So the table has their values, and
# `test_more_layers.py` and `parity/test_more_layer_parity.py` have their gradients.
ONCE_DIFFERENTIABLE = [
    *(Row(f"bags-{m}", functional("embedding_bag", mode=m), *BAGS) for m in MODES),
    *(
        Row(f"bags-padding-{m}", functional("embedding_bag", mode=m, padding_idx=1), *BAGS)
        for m in MODES
    ),
    *(Row(f"bags-ragged-{m}", functional("embedding_bag", mode=m), *RAGGED) for m in MODES),
    *(
        Row(
            f"bags-ragged-padding-{m}", functional("embedding_bag", mode=m, padding_idx=-2), *RAGGED
        )
        for m in MODES
    ),
    Row("bags-one", functional("embedding_bag"), *RAGGED[:2], [0]),
    Row(
        "bags-last",
        functional("embedding_bag", include_last_offset=True),
        *RAGGED[:2],
        [0, 3, 8, 8],
    ),
    Row("bags-weighted", weighted_bags(), *BAGS, (3, 4)),
    Row("bags-weighted-ragged", weighted_bags(padding_idx=2), *RAGGED[:2], (8,), offsets),
    *(
        Row(
            f"grid_sample-{mode}-{padding}-{corners}",
            functional("grid_sample", mode=mode, padding_mode=padding, align_corners=corners),
            IMAGES,
            grid,
        )
        for (mode, padding), corners in zip(
            itertools.product(
                ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
            ),
            (False, True, False, True, False, True, False, False, True),
            strict=True,
        )
    ),
    Row("ctc", ctc(), (5, 3, 4), TARGETS, [5, 3, 4], [3, 1, 0]),
    Row("ctc-joined", ctc(blank=3, reduction="none"), (4, 2, 4), labels(3, 3), [4, 2], [2, 1]),
    Row("ctc-impossible", ctc(zero_infinity=True), (3, 3, 4), TARGETS, [3, 3, 2], [3, 1, 0]),
    Row("ctc-unbatched", ctc(reduction="none"), (4, 3), [1, 2], 4, 2),
    Row("multi_margin", functional("multi_margin_loss"), (3, 4), labels(4, 3)),
    Row("multi_margin-weighted", weighted_margins, (3, 4), labels(4, 3), positive(4), smooth=False),
    Row(
        "multilabel_margin",
        functional("multilabel_margin_loss", reduction="none"),
        (3, 4),
        [[3, 0, -1, 1], [-1, 2, 0, 0], [1, 1, 2, -1]],
    ),
    *(Row(f"pdist-{p}", functional("pdist", p=p), (5, 3)) for p in (1, 2)),
]


def value_of(row):
    return Row(
        row.name,
        lambda lib, *tensors: row.function(lib, *(x.detach() for x in tensors)),
        *row.inputs,
    )


ROWS = [
    *map(value_of, ONCE_DIFFERENTIABLE),
    recurrent("RNN", True),
    recurrent("GRU", bidirectional=True),
    recurrent("LSTM", num_layers=2, bidirectional=True),
    Row("pack_padded_sequence", packed_data, (3, 5, 2)),
    Row("pad_sequence", padded(padding_value=-1.0), (2, 3), (4, 3)),
    Row("pad_sequence-left", padded(batch_first=True, padding_side="left"), (2,), (4,), (1,)),
    Row("unpack_sequence", unpacked, (2, 3), (4, 3), (1, 3)),
    *(
        Row(
            f"affine_grid-{corners}",
            functional("affine_grid", size=IMAGES, align_corners=corners),
            (2, 2, 3),
        )
        for corners in (False, True)
    ),
    Row("max_unpool1d", unpooled(1, 2), (2, 2, 7)),
    Row("max_unpool2d", unpooled(2, (2, 3), (2, 3), 1), (2, 2, 4, 6)),
    Row("lp_pool1d", functional("lp_pool1d", norm_type=2, kernel_size=3, stride=2), (2, 2, 7)),
    Row(
        "lp_pool2d",
        functional("lp_pool2d", norm_type=1.5, kernel_size=2, ceil_mode=True),
        positive(*IMAGES),
    ),
    Row("local_response_norm", functional("local_response_norm", size=2, alpha=0.5), (2, 4, 3)),
    Row(
        "local_response_norm-wide",
        functional("local_response_norm", size=7, alpha=2.0, k=2.0),
        IMAGES,
    ),
    Row("channel_shuffle", functional("channel_shuffle", groups=2), (2, 6, 2, 2)),
    Row("alpha_dropout-eval", functional("alpha_dropout"), (3, 4)),
    Row("feature_alpha_dropout-eval", functional("feature_alpha_dropout"), IMAGES),
    Row("rrelu-eval", functional("rrelu", lower=0.1, upper=0.5), (3, 4)),
    *map(in_place, ("relu_", "selu_", "hardtanh_", "rrelu_")),
    *(in_place(name, 0.5) for name in ("elu_", "celu_", "leaky_relu_")),
    in_place("threshold_", 0.1, 2.0),
    Row("upsample", upsampled, IMAGES),
    Row("hinge_embedding", functional("hinge_embedding_loss", margin=0.5), (3, 4), SIGNS),
    Row(
        "soft_margin",
        lambda lib, x, y: lib.nn.functional.soft_margin_loss(x, y.to(x.dtype)),
        (3, 4),
        SIGNS,
    ),
    Row(
        "multilabel_soft_margin",
        functional("multilabel_soft_margin_loss"),
        (3, 4),
        labels(2, 3, 4),
        positive(4),
    ),
    Row("triplet_with_distance", triplets, (5, 3), (5, 3), (5, 3)),
]
