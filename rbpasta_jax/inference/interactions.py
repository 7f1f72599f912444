"""What the predictor takes and gives. Imports no JAX."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from tfds_hicodet import files, images
from tfds_hicodet.errors import InputError

if TYPE_CHECKING:
    from jaxtyping import UInt8

    from tfds_hicodet.records import Detections, Poses

DETECTOR_SIZE = 416  # docs/predict.md says what it costs
TOP = 20
_LONGEST_SIDE = 1600  # more than the networks see, and enough to draw on

Box = tuple[float, float, float, float]


class Photograph(NamedTuple):
    """Every box that goes in or comes out is in the frame of `size`."""

    pixels: UInt8[np.ndarray, "height width 3"]  # shrunk, if the photograph is large
    size: tuple[int, int]  # width, height
    detections: Detections | None = None  # in place of the model's own detector
    poses: Poses | None = None

    @classmethod
    def read(cls, path: files.PathLike, *, upright: bool = True) -> Photograph:
        data = files.read_bytes(path)
        try:
            size = images.size(data, upright=upright)
            return cls(images.decode(data, upright=upright, size=_shrunk(size)), size)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def from_array(cls, pixels: UInt8[np.ndarray, "height width 3"]) -> Photograph:
        if pixels.dtype != np.uint8 or pixels.shape[2:] != (3,) or not pixels.size:
            raise InputError(
                f"the image is {pixels.dtype} of shape {pixels.shape}. Give a file's path, or"
                " RGB as uint8 of shape (height, width, 3)."
            )
        whole = cls(pixels, (pixels.shape[1], pixels.shape[0]))
        return whole._replace(pixels=whole.resized(_shrunk(whole.size)))

    def resized(self, size: tuple[int, int]) -> UInt8[np.ndarray, "height width 3"]:
        return np.asarray(Image.fromarray(self.pixels).resize(size, Image.Resampling.BILINEAR))


@dataclasses.dataclass(frozen=True)
class Interaction:
    verb: str
    object: str
    score: float
    human_box: Box
    object_box: Box
    attention: dict[str, float] = dataclasses.field(repr=False)  # by part, before the rule
    rule: dict[str, float] = dataclasses.field(repr=False)  # by part; it multiplies the attention
    part_boxes: dict[str, Box] = dataclasses.field(repr=False)  # of the parts that a pose placed
    part_states: dict[str, dict[str, float]] = dataclasses.field(repr=False)  # by group and state


@dataclasses.dataclass(frozen=True)
class Prediction:
    interactions: list[Interaction]  # best first
    photograph: Photograph = dataclasses.field(repr=False)

    def draw(self) -> Image.Image:
        from rbpasta_jax.inference.drawing import draw_prediction

        return draw_prediction(self)


def _shrunk(size: tuple[int, int]) -> tuple[int, int]:
    scale = min(_LONGEST_SIDE / max(size), 1)
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
