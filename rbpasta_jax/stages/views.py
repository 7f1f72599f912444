"""The stages that put phrases, and a view of each person, into SigLIP's one space."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float, UInt8

from rbpasta_jax.batching import on_devices, run_in_batches
from rbpasta_jax.pretrained import compiling, siglip
from rbpasta_jax.pretrained.hub import model_folder, weights_fingerprint
from rbpasta_jax.pretrained.weights import read_config
from rbpasta_jax.stages.photograph import Photograph
from rbpasta_jax.stages.region_features import feature_maps
from tfds_hicodet.boxes import iou

OPTION = "--caption-model (fusion.caption_model)"
_SIDE = 1.3  # of a view, in sides of its box
_ASPECT = 0.75  # the least short side of a view over its long side
_HIDDEN = 1e-3  # the attention that is left to a patch of somebody else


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


class View(NamedTuple):
    photograph: Photograph
    frame: Float[np.ndarray, " 4"]  # what is cut out
    subject: Float[np.ndarray, " 4"]
    others: Float[np.ndarray, "others 4"]  # hidden, where they do not overlap the subject


def person_views(photograph: Photograph, people: Float[np.ndarray, "people 4"]) -> list[View]:
    """They need no phrase, so they serve every later question."""
    people = people.astype(np.float32)
    low, high = np.split(people.astype(float), 2, 1)
    reach = _SIDE * np.maximum(high - low, _ASPECT * (high - low).max(1, keepdims=True))
    frames = np.hstack([low + high - reach, low + high + reach]) / 2
    in_sight = (iou(frames[:, None], people) > 0) & ~np.eye(len(people), dtype=bool)
    return [
        View(photograph, frame, box, people[others])
        for frame, box, others in zip(frames, people, in_sight, strict=True)
    ]


@compiling.jit
def pool(
    tower: siglip.ImageTower,
    maps: Float[Array, "rows cells cells width"],
    attention: Float[Array, "rows regions patches"],
) -> Float[Array, "rows regions width"]:
    return tower.pool(maps, attention)


class EmbedViews:
    """A unit vector of each view."""

    name, version = "views", 1

    def __init__(self, model: str, dtype: Any) -> None:
        self._model, self._dtype = model, dtype

    def fingerprint(self) -> Any:
        weights = weights_fingerprint(model_folder(self._model, option=OPTION))
        return [weights, np.dtype(self._dtype).name]

    @functools.cached_property
    def tower(self) -> siglip.ImageTower:
        model_folder(self._model, option=OPTION)
        return on_devices(siglip.ImageTower(self._model, self._dtype))

    def __call__(self, views: Sequence[View]) -> list[tuple[Float[np.ndarray, " width"]]]:
        tower = self.tower
        vectors = run_in_batches(
            lambda _, images, attention: pool(tower, feature_maps(tower.trunk, images), attention),
            lambda index: _cut_out(views[index], tower.side, tower.cells),
            [None] * len(views),
        )
        return [(own[0].astype(np.float16),) for own in vectors]


def _cut_out(
    view: View, side: int, cells: int
) -> tuple[UInt8[np.ndarray, "side side 3"], Float[np.ndarray, "1 patches"]]:
    pixels, zoom = view.photograph.pixels, view.photograph.zoom
    low, high = np.split(view.frame / zoom, 2)
    limits = np.array(pixels.shape[1::-1])
    left, top = low = np.floor(low).clip(0, limits - 1).astype(int)
    right, bottom = high = np.ceil(high).clip(low + 1, limits).astype(int)
    x, y = (low + (high - low) * (np.arange(cells)[:, None] + 0.5) / cells).T
    x1, y1, x2, y2 = (np.vstack([view.subject, view.others]) / zoom).T[..., None, None]
    subject, *others = (x1 <= x) & (x < x2) & (y1 <= y[:, None]) & (y[:, None] < y2)
    attention = np.where(np.any(others, 0) & ~subject, _HIDDEN, 1).astype(np.float32)
    crop = Photograph.of(pixels[top:bottom, left:right])
    return crop.resized((side, side)), attention.reshape(1, -1)
