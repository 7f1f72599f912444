"""Finds people and objects in photographs."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from jaxtyping import Float, Int, UInt8
from PIL import Image

from rbpasta_jax import register
from rbpasta_jax.batching import on_devices, run_in_batches
from rbpasta_jax.pretrained import compiling
from rbpasta_jax.pretrained.detr import Detr
from rbpasta_jax.pretrained.hub import Source
from tfds_hicodet.errors import InputError
from tfds_hicodet.names import normalise
from tfds_hicodet.records import Detections

# The shapes that are compiled, as long side over short. DETR was trained up to the last.
ASPECTS = (1, 1.34, 1.51, 1333 / 800)
SIZES = range(32, 2049)


_detect = compiling.jit(Detr.__call__)


@register.detector("detr")
class Detector:
    """DETR. An image is scaled so that its short side is `size`, or less if it is very long."""

    def __init__(
        self,
        name: Source,
        *,
        size: int = 800,
        threshold: float = 0.2,
        dtype: DTypeLike = jnp.float32,
    ):
        if size not in SIZES:
            raise InputError(f"The detector's size is {size}; use {SIZES[0]} to {SIZES[-1]}.")
        if not 0 <= threshold <= 1:
            raise InputError(f"The detector's threshold is {threshold}; use 0 to 1.")
        with jax.set_mesh(None):
            network = Detr(name, dtype)
        self._landscape = on_devices(network)
        self.labels = tuple(map(normalise, network.labels))
        self._size, self._threshold, self._stride = size, threshold, network.backbone.stride

    def __call__(self, images: Sequence[UInt8[np.ndarray, "height width 3"]]) -> list[Detections]:
        """Each image's detections above the threshold, without NMS; objects index `labels`."""
        shapes = [(len(i) > i.shape[1], self._canvas(self._scaled(*i.shape[:2]))) for i in images]
        outputs = run_in_batches(
            lambda shape, *batch: _detect(self._portrait if shape[0] else self._landscape, *batch),
            lambda index: self._example(images[index], shapes[index][0]),
            shapes,
        )
        return [self._detections(image, *own) for image, own in zip(images, outputs, strict=True)]

    @functools.cached_property
    def _portrait(self) -> Detr:
        return on_devices(self._landscape.transposed())

    def _scaled(self, height: int, width: int) -> tuple[int, int]:
        """The short and the long side, rounded as transformers rounds them."""
        short, long = sorted((height, width))
        longest = round(self._size * ASPECTS[-1])
        if self._size * long <= longest * short:
            return self._size, self._size * long // short
        return max(round(longest * short / long), 1), longest

    def _canvas(self, scaled: tuple[int, int]) -> tuple[int, int]:
        sides = [math.ceil(round(self._size * a) / self._stride) * self._stride for a in ASPECTS]
        return sides[0], next(side for side in sides if side >= scaled[1])

    def _example(
        self, image: UInt8[np.ndarray, "height width 3"], portrait: bool
    ) -> tuple[UInt8[np.ndarray, "short long 3"], Int[np.ndarray, " 2"]]:
        short, long = self._scaled(*image.shape[:2])
        size = (short, long) if portrait else (long, short)
        scaled = Image.fromarray(image).resize(size, Image.Resampling.BILINEAR)
        canvas = np.zeros((*self._canvas((short, long)), 3), np.uint8)
        canvas[:short, :long] = np.asarray(scaled).swapaxes(0, int(portrait))
        return canvas, np.array([short, long], np.int32)

    def _detections(
        self,
        image: UInt8[np.ndarray, "height width 3"],
        probabilities: Float[np.ndarray, "queries labels+1"],
        boxes: Float[np.ndarray, "queries 4"],
    ) -> Detections:
        objects, scores = probabilities[:, :-1].argmax(1), probabilities[:, :-1].max(1)
        kept = scores > self._threshold
        pixels = np.array(image.shape[1::-1] * 2, np.float32)
        return Detections(boxes[kept] * pixels, objects[kept], scores[kept])
