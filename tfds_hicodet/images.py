"""The one image decoder. Sizes are (width, height)."""

from __future__ import annotations

import contextlib
import io
import struct
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pillow_heif
from PIL import ExifTags, Image

from tfds_hicodet.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import UInt8

MAX_PIXELS = 170_000_000
# None of these decoders runs another program.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF", "PPM", "AVIF", "HEIF")
# Decoders pass over what follows an image, and AVIF's over a box of the type "free".
_UPRIGHT_MARK = b"\0\0\0\x17freerbpasta:upright"
_SIGNED = 2  # as TIFF's SampleFormat
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

pillow_heif.register_heif_opener()


def size(data: bytes, *, upright: bool) -> tuple[int, int]:
    """The size that `decode` gives."""
    with _opened(data) as image:
        return image.size[::-1] if _turn(image, data, upright) >= 5 else image.size


def has_orientation(data: bytes) -> bool:
    """Whether the upright picture differs from the stored pixels."""
    with _opened(data) as image:
        return _orientation(image) != 1


def marked_upright(data: bytes) -> bytes:
    """The same file, which now always decodes upright. Encoding it again would change pixels."""
    return data + _UPRIGHT_MARK


def is_animation(data: bytes) -> bool:
    """Whether `decode` leaves out frames or pages. A phone's depth map or preview is neither."""
    with _opened(data) as image:
        if image.format == "HEIF":
            return "sequence" in getattr(image, "custom_mimetype", "")
        return image.format != "MPO" and getattr(image, "is_animated", False)


def decode(
    data: bytes, *, upright: bool = False, size: tuple[int, int] | None = None
) -> UInt8[np.ndarray, "height width 3"]:
    """Decodes the first frame to RGB; transparent pixels are shown on white.

    Args:
      data: the content of an image file. An error does not know the file's name: add it.
      upright: whether to apply the EXIF orientation. A prepared dataset's images need no such
        choice: they decode into the frame of their records.
      size: the size to resize to, after any turn.
    """
    with _opened(data) as image:
        turn = _turn(image, data, upright)
        if size and image.format != "HEIF":  # whose draft is a thumbnail of lower quality
            image.draft("RGB", size[::-1] if turn >= 5 else size)
        rgb = as_rgb(image)
        if turn != 1:
            rgb = rgb.transpose(_TURNS[turn])
        if size and rgb.size != tuple(size):
            rgb = rgb.resize(size, Image.Resampling.BILINEAR)
        return np.asarray(rgb)


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    too_large = InputError(f"the image has over {MAX_PIXELS // 10**6} megapixels. Shrink it.")
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise too_large
            yield image
    except Image.DecompressionBombError:
        raise too_large from None
    except Image.UnidentifiedImageError:
        raise InputError(
            f"not an image in a known format ({', '.join(FORMATS)}), or its header is damaged. "
            "Replace or convert the file."
        ) from None
    except (InputError, MemoryError):
        raise
    except Exception as error:  # Pillow's parsers raise nearly every kind on damaged data
        raise InputError(
            f"the image is damaged or cut short ({error}). Replace the file."
        ) from None


def _orientation(image: Image.Image) -> int:
    """Always 1 for HEIC, whose turn is part of the format and which no program shows unturned."""
    try:
        tag = image.getexif().get(ExifTags.Base.Orientation)
    except (SyntaxError, struct.error):  # viewers show a photograph with broken EXIF as stored
        return 1
    except IndexError:
        raise InputError(
            "its EXIF orientation is damaged, so it may be sideways. Save it again upright."
        ) from None
    return int(tag) if tag in _TURNS else 1


def _turn(image: Image.Image, data: bytes, upright: bool) -> int:
    """The orientation to apply to what Pillow gives."""
    orientation, upright = _orientation(image), upright or data.endswith(_UPRIGHT_MARK)
    if image.format == "TIFF":  # which Pillow turns by itself
        return 1 if upright else {6: 8, 8: 6}.get(orientation, orientation)
    return orientation if upright else 1


def as_rgb(image: Image.Image) -> Image.Image:
    tags = getattr(image, "tag_v2", {})  # a TIFF's
    signed = _SIGNED in tags.get(ExifTags.Base.SampleFormat, ())
    if signed or image.mode == "F" or (image.mode == "I" and image.format != "PPM"):
        raise InputError(
            "the pixels are floating-point, signed or 32-bit numbers, which do not say what is "
            "black and what is white. Save the image with 8 or 16 bits a channel."
        )
    if image.mode.startswith("I"):  # deep grey, which Pillow would clip and not scale
        bits = tags.get(ExifTags.Base.BitsPerSample, [16])[0]
        grey = (np.asarray(image) >> (bits - 8)).astype(np.uint8)
        white_is_zero = tags.get(ExifTags.Base.PhotometricInterpretation) == 0
        image = Image.fromarray(255 - grey if white_is_zero else grey)
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
