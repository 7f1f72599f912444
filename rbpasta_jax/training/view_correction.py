"""Labels without an object's box correct the scorer: a linear term on each person's view.

Where a label names no person, the loss asks only that someone in the photograph does it.
"""

import itertools
import logging
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np
import scipy.optimize
from jaxtyping import Float, Int
from scipy.special import expit

from rbpasta_jax import cluster
from rbpasta_jax.data.scenes import MATCH_IOU
from rbpasta_jax.evaluation.overlaps import is_given
from rbpasta_jax.scoring.model import Model
from rbpasta_jax.scoring.pipeline import Pipeline
from rbpasta_jax.scoring.triplets import Judged
from rbpasta_jax.training.labels import Labels
from rbpasta_jax.training.splits import Split
from tfds_hicodet.boxes import iou
from tfds_hicodet.phrases import spelt
from tfds_hicodet.records import Pairs

_PULL, _PULL_OF_THE_BIAS = 0.002, 1.0  # by cross-validation on photographs of 16 actions
FALSE, UNKNOWN = -1, -2

log = logging.getLogger(__name__)


class Examples(NamedTuple):
    views: Float[np.ndarray, "people width"]
    offsets: Float[np.ndarray, "people classes"]  # the scorer's log-odds
    bags: Int[np.ndarray, "people classes"]


def fit_view_correction(
    pipeline: Pipeline, split: Split, labels: Labels
) -> Float[np.ndarray, "classes width+1"]:
    classes, images = labels.unboxed_classes, list(labels.pairs)
    found = []
    for chunk in split.chunks(cluster.own_share(images), "looking"):
        photographs = list(chunk.values())
        scenes = dict(zip(chunk, pipeline.scenes(photographs), strict=True))
        if triplets := pipeline.judged(photographs, scenes):
            does = triplets.does(cast(Judged, triplets.judged).rows)[:, classes]
            found.append([triplets.people.images, triplets.people.boxes, triplets.views, does])
    width = pipeline.model.tables["questions"].shape[1]
    correction = np.zeros((len(labels.class_counts), width + 1), np.float32)
    if found := [own for host in cluster.gather(found) for own in host]:
        owners, boxes, views, offsets = map(np.concatenate, zip(*found, strict=True))
        bags = bags_of(owners, boxes, labels.pairs, len(correction))[:, classes]
        if labels.is_sample:  # a withheld label may be of any class
            unsure = [image for image, own in labels.withheld.items() if len(own.classes)]
            bags[np.isin(owners, unsure)[:, None] & (bags == FALSE)] = UNKNOWN
        # Where everybody may be doing it, the best fit would say yes to anybody at all.
        if (can_learn := (bags == FALSE).any(0)).any():
            examples = Examples(views, offsets[:, can_learn], bags[:, can_learn])
            correction[np.array(classes)[can_learn]] = fit(examples)
    return cluster.gather(correction)[0]  # the same on every host, whatever its rounding


def warn_of_the_untaught(model: Model, labels: Labels) -> None:
    names = model.vocabulary.class_names
    if untaught := [
        spelt(*names[index])
        for index in labels.unboxed_classes
        if not model.tables["taught"][index].any()
    ]:
        log.warning(
            "Nothing was learned from the labels without boxes of %s. That needs people who do it"
            " and people who do not: put those in a folder 'none'.",
            ", ".join(map(repr, untaught)),
        )


def bags_of(
    owners: Int[np.ndarray, " people"],
    boxes: Float[np.ndarray, "people 4"],
    labels: Mapping[int, Pairs],
    classes: int,
) -> Int[np.ndarray, "people classes"]:
    """FALSE, or a number that is shared by the people of whom a label says that one does it."""
    bags, numbers = np.full((len(owners), classes), FALSE), itertools.count()
    for image in np.unique(owners):
        people = np.flatnonzero(owners == image)
        for box, index in zip(labels[image].human_boxes, labels[image].classes, strict=True):
            members = people[iou(boxes[people], box) >= MATCH_IOU] if is_given(box) else people
            bags[members, index] = next(numbers)
    return bags


def bag_loss(
    logits: Float[np.ndarray, "*cells"], bags: Int[np.ndarray, "*cells"]
) -> tuple[float, Float[np.ndarray, "*cells"]]:
    """The negative log-likelihood of the labels, and its gradient."""
    surprise, is_true = np.logaddexp(0, logits, dtype=float), bags >= 0  # at a person not doing it
    _, members = np.unique(bags[is_true], return_inverse=True)
    nobody = np.bincount(members, surprise[is_true]).clip(1e-30, 50)
    slopes = (bags == FALSE).astype(float)
    slopes[is_true] = -1 / np.expm1(nobody)[members]
    loss = surprise.sum(where=bags == FALSE) - np.log(-np.expm1(-nobody)).sum()
    return loss, slopes * expit(logits)


def fit(examples: Examples, pull: float = _PULL) -> Float[np.ndarray, "classes width+1"]:
    """Logistic regression with the scorer's log-odds inside the loss, pulled towards zero."""
    views, offsets, bags = examples
    centre = views.mean(0)
    features = np.column_stack([views - centre, np.ones(len(views))]).astype(np.float32)
    pulls = np.append(np.full(len(centre), pull), _PULL_OF_THE_BIAS)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(-1, features.shape[1])
        loss, slopes = bag_loss(offsets + features @ weights.T.astype(np.float32), bags)
        gradient = slopes.T.astype(np.float32) @ features + pulls * weights
        return loss + (pulls * weights**2).sum() / 2, gradient.ravel()

    start = np.zeros((offsets.shape[1], features.shape[1]))
    best = scipy.optimize.minimize(objective, start.ravel(), jac=True, method="L-BFGS-B").x
    weights = best.reshape(start.shape)
    weights[:, -1] -= weights[:, :-1] @ centre
    return weights
