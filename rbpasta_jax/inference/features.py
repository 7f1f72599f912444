"""Runs the encoder over images, on this host's devices."""

import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt8
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.data.canvas import Canvas, Canvases
from rbpasta_jax.data.layout import Regions, region_boxes
from rbpasta_jax.data.packing import Capacity, pack_regions, stack
from rbpasta_jax.data.prefetch import prefetch
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.models.regions import RegionEncoder

# Returns an image resized to the given canvas.
Pixels = Callable[[Canvas], UInt8[np.ndarray, "height width 3"]]

FEATURE_TYPE = np.float16  # halves the cache; uncached features are rounded alike


@jax.jit
def _encode(encoder: RegionEncoder, images: jax.Array, boxes: Regions) -> Regions:
    largest = np.finfo(FEATURE_TYPE).max
    features = encoder(images, boxes, training=False)
    return Regions(
        *(jnp.clip(f.astype("f4"), -largest, largest).astype(FEATURE_TYPE) for f in features)
    )


class FeatureExtractor:
    def __init__(self, encoder: RegionEncoder, config: ConfigDict) -> None:
        self._given, self._channels = encoder, encoder.channels
        self._canvases = Canvases(config.backbone.canvas, encoder.backbone.stride)
        self._capacity = Capacity.of_one_image(config.candidates)

    @functools.cached_property
    def _encoder(self) -> RegionEncoder:
        return jax.device_put(self._given, cluster.replicated(cluster.local_mesh()))

    def __call__(self, scenes: Sequence[Scene], pixels: Sequence[Pixels]) -> list[Regions]:
        boxes = [region_boxes(scene) for scene in scenes]
        canvases = [self._canvases.nearest(scene.size) for scene in scenes]
        # An image without a pair needs no features, and so no backbone.
        needed = sorted((i for i, b in enumerate(boxes) if len(b.union)), key=canvases.__getitem__)
        rows, batches = cluster.rows_at_a_time(), []
        for _, group in itertools.groupby(needed, canvases.__getitem__):
            alike = list(group)
            batches += [alike[start : start + rows] for start in range(0, len(alike), rows)]

        def load(batch: list[int]) -> tuple[np.ndarray, Regions]:
            images = [
                (pixels[i](canvases[i]), pack_regions([boxes[i]], boxes[i], self._capacity))
                for i in batch
            ]
            arrays = stack(images + images[:1] * (rows - len(batch)))
            return jax.device_put(arrays, cluster.row_sharding(cluster.local_mesh()))

        results = [self._blank(image_boxes) for image_boxes in boxes]
        encoded = (_encode(self._encoder, *arrays) for arrays in prefetch(batches, load))
        # Pairing each batch with the next keeps the devices busy while one is copied out.
        for batch, (features, _) in zip(
            batches, itertools.pairwise(itertools.chain(encoded, [None])), strict=True
        ):
            on_host = jax.device_get(features)
            for row, i in enumerate(batch):
                for target, field in zip(results[i], on_host, strict=True):
                    target[...] = field[row, : len(target)]
        return results

    def _blank(self, boxes: Regions) -> Regions:
        pooled, staged = self._channels
        channels = (staged, pooled, pooled, pooled, staged)
        shapes = ((*field.shape[:-1], size) for field, size in zip(boxes, channels, strict=True))
        return Regions(*(np.zeros(shape, FEATURE_TYPE) for shape in shapes))
