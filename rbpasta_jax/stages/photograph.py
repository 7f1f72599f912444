"""A photograph as every stage sees it, whether from a dataset, a file or memory. Imports no JAX."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageOps
from tqdm import tqdm

from tfds_hicodet import files, hico, images
from tfds_hicodet.body import KEYPOINTS
from tfds_hicodet.errors import InputError
from tfds_hicodet.formats.columns import Rows
from tfds_hicodet.names import hint, normalise
from tfds_hicodet.records import Detections, Poses
from tfds_hicodet.vocabulary import PERSON

if TYPE_CHECKING:
    from jaxtyping import Float, UInt8

_LONGEST_SIDE = 1600  # more than the networks see, and enough to draw on

log = logging.getLogger(__name__)


class UnreadablePhotograph(InputError):
    """Its pixels were needed, and the file turned out to be damaged or changed."""

    def __init__(self, message: str, photograph: Photograph | None = None) -> None:
        super().__init__(message)
        self.photograph = photograph


class _File(NamedTuple):
    """Stands for bytes that were let go."""

    path: str
    sha256: str


@dataclasses.dataclass(eq=False)
class Photograph:
    """Every box that goes in or comes out is in the frame of `size`."""

    content: bytes | _File | UInt8[np.ndarray, "height width 3"] = dataclasses.field(repr=False)
    size: tuple[int, int]  # width, height
    upright: bool = False  # whether decoding applies the EXIF tag
    detections: Detections | None = None  # in place of the model's own detector
    poses: Poses | None = None
    name: str = ""  # its path as it was given, if it has one
    path: str | None = None  # from which `content` can be read again

    @classmethod
    def of(cls, image: Any, *, upright: bool = True) -> Photograph:
        """From a path, an image file's bytes or open file, a PIL image or an RGB array.

        Of a file only the header is decoded. Other damage raises `UnreadablePhotograph` later.
        """
        if isinstance(image, cls):
            return image
        if isinstance(image, str | os.PathLike):
            return cls._of_path(image, upright)
        if isinstance(image, Image.Image):
            image = _pixels_of(image, upright)
        elif hasattr(image, "read"):
            image = _bytes_of(image)
        if isinstance(image, bytes | bytearray | memoryview):
            data = bytes(image)
            return cls(data, images.size(data, upright=upright), upright)
        pixels = np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(
                f"the image is {pixels.dtype} of shape {pixels.shape}. Give a file's path or bytes,"
                " a PIL image, or RGB as uint8 of shape (height, width, 3)."
            )
        return cls(pixels.copy(), (pixels.shape[1], pixels.shape[0]))  # cameras reuse their buffers

    @classmethod
    def _of_path(cls, path: files.PathLike, upright: bool) -> Photograph:
        data, name = files.read_bytes(path), os.fsencode(path).decode(errors="backslashreplace")
        try:
            if images.is_animation(data):
                log.warning("%s: only its first frame is used.", name)
            size = images.size(data, upright=upright)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        again = os.path.realpath(path) if os.path.isfile(path) else None  # a pipe is read once
        return cls(data, size, upright, name=name, path=again)

    def with_boxes(self, boxes: Any, keypoints: Any, objects: Sequence[str]) -> Photograph:
        """As `Predictor` takes them."""
        if boxes is None and keypoints is not None:
            raise InputError("keypoints need boxes: give one pose for each person's box.")
        if boxes is not None:
            self.detections = _detections(list(boxes), objects)
        if self.detections and keypoints is not None:
            people = self.detections.boxes[self.detections.objects == objects.index(PERSON)]
            joints = Rows.numbered("keypoints", "pose").numbers(list(keypoints), "it", KEYPOINTS, 3)
            if len(joints) != len(people):
                raise InputError(f"there are {len(joints)} poses for {len(people)} people.")
            joints[..., 2] = joints[..., 2].clip(0, 1) * joints[..., :2].any(-1)
            self.poses = Poses(people, joints)
        return self

    @functools.cached_property
    def digest(self) -> str:
        is_file = not isinstance(self.content, np.ndarray)
        is_turned = self.upright and is_file and images.has_orientation(self._bytes())
        return f"{self._sha256} {self.size} {is_turned}"

    @functools.cached_property
    def _sha256(self) -> str:
        if isinstance(self.content, _File):
            return self.content.sha256
        content = self.content if isinstance(self.content, bytes) else self.content.tobytes()
        return hashlib.sha256(content).hexdigest()

    @property
    def pixels(self) -> UInt8[np.ndarray, "height width 3"]:
        """Shrunk, if the photograph is large. Python 3.11's cached_property would lock threads."""
        if (pixels := vars(self).get("_pixels")) is None:
            pixels = vars(self)["_pixels"] = self._decoded()
        return pixels

    def preview(self, size: tuple[int, int]) -> UInt8[np.ndarray, "height width 3"]:
        """Straight from the file, which is quicker than `resized` for a large JPEG. Not kept."""
        pixels = vars(self).get("_pixels")
        return pixels if pixels is not None and pixels.shape[1::-1] == size else self._decoded(size)

    def forget_pixels(self) -> None:
        """Frees all that can be had again: the decoded pixels, and the bytes of a file on disk."""
        vars(self).pop("_pixels", None)
        if self.path and isinstance(self.content, bytes):
            self.digest  # noqa: B018 - while the bytes are here
            self.content = _File(self.path, self._sha256)

    def _decoded(self, size: tuple[int, int] | None = None) -> UInt8[np.ndarray, "height width 3"]:
        if isinstance(self.content, np.ndarray):
            return _resized(self.content, size or _shrunk(self.size), Image.Resampling.BILINEAR)
        try:
            data = self._bytes()
            size = size or _shrunk(images.size(data, upright=self.upright))
            return images.decode(data, upright=self.upright, size=size)
        except InputError as error:
            raise UnreadablePhotograph(
                f"{self.name}: " * bool(self.name) + str(error), self
            ) from None

    def _bytes(self) -> bytes:
        if not isinstance(file := self.content, _File):
            return bytes(file)
        with contextlib.suppress(InputError):
            if hashlib.sha256(data := files.read_bytes(file.path)).hexdigest() == file.sha256:
                return data
        raise InputError(
            "the file has changed or gone since it was scored. Score it again; to draw it after "
            "that happens, give its bytes in place of its path."
        )

    @property
    def zoom(self) -> Float[np.ndarray, " 4"]:
        """From a box in `pixels` to one in the frame of `size`."""
        return np.tile(np.divide(self.size, self.pixels.shape[1::-1]), 2)

    def resized(
        self, size: tuple[int, int], kernel: int = Image.Resampling.BILINEAR
    ) -> UInt8[np.ndarray, "height width 3"]:
        return _resized(self.pixels, size, kernel)


