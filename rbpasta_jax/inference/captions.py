"""The stages that put phrases, photographs and boxes into SigLIP's one space."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from etils import epath
from jaxtyping import Array, Float, Int

from rbpasta_jax.batching import on_devices, run_in_batches
from rbpasta_jax.data.layout import region_boxes
from rbpasta_jax.data.packing import Capacity
from rbpasta_jax.data.scenes import Scene, suppress
from rbpasta_jax.inference.cache import cached
from rbpasta_jax.inference.features import feature_maps
from rbpasta_jax.inference.photograph import Photograph
from rbpasta_jax.models.regions import coverage
from rbpasta_jax.pretrained import compiling, siglip
from rbpasta_jax.pretrained.hub import model_folder, weights_fingerprint
from rbpasta_jax.pretrained.weights import read_config
from tfds_hicodet.boxes import iou

OPTION = "--caption-model (fusion.caption_model)"
_CLOSE_UPS, _SAME_THING_IOU = 2, 0.4
_CLOSE_UP_SIDE, _CLOSE_UP_ASPECT = 1.7, 0.75  # times the box's side; the least short side over long
_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


class EmbedPhrases:
    name, version = "phrases", 1

    def __init__(self, model: str) -> None:
        model_folder(model, option=OPTION)
        read_config(model, "siglip")
        self._model = model

    def fingerprint(self) -> Any:
        return weights_fingerprint(model_folder(self._model, siglip.FILES, OPTION), siglip.FILES)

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


class EmbedCloseUps:
    """A unit vector of each box and its surroundings, cut out and enlarged."""

    name, version = "close_ups", 1

    def __init__(self, embed: EmbedBoxes) -> None:
        self._embed = embed

    def fingerprint(self) -> Any:
        return self._embed.fingerprint()

    def __call__(
        self, inputs: Sequence[tuple[Photograph, Float[np.ndarray, " 4"]]]
    ) -> list[tuple[Float[np.ndarray, "1 width"]]]:
        crops = []
        for photograph, box in inputs:
            low, high = np.split(box / photograph.zoom, 2)
            reach = np.maximum(high - low, _CLOSE_UP_ASPECT * max(high - low)) * _CLOSE_UP_SIDE
            left, top = np.floor((low + high - reach) / 2).clip(0).astype(int)
            right, bottom = np.ceil((low + high + reach) / 2).astype(int)
            crops.append(Photograph.of(photograph.pixels[top:bottom, left:right]))
        return self._embed([(crop, _WHOLE_IMAGE[:0]) for crop in crops])


def view_things(
    embed: EmbedBoxes,
    scenes: Sequence[tuple[Photograph, Scene]],
    new_objects: Int[np.ndarray, " new"],
    cache: epath.Path | None,
) -> Float[np.ndarray, "things 3 width"]:
    """`Triplets.vectors`. OWL-ViT often misnames a new object, so its best boxes get a close-up."""
    found = cached(embed, [(photo, region_boxes(scene).thing) for photo, scene in scenes], cache)
    views = [
        np.stack(np.broadcast_arrays(own[:1], own[1:], (own[:1] + own[1:]) / 2), 1)
        for (own,) in found
    ]
    crops, places = [], []
    for (photograph, scene), own in zip(scenes, views, strict=True):
        new = np.flatnonzero(np.isin(scene.things.objects, new_objects))
        things = scene.things.take(new)._replace(objects=np.zeros(len(new), int))
        best = things.boxes[suppress(things, _SAME_THING_IOU)[:_CLOSE_UPS]]
        overlaps = iou(best[:, None], things.boxes)
        for box, overlap in zip(best, overlaps, strict=True):
            crops.append((photograph, box))
            places.append((own, new[(overlap > _SAME_THING_IOU) & (overlap == overlaps.max(0))]))
    for (own, rows), (vector,) in zip(
        places, cached(EmbedCloseUps(embed), crops, cache), strict=True
    ):
        own[rows, 2] = vector
    return np.concatenate(views)
