"""The stage that describes each region by the backbone's features."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rbpasta_jax import register, settings
from rbpasta_jax.batching import on_devices, run_in_batches
from rbpasta_jax.data.canvas import Canvases
from rbpasta_jax.data.layout import Regions
from rbpasta_jax.data.packing import Capacity, pack_regions
from rbpasta_jax.models.network import backbone_fingerprint
from rbpasta_jax.models.regions import RegionEncoder
from rbpasta_jax.pretrained import compiling
from rbpasta_jax.stages.photograph import Photograph

FEATURE_TYPE = np.float16  # halves the cache; uncached features are rounded alike


@compiling.jit
def feature_maps(backbone: Callable[[jax.Array], jax.Array], images: jax.Array) -> jax.Array:
    return backbone(images)


@compiling.jit
def _describe(encoder: RegionEncoder, maps: jax.Array, boxes: Regions) -> Regions:
    """Compiled apart from the backbone, which a crowd's larger shapes then do not touch."""
    largest, features = np.finfo(FEATURE_TYPE).max, encoder.describe(maps, boxes, training=False)
    return Regions(*(jnp.clip(f.astype("f4"), -largest, largest).astype("f2") for f in features))


class DescribeRegions:
    name, version = "features", 1

    def __init__(self, encoder: RegionEncoder, options: settings.Backbone, dtype: Any) -> None:
        self._given, self._options, self._dtype = encoder, options, dtype
        self._canvases = Canvases(options.canvas, encoder.backbone.stride)

    def fingerprint(self) -> Any:
        options, code = self._options, register.backbone[self._options.kind].code
        weights = backbone_fingerprint(options, self._given)
        return [weights, code, options.canvas, options.crop_stages, np.dtype(self._dtype).name]

    @functools.cached_property
    def _encoder(self) -> RegionEncoder:
        return on_devices(self._given)

    def __call__(self, inputs: Sequence[tuple[Photograph, Regions]]) -> list[Regions]:
        shapes = [
            (self._canvases.nearest(photo.size), Capacity.of_image(len(box.person), len(box.thing)))
            for photo, box in inputs
        ]

        def load(index: int) -> tuple[np.ndarray, Regions]:
            (photograph, boxes), (canvas, capacity) = inputs[index], shapes[index]
            return photograph.resized(canvas), pack_regions([boxes], boxes, capacity)

        def encode(_shape: Any, images: jax.Array, boxes: Regions) -> Regions:
            return _describe(self._encoder, feature_maps(self._encoder.backbone, images), boxes)

        return [
            jax.tree.map(lambda field, own: field[: len(own)].copy(), features, boxes)
            for features, (_, boxes) in zip(
                run_in_batches(encode, load, shapes), inputs, strict=True
            )
        ]
