"""The only way from annotations into training. What is withheld is taken out here."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from rbpasta_jax.data.scenes import MATCH_IOU, suppress
from rbpasta_jax.evaluation.overlaps import is_given
from rbpasta_jax.evaluation.truth import Truth
from rbpasta_jax.settings import Data
from tfds_hicodet.errors import InputError
from tfds_hicodet.records import Detections, Pairs, Record, pairs_without_states
from tfds_hicodet.vocabulary import Vocabulary


class Labels(NamedTuple):
    pairs: dict[int, Pairs]  # of each training image
    withheld: dict[int, Pairs]  # without verbs; only so that no candidate on them is a negative
    class_counts: Int[np.ndarray, " classes"]
    has_states: bool
    unseen: Sequence[int]  # the classes that are withheld whole
    is_sample: bool  # whether pairs of the other classes are withheld too
    validation: list[int]
    validation_truth: Truth

    @property
    def has_boxes(self) -> bool:
        return any(is_given(own.object_boxes).any() for own in self.pairs.values())

    @property
    def unboxed_classes(self) -> list[int]:
        return unboxed_classes(self.pairs.values())

    def without(self, images: Iterable[int]) -> "Labels":
        left_out = set(images)
        pairs = {image: own for image, own in self.pairs.items() if image not in left_out}
        classes = [index for own in pairs.values() for index in own.classes.tolist()]
        counts = np.bincount(np.array(classes, int), minlength=len(self.class_counts))
        return self._replace(pairs=pairs, class_counts=counts)


def unboxed_classes(labels: Iterable[Pairs]) -> list[int]:
    """Those that have a label without an object's box."""
    found = (own.classes[~is_given(own.object_boxes)].tolist() for own in labels)
    return sorted({index for own in found for index in own})


def read_labels(
    records: Sequence[Record], vocabulary: Vocabulary, data: Data, unseen: Sequence[int], seed: int
) -> Labels:
    truth = Truth.from_records(records, vocabulary)
    held_out = _hold_out(truth.without(unseen), data)
    visible = ~held_out[truth.images] & ~np.isin(truth.classes, unseen)
    training = np.flatnonzero(~held_out)
    if data.pairs_per_verb:
        verbs = np.array(vocabulary.classes)[truth.classes, 0]
        visible = keep_few(verbs, visible, data.pairs_per_verb, np.random.default_rng(seed))
        training = np.unique(truth.images[visible])
    if not visible.any():
        raise InputError("no annotated pair is left to train on. Check the training annotations.")
    shown = np.split(visible, np.searchsorted(truth.images, np.arange(1, len(records))))
    pairs, withheld = (
        {i: Pairs(*(c[shown[i] == side] for c in records[i].pairs)) for i in training.tolist()}
        for side in (True, False)
    )
    validation = np.flatnonzero(held_out).tolist()
    return Labels(
        pairs,
        {image: _without_verbs(own, vocabulary) for image, own in withheld.items()},
        np.bincount(truth.classes[visible], minlength=len(vocabulary.classes)),
        any(own.has_states.any() for own in pairs.values()),
        unseen,
        bool(data.pairs_per_verb),
        validation,
        Truth.from_records([records[i] for i in validation], vocabulary).without(unseen),
    )


def _without_verbs(pairs: Pairs, vocabulary: Vocabulary) -> Pairs:
    """Each row keeps its boxes and its object, for which the object's first class stands."""
    objects = vocabulary.class_table[:, 1]
    first = (objects[pairs.classes, None] == objects).argmax(1)
    return pairs_without_states(pairs.human_boxes, pairs.object_boxes, first, vocabulary)


def labelled_boxes(pairs: Pairs, vocabulary: Vocabulary) -> Detections:
    objects = [vocabulary.person] * len(pairs.classes)
    objects += [vocabulary.classes[index][1] for index in pairs.classes]
    boxes = np.concatenate([pairs.human_boxes, pairs.object_boxes])
    true = Detections(boxes, np.array(objects, int), np.ones(len(boxes)))
    true = true.take(is_given(boxes))
    # Annotators drew an instance anew for each verb; suppression merges those boxes.
    return true.take(suppress(true, MATCH_IOU))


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


def _hold_out(truth: Truth, data: Data) -> Bool[np.ndarray, " images"]:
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
