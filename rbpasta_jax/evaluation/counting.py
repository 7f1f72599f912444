"""Which predictions the labels can judge, where either may lack boxes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from rbpasta_jax.evaluation.overlaps import best_of_each, is_given

if TYPE_CHECKING:
    from jaxtyping import Bool, Int

    from rbpasta_jax.evaluation.predictions import Predictions
    from rbpasta_jax.evaluation.truth import Truth


def counted(predictions: Predictions, truth: Truth) -> Bool[np.ndarray, " rows"]:
    """The rows that are right or wrong. The evaluator ignores the others.

    A row without an object's box is ignored where the labels have both boxes: all those of its
    class, or those of its class in its photograph. Of a class that has a label without any box,
    only the best remaining row in each photograph counts. The first row wins a tie.
    """
    kept, lacks_object = is_given(predictions.object_boxes), ~is_given(truth.object_boxes)
    if not lacks_object.any():
        return kept
    count = len(truth.vocabulary.classes)

    def in_a_class_with(labels: Bool[np.ndarray, " pairs"]) -> Bool[np.ndarray, " rows"]:
        # A class without labels follows the others, or a small split would hide its false alarms.
        classes = (np.bincount(truth.classes, minlength=count) == 0) & labels.any()
        classes[truth.classes[labels]] = True
        return classes[predictions.classes]

    def places(source: Predictions | Truth) -> Int[np.ndarray, " items"]:
        return source.images.astype(np.int64) * count + source.classes

    own, labelled = places(predictions), places(truth)
    boxed = np.setdiff1d(labelled, labelled[lacks_object])
    kept |= in_a_class_with(lacks_object) & ~np.isin(own, boxed)
    rivals = np.flatnonzero(kept & in_a_class_with(~is_given(truth.human_boxes)))
    kept[rivals] = False
    kept[rivals[best_of_each(own[rivals], predictions.scores[rivals])]] = True
    return kept
