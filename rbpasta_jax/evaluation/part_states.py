"""Part-state detection AP, by the protocol of HAKE's Activity2Vec."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from rbpasta_jax.evaluation.precision import average_precision, mean_of_measured
from rbpasta_jax.evaluation.protocols import EXACT_TENTHS
from tfds_hicodet.boxes import iou
from tfds_hicodet.errors import InputError
from tfds_hicodet.states import settle_idle
from tfds_hicodet.vocabulary import NO_INTERACTION

if TYPE_CHECKING:
    from collections.abc import Iterable

    from jaxtyping import Bool, Float, Int

    from tfds_hicodet.records import Pairs, Record
    from tfds_hicodet.vocabulary import Vocabulary

HIT_ABOVE = 0.3
SAME_PERSON = 0.5


class PersonStates(NamedTuple):
    images: Int[np.ndarray, " people"]  # indices into the records
    boxes: Float[np.ndarray, "people 4"]
    scores: Float[np.ndarray, "people states"]  # state probability times the detector's score


def evaluate_part_states(
    people: PersonStates, records: Iterable[Record], vocabulary: Vocabulary
) -> dict[str, Any] | None:
    """AP in percent by state, by group and overall; None if no record has state labels.

    Images without state labels are left out, as are states that nobody is in.
    """
    if not np.isfinite(people.scores).all():
        raise InputError("a part-state score is not a finite number")
    groups = np.array([group for group, _ in vocabulary.part_states])
    idle = np.array([state == NO_INTERACTION for _, state in vocabulary.part_states], bool)
    order = np.argsort(people.images, kind="stable")
    images = people.images[order]
    positives = np.zeros(len(groups), int)
    image_scores, image_hits = [], []
    for image, record in enumerate(records):
        if record.pairs.has_states.any():
            true_boxes, true_states = _true_people(record.pairs, vocabulary)
            rows = order[slice(*images.searchsorted([image, image + 1]))]
            overlaps = iou(people.boxes[rows, None].astype(np.float64), true_boxes)
            positives += true_states.sum(axis=0)
            image_scores.append(people.scores[rows])
            image_hits.append(_hits(people.scores[rows], overlaps, true_states))
    if not image_scores:
        return None

    ranks = np.argsort(-np.concatenate(image_scores), axis=0, kind="stable")
    hits = np.take_along_axis(np.concatenate(image_hits), ranks, axis=0)
    aps = [
        average_precision(column, count, EXACT_TENTHS) if count else None
        for column, count in zip(hits.T, positives, strict=True)
    ]

    def group_means(counted: Bool[np.ndarray, " states"]) -> dict[str, float | None]:
        return {
            group: mean_of_measured(aps[i] for i in np.flatnonzero(counted & (groups == group)))
            for group in dict.fromkeys(groups.tolist())
        }

    by_group = group_means(np.ones_like(idle))
    return {
        "mean": mean_of_measured(by_group.values()),
        "mean_without_no_interaction": mean_of_measured(group_means(~idle).values()),
        "groups": by_group,
        "states": [
            {"group": group, "state": state, "ap": ap, "people": int(count)}
            for (group, state), ap, count in zip(
                vocabulary.part_states, aps, positives, strict=True
            )
        ],
    }


def _true_people(
    pairs: Pairs, vocabulary: Vocabulary
) -> tuple[Float[np.ndarray, "truths 4"], Bool[np.ndarray, "truths states"]]:
    """Annotators boxed a person anew for each class, so overlapping boxes pool their states."""
    boxes, states = pairs.human_boxes[pairs.has_states], pairs.states[pairs.has_states]
    same = iou(boxes[:, None], boxes) >= SAME_PERSON
    people: dict[int, np.ndarray] = {}
    for row in range(len(boxes)):
        first = next((person for person in people if same[row, person]), row)
        people[first] = people.get(first, False) | states[row]
    return boxes[list(people)], settle_idle(np.array(list(people.values())), vocabulary.part_states)


def _hits(
    scores: Float[np.ndarray, "people states"],
    overlaps: Float[np.ndarray, "people truths"],
    true_states: Bool[np.ndarray, "truths states"],
) -> Bool[np.ndarray, "people states"]:
    """Unlike in HOI matching, a detection may fall back on any person not yet claimed."""
    hits = np.zeros(scores.shape, bool)
    unclaimed = true_states.T.copy()
    states = np.arange(scores.shape[1])
    for people in np.argsort(-scores, axis=0, kind="stable"):  # each state's next best person
        open_overlaps = overlaps[people] * unclaimed
        hit = open_overlaps.max(axis=1) > HIT_ABOVE
        hits[people, states] = hit
        unclaimed[states[hit], open_overlaps.argmax(axis=1)[hit]] = False
    return hits
