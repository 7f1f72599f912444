"""Ranks predictions and finds those that hit an annotated pair."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rbpasta_jax.evaluation.counting import counted
from rbpasta_jax.evaluation.overlaps import is_given
from tfds_hicodet.boxes import iou

if TYPE_CHECKING:
    from jaxtyping import Bool, Float, Int

    from rbpasta_jax.evaluation.predictions import Predictions
    from rbpasta_jax.evaluation.protocols import Protocol, Shift
    from rbpasta_jax.evaluation.truth import Truth

_ROWS_AT_ONCE = 1 << 14  # keeps temporaries in cache, and their size independent of the input


class Ranking(NamedTuple):
    """The rows that count, class by class and best first. Class c is starts[c]:starts[c + 1]."""

    rows: Int[np.ndarray, " ranked"]
    hits: Bool[np.ndarray, " ranked"]
    starts: Int[np.ndarray, " classes+1"]
    pair_hits: Int[np.ndarray, " pairs"]  # the row that found each annotated pair, or -1


def rank(predictions: Predictions, truth: Truth, protocol: Protocol) -> Ranking:
    class_count = len(truth.vocabulary.classes)
    rows = np.argsort(predictions.images, kind="stable")  # ties keep image order, then row order
    if not (judged := counted(predictions, truth)).all():
        rows = rows[judged[rows]]
    if protocol.skips_images_without_pairs:
        rows = rows[np.isin(predictions.images[rows], truth.images)]
    if protocol.most_per_image:
        rows, _ = _best_first(
            rows,
            predictions.images,
            len(truth.image_names),
            predictions.scores,
            protocol.most_per_image,
        )
    rows, starts = _best_first(
        rows, predictions.classes, class_count, predictions.scores, protocol.most_per_class
    )
    # A row claims only its closest pair, even if that is taken, so a pair's first claim is its hit.
    claims = _closest_pairs(predictions, truth, protocol)[rows]
    claiming = np.flatnonzero(claims >= 0)
    first_claims = np.full(len(truth.classes), len(rows))
    np.minimum.at(first_claims, claims[claiming], claiming)
    hits = np.zeros(len(rows) + 1, bool)
    hits[first_claims] = True
    pair_hits, found = np.full(len(truth.classes), -1), first_claims < len(rows)
    pair_hits[found] = rows[first_claims[found]]
    return Ranking(rows, hits[:-1], starts, pair_hits)


def _best_first(
    rows: Int[np.ndarray, " chosen"],
    groups: Int[np.ndarray, " rows"],
    group_count: int,
    scores: Float[np.ndarray, " rows"],
    most: int | None,
) -> tuple[Int[np.ndarray, " kept"], Int[np.ndarray, " groups+1"]]:
    """Sorts stably by group and falling score, keeping `most` rows of a group."""
    groups = groups[rows].astype(np.min_scalar_type(group_count))  # 16-bit keys get a radix sort
    rows = rows[np.argsort(groups, kind="stable")]
    ends = np.bincount(groups, minlength=group_count).cumsum()
    ranked = [
        members[(-scores[members]).argsort(kind="stable")[:most]]
        for members in np.split(rows, ends[:-1])
    ]
    return np.concatenate(ranked), np.cumsum([0, *map(len, ranked)])


def _closest_pairs(
    predictions: Predictions, truth: Truth, protocol: Protocol
) -> Int[np.ndarray, " rows"]:
    """The pair of its image and class that each row overlaps most, or -1 if none is enough."""
    class_count = len(truth.vocabulary.classes)
    pair_keys = truth.images * class_count + truth.classes
    by_key = np.argsort(pair_keys, kind="stable")
    keys, firsts, sizes = np.unique(pair_keys[by_key], return_index=True, return_counts=True)
    closest = np.full(len(predictions.scores), -1, np.int32)
    if not len(keys):
        return closest
    predictions = type(predictions)(*map(np.ascontiguousarray, predictions))  # or `take` copies
    true_humans = truth.human_boxes + protocol.truth_shift
    true_objects = truth.object_boxes + protocol.truth_shift
    left = np.nan_to_num(true_humans[by_key, 0], nan=-np.inf)
    right = np.nan_to_num(true_humans[by_key, 2], nan=np.inf)

    for start in range(0, len(closest), _ROWS_AT_ONCE):
        block = slice(start, start + _ROWS_AT_ONCE)
        wanted = predictions.images[block].astype(np.int64) * class_count
        wanted += predictions.classes[block]
        groups = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
        rows = np.flatnonzero(keys[groups] == wanted)
        groups, rows = groups[rows], rows + start
        counts = sizes[groups]
        slots = np.arange(counts.sum()) + np.repeat(
            firsts[groups] - counts.cumsum() + counts, counts
        )

        # A box with half of its area inside another has its centre there, which rules out most
        # of a crowd cheaply. The pixel of slack is for rounding.
        humans = _shifted(predictions.human_boxes, rows, protocol.prediction_shift)
        centres = np.repeat((humans[:, 0] + humans[:, 2]) / 2, counts)
        near = np.flatnonzero((centres > left[slots] - 1) & (centres < right[slots] + 1))
        rows, pairs = np.repeat(rows, counts)[near], by_key[slots[near]]

        overlaps = np.ones(len(rows))
        # A label without any box fits every row, but only just, so that one with boxes goes first.
        for boxes, true_boxes, unboxed in (
            (predictions.human_boxes, true_humans, protocol.least_overlap),
            (predictions.object_boxes, true_objects, 1),
        ):
            shifted = _shifted(boxes, rows, protocol.prediction_shift)
            labelled = true_boxes.take(pairs, axis=0)
            own = np.where(is_given(labelled), iou(shifted, labelled), unboxed)
            overlaps = np.minimum(overlaps, own)
            enough = np.flatnonzero(overlaps >= protocol.least_overlap)
            rows, pairs, overlaps = rows[enough], pairs[enough], overlaps[enough]

        order = np.lexsort((-overlaps, rows))  # stable, so the first pair wins a tie
        winners = order[np.diff(rows[order], prepend=-1) > 0]
        closest[rows[winners]] = pairs[winners]
    return closest


def _shifted(
    boxes: Float[np.ndarray, "rows 4"], rows: Int[np.ndarray, " chosen"], shift: Shift
) -> Float[np.ndarray, "chosen 4"]:
    chosen = boxes.take(rows, axis=0).astype(np.float64, copy=False)
    return chosen + shift if any(shift) else chosen
