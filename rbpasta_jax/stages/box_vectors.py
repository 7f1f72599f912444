"""The stage behind the factor `caption`, which only models of release 0.2 use."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from rbpasta_jax.batching import run_in_batches
from rbpasta_jax.data.packing import Capacity
from rbpasta_jax.models.regions import coverage
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.stages.region_features import feature_maps
from rbpasta_jax.stages.views import EmbedViews, pool

_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


class EmbedBoxes:
    """A unit vector for the whole photograph, then one for each box, given as fractions."""

    name, version = "captions", 1

    def __init__(self, views: EmbedViews) -> None:
        self._views = views

    def fingerprint(self) -> Any:
        return self._views.fingerprint()

    def __call__(
        self, inputs: Sequence[tuple[Photograph, Float[np.ndarray, "things 4"]]]
    ) -> list[tuple[Float[np.ndarray, "1+things width"]]]:
        tower = self._views.tower
        rooms = [1 + Capacity.of_image(0, len(things)).things for _, things in inputs]

        def load(index: int) -> tuple[np.ndarray, np.ndarray]:
            (photograph, things), boxes = inputs[index], np.tile(_WHOLE_IMAGE, (rooms[index], 1))
            boxes[1 : 1 + len(things)] = things
            return photograph.resized((tower.side, tower.side)), boxes

        vectors = run_in_batches(
            lambda _, images, boxes: pool(
                tower, feature_maps(tower.trunk, images), coverage(boxes, tower.cells, tower.cells)
            ),
            load,
            rooms,
        )
        return [(own[: 1 + len(things)],) for own, (_, things) in zip(vectors, inputs, strict=True)]
