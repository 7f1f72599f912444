"""Runs the encoder over images, on this host's devices."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt8
from ml_collections import ConfigDict

from rbpasta_jax import cluster
from rbpasta_jax.data.canvas import Canvas, Canvases
from rbpasta_jax.data.layout import Regions, region_boxes
from rbpasta_jax.data.packing import Capacity, pack_regions
from rbpasta_jax.data.prefetch import prefetch
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.detection.batching import place_batch
from rbpasta_jax.models.regions import RegionEncoder
from rbpasta_jax.pretrained import compiling

# Returns an image resized to the given canvas.
Pixels = Callable[[Canvas], UInt8[np.ndarray, "height width 3"]]

FEATURE_TYPE = np.float16  # halves the cache; uncached features are rounded alike


@compiling.jit
def _encode(encoder: RegionEncoder, images: jax.Array, boxes: Regions) -> Regions:
    largest = np.finfo(FEATURE_TYPE).max
    features = encoder(images, boxes, training=False)
    return Regions(
        *(jnp.clip(f.astype("f4"), -largest, largest).astype(FEATURE_TYPE) for f in features)
    )


def run_in_batches(
    network: Callable[..., Any], load: Callable[[int], Any], groups: Sequence[Sequence[int]]
) -> Iterator[tuple[int, Any]]:
    """Each image's number and output. The inputs that `load` gives within a group are alike."""
    rows = cluster.rows_at_a_time()
    batches = [group[at : at + rows] for group in groups for at in range(0, len(group), rows)]
    placed = prefetch(batches, lambda batch: place_batch(list(map(load, batch))))
    running = (network(*arrays) for arrays in placed)
    # Pairing each batch with the next keeps the devices busy while one is copied out.
    paired = itertools.pairwise(itertools.chain(running, [None]))
    for batch, (outputs, _) in zip(batches, paired, strict=True):
        on_host = jax.device_get(outputs)
        for row, image in enumerate(batch):
            yield image, jax.tree.map(operator.itemgetter(row), on_host)


class FeatureExtractor:
    def __init__(self, encoder: RegionEncoder, config: ConfigDict) -> None:
        self._given, self._channels = encoder, encoder.channels
        self._canvases = Canvases(config.backbone.canvas, encoder.backbone.stride)

    @functools.cached_property
    def _encoder(self) -> RegionEncoder:
        return jax.device_put(self._given, cluster.replicated(cluster.local_mesh()))

    def __call__(self, scenes: Sequence[Scene], pixels: Sequence[Pixels]) -> list[Regions]:
        boxes = [region_boxes(scene) for scene in scenes]
        shapes = [
            (self._canvases.nearest(scene.size), Capacity.of_image(scene.people, len(box.thing)))
            for scene, box in zip(scenes, boxes, strict=True)
        ]
        # An image without a pair needs no features, and so no backbone.
        needed = sorted((i for i, b in enumerate(boxes) if len(b.union)), key=shapes.__getitem__)
        groups = [list(group) for _, group in itertools.groupby(needed, shapes.__getitem__)]

        def load(i: int) -> tuple[np.ndarray, Regions]:
            return pixels[i](shapes[i][0]), pack_regions([boxes[i]], boxes[i], shapes[i][1])

        results = [self._blank(image_boxes) for image_boxes in boxes]
        for i, features in run_in_batches(functools.partial(_encode, self._encoder), load, groups):
            for target, field in zip(results[i], features, strict=True):
                target[...] = field[: len(target)]
        return results

    def _blank(self, boxes: Regions) -> Regions:
        pooled, staged = self._channels
        channels = (staged, pooled, pooled, pooled, staged)
        shapes = ((*field.shape[:-1], size) for field, size in zip(boxes, channels, strict=True))
        return Regions(*(np.zeros(shape, FEATURE_TYPE) for shape in shapes))
