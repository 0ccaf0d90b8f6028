"""Images as samples for a model with one input."""

import numpy as np
import PIL.Image
import pytest
import tensorflow as tf

from tftrt_ops.input_files import read_samples
from tftrt_ops.model.samples import fit

PIXELS = np.random.default_rng(0).integers(256, size=(5, 6, 3), dtype=np.uint8)
PHOTO = PIL.Image.fromarray(PIXELS)
GRAY = np.asarray(PHOTO.convert("L"))
FREE = [None, None, None, 3]


@pytest.fixture
def fitted(tmp_path):
    def fitted(shape, dtype=tf.uint8, image=PHOTO, pixel_range=None, **options):
        image.save(tmp_path / "image", **{"format": "PNG", **options})
        [sample] = read_samples(tmp_path / "image", pixel_range=pixel_range)
        return fit(sample, {"x": tf.TensorSpec(shape, dtype)})["x"].numpy()

    return fitted


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        (FREE, PIXELS[None]),
        (None, PIXELS[None]),
        ([None] * 4, PIXELS[None]),
        ([2, 5, 6, 3], np.stack([PIXELS] * 2)),
        ([None, 3, None, None], PIXELS.transpose(2, 0, 1)[None]),
        ([None, None, 3], PIXELS),
        ([None, None, None], PIXELS),
        ([None, 5, 6], GRAY[None]),
        ([None, 5, 6, 1], GRAY[None, ..., None]),
        ([None, 10, 2, 3], np.asarray(PHOTO.resize((2, 10)))[None]),
    ],
)
def test_the_input_decides_the_layout(fitted, shape, expected):
    np.testing.assert_array_equal(fitted(shape), expected, strict=True)


def test_the_range_of_pixels(fitted):
    np.testing.assert_allclose(fitted(FREE, tf.float32)[0], PIXELS / 255, atol=1e-6)
    centred = fitted(FREE, tf.float32, pixel_range=(-1, 1))
    np.testing.assert_allclose(centred[0], PIXELS / 127.5 - 1, atol=1e-6)
    signed = fitted(FREE, tf.int8, pixel_range=(-128, 127))
    np.testing.assert_array_equal(signed[0], PIXELS.astype(int) - 128)
    with pytest.raises(ValueError, match="two numbers that differ"):
        fitted(FREE, pixel_range=(1, 1))


@pytest.mark.parametrize("kind", ["BMP", "TIFF", "PPM", "WEBP"])
def test_lossless_formats(fitted, kind):
    np.testing.assert_array_equal(fitted(FREE, format=kind, lossless=True)[0], PIXELS)


def test_other_kinds_of_pixels(fitted):
    deep = PIL.Image.fromarray(GRAY.astype(np.uint16) * 257)
    np.testing.assert_array_equal(fitted([None, 5, 6], image=deep)[0], GRAY)
    for image in (PHOTO.convert("RGBA"), PHOTO.quantize()):
        np.testing.assert_array_equal(fitted(FREE, image=image)[0], PIXELS)
    with pytest.raises(ValueError, match="no fixed range"):
        fitted(FREE, image=PHOTO.convert("F"), format="TIFF")


def test_a_photograph_is_turned_upright(fitted):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    assert fitted(FREE, format="JPEG", exif=exif).shape == (1, 6, 5, 3)


def test_a_model_that_decodes_gets_the_file(fitted):
    [encoded] = fitted([None], tf.string)
    np.testing.assert_array_equal(tf.io.decode_png(encoded), PIXELS)


def test_refusals(fitted, tmp_path, monkeypatch):
    for shape in ([None, 784], [None, 8, 8, 16]):
        with pytest.raises(ValueError, match="is no image's"):
            fitted(shape)
    path = tmp_path / "image"
    with pytest.raises(ValueError, match="only a lone input, and it has x, y"):
        fit(*read_samples(path), dict.fromkeys("xy", tf.TensorSpec(FREE)))
    path.write_bytes(path.read_bytes()[:80])
    with pytest.raises(ValueError, match="image: the image is damaged"):
        read_samples(path)
    monkeypatch.setattr(PIL.Image, "MAX_IMAGE_PIXELS", 10)
    with pytest.raises(ValueError, match="too large"):
        fitted(FREE)