def read_all(
    paths: Mapping[str, files.PathLike], *, upright: bool, lazily: bool = False
) -> Iterator[tuple[str, Photograph]]:
    """Names each file that cannot be read, and goes on. If `lazily`, only headers are decoded."""
    for name, path in tqdm(paths.items(), unit="image", disable=None, smoothing=0, delay=2):
        try:
            photograph = Photograph.of(path, upright=upright)
            if not lazily:
                photograph.pixels  # noqa: B018
        except InputError as error:
            say_skipped(error)
        else:
            yield name, photograph


def say_skipped(error: InputError) -> None:
    tqdm.write(f"Skipped: {error}", sys.stderr)


def _bytes_of(file: BinaryIO) -> bytes:
    """From its start, as Pillow reads one: an upload has often been read or written already."""
    with contextlib.suppress(AttributeError, OSError, ValueError):
        file.seek(0)
    data = bytearray()
    try:
        while len(data) <= files.MAX_BYTES and (block := file.read(1 << 20)):
            data += block  # a raw stream may give less than was asked for
    except (OSError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot read the file ({error}). Give one that is open as 'rb'."
        ) from None
    if len(data) > files.MAX_BYTES:
        raise InputError(f"the file holds over {files.MAX_BYTES >> 20} MB. Shrink the image.")
    return bytes(data)


def _pixels_of(image: Image.Image, upright: bool) -> UInt8[np.ndarray, "height width 3"]:
    try:
        image.load()
    except MemoryError:
        raise
    except Exception as error:  # Pillow's parsers raise nearly every kind on damaged data
        raise InputError(f"the image is damaged, cut short or closed ({error}).") from None
    # Pillow's own turn also rewrites every other tag, and fails if one is damaged.
    bare = Image.fromarray(np.asarray(images.as_rgb(image)))
    try:
        if upright and (tag := image.getexif().get(ExifTags.Base.Orientation)):
            bare.getexif()[ExifTags.Base.Orientation] = tag
            ImageOps.exif_transpose(bare, in_place=True)
    except Exception:
        log.warning("An image's EXIF data is damaged, so it is taken as it is stored.")
    return np.asarray(bare)


def _detections(boxes: list[Any], objects: Sequence[str]) -> Detections:
    rows = Rows.numbered("boxes", "entry")
    good = [isinstance(box, tuple | list) and len(box) in (2, 3) for box in boxes]
    rows.require(good, boxes, "it must be (name, corners) or (name, corners, score)")
    names = [normalise(name) for name in rows.texts([box[0] for box in boxes], "the object")]
    corners = rows.numbers([box[1] for box in boxes], "the box", 4)
    rows.require((corners[:, 2:] >= corners[:, :2]).all(1), boxes, "it must be x1, y1, x2, y2")
    scores = rows.numbers([(*box, 1)[2] for box in boxes], "the score")
    rows.require((scores >= 0) & (scores <= 1), boxes, "the score must be from 0 to 1")
    for row, name in enumerate(names):
        if name not in objects and name not in hico.coco_objects().values():
            rows.fail(row, f"the model knows no {name!r}{hint(name, objects)}")
    numbers = np.array([objects.index(name) if name in objects else -1 for name in names], int)
    return Detections(corners, numbers, scores).take(numbers >= 0)


def _resized(
    pixels: np.ndarray, size: tuple[int, int], kernel: int
) -> UInt8[np.ndarray, "height width 3"]:
    if pixels.shape[1::-1] == size:
        return pixels
    return np.asarray(Image.fromarray(pixels).resize(size, kernel))


def _shrunk(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(_LONGEST_SIDE / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
