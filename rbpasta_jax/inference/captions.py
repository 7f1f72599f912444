"""The stages that put phrases, photographs and boxes into SigLIP's one space."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Array, Float

from rbpasta_jax.batching import on_devices, run_in_batches
from rbpasta_jax.data.packing import Capacity
from rbpasta_jax.inference.features import feature_maps
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.models.regions import coverage
from rbpasta_jax.pretrained import compiling, siglip
from rbpasta_jax.pretrained.hub import model_folder, weights_fingerprint
from rbpasta_jax.pretrained.weights import read_config

OPTION = "--caption-model (fusion.caption_model)"
_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


class EmbedPhrases:
    name, version = "phrases", 1

    def __init__(self, model: str) -> None:
        model_folder(model, option=OPTION)
        read_config(model, "siglip")
        self._model = model

    def fingerprint(self) -> Any:
        return weights_fingerprint(self._model)

    def __call__(self, phrases: Sequence[str]) -> list[tuple[Float[np.ndarray, " width"]]]:
        return list(zip(siglip.embed_phrases(self._model, phrases)))


@compiling.jit
def _embed(
    tower: siglip.ImageTower,
    maps: Float[Array, "rows cells cells width"],
    boxes: Float[Array, "rows regions 4"],
) -> Float[Array, "rows regions width"]:
    return tower.pool(maps, coverage(boxes, tower.cells, tower.cells))


class EmbedBoxes:
    """A unit vector for the whole photograph, then one for each box, given as fractions."""

    name, version = "captions", 1

    def __init__(self, model: str, dtype: Any) -> None:
        self._model, self._dtype = model, dtype

    def fingerprint(self) -> Any:
        return [weights_fingerprint(self._model), np.dtype(self._dtype).name]

    @functools.cached_property
    def _tower(self) -> siglip.ImageTower:
        model_folder(self._model, option=OPTION)
        return on_devices(siglip.ImageTower(self._model, self._dtype))

    def __call__(
        self, inputs: Sequence[tuple[Photograph, Float[np.ndarray, "things 4"]]]
    ) -> list[tuple[Float[np.ndarray, "1+things width"]]]:
        tower = self._tower
        rooms = [1 + Capacity.of_image(0, len(things)).things for _, things in inputs]

        def load(index: int) -> tuple[np.ndarray, np.ndarray]:
            (photograph, things), boxes = inputs[index], np.tile(_WHOLE_IMAGE, (rooms[index], 1))
            boxes[1 : 1 + len(things)] = things
            return photograph.resized((tower.side, tower.side)), boxes

        vectors = run_in_batches(
            lambda _, images, boxes: _embed(tower, feature_maps(tower.trunk, images), boxes),
            load,
            rooms,
        )
        return [(own[: 1 + len(things)],) for own, (_, things) in zip(vectors, inputs, strict=True)]
