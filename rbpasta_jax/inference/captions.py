"""How well each class's caption, such as "person ride horse", fits an image and its objects."""

import functools
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, UInt8
from ml_collections import ConfigDict
from scipy.special import log_softmax

from rbpasta_jax import cluster
from rbpasta_jax.data.layout import region_boxes
from rbpasta_jax.data.packing import Capacity
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.data.slots import slot_classes
from rbpasta_jax.inference.features import Pixels, run_in_batches
from rbpasta_jax.models.regions import coverage
from rbpasta_jax.pretrained import compiling, siglip
from tfds_hicodet.vocabulary import NO_INTERACTION, PERSON, Vocabulary

# The log-probability of each class of each thing, among all of the vocabulary's classes.
Matches = Float[np.ndarray, "things slots"]

TEMPERATURE = 3.0  # a photograph shows several classes, and SigLIP would give all to one
_WHOLE_IMAGE = np.array([[0, 0, 1, 1]], np.float32)


def caption_vectors(model: str, vocabulary: Vocabulary) -> Float[np.ndarray, "classes width"]:
    captions = [
        f"{PERSON} {'and' if verb == NO_INTERACTION else verb} {thing}".replace("_", " ")
        for verb, thing in vocabulary.class_names
    ]
    return siglip.embed_phrases(model, captions)


@compiling.jit
def _embed(
    tower: siglip.ImageTower,
    images: UInt8[Array, "rows side side 3"],
    boxes: Float[Array, "rows regions 4"],
) -> Float[Array, "rows regions width"]:
    return tower(images, coverage(boxes, tower.cells, tower.cells))


class CaptionMatcher:
    def __init__(
        self,
        vectors: Float[np.ndarray, "classes width"],
        vocabulary: Vocabulary,
        config: ConfigDict,
    ) -> None:
        self._vectors, self._slots, self._config = vectors, slot_classes(vocabulary), config

    @functools.cached_property
    def _tower(self) -> siglip.ImageTower:
        dtype = cluster.compute_dtype(self._config.model.dtype)
        tower = siglip.ImageTower(self._config.fusion.caption_model, dtype)
        return jax.device_put(tower, cluster.replicated(cluster.local_mesh()))

    def __call__(self, scenes: Sequence[Scene], pixels: Sequence[Pixels]) -> list[Matches]:
        tower, most = self._tower, max((len(scene.things.scores) for scene in scenes), default=0)
        regions = 1 + Capacity.of_image(0, most).things

        def load(image: int) -> tuple[np.ndarray, np.ndarray]:
            things = region_boxes(scenes[image]).thing
            boxes = np.tile(_WHOLE_IMAGE, (regions, 1))
            boxes[1 : 1 + len(things)] = things
            return pixels[image]((tower.side, tower.side)), boxes

        results = [np.zeros_like(self._slots[scene.things.objects], np.float32) for scene in scenes]
        needed = [image for image, scene in enumerate(scenes) if len(scene.pairs)]
        for image, embedded in run_in_batches(functools.partial(_embed, tower), load, [needed]):
            slots = self._slots[scenes[image].things.objects]
            # The whole image shows the activity, and the box shows which object takes part.
            logits = (embedded[0] + embedded[1 : 1 + len(slots)]) / 2 @ self._vectors.T
            results[image][...] = np.take_along_axis(log_softmax(logits / TEMPERATURE, 1), slots, 1)
        return results
