"""How each predicted pair overlaps every annotated pair of its image, whatever their verbs."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfds_hicodet.boxes import iou

if TYPE_CHECKING:
    from collections.abc import Iterator

    from jaxtyping import Bool, Float, Int

    from rbpasta_jax.evaluation.predictions import Predictions
    from rbpasta_jax.evaluation.truth import Truth

_MEETINGS_AT_ONCE = 1 << 15  # keeps temporaries in cache, however crowded an image is


class Overlaps(NamedTuple):
    """Anything overlaps a box that a label does not give, and a row's missing box overlaps none."""

    rows: Int[np.ndarray, " meetings"]  # ascending; a row's meetings are all in one block
    pairs: Int[np.ndarray, " meetings"]
    human: Float[np.ndarray, " meetings"]
    object: Float[np.ndarray, " meetings"]  # zero between objects of different names


def is_given(boxes: Float[np.ndarray, "... 4"]) -> Bool[np.ndarray, "..."]:
    """A box that is not given is four NaNs."""
    return ~np.isnan(boxes[..., 0])


def overlaps(boxes: Predictions | Truth, truth: Truth) -> Iterator[Overlaps]:
    objects = np.array(truth.vocabulary.classes)[:, 1]
    by_image = np.argsort(truth.images, kind="stable")
    starts = truth.images[by_image].searchsorted(np.arange(len(truth.image_names) + 1))
    counts = np.diff(starts)[boxes.images]
    ends = counts.cumsum()
    cuts = ends.searchsorted(np.arange(_MEETINGS_AT_ONCE, counts.sum(), _MEETINGS_AT_ONCE))
    humans, things, true_humans, true_things = map(
        np.ascontiguousarray,  # or `take` copies
        (boxes.human_boxes, boxes.object_boxes, truth.human_boxes, truth.object_boxes),
    )
    for block in np.split(np.arange(len(counts)), np.unique(cuts)):
        rows = np.repeat(block, counts[block])
        shifts = starts[boxes.images[block]] - counts[block].cumsum() + counts[block]
        pairs = by_image[np.arange(len(rows)) + np.repeat(shifts, counts[block])]
        alike = np.flatnonzero(objects[boxes.classes[rows]] == objects[truth.classes[pairs]])
        thing = np.zeros(len(rows))
        thing[alike] = _overlap(things.take(rows[alike], 0), true_things.take(pairs[alike], 0))
        human = _overlap(humans.take(rows, 0), true_humans.take(pairs, 0))
        yield Overlaps(rows, pairs, human, thing)


def _overlap(
    boxes: Float[np.ndarray, "meetings 4"], labelled: Float[np.ndarray, "meetings 4"]
) -> Float[np.ndarray, " meetings"]:
    overlap = iou(boxes, labelled)
    unknown = np.flatnonzero(np.isnan(overlap))
    overlap[unknown] = ~is_given(labelled[unknown])
    return overlap


def best_of_each(
    groups: Int[np.ndarray, " items"], merit: Float[np.ndarray, " items"]
) -> Int[np.ndarray, " groups"]:
    """The place of each group's best item. The first wins a tie."""
    order = np.lexsort((-merit, groups))
    return order[np.diff(groups[order], prepend=-1) > 0]
