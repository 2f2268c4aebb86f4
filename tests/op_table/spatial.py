"""Pooling, padding, patches and resizing."""

from .row import Row, functional

IMAGES, SEQUENCES = (2, 3, 7, 8), (2, 3, 11)


def row(function, name, shape, **settings):
    return Row(f"{function}-{name}", functional(function, **settings), shape)


def maxima(function, name, shape, **settings):
    """A row for the values, and one for their places."""
    both = functional(function, return_indices=True, **settings)
    places = Row(f"{function}-{name}-indices", lambda lib, x: both(lib, x)[1], shape)
    return row(function, name, shape, **settings), places


def strided(function, **settings):
    pooled = functional(function, **settings)
    return Row(f"{function}-strided", lambda lib, x: pooled(lib, x.permute(0, 3, 2, 1)), IMAGES)


PADDED = {"kernel_size": 3, "stride": 2, "padding": 1}
PATCHES = {"kernel_size": (2, 3), "dilation": (2, 1), "padding": (1, 0), "stride": (1, 2)}
OWN_VALUES = ("reflect", "replicate", "circular")

ROWS = [
    *maxima("max_pool2d", "plain", IMAGES, kernel_size=2),
    *maxima("max_pool2d", "ceil", IMAGES, **PADDED, ceil_mode=True),
    *maxima("max_pool2d", "dilated", (17, 7, 8), kernel_size=(2, 3), stride=1, dilation=(3, 2)),
    *maxima("max_pool1d", "ceil", SEQUENCES, kernel_size=4, stride=3, ceil_mode=True),
    row("max_pool2d", "no-window-of-padding", (1, 5, 5), kernel_size=2, padding=1, ceil_mode=True),
    row("max_pool2d", "past-the-input", (1, 2, 2), kernel_size=3, ceil_mode=True),
    row("max_pool2d", "no-images", (0, 2, 4, 4), kernel_size=2),
    row("max_pool1d", "unbatched", (3, 9), **PADDED, dilation=2),
    strided("max_pool2d", kernel_size=2),
    row("avg_pool2d", "plain", IMAGES, kernel_size=2),
    row("avg_pool2d", "ceil", IMAGES, **PADDED, ceil_mode=True),
    row("avg_pool2d", "inside", IMAGES, **PADDED, ceil_mode=True, count_include_pad=False),
    row("avg_pool2d", "divisor", (3, 5, 6), kernel_size=(2, 3), stride=1, divisor_override=5),
    row("avg_pool2d", "no-images", (0, 2, 4, 4), kernel_size=2),
    row("avg_pool1d", "ceil", SEQUENCES, kernel_size=4, ceil_mode=True),
    row("avg_pool1d", "unbatched", (3, 9), **PADDED, count_include_pad=False),
    strided("avg_pool2d", kernel_size=3),
    row("adaptive_avg_pool2d", "global", IMAGES, output_size=1),
    row("adaptive_avg_pool2d", "even", IMAGES, output_size=(None, 2)),
    row("adaptive_avg_pool2d", "uneven", IMAGES, output_size=(4, 5)),
    row("adaptive_avg_pool2d", "larger", (2, 2, 3), output_size=(5, 6)),
    row("adaptive_avg_pool1d", "global", (3, 5), output_size=1),
    row("adaptive_avg_pool1d", "uneven", SEQUENCES, output_size=4),
    *maxima("adaptive_max_pool2d", "uneven", IMAGES, output_size=(4, 5)),
    *maxima("adaptive_max_pool2d", "global", (3, 4, 5), output_size=1),
    *maxima("adaptive_max_pool1d", "uneven", SEQUENCES, output_size=4),
    row("pad", "zeros", (3, 4), pad=(1, 2)),
    row("pad", "value", (2, 3, 4), pad=(0, 2, 1, 0, 1, 1), value=1 / 3),
    row("pad", "crop", (3, 4), pad=(-1, 2, 1, -3)),
    row("pad", "nothing", (3,), pad=(0, 0)),
    row("pad", "empty", (0, 3), pad=(1, 1, 1, 0)),
    *(row("pad", mode, (2, 2, 3, 4), pad=(3, 1, 0, 2), mode=mode) for mode in OWN_VALUES),
    *(row("pad", f"{mode}-crop", (2, 5), pad=(-1, 3), mode=mode) for mode in OWN_VALUES),
    strided("pad", pad=(1, 1, 2, 0), mode="reflect"),
    row("unfold", "plain", (3, 4, 5), kernel_size=2),
    row("unfold", "oblong", IMAGES, **PATCHES),
    strided("unfold", kernel_size=3, stride=2),
    row("fold", "plain", (12, 12), output_size=(4, 5), kernel_size=2),
    row("fold", "oblong", (2, 12, 21), output_size=(7, 8), **PATCHES),
    row("pixel_shuffle", "plain", (2, 8, 2, 3), upscale_factor=2),
    row("pixel_unshuffle", "plain", (2, 3, 6), downscale_factor=3),
    row("interpolate", "nearest-twice", (2, 3, 2, 3), scale_factor=2),
    row("interpolate", "nearest", IMAGES, size=(10, 3)),
    row("interpolate", "nearest-exact", SEQUENCES, scale_factor=1.7, mode="nearest-exact"),
    row("interpolate", "area", IMAGES, size=3, mode="area"),
    row("interpolate", "linear", SEQUENCES, scale_factor=0.6, mode="linear"),
    row("interpolate", "bilinear", (2, 3, 4, 3), scale_factor=(2, 1.5), mode="bilinear"),
    row("interpolate", "corners", IMAGES, size=(9, 1), mode="bilinear", align_corners=True),
    row(
        "interpolate",
        "recomputed",
        IMAGES,
        scale_factor=1.3,
        mode="bilinear",
        recompute_scale_factor=True,
    ),
    row("interpolate", "bicubic", (1, 2, 4, 5), size=(7, 3), mode="bicubic"),
    row("interpolate", "trilinear", (1, 2, 2, 3, 2), scale_factor=2, mode="trilinear"),
]
