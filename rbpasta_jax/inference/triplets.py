"""Every (person, verb, object) of some photographs, with all that a factor may read."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from rbpasta_jax import register
from rbpasta_jax.data.parts import BodyParts
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.inference.fusion import Scores
from rbpasta_jax.inference.model import Model
from rbpasta_jax.models.pastanet import Logits
from rbpasta_jax.prior.network import LayoutLogits
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError


class Candidates(NamedTuple):
    images: Int[np.ndarray, " pairs"]
    objects: Int[np.ndarray, " pairs"]
    members: Int[np.ndarray, "pairs 2"]  # the person, then the object, among all images' things
    boxes: Float[np.ndarray, "pairs 2 4"]
    detector_scores: Float[np.ndarray, "pairs 2"]
    parts: BodyParts  # the person's, for each pair


def list_candidates(scenes: Mapping[int, Scene]) -> Candidates:
    lists, start = [], 0
    for image, scene in scenes.items():
        pairs, (boxes, objects, scores) = scene.pairs, scene.things
        parts = BodyParts(*(field[pairs[:, 0]] for field in scene.parts))
        images = np.full(len(pairs), image, np.int32)
        lists.append(
            Candidates(
                images, objects[pairs[:, 1]], pairs + start, boxes[pairs], scores[pairs], parts
            )
        )
        start += len(scores)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *lists)


@dataclasses.dataclass(frozen=True)
class Triplets:
    """One row for each pair and each class of its object. `pairs` spreads a pair's values."""

    model: Model
    scenes: Mapping[int, Scene]  # by image, of those that have a pair
    candidates: Candidates
    pairs: Int[np.ndarray, " rows"]
    slots: Int[np.ndarray, " rows"]  # the class's place among its object's
    classes: Int[np.ndarray, " rows"]
    layout: LayoutLogits | None  # the prior's, by pair
    logits: Logits | None  # the heads', by pair
    # SigLIP's, of the photograph, the box, and its best view: a close-up, or the mean of the two.
    vectors: Float[np.ndarray, "things 3 width"] | None
    # Of the factors so far:
    log_scores: dict[str, Float[np.ndarray, " rows"]] = dataclasses.field(default_factory=dict)
    weights: dict[str, float] = dataclasses.field(default_factory=dict)

    def with_factors(self, names: Sequence[str]) -> "Triplets":
        """A factor that gives several columns shares its weight among them."""
        scored = dataclasses.replace(self, log_scores={}, weights={})
        for name in names:
            own = (factor := register.factor[name]).make(scored)
            columns = own if isinstance(own, dict) else {} if own is None else {name: own}
            for column, values in columns.items():
                if np.shape(values) != self.pairs.shape:
                    raise InputError(f"the factor {name!r} must give one number for each triplet.")
                scored.log_scores[column] = np.asarray(values, np.float32)
                scored.weights[column] = factor.weight / len(columns)
        if not scored.log_scores:
            raise InputError("no factor applies. Name some in fusion.factors.")
        return scored

    def scores(self) -> Scores:
        humans, objects = self.candidates.boxes[self.pairs].swapaxes(0, 1)
        images = self.candidates.images[self.pairs]
        unscored = Predictions(images, self.classes, np.zeros(len(images), "f"), humans, objects)
        return Scores(unscored, self.log_scores, self.weights, self.attention[self.pairs])

    @functools.cached_property
    def caption_logits(self) -> Float[np.ndarray, "3 things classes"]:
        return np.swapaxes(cast(np.ndarray, self.vectors), 0, 1) @ self.model.tables["captions"].T

    @functools.cached_property
    def attention(self) -> Float[np.ndarray, "pairs parts"]:
        """Before any rule."""
        if self.logits or self.layout:
            return expit(
                self.logits.attention if self.logits else cast(LayoutLogits, self.layout).parts
            )
        return np.zeros((len(self.candidates.images), len(PARTS)), np.float32)
