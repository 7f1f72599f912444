"""A photograph as every stage sees it, whether from a dataset, a file or memory. Imports no JAX."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image, ImageOps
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


@dataclasses.dataclass(eq=False)
class Photograph:
    """Every box that goes in or comes out is in the frame of `size`."""

    content: bytes | UInt8[np.ndarray, "height width 3"] = dataclasses.field(repr=False)
    size: tuple[int, int]  # width, height
    upright: bool = False  # whether decoding applies the EXIF tag
    detections: Detections | None = None  # in place of the model's own detector
    poses: Poses | None = None

    @classmethod
    def of(cls, image: Any, *, upright: bool = True) -> Photograph:
        """From a path, an image file's bytes, a PIL image or an RGB array. Decodes it at once."""
        if isinstance(image, cls):
            return image
        if isinstance(image, str | os.PathLike):
            data = files.read_bytes(image)
            try:
                if images.is_animation(data):
                    logging.getLogger(__name__).warning("%s: only its first frame is used.", image)
                return cls.of(data, upright=upright)
            except InputError as error:
                raise InputError(f"{image}: {error}") from None
        if isinstance(image, bytes | bytearray | memoryview):
            photograph = cls(bytes(image), images.size(bytes(image), upright=upright), upright)
            photograph.pixels  # noqa: B018
            return photograph
        if isinstance(image, Image.Image):
            image = images.as_rgb(ImageOps.exif_transpose(image) if upright else image)
        pixels = np.asarray(image)
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(
                f"the image is {pixels.dtype} of shape {pixels.shape}. Give a file's path or bytes,"
                " a PIL image, or RGB as uint8 of shape (height, width, 3)."
            )
        return cls(pixels, (pixels.shape[1], pixels.shape[0]))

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
        content = self.content if isinstance(self.content, bytes) else self.content.tobytes()
        return f"{hashlib.sha256(content).hexdigest()} {self.size} {self.upright}"

    @property
    def pixels(self) -> UInt8[np.ndarray, "height width 3"]:
        """Shrunk, if the photograph is large. Python 3.11's cached_property would lock threads."""
        if "_pixels" not in vars(self):
            if isinstance(self.content, bytes):
                size = _shrunk(images.size(self.content, upright=self.upright))
                self._pixels = images.decode(self.content, upright=self.upright, size=size)
            else:
                self._pixels = _resized(self.content, _shrunk(self.size), Image.Resampling.BILINEAR)
        return self._pixels

    @property
    def zoom(self) -> Float[np.ndarray, " 4"]:
        """From a box in `pixels` to one in the frame of `size`."""
        return np.tile(np.divide(self.size, self.pixels.shape[1::-1]), 2)

    def resized(
        self, size: tuple[int, int], kernel: int = Image.Resampling.BILINEAR
    ) -> UInt8[np.ndarray, "height width 3"]:
        return _resized(self.pixels, size, kernel)


def read_all(
    paths: Mapping[str, files.PathLike], *, upright: bool
) -> Iterator[tuple[str, Photograph]]:
    """Names each file that cannot be read, and goes on."""
    for name, path in tqdm(paths.items(), unit="image", disable=None, smoothing=0, delay=2):
        try:
            yield name, Photograph.of(path, upright=upright)
        except InputError as error:
            tqdm.write(f"Skipped: {error}", sys.stderr)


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
    return np.asarray(Image.fromarray(pixels).resize(size, kernel))


def _shrunk(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(_LONGEST_SIDE / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
