"""Which training images validate, and which annotations training may see."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from ml_collections import ConfigDict

from rbpasta_jax.evaluation.truth import Truth
from tfds_hicodet.errors import InputError


class Selection(NamedTuple):
    training: Int[np.ndarray, " images"]
    validation: Int[np.ndarray, " images"]
    visible: list[Bool[np.ndarray, " rows"]]  # for each image of the training split
    class_counts: Int[np.ndarray, " classes"]  # of the visible rows


def select(truth: Truth, data: ConfigDict, unseen: Sequence[int], seed: int) -> Selection:
    images, classes = len(truth.image_names), len(truth.vocabulary.classes)
    held_out = _hold_out(truth.without(unseen), data)
    visible = ~held_out[truth.images] & ~np.isin(truth.classes, unseen)
    is_training = ~held_out
    if data.pairs_per_verb:
        verbs = np.array(truth.vocabulary.classes)[truth.classes, 0]
        visible = keep_few(verbs, visible, data.pairs_per_verb, np.random.default_rng(seed))
        is_training = np.isin(np.arange(images), truth.images[visible])
    if not visible.any():
        raise InputError("no annotated pair is left to train on. Check the training annotations.")
    return Selection(
        np.flatnonzero(is_training),
        np.flatnonzero(held_out),
        np.split(visible, np.searchsorted(truth.images, np.arange(1, images))),
        np.bincount(truth.classes[visible], minlength=classes),
    )


def keep_few(
    groups: Int[np.ndarray, " rows"],
    eligible: Bool[np.ndarray, " rows"],
    count: int,
    rng: np.random.Generator,
) -> Bool[np.ndarray, " rows"]:
    """Draws `count` of each group's eligible rows."""
    kept = np.zeros_like(eligible)
    for group in np.unique(groups):
        kept[rng.permutation(np.flatnonzero(eligible & (groups == group)))[:count]] = True
    return kept


def _hold_out(truth: Truth, data: ConfigDict) -> Bool[np.ndarray, " images"]:
    """The same images for every seed, and never a class's only examples."""
    images = len(truth.image_names)
    size = min(int(images * data.validation_share), data.max_validation_images)
    if size and (data.validation_fold + 1) * size > images:
        raise InputError(f"data.validation_fold must be below {images // size}.")
    held_out = np.zeros(images, bool)
    held_out[np.random.default_rng(0).permutation(images)[data.validation_fold * size :][:size]] = (
        True
    )
    for index in np.setdiff1d(truth.classes, truth.classes[~held_out[truth.images]]):
        held_out[truth.images[truth.classes == index][0]] = False
    return held_out
