"""`make_grid` against a plain loop, and the files of `save_image`."""

import io
import sys

import numpy as np
import pytest

import replaygrad as rg
from replaygrad.utils import make_grid, save_image


def pixels(*shape):
    return np.random.default_rng(sum(shape)).uniform(-1, 2, shape).astype("float32")


def pasted(images, nrow=8, padding=2, pad_value=0.0):
    count, channels, height, width = images.shape
    columns = min(nrow, count)
    down, across = height + padding, width + padding
    shape = max(channels, 3), -(-count // columns) * down + padding, columns * across + padding
    grid = np.full(shape, pad_value, "float32")
    for place, image in enumerate(images):
        top, left = place // columns * down + padding, place % columns * across + padding
        grid[:, top : top + height, left : left + width] = image
    return grid


@pytest.mark.parametrize("shape", [(2, 1, 3, 2), (7, 3, 2, 4), (9, 4, 1, 1)])
@pytest.mark.parametrize("options", [{}, {"nrow": 3, "pad_value": 0.5}, {"nrow": 1, "padding": 0}])
def test_images_lie_in_rows_between_padding(shape, options):
    images = pixels(*shape)
    x = rg.tensor(images, requires_grad=True)
    compiled = rg.compile(lambda x: make_grid(x, **options))
    for grid in make_grid(x, **options), make_grid(list(x), **options), compiled(x):
        np.testing.assert_array_equal(grid.numpy(), pasted(images, **options))
        assert not grid.requires_grad


@pytest.mark.parametrize("shape", [(2, 4), (1, 2, 4), (3, 2, 4), (1, 3, 2, 4)])
def test_one_image_has_no_padding(shape):
    image = pixels(*shape)
    expected = np.broadcast_to(image.reshape(-1, 2, 4), (3, 2, 4))
    np.testing.assert_array_equal(make_grid(image).numpy(), expected)


def test_normalize_maps_a_range_to_the_unit_interval():
    x = pixels(3, 3, 2, 2)
    each = np.stack([(image - image.min()) / np.ptp(image) for image in x])
    for options, expected in [
        ({}, (x - x.min()) / np.ptp(x)),
        ({"scale_each": True}, each),
        ({"value_range": (-0.5, 1.5)}, (x.clip(-0.5, 1.5) + 0.5) / 2),
    ]:
        found = make_grid(x, normalize=True, **options).numpy()
        np.testing.assert_allclose(found, pasted(expected), atol=1e-6)
    assert not make_grid(rg.ones(2, 1, 2, 2), normalize=True).any()


def test_a_file_holds_the_nearest_levels(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    x, file = pixels(5, 3, 4, 3), io.BytesIO()
    save_image(rg.tensor(x), tmp_path / "grid.png", nrow=2)
    save_image(x, file, "png", nrow=2)
    expected = np.rint(pasted(x, 2).clip(0, 1) * 255).transpose(1, 2, 0)
    for source in tmp_path / "grid.png", file:
        with pillow.open(source) as image:
            np.testing.assert_array_equal(np.asarray(image), expected)
    with pytest.raises(ValueError, match="at most 4 channels, not 8"):
        save_image(rg.rand(8, 8, 3), tmp_path / "last.png")


@pytest.mark.parametrize(
    ("shape", "options", "error", "message"),
    [
        ((4,), {}, ValueError, "takes images of shape"),
        ((0, 3, 2, 2), {}, ValueError, "at least one pixel"),
        ((2, 2), {"nrow": 0}, ValueError, "nrow"),
        ((2, 2), {"padding": -1}, ValueError, "padding"),
        ((2, 2), {"normalize": True, "value_range": 1}, TypeError, "a pair"),
    ],
)
def test_bad_arguments_are_named(shape, options, error, message):
    with pytest.raises(error, match=message):
        make_grid(rg.zeros(shape), **options)


def test_a_missing_pillow_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "PIL.Image", None)
    with pytest.raises(ImportError, match="pip install pillow"):
        save_image(rg.zeros(2, 2), tmp_path / "grid.png")
