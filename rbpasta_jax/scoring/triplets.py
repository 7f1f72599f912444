"""Every (person, verb, object) of some photographs, with all that a factor may read."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit, logit

from rbpasta_jax import register
from rbpasta_jax.data.parts import BodyParts
from rbpasta_jax.data.scenes import Scene
from rbpasta_jax.evaluation.predictions import Predictions
from rbpasta_jax.models.pastanet import Logits
from rbpasta_jax.prior.network import LayoutLogits
from rbpasta_jax.scoring.fusion import Scores, log_total
from rbpasta_jax.scoring.model import KNOWLEDGE, Model
from tfds_hicodet.body import PARTS
from tfds_hicodet.errors import InputError


class People(NamedTuple):
    images: Int[np.ndarray, " people"]
    numbers: Int[np.ndarray, " people"]  # within the photograph
    boxes: Float[np.ndarray, "people 4"]
    scores: Float[np.ndarray, " people"]


class Candidates(NamedTuple):
    images: Int[np.ndarray, " pairs"]
    objects: Int[np.ndarray, " pairs"]
    people: Int[np.ndarray, " pairs"]  # among all images' people
    members: Int[np.ndarray, "pairs 2"]  # the person, then the object, among all images' things
    boxes: Float[np.ndarray, "pairs 2 4"]
    detector_scores: Float[np.ndarray, "pairs 2"]
    parts: BodyParts  # the person's, for each pair


def list_candidates(scenes: Mapping[int, Scene]) -> tuple[People, Candidates]:
    lists, people, things = [], 0, 0
    for image, scene in scenes.items():
        pairs, (boxes, objects, scores) = scene.pairs, scene.things
        own, (person, thing) = np.arange(scene.people), pairs.T
        parts = BodyParts(*(field[person] for field in scene.parts))
        candidates = Candidates(
            np.full(len(pairs), image, np.int32),
            objects[thing],
            people + person,
            things + pairs,
            boxes[pairs],
            scores[pairs],
            parts,
        )
        lists.append((People(np.full_like(own, image), own, boxes[own], scores[own]), candidates))
        people, things = people + len(own), things + len(scores)
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *lists)


class Judged(NamedTuple):
    """The scorer's log-odds."""

    rows: Float[np.ndarray, " rows"]  # that the person does this with this very box
    unboxed: Float[np.ndarray, "people classes"]  # that they do it with none of the boxes


@dataclasses.dataclass(frozen=True)
class Triplets:
    """One row for each pair and each class of its object. `pairs` spreads a pair's values."""

    model: Model
    scenes: Mapping[int, Scene]  # by image, of those that have a person
    people: People
    candidates: Candidates
    pairs: Int[np.ndarray, " rows"]
    slots: Int[np.ndarray, " rows"]  # the class's place among its object's
    classes: Int[np.ndarray, " rows"]
    layout: LayoutLogits | None  # the prior's, by pair
    views: Float[np.ndarray, "people width"] | None = None
    judged: Judged | None = None
    logits: Logits | None = None  # the heads', by pair
    box_vectors: Float[np.ndarray, "things width"] | None = None  # for the factor `caption`
    # Of the factors so far:
    log_scores: dict[str, Float[np.ndarray, " rows"]] = dataclasses.field(default_factory=dict)
    weights: dict[str, float] = dataclasses.field(default_factory=dict)

    def with_factors(self, names: Sequence[str]) -> "Triplets":
        """A factor that gives several columns shares its weight among them."""
        scored = dataclasses.replace(self, log_scores={}, weights={})
        for name in names if self.pairs.size else ():
            own = (factor := register.factor[name]).make(scored)
            columns = own if isinstance(own, dict) else {} if own is None else {name: own}
            for column, values in columns.items():
                if np.shape(values) != self.pairs.shape:
                    raise InputError(f"the factor {name!r} must give one number for each triplet.")
                scored.log_scores[column] = np.asarray(values, np.float32)
                scored.weights[column] = factor.weight / len(columns)
        if not scored.log_scores and self.pairs.size:
            raise InputError("no factor applies. Name some in fusion.factors.")
        return scored

    @functools.cached_property
    def cells(self) -> Int[np.ndarray, " rows"]:
        """Each row's place in a flattened table of people and classes."""
        return self.candidates.people[self.pairs] * len(self.model.rules) + self.classes

    def totals(self) -> Float[np.ndarray, " rows"]:
        if not self.pairs.size:
            return np.zeros(0, np.float32)
        return log_total(self.log_scores, self.model.fusion or self.weights)

    def does(self, totals: Float[np.ndarray, " rows"]) -> Float[np.ndarray, "people classes"]:
        """The log-odds that a person does a thing, with any box or with none."""
        unboxed = cast(Judged, self.judged).unboxed
        boxed = np.bincount(self.cells, expit(totals, dtype=float), unboxed.size)
        either = boxed.reshape(unboxed.shape) + expit(unboxed, dtype=float)
        return logit(either.clip(1e-30, 1 - 1e-7)).astype("f")

    def scores(self, unboxed: Sequence[int] = ()) -> Scores:
        """For the classes `unboxed`, each person also gets a row without an object's box."""
        humans, objects = self.candidates.boxes[self.pairs].swapaxes(0, 1)
        images = self.candidates.images[self.pairs]
        unscored = Predictions(images, self.classes, np.zeros(len(images), "f"), humans, objects)
        columns, weights, attention = self.log_scores, self.weights, self.attention[self.pairs]
        if len(unboxed) and self.judged:
            does = self.does(self.totals())[:, unboxed].ravel()
            people = np.arange(len(self.people.images)).repeat(len(unboxed))
            zeros, boxes = np.zeros_like(does), self.people.boxes[people]
            classes = np.resize(unboxed, len(people))
            more = Predictions(self.people.images[people], classes, zeros, boxes, boxes * np.nan)
            unscored, weights = Predictions.concatenate([unscored, more]), {KNOWLEDGE: 1} | weights
            columns = {
                name: np.append(columns.get(name, zeros[:0]), does if name == KNOWLEDGE else zeros)
                for name in weights
            }
            attention = np.pad(attention, ((0, len(people)), (0, 0)))
        return Scores(unscored, columns, weights, attention)

    @functools.cached_property
    def attention(self) -> Float[np.ndarray, "pairs parts"]:
        """Before any rule."""
        if self.logits or self.layout:
            return expit(
                self.logits.attention if self.logits else cast(LayoutLogits, self.layout).parts
            )
        return np.zeros((len(self.candidates.images), len(PARTS)), np.float32)
