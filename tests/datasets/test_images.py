import io

import numpy as np
import pytest
from PIL import Image

from tfds_hicodet import images
from tfds_hicodet.errors import InputError


def encoded(image, file_format="PNG", **options):
    file = io.BytesIO()
    image.save(file, file_format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("mode", "colour", "file_format", "expected"),
    [
        ("L", 100, "JPEG", (100, 100, 100)),
        ("CMYK", (0, 255, 255, 0), "JPEG", (255, 0, 0)),
        ("RGBA", (10, 20, 30, 255), "PNG", (10, 20, 30)),
        ("LA", (0, 0), "PNG", (255, 255, 255)),
        ("I;16", 0x8000, "PNG", (128, 128, 128)),
    ],
)
@pytest.mark.parametrize("size", [None, (5, 3)])
def test_every_mode_becomes_rgb(mode, colour, file_format, expected, size):
    pixels = images.decode(encoded(Image.new(mode, (32, 16), colour), file_format), size=size)
    assert pixels.dtype == np.uint8 and pixels.shape == (*(size or (32, 16))[::-1], 3)
    assert np.abs(pixels.astype(int) - expected).max() <= 1


UPRIGHT = np.kron([[0, 80], [160, 240]], np.ones((16, 32))).astype(np.uint8)
STORED = {  # what a camera writes, by EXIF orientation
    1: UPRIGHT,
    2: UPRIGHT[:, ::-1],
    3: UPRIGHT[::-1, ::-1],
    4: UPRIGHT[::-1],
    5: UPRIGHT.T,
    6: UPRIGHT.T[::-1],
    7: UPRIGHT.T[::-1, ::-1],
    8: UPRIGHT.T[:, ::-1],
}


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_every_format_is_turned_once(file_format, orientation):
    def shows(pixels, expected):
        return pixels.shape[:2] == expected.shape and np.abs(pixels[..., 0] - expected).mean() < 8

    exif = Image.Exif()
    exif[0x0112] = orientation
    image = Image.fromarray(STORED[orientation]).convert("RGB")
    data = encoded(image, file_format, exif=exif.tobytes())
    upright = UPRIGHT.astype(int)
    stored = upright if file_format == "HEIF" else STORED[orientation].astype(int)
    assert images.size(data, upright=True) == (64, 32)
    assert images.size(data, upright=False) == stored.shape[::-1]
    assert shows(images.decode(data), stored)
    assert shows(images.decode(data, upright=True), upright)
    assert shows(images.decode(data, upright=True, size=(32, 16)), upright[::2, ::2])
    assert shows(images.decode(images.marked_upright(data)), upright)


@pytest.mark.parametrize(
    ("file_format", "expected"),
    [("GIF", True), ("PNG", True), ("WEBP", True), ("TIFF", True), ("MPO", False), ("HEIF", False)],
)
def test_a_phones_second_picture_is_no_animation(file_format, expected):
    first, second = (Image.new("RGB", (32, 32), colour) for colour in ("red", "blue"))
    data = encoded(first, file_format, save_all=True, append_images=[second])
    assert images.is_animation(data) == expected and images.decode(data)[0, 0, 0] > 200
    assert not images.is_animation(encoded(first, file_format))


def test_broken_exif_leaves_the_pixels_readable():
    data = encoded(Image.new("RGB", (8, 4)), "WEBP", exif=b"Exif\0\0not a TIFF header")
    assert images.decode(data, upright=True).shape == (4, 8, 3)


def test_unreadable_and_huge_images_are_refused():
    with pytest.raises(InputError, match="not an image"):
        images.decode(b"<html>")
    with pytest.raises(InputError, match="megapixels"):
        images.decode(b"P5 60000 60000 255 ")
